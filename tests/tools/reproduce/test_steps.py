import json
import shutil
from types import SimpleNamespace

import pytest
import tiny_sdxl
from PIL import Image

from cogstream.decoder.pictures.settings import PictureSettings
from cogstream.tools.reproduce.plan import Plan, ReproductionSettings
from cogstream.tools.reproduce.run import run_subject
from cogstream.train import picture_scores


@pytest.mark.filterwarnings(f"ignore:{tiny_sdxl.SCHEDULER_WARNING}")
def test_a_job_that_was_stopped_in_its_pictures_makes_and_scores_one_for_each_stimulus(
    simulated, tmp_path, monkeypatch
):
    def score_pictures(generated, shown, *_):
        assert all(path.exists() for path in generated)
        return {"PixCorr": SimpleNamespace(value=len(set(generated)) + len(set(shown)))}

    monkeypatch.setattr(picture_scores, "score_pictures", score_pictures)
    (shown := tmp_path / "shown").mkdir()
    for number in range(1, 21):
        Image.new("RGB", (8, 8)).save(shown / f"{number}.png")
    settings = ReproductionSettings(pictures=PictureSettings(**tiny_sdxl.save(tmp_path)._asdict(), steps=1))
    subjects, stimuli = {"sub-01": simulated.subject}, {"test": simulated.gallery}
    plan = Plan(settings, tmp_path, subjects, {"test": shown}, stimuli, embeds=False, no_pictures=None)
    (pictures := plan.file("sub-01", "live", "-pictures")).mkdir(parents=True)
    for name in ("paper.json", "live.json", "paper-pictures.json", "live-pictures/half-written.png"):
        (tmp_path / "sub-01" / name).touch()
    shutil.copy(simulated.model, plan.file("sub-01", "live", ".safetensors"))

    run_subject(plan, "sub-01", "cpu")
    assert json.loads(plan.file("sub-01", "live", "-pictures.json").read_text()) == {"PixCorr": 40}
    assert (pictures / "all.png").exists()
    assert not (pictures / "half-written.png").exists()
