"""Messages made by hand, and the processes that receive them."""

import os
import shutil
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest.mock import patch

import pytest
from live import COGSTREAM, free_endpoint, listening

from cogstream.stream.lsl.replay import replay
from cogstream.stream.messages import Candidate, Choice, Concepts, Decision, Dropped, Image, Pooled, Shown, Status
from cogstream.tools import serve
from cogstream.tools.threads import in_background

ANY_PORT = "tcp://127.0.0.1:*"
HOSTILE = "<img src=x onerror=window.hacked=1>"


def answer(trial=0, marker="cat", rank=1, final=True, **fields):
    """An answer that puts `marker` at `rank`."""
    names = ["dog", "fox", "owl", "bee"]
    names.insert(rank - 1, marker)
    defaults = {
        "tag": None,
        "onset": trial * 0.2,
        "window_ms": 700 if final else 300,
        "top": [Candidate(name, name, 1 - place / 10, 0.5 ** (place + 1)) for place, name in enumerate(names)],
        "experts": {},
        "shortlist": names[:2],
        "flags": [],
        "latency_ms": 1.0,
        "shown": Shown(marker, marker, rank),
    }
    return Concepts(trial=trial, marker=marker, final=final, **defaults | fields)


def pooled(trial, repetitions, marker="cat", **fields):
    return answer(trial, marker, pooled=Pooled(repetitions, answer(marker=marker).top, [marker], []), **fields)


def decision(question=0, trials=1, best="cat", p=0.5, cue=None, **fields):
    """It is sure, and final, if `p` reaches 0.95."""
    others = [Choice(name, name, (1 - p) / 2) for name in ("cat", "dog", "fox") if name != best][:2]
    defaults = {"tag": None, "top": [Choice(best, best, p), *others], "sure": p >= 0.95, "final": p >= 0.95}
    return Decision(question=question, trials=trials, cue=cue, **defaults | fields)


def generated(trial=0, frame=b"jpeg", marker="cat", **fields):
    return Image(trial=trial, marker=marker, repetitions=1, width=8, height=8, latency_ms=1.0, frame=frame, **fields)


def drop(trial=0, marker="cat", reason="gap", tag=None):
    return Dropped(trial=trial, marker=marker, tag=tag, onset=trial * 0.2, reason=reason)


def status(state="running", gallery=200, **fields):
    return Status(state=state, gallery=gallery, **fields)


def need(found, what):
    """Skip for want of a tool, except in CI, which must have them all."""
    if not found:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{what} is missing")
    return found


def eventually(check, seconds=20):
    """The first true result of `check()`."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


@contextmanager
def process(*command, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen(list(map(str, command)), **pipes | options) as child:
        try:
            yield child
        finally:
            child.terminate()
            try:
                child.wait(15)
            finally:
                child.kill()


@contextmanager
def serving_here(model, eeg, *, bind=None, **options):
    """What `cogstream serve` runs, in a thread, which spares its imports. Yields an inbox once it has loaded."""
    bind, stop = bind or free_endpoint(), threading.Event()
    patient = patch("cogstream.tools.serving.loop.OVERLOAD_SECONDS", 1e9)  # however busy the machine is
    with patient, listening(bind) as inbox, ThreadPoolExecutor(1) as thread:
        server = thread.submit(serve, model, eeg=eeg, bind=bind, stop=stop, **options)
        try:
            inbox.until(lambda message: message.state != "loading")
            yield inbox
        finally:
            stop.set()
            server.result()


def replay_here(recording, name, speed):
    """Start a replay in a thread, which waits for its consumer and ends with the recording."""
    options = {"speed": speed, "wait": True}
    threading.Thread(target=replay, args=([[recording]], name), kwargs=options, daemon=True).start()


@contextmanager
def replaying(recording, name, speed, **options):
    """A replay in a thread, whose streams stay open until the block ends, so that a slow reader loses nothing."""
    done = threading.Event()

    def passes():
        yield [recording]
        done.wait()

    thread = threading.Thread(
        target=replay, args=(passes(), name), kwargs={"speed": speed, "wait": True} | options, daemon=True
    )
    thread.start()
    try:
        yield thread
    finally:
        done.set()


@contextmanager
def dashboard(endpoint, *options):
    """Yield the address of a real `cogstream dashboard`, which must stop cleanly."""
    with process(*COGSTREAM, "dashboard", "--connect", endpoint, "--port", 0, "--no-browser", *options) as child:
        url = child.stdout.readline().strip()
        assert url.startswith("http://"), child.stderr.read()
        yield url
        child.terminate()
        assert (child.wait(15), child.stderr.read()) == (0, "")


def dashboard_here(endpoint, pictures=(), port=0, **access):
    """What `cogstream dashboard` runs, in a thread. As a context, it yields the address."""
    from cogstream.tools.dashboard.board import Board
    from cogstream.tools.dashboard.site import Access, hosting

    return hosting(Board(endpoint, time.monotonic(), pictures), Access(**access), port, browser=False)


@contextmanager
def browser_page(width=1600, height=900):
    """A page in headless Chromium, whose `context` opens more tabs. An error in their scripts fails the test."""
    from playwright.sync_api import expect, sync_playwright

    chromium = need(shutil.which("chromium") or shutil.which("chromium-browser"), "Chromium")
    quiet = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
    quiet.append("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=quiet) as browser:
        context, errors = browser.new_context(viewport={"width": width, "height": height}), []
        context.on("weberror", lambda failure: errors.append(failure.error))
        yield context.new_page()
        assert not errors


@contextmanager
def repeating(publisher, *messages):
    stop = threading.Event()

    def repeat():
        while not stop.wait(0.02):
            for message in messages:
                publisher.publish(message)

    with in_background(repeat, stop.set):
        yield
