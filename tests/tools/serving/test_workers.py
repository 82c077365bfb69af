"""The queues and the supervisor, against stand-ins for the worker. test_pictures.py runs the real one."""

import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
import zmq
from msgspec import msgpack
from wire import ANY_PORT, eventually, process

from cogstream.decoder.pictures.job import Job
from cogstream.decoder.pictures.prior import Priors
from cogstream.decoder.pictures.settings import PictureSettings
from cogstream.stream.errors import InputError
from cogstream.stream.sockets import connect, make_keys
from cogstream.tools.serving import queues
from cogstream.tools.serving import supervisor as supervision
from cogstream.tools.serving.supervisor import Assignment, Supervisor
from cogstream.tools.serving.worker import Hello, Result, Task, fingerprint, pack_priors
from cogstream.tools.threads import in_background

MODEL = SimpleNamespace(priors=Priors("direct", {"image": 2, "layout": 3, "text": 2}), sources={})
PICTURE = Result(jpeg=b"jpeg", size=(4, 3))


def job(trial, **fields):
    single = {modality: np.full(dim, trial, np.float32) for modality, dim in MODEL.priors.dims.items()}
    return Job(trial, "cat", 0, 2, time.perf_counter(), single, {m: -v for m, v in single.items()}, **fields)


@pytest.fixture
def start(monkeypatch):
    """Starts one queue, with no process behind it, and returns it and what it publishes."""
    monkeypatch.setattr(queues, "PING_SECONDS", 0.05)
    monkeypatch.setattr(Supervisor, "run", lambda self: None)
    with ExitStack() as stack:

        def start(role, model=MODEL, publish=None, **options):
            sent, options = [], options | ({"embeddings": True} if role == "embeddings" else {"render_bind": ANY_PORT})
            return queues.start_queues(stack, model, publish or sent.append, PictureSettings(), **options)[role], sent

        yield start


@contextmanager
def stand_in(queue, model=MODEL, keys=None):
    with connect(zmq.DEALER, queue.endpoint, keys) as socket:
        socket.rcvtimeo = 30_000

        def receive():
            while (task := msgpack.decode(socket.recv(), type=Task)) == Task():
                pass
            return task

        def send(message):
            socket.send(msgpack.encode(message))

        send(Hello(fingerprint(pack_priors(model))))
        yield SimpleNamespace(
            send=send, receive=receive, value=lambda: np.frombuffer(receive().vectors["text"], "f")[0]
        )


def test_a_busy_renderer_gets_the_newest_familiar_trial_and_the_rest_are_counted(start):
    queue, sent = start("pictures")
    assert "cogstream render" in queue.warnings(0)[0]
    with stand_in(queue) as renderer:
        queue.put(job(1))
        assert renderer.value() == -1  # pooled
        for waiting in (job(2), job(3), job(4, familiar=False)):
            queue.put(waiting)
        renderer.send(Hello(fingerprint(pack_priors(MODEL))))  # crossed the task on the way
        renderer.send(PICTURE)
        assert renderer.value() == -3
        renderer.send(PICTURE)
        eventually(lambda: queue.counts == {(0, "done"): 2, (0, "skipped"): 2})
        assert [(m.trial, m.repetitions, m.width, m.jpeg) for m in sent] == [(1, 2, 4, b"jpeg"), (3, 2, 4, b"jpeg")]
        assert queue.warnings(0) == []


def test_embeddings_keep_their_order_when_a_new_worker_comes_before_the_old_one_is_missed(start, monkeypatch):
    monkeypatch.setattr(queues, "PING_SECONDS", 60)
    queue, sent = start("embeddings")
    for waiting in (job(0, familiar=False), job(1), job(9, question=0), job(2)):
        queue.put(waiting)
    with stand_in(queue) as doomed:
        assert doomed.value() == 0
    time.sleep(0.5)  # the supervisor's shortest pause
    with stand_in(queue) as worker:
        for _ in range(3):
            worker.send(Result(worker.receive().vectors))
        eventually(lambda: len(sent) == 6)
    assert [(m.trial, m.modalities, m.array.tolist()) for m in sent[2:4]] == [
        (1, ["image", "text"], [[1, 1], [1, 1]]),
        (1, ["layout"], [[1, 1, 1]]),
    ]
    assert [m.trial for m in sent[::2]] == [0, 1, 2]


def test_the_backlog_is_bounded_and_its_overflow_is_reported(start):
    queue, _ = start("embeddings")
    for trial in range(queues.BACKLOG + 7):
        queue.put(job(trial))
    assert queue.warnings(0)[-1].startswith("7 trials got no embeddings") and "7" not in str(queue.warnings(1))


def test_a_failed_picture_and_a_failing_hook_are_warnings_and_the_queue_goes_on(start):
    queue, _ = start("pictures", publish=lambda message: 1 / (message.trial - 2))
    with stand_in(queue) as renderer:
        for trial, result, warning in [
            (1, Result(error="It overflowed."), "Trial 1 got no picture. It overflowed."),
            (2, PICTURE, "ZeroDivisionError"),
            (3, PICTURE, "ZeroDivisionError"),
        ]:
            queue.put(job(trial))
            renderer.receive()
            renderer.send(result)
            eventually(lambda trial=trial: queue.counts.total() == trial)
            assert warning in queue.warnings(0)[0]
        assert queue.warnings(1) == []


def test_a_background_thread_that_fails_is_a_warning(caplog):
    with in_background(lambda: 1 / 0, lambda: None):
        pass
    assert "ZeroDivisionError" in caplog.text


def test_another_model_is_refused_and_a_stray_message_ignored(start, tmp_path):
    make_keys(keys := tmp_path / "keys")
    queue, _ = start("pictures", keys=keys)
    other = SimpleNamespace(priors=Priors.from_config(MODEL.priors.config), sources={})
    other.priors["text"].weight[0, 0] = 2
    queue.put(job(1))
    with stand_in(queue, other, keys) as stranger:
        stranger.send("not a greeting")
        assert stranger.receive().refused
    with stand_in(queue, keys=keys) as renderer:
        assert renderer.value() == -1


@pytest.mark.parametrize("role", ["embeddings", "pictures"])
def test_a_model_without_a_prior_is_refused_at_once(start, role):
    with pytest.raises(InputError, match="no prior"):
        start(role, SimpleNamespace(priors=None, sources={}))


def test_a_decision_goes_first_and_is_never_displaced(start):
    queue, sent = start("pictures")
    for waiting in (job(1), job(2, question=0), job(3), job(4, question=1), job(5)):
        queue.put(waiting)
    with stand_in(queue) as renderer:
        for expected in (-2, -4, -5):
            assert renderer.value() == expected
            renderer.send(PICTURE)
        eventually(lambda: queue.counts == {(0, "done"): 1, (0, "skipped"): 2})
    assert [(m.trial, m.question) for m in sent] == [(2, 0), (4, 1), (5, None)]


def test_a_worker_that_keeps_a_job_is_reported_until_it_answers(start, monkeypatch):
    monkeypatch.setitem(queues.SLOW_SECONDS, "pictures", 0.01)
    queue, _ = start("pictures")
    with stand_in(queue) as worker:
        queue.put(job(1))
        worker.receive()
        eventually(lambda: "No pictures are coming" in str(queue.warnings(0)))
        worker.send(Result())
        eventually(lambda: not queue.warnings(0))


@pytest.fixture
def scripted(monkeypatch, tmp_path):
    """A supervisor that runs the script `first`, and after that `later`."""
    monkeypatch.setattr(supervision, "HEARTBEAT_SECONDS", 0.005)

    def scripted(first, later):
        flag, supervisor = repr(str(tmp_path / "started")), Supervisor(Assignment("pictures", "", None), b"priors")
        script = f"import os, sys, time\nif os.path.exists({flag}): {later}\nopen({flag}, 'w').close()\n{first}"
        supervisor.command = [sys.executable, "-Suc", script]
        return supervisor

    return scripted


@pytest.mark.parametrize("ran_before", [False, True])
def test_a_death_is_restarted_and_a_mistake_is_not(scripted, ran_before):
    first = f"print('ready' * {ran_before}); print('RuntimeError: CUDA'); print('alive'); sys.exit(1)"
    supervisor = scripted(first, "print('Bad', sys.stdin.read()); sys.exit(2)")
    assert supervisor.warnings == ["The worker for pictures is loading."]
    supervisor.run()
    assert supervisor.warnings == [
        "The worker for pictures died and was restarted once (RuntimeError: CUDA).",
        "No more pictures, since their worker has stopped: Bad priors",
    ]
    assert supervisor.is_refused != ran_before  # which ends `serve`


def test_a_worker_that_keeps_dying_is_given_up_and_concepts_go_on(scripted):
    supervisor = scripted("sys.exit(137)", "sys.exit(137)")
    supervisor.run()
    assert "died 5 times in a row (exit status 137)" in supervisor.warnings[-1] and not supervisor.is_refused


def test_a_frozen_worker_is_reported_and_then_restarted(scripted, monkeypatch):
    monkeypatch.setattr(supervision, "FROZEN_SECONDS", 0.05)
    supervisor = scripted("print('ready'); time.sleep(99)", "time.sleep(99)")
    with in_background(supervisor.run, supervisor.stop):
        eventually(lambda: "has frozen" in str(supervisor.warnings))
        monkeypatch.setattr(supervision, "GIVE_UP_SECONDS", 0.1)
        eventually(lambda: "(it had frozen)" in supervisor.warnings[0])


def test_no_read_waits_on_stdin_while_libraries_load_and_a_worker_ends_with_its_supervisor():
    """On Windows such a read stalls the loading. Here the import itself looks at stdin, and then never returns."""
    script = """
import sys, time
from cogstream.tools.serving import supervisor
class Loader:
    def find_spec(self, name, *_):
        if name.partition(".")[0] in ("numpy", "torch"):
            print("left on stdin:", sys.stdin.buffer.read(), file=sys.stderr, flush=True)
            time.sleep(99)
sys.meta_path.insert(0, Loader())
supervisor.run_worker(None)
"""
    with process(sys.executable, "-c", script, stdin=subprocess.PIPE) as worker:
        worker.stdin.write("priors")
        worker.stdin.close()
        assert worker.stderr.readline().strip() == "left on stdin: b''"
        assert worker.stdout.readline().strip() == "alive"
        worker.stdout.close()
        assert worker.wait(30) == 0
