"""Real workers behind a real `serve`, on the tiny generator."""

import io
import os
import shutil
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import PIL.Image
import psutil
import pylsl
import pytest
import tiny_sdxl
from live import free_endpoint, serving, started, stream_name
from scripted import Participant
from scripted import decisions as decisions_of
from wire import ANY_PORT, eventually, replaying, serving_here

from cogstream.decoder import load
from cogstream.decoder.model import Model
from cogstream.decoder.pictures.job import job_for
from cogstream.decoder.pictures.prior import Priors
from cogstream.decoder.pictures.renderer import Renderer
from cogstream.decoder.pictures.settings import PictureSettings
from cogstream.decoder.pipeline import Pipeline
from cogstream.decoder.questions import DecisionState
from cogstream.decoder.runtime.settings import Settings
from cogstream.stream.errors import InputError
from cogstream.stream.messages import Concepts, Decision, Embeddings, Image, Status, from_json
from cogstream.stream.readers import read_recordings
from cogstream.stream.sockets import make_keys
from cogstream.tools.serving.queues import start_queues
from cogstream.tools.serving.worker import JPEG_QUALITY, pack_priors, work
from cogstream.train import fit

pytestmark = pytest.mark.filterwarnings(f"ignore:{tiny_sdxl.SCHEDULER_WARNING}")

N_TRIALS = 60


def one_question():
    """A simulated participant's model, and a recording of one question that it decides from several trials."""
    person = Participant()
    stimuli, responses = person.pictures(40)
    model = fit(person.watch(person.showing(responses, 6)), stimuli, validate=False)
    for _ in range(40):
        recording = person.watch(person.picture_questions(responses, 1, 20))
        if (last := decisions_of(load(model), recording, confidence=0.7)[-1]).sure and last.trials > 1:
            return model, recording
    pytest.fail("No question was decided.")


def ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_every_trial_gets_embeddings_though_their_worker_is_killed(simulated, tmp_path):
    model, name = shutil.copy(simulated.model, tmp_path), stream_name()
    with serving(model, name, "--gallery", simulated.gallery, "--embeddings") as (server, inbox):
        shutil.copyfile(simulated.gallery, model)  # neither `serve` nor a restarted worker may notice
        (recording,) = read_recordings(simulated.test)
        with replaying(recording, name, speed=20) as first:
            inbox.until(lambda _: len(inbox.of(Embeddings)) == N_TRIALS, timeout=120)
        first.join()
        (worker,) = psutil.Process(server.pid).children()
        assert worker.nice() == min(os.nice(0) + 10, 19)
        worker.suspend()  # so that it dies with a trial in hand, and others waiting
        with replaying(recording, name, speed=20):
            outcomes = inbox.until_outcomes(2 * N_TRIALS)
        worker.kill()
        last = inbox.until(lambda m: isinstance(m, Status) and len(inbox.of(Embeddings)) == 2 * N_TRIALS, 120)
        (worker,) = psutil.Process(server.pid).children()
        server.terminate()
        inbox.until_state("stopped")
        assert server.wait(30) == 0 and ended(worker)

    assert all(isinstance(outcome, Concepts) for outcome in outcomes)
    assert "The worker for embeddings died and was restarted once (signal 9)." in last.warnings
    assert [message.trial for message in inbox.of(Embeddings)] == [outcome.trial for outcome in outcomes]
    lengths = np.linalg.norm([message.array for message in inbox.of(Embeddings)], axis=-1)
    assert lengths.shape == (2 * N_TRIALS, 3) and np.allclose(lengths, 22, atol=1)


def test_a_decision_reaches_every_output_and_render_paints_its_pooled_evidence(tmp_path):
    model, recording = one_question()
    model.save(file := tmp_path / "model.safetensors")
    tiny, name, endpoint, sent = tiny_sdxl.save(tmp_path, 8), stream_name(), free_endpoint(), []
    outputs = {"lsl_out": f"{name}-out", "record": tmp_path / "run.vhdr", "render_bind": endpoint}
    with (
        started("render", file, "--connect", endpoint, "--seed", 3, *tiny.options) as render,
        serving_here(model, name, on_message=sent.append, confidence=0.7, **outputs),
    ):
        inlet = pylsl.StreamInlet(pylsl.resolve_byprop("name", f"{name}-out", timeout=30)[0])
        inlet.open_stream(30)
        with replaying(recording, name, speed=10):
            (picture,) = eventually(lambda: [m for m in sent if isinstance(m, Image) and m.question == 0], seconds=120)
        on_lsl = [from_json.decode(text) for (text,) in inlet.pull_chunk()[0]]
        (child,) = psutil.Process(render.pid).children()
    assert render.returncode == 0 and ended(child)

    decisions = [message for message in sent if isinstance(message, Decision)]
    assert decisions[-1].sure and picture.repetitions == decisions[-1].trials > 1
    assert [message for message in on_lsl if isinstance(message, Decision)] == decisions

    outcomes = Pipeline(load(model), Settings(confidence=0.7)).read(*read_recordings(outputs["record"]))
    *_, decided = (outcome for outcome in outcomes if isinstance(outcome, DecisionState))
    assert (decided.decision.trials, decided.decision.cue) == (decisions[-1].trials, decisions[-1].cue)
    expected = io.BytesIO()
    renderer = Renderer(model, PictureSettings(**tiny._asdict(), seed=3))
    renderer.render(job_for(decided).pooled).save(expected, "JPEG", quality=JPEG_QUALITY)
    ours, theirs = (np.asarray(PIL.Image.open(jpeg), float) for jpeg in (expected, io.BytesIO(picture.jpeg)))
    assert ours.shape == (picture.height, picture.width, 3) and np.abs(ours - theirs).mean() < 0.5


def test_a_worker_with_another_model_is_told_so(simulated, tmp_path, monkeypatch):
    make_keys(keys := tmp_path / "keys")
    model = Model.load(simulated.model)
    other = pack_priors(replace(model, priors=Priors.from_config(model.priors.config)))
    monkeypatch.setattr("torch.set_num_threads", lambda _: None)
    with ExitStack() as stack:
        queue = start_queues(stack, model, print, PictureSettings(), render_bind=ANY_PORT, keys=keys)["pictures"]
        with pytest.raises(InputError, match="not the model being served"):
            work(other, queue.endpoint, str(keys), "pictures", PictureSettings(), print)
