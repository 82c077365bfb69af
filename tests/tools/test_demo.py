"""The demo on tiny networks, and what its model and pictures give offline."""

import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import psutil
import pytest
import tiny_sdxl
from live import decoded, free_endpoint, free_port, invoke
from PIL import Image
from playwright.sync_api import expect
from tiny_targets import VISION, tiny_dinov2
from wire import browser_page, eventually

from cogstream.stream.errors import InputError
from cogstream.stream.readers import read_recordings
from cogstream.stream.recorder import Recorder
from cogstream.stream.signal import Block
from cogstream.tools import demo, fetching
from cogstream.tools.demo import CHOICES, CONFIDENCE, prepared

pytestmark = pytest.mark.filterwarnings(f"ignore:{tiny_sdxl.SCHEDULER_WARNING}")


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    cache = tmp_path_factory.mktemp("demo")
    backbone, generator = str(tiny_dinov2(cache / "backbone")), tiny_sdxl.save(cache, VISION["hidden_size"])
    folder = prepared(backbone, cache / "cogstream")
    test = folder / demo.MODEL, folder / demo.RECORDING, "--gallery", folder / demo.GALLERY
    return SimpleNamespace(cache=cache, backbone=backbone, generator=generator, folder=folder, test=test)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_the_demo_ends_on_its_whole_result_and_never_claims_to_have_ended_before(tiny, monkeypatch):
    """The recording is cut to three trials, so that it loops."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tiny.cache))
    (recording,), running, port = read_recordings(tiny.folder / demo.RECORDING), demo._running, free_port()
    with closing(Recorder(short := tiny.cache / "short.vhdr")) as recorder:
        recorder.begin(recording.header)
        recorder.write(Block(recording.read(0, 450), recording.events[:3]))
    monkeypatch.setattr(demo, "RECORDING", short)
    monkeypatch.setattr(demo, "_running", lambda *words: running(*words, *["--speed=4"] * (words[0] == "replay")))
    options = "demo", "--no-browser", "--port", port, "--bind", free_endpoint(), "--backbone", tiny.backbone
    with browser_page() as page, ThreadPoolExecutor(1) as thread:

        def start(*more):
            others, future = set(psutil.Process().children()), thread.submit(invoke, *options, *more)
            eventually(lambda: future.done() or is_listening(port), 60)
            page.goto(f"http://127.0.0.1:{port}/")
            expect(page.locator("#main")).to_be_visible()
            return future, eventually(lambda: len(new := set(psutil.Process().children()) - others) == 2 and new)

        future, commands = start("--seconds", "inf")
        next(command for command in commands if "serve" in eventually(command.cmdline)).kill()
        with pytest.raises(InputError, match="`cogstream serve` stopped"):
            future.result(60)
        expect(page.locator("#state")).to_have_text("offline")

        future, commands = start("--seconds", 2)
        page.route("**/state", lambda route: route.abort())
        expect(page.locator("#state")).to_have_text("offline")
        page.unroute("**/state")
        expect(page.locator("#notice")).to_contain_text("The demo has ended", timeout=120_000)
        output = future.result(60)
        assert not any(command.is_running() for command in commands)
        result = re.search(r"^Result: top-1 .* over (\d+) simulated single trials?.*$", output, re.MULTILINE)
        assert int(result[1]) >= len(re.findall(r"^trial \d+: .* -> ", output, re.MULTILINE)) > 0
        assert output.splitlines()[-1].startswith("Next, ")
        expect(page.locator("#notice")).to_contain_text(result[0])
        expect(page.locator("#warnings")).not_to_contain_text("--images")


def test_all_weights_are_fetched_before_any_work(monkeypatch):
    monkeypatch.setattr(fetching, "fetch", Mock(side_effect=InputError("no internet")))
    monkeypatch.setattr(demo, "prepared", lambda _: pytest.fail("work began"))
    with pytest.raises(InputError, match="no internet"):
        invoke("demo", "--generate", "--sdxl", "lab/mine", "--bind", free_endpoint())
    names = [download.name for download in fetching.fetch.call_args.args[0]]
    assert names[:1] == ["laion/CLIP-ViT-H-14-laion2B-s32B-b79K"] and "lab/mine" in names


def test_each_round_ends_in_a_question_and_the_first_is_decided_rightly(tiny):
    messages = decoded(*tiny.test, "--confidence", CONFIDENCE)
    decisions = [message for message in messages if message["topic"] == "decision" and message["final"]]
    assert (len(decisions), len({decision["cue"] for decision in decisions})) == (12, CHOICES)
    assert (decisions[0]["sure"], decisions[0]["top"][0]["id"]) == (True, decisions[0]["cue"])
    assert not [message for message in messages if message["topic"] == "dropped"]


def pixels(path):
    with Image.open(path) as picture:
        return np.asarray(picture.convert("RGB").resize((425, 425), Image.Resampling.BILINEAR)).ravel()


def test_evaluate_makes_and_scores_a_picture_for_every_stimulus(tiny, tmp_path):
    made = tmp_path / "made"
    pictures = "--pictures", made, "--images", (tiny.folder / "pictures"), "--networks", tmp_path, "--steps", 1
    result = json.loads(
        invoke("evaluate", *tiny.test, "--events", "[123]", *pictures, *tiny.generator.options, "--json")
    )
    pairs = [(made / f"stimulus-{shown.stem:0>5}.png", shown) for shown in (tiny.folder / "pictures").glob("[123].jpg")]
    correlations = [np.corrcoef(pixels(ours), pixels(shown))[0, 1] for ours, shown in pairs]
    assert result["pictures"]["PixCorr"] == pytest.approx(np.mean(correlations), abs=5e-4)
    assert "not scored" in result["pictures"]["CLIP"]
    assert (made / "all.png").exists()


def test_decode_writes_a_picture_for_each_trial(tiny, tmp_path):
    messages = decoded(*tiny.test, "--events", "7", "--pictures", tmp_path, "--steps", 1, *tiny.generator.options)
    finals = [message["trial"] for message in messages if message["topic"] == "concepts" and message["final"]]
    assert finals == list(range(12))
    assert sorted(path.name for path in tmp_path.glob("trial-*")) == [f"trial-{trial:05}.png" for trial in finals]
