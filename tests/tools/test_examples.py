import os
import re
import runpy
import shutil
import subprocess
import sys
import threading
import uuid
from importlib.metadata import distribution
from pathlib import Path

import pytest
from live import free_endpoint, stream_name
from scripted import Participant, as_raw
from wire import ANY_PORT, answer, drop, need, process, repeating, replaying, status

from cogstream.stream.lsl import library
from cogstream.stream.lsl.answers import ANSWERS_TYPE, AnswerOutlet
from cogstream.stream.markers import parse
from cogstream.stream.publisher import publishing
from cogstream.stream.readers import read_recordings
from cogstream.stream.sockets import make_keys
from cogstream.tools import serve

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("locked", [False, True])
@pytest.mark.parametrize(("script", "name"), [("subscribe.py", "'cat'"), ("subscribe.js", '"cat"')])
def test_subscribers_print_final_answers_and_drops(script, name, locked, tmp_path):
    program = sys.executable
    if script.endswith(".js"):
        program = need(shutil.which("node"), "Node.js")
        need((EXAMPLES / "node_modules").is_dir(), "examples/node_modules (run `npm ci` there)")
    make_keys(tmp_path)
    keys = [tmp_path] if locked else []
    with (
        publishing(ANY_PORT, *keys) as publisher,
        repeating(publisher, status(), answer(1, rank=2, final=False), answer(1), drop(2)),
        process(program, EXAMPLES / script, publisher.endpoint, *keys) as child,
    ):
        lines = {child.stdout.readline().strip() for _ in range(4)}
    assert lines == {f"trial 1: {name}, p = 0.5", "trial 2: dropped (gap)"}


def test_the_closed_loop_matches_answers_to_trials_by_tag():
    lsl, name = library(), f"answers-{uuid.uuid4().hex}"
    outlet = AnswerOutlet(name)
    with process(sys.executable, EXAMPLES / "closed_loop.py", name, "cat", "cat", "hen") as child:
        assert lsl.resolve_byprop("name", name, timeout=20)[0].type() == ANSWERS_TYPE
        cues = lsl.StreamInlet(lsl.resolve_byprop("name", f"{name}-cues", timeout=20)[0])
        first, second, third = (parse(cues.pull_sample(20)[0][0]).tag for _ in range(3))
        for message in [
            status(),
            answer(9, tag="someone else's"),
            answer(0, rank=3, final=False, tag=first),
            drop(2, "hen", tag=third),
            answer(1, rank=2, tag=second),
            answer(0, tag=first),
        ]:
            outlet.send(message)
        assert child.communicate(timeout=20)[0].splitlines() == ["hen: dropped (gap)", "cat: 'dog'", "cat: 'cat'"]
        cues.close_stream()


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    person, folder = Participant(3), tmp_path_factory.mktemp("runs")
    for name, n_trials in [("training", 100), ("test", 40)]:
        as_raw(person.watch(person.classes(n_trials))).save(folder / f"{name}_raw.fif")
    return folder / "training_raw.fif", folder / "test_raw.fif"


def n_right(lines):
    answers = [re.fullmatch(r"saw (\w): decoded (\w), p = [.\d]+", line.strip()) for line in lines]
    return sum(answer[1] == answer[2] for answer in answers)


def test_decoding_in_ones_own_loop(runs, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["own_loop.py", *map(str, runs)])
    runpy.run_path(EXAMPLES / "own_loop.py")
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 40 and n_right(lines) > 30


def test_an_own_pyriemann_model_is_served_live(runs, monkeypatch, capsys):
    name, stop = stream_name(), threading.Event()

    def serve_40_trials(model, on_message, **options):
        def show(message):
            on_message(message)
            if message.topic == "concepts" and message.final and message.trial == 39:
                stop.set()

        with replaying(*read_recordings(runs[1]), name, speed=20):
            serve(model, on_message=show, stop=stop, **options)

    monkeypatch.setattr("cogstream.tools.serving.loop.OVERLOAD_SECONDS", 1e9)
    monkeypatch.setattr("cogstream.tools.serving.serve.serve", serve_40_trials)
    monkeypatch.setattr(sys, "argv", ["own_expert.py", str(runs[0]), name, free_endpoint()])
    runpy.run_path(EXAMPLES / "own_expert.py")
    shares, *lines = capsys.readouterr().out.splitlines()
    assert "Pipeline" in shares and n_right(lines) > 30


@pytest.mark.parametrize("locked", [False, True])
def test_pyzmq_alone_is_enough_to_subscribe(locked, tmp_path):
    pyzmq, packages = distribution("pyzmq"), tmp_path / "packages"
    packages.mkdir()
    for name in {file.parts[0] for file in pyzmq.files}:
        (packages / name).symlink_to(pyzmq.locate_file(name))
    python, environment = [sys.executable, "-S"], os.environ | {"PYTHONPATH": str(packages)}  # -S: no site-packages
    assert subprocess.run([*python, "-c", "import numpy"], env=environment, capture_output=True).returncode == 1
    make_keys(tmp_path / "keys")
    keys = [tmp_path / "keys"] if locked else []
    with (
        publishing(ANY_PORT, *keys) as publisher,
        repeating(publisher, status(), answer(1, rank=2, final=False), answer(1), drop(2)),
        process(*python, EXAMPLES / "subscribe_pyzmq.py", publisher.endpoint, *keys, env=environment) as child,
    ):
        lines = {child.stdout.readline().strip() for _ in range(4)}
    assert lines == {"trial 1: 'cat', p = 0.5", "trial 2: dropped (gap)"}
