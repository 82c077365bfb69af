import http.client
import io
import json
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from live import invoke
from PIL import Image as Pillow
from wire import ANY_PORT, answer, dashboard, dashboard_here, decision, drop, eventually, generated, pooled, status

from cogstream.stream.errors import InputError
from cogstream.stream.messages import Shown, Trace, to_json
from cogstream.stream.pictures import Picture
from cogstream.stream.publisher import publishing
from cogstream.tools.dashboard.board import Board
from cogstream.tools.dashboard.site import Access

TOKEN = "a-token-that-is-long-enough"
FRIEND = "http://localhost:3000"


def board_of(*messages, pictures=()):
    board = Board("tcp://127.0.0.1:1", now=0, pictures=pictures)
    for message in messages:
        board.add(message, now=0)
    return board


def view(board, now):
    """The snapshot as a page has it."""
    return json.loads(to_json(board.snapshot(now)), object_hook=lambda fields: SimpleNamespace(**fields))


def test_a_trial_gathers_its_early_and_final_answer_or_its_drop():
    first, second = view(board_of(answer(0, final=False), answer(1, final=False), drop(1), answer(0)), 0).trials
    assert (first.early.window_ms, first.final.window_ms, first.dropped) == (300, 700, None)
    assert (second.final, second.dropped) == (None, "gap")


def test_evidence_grows_and_starts_again_with_the_pool():
    trials = view(board_of(pooled(0, 1), pooled(1, 2), pooled(2, 1)), 0).trials
    assert [[step.repetitions for step in trial.evidence] for trial in trials] == [[1], [1, 2], [1]]


def test_a_new_run_clears_the_board():
    board = board_of(status(run="a"), pooled(5, 1, run="a"), generated(run="a"), answer(0, run="b"))
    seen = view(board, 0)
    assert ([trial.trial for trial in seen.trials], seen.generated, seen.status) == ([0], None, None)
    assert board.jpeg("a", "0") is None
    assert [view(board_of(), 1).link, seen.link, view(board, 4).link] == ["connecting", "live", "silent"]


def test_a_second_recording_starts_a_count_of_its_own():
    seen = view(board_of(status(source=1), answer(0), answer(1), status(source=2), answer(2, rank=2)), 0)
    assert ([trial.trial for trial in seen.trials], seen.score.trials, seen.since.cause) == ([2], 1, "recording")
    assert seen.since.before.startswith("top-1 100.0%")


def test_a_question_shows_the_evidence_for_its_present_favourite():
    steps = decision(0, 1, "dog", 0.6), decision(0, 2, "cat", 0.7), decision(0, 3, "cat", 0.96, cue="cat")
    decided, running = view(board_of(*steps, decision(1, 1, cue="cat")), 0).questions
    assert (decided.evidence, decided.right) == ([0.2, 0.7, 0.96], True)
    assert (running.decision.question, running.right) == (1, None)


def test_a_decisions_picture_is_held_against_those_of_trials():
    board = board_of(generated(1, question=0), generated(2))
    assert view(board, 0).generated.image.trial == 1
    board.add(generated(3), now=3)
    assert view(board, 3).generated.image.trial == 3


def folder_of(*names, **concepts):
    return [Picture(Path(name), name, concepts.get(name, name)) for name in names]


def test_pictures_of_another_gallery_are_hidden_until_the_next_run():
    pictures = folder_of("cat", "dog", "fox", "owl", "bee", cat="tiger")
    board = board_of(status(run="a"), answer(run="a"), pictures=pictures)
    seen = view(board, 0)
    assert seen.pictures is None
    assert "“cat” is “tiger” there, and “cat” in the gallery" in seen.warnings[0]
    board.add(status(run="b"), now=0)
    assert view(board, 0).pictures and not view(board, 0).warnings


def test_a_missing_picture_is_named_unless_the_model_has_classes():
    pictures, shown = folder_of("cat", "dog", "fox", "owl", "007"), Shown("007", "007", 6)
    (warning,) = view(board_of(status(), answer(shown=shown), pictures=pictures), 0).warnings
    assert "lacks the gallery's “bee”" in warning
    assert not view(board_of(status(classes=True), answer(), pictures=pictures), 0).warnings
    assert not view(board_of(status(), answer()), 0).warnings


def test_a_snapshot_does_not_grow():
    def size(n):
        messages = [message for trial in range(n) for message in (pooled(trial, 4), generated(trial), decision(trial))]
        return len(to_json(board_of(status(), *messages).snapshot(0)))

    assert size(2000) < 1.02 * size(200)


def test_a_token_is_needed_wherever_another_machine_could_read():
    assert Access("127.0.0.1").admits("")
    for access in (Access("0.0.0.0"), Access(""), Access("192.0.2.1"), Access(hosts=["proxy.invalid"], token="")):
        assert [access.admits(token) for token in ("", "é", access.token)] == [False, False, True]
    for wrong in ({"token": "1234"}, {"origins": ["*"]}, {"origins": ["null"]}, {"hosts": ["*"]}):
        with pytest.raises(InputError):
            Access(**wrong)


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    """A publisher, and the address of a dashboard with a token that listens to it."""
    folder = tmp_path_factory.mktemp("pictures")
    for name, colour in (("cat", "red"), ("007", "blue")):
        Pillow.new("RGB", (900, 600), colour).save(folder / f"{name}.png")
    (folder / "notes.txt").write_text("private")
    options = "--images", folder, "--token", TOKEN, "--allow-host", "lab.invalid", "--allow-origin", FRIEND
    with publishing(ANY_PORT) as publisher, dashboard(publisher.endpoint, *options) as url:
        eventually(lambda: publisher.publish(status()) and json.loads(get(url, "/state?").body)["status"])
        yield publisher, url


def get(url, path, token=TOKEN, **headers):
    """Always asks our own dashboard, whatever the headers say."""
    connection = http.client.HTTPConnection("127.0.0.1", urlsplit(url).port, timeout=10)
    try:
        connection.request("GET", f"{path}&token={token}", headers=headers)
        response = connection.getresponse()
        response.body = response.read()
        return response
    finally:
        connection.close()


@pytest.mark.parametrize("path", ["/?", "/feed?", "/state?", "/trace?", "/picture?id=cat", "/generated?run=a&seq=0"])
def test_no_data_without_the_token_or_for_a_foreign_site(running, path):
    _, url = running
    assert get(url, path, token="").status == get(url, path, token=TOKEN[:-1]).status == 403
    for host in ("other.invalid", "127.0.0.1.invalid", "other.invalid@127.0.0.1", ""):
        assert get(url, path, Host=host).status == 403
    for origin in ("http://other.invalid", "null", "http://127.0.0.1:1"):
        assert get(url, path, Origin=origin).status == 403


def test_named_hosts_and_origins_are_let_in(running):
    _, url = running
    assert get(url, "/state?", Host="LAB.invalid:80", Origin="https://lab.invalid:80").status == 200
    assert get(url, "/state?", Origin=FRIEND).getheader("Access-Control-Allow-Origin") == FRIEND
    assert get(url, "/state?").getheader("Access-Control-Allow-Origin") is None


def test_no_file_is_served_but_the_gallerys_pictures(running):
    _, url = running
    with Pillow.open(io.BytesIO(get(url, "/picture?id=7").body)) as picture:
        assert (picture.size, picture.getpixel((0, 0))[2] > 250) == ((512, 341), True)
    for path in ("/picture?id=notes", "/picture?id=notes.txt", "/picture?id=../cat", "/site.py?", "/../cli.py?"):
        assert get(url, path).status == 404


def test_the_trace_is_subscribed_to_only_while_it_is_asked_for(monkeypatch):
    with publishing(ANY_PORT) as publisher, dashboard_here(publisher.endpoint) as url:
        assert not publisher.wants("trace")
        assert get(url, "/trace?").body == b"null"
        eventually(lambda: get(url, "/trace?") and publisher.wants("trace"))
        trace = Trace(sfreq=100, channels=["Oz"], microvolts=[[1, -2]])
        found = eventually(lambda: publisher.publish(trace) and json.loads(get(url, "/trace?").body))
        assert found["microvolts"] == [[1, -2]]
        monkeypatch.setattr("cogstream.tools.dashboard.site.TRACE_LEASE_SECONDS", 0)
        get(url, "/trace?")
        eventually(lambda: not publisher.wants("trace"))


def test_the_feed_sends_snapshots_with_the_fields_that_the_manual_gives(running):
    connection = http.client.HTTPConnection("127.0.0.1", urlsplit(running[1]).port, timeout=30)
    connection.request("GET", f"/feed?token={TOKEN}")
    with closing(connection), connection.getresponse() as feed:
        snapshot = json.loads(next(line for line in feed if line.startswith(b"data: "))[6:])
    fields = "endpoint link problem run session status warnings trials questions score decided since result totals"
    assert set(snapshot) >= {*fields.split(), "reasons", "faults", "latencies_ms", "scalp", "generated", "pictures"}


def test_a_port_in_use_is_named(running):
    publisher, url = running
    with pytest.raises(InputError, match="Choose another --port"):
        invoke("dashboard", "--connect", publisher.endpoint, "--port", urlsplit(url).port, "--no-browser")
