import json
import signal
import sys

import pytest
from live import COGSTREAM
from msgspec.structs import replace
from wire import ANY_PORT, answer, drop, process, repeating, status

from cogstream.stream.messages import Image, Pooled
from cogstream.stream.publisher import publishing
from cogstream.tools import watching
from cogstream.tools.tally import Rate, Score, Tally

NASTY = "[red]\x1b[2J\x9b"


def tally_of(*messages):
    tally = Tally()
    for message in messages:
        tally.add(message)
    return tally


def test_only_final_single_trial_answers_count():
    pooled = Pooled(5, answer().top, ["cat"], [])
    tally = tally_of(
        status(),
        answer(final=False),
        answer(rank=5, pooled=pooled),
        answer(shown=None),
        drop(),
        answer(),
        answer(rank=6),
    )
    assert tally.score == Score(3, [Rate(1, 1 / 3, 1 / 200), Rate(5, 2 / 3, 5 / 200)])


def test_no_accuracy_without_its_chance_and_no_top_5_of_two():
    assert tally_of(answer()).score.rates == []
    assert tally_of(status(gallery=2), answer()).score.rates == [Rate(1, 1.0, 0.5)]


@pytest.mark.parametrize("change", [{"run": "next"}, {"session": 1}])
def test_a_new_run_or_session_starts_from_nothing(change):
    tally = tally_of(status(), answer(), status(**change), answer(rank=2, **change))
    assert (tally.score.trials, tally.score.rates[0].accuracy) == (1, 0)


def test_a_straggler_from_the_last_session_changes_nothing():
    assert tally_of(status(session=1), answer(session=1), answer(session=0), answer(session=1)).score.trials == 2


def test_unequal_classes_show_what_a_constant_answer_scores():
    oddball = [answer(marker="standard")] * 18 + [answer(marker="target", rank=2)] * 2
    assert "commonest stimulus gives 90.0%" in str(tally_of(status(gallery=2), *oddball))
    assert tally_of(status(gallery=2), *[answer(marker="a"), answer(marker="b")] * 10).score.majority is None


def watched(messages, **options):
    """Watch a publisher that sends `messages` once the watcher has joined."""
    with publishing(ANY_PORT) as publisher, pytest.MonkeyPatch.context() as patch:
        seen, add = [], Tally.add
        patch.setattr(Tally, "add", lambda self, message: seen.append(message) or add(self, message))
        patch.setattr(watching, "REFRESH", 0.001)
        waiting, rounds = list(messages), iter(range(100))

        def until():
            if not seen:
                publisher.publish(status(simulated=True))
            elif waiting:
                publisher.publish(waiting.pop(0))
            return not waiting and replace(seen[-1], run="", seq=0) == messages[-1] and next(rounds) > 2

        return watching.watch(publisher.endpoint, until=until, **options)


def test_plain_lines(capsys):
    tally = watched([answer(1, final=False), answer(1, NASTY, rank=2), drop(2)])
    assert capsys.readouterr().out.splitlines() == [
        watching.SIMULATED,
        "running",
        "trial 1: [red]\ufffd[2J\ufffd (rank 2) -> 50% dog, 25% [red]\ufffd[2J\ufffd, 12% fox",
        "trial 2: cat dropped (gap)",
    ]
    assert str(tally) == "top-1 0.0% (chance 0.5%), top-5 100.0% (chance 2.5%) over 1 simulated single trials"


def test_json_lines(capsys):
    image = Image(trial=1, marker=NASTY, repetitions=1, width=1, height=1, latency_ms=1.0, frame=b"jpeg")
    watched([image], as_json=True)
    last = capsys.readouterr().out.splitlines()[-1]
    assert last.isprintable()
    assert (json.loads(last)["topic"], json.loads(last)["marker"], "frame" in last) == ("image", NASTY, False)


def test_the_live_view_keeps_text_as_text(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")
    watched([answer(1, NASTY, final=False), answer(1, NASTY), drop(2)])
    screen = capsys.readouterr().out
    assert all(text in screen for text in (watching.SIMULATED, "[red]\ufffd[2J", "dropped: gap", "chance 0.5%"))
    assert "\x1b[2J" not in screen


def test_silence_is_said_once(caplog, monkeypatch):
    monkeypatch.setattr(watching, "SILENCE", 0.05)
    rounds = iter(range(9))
    with publishing(ANY_PORT) as silent:
        watching.watch(silent.endpoint, until=lambda: next(rounds) == 2)
    assert caplog.text.count(f"Nothing is arriving from {silent.endpoint}") == 1


def test_the_command_stops_cleanly():
    with publishing(ANY_PORT) as publisher, process(*COGSTREAM, "watch", "--connect", publisher.endpoint) as child:
        with repeating(publisher, status()):
            assert child.stdout.readline() == "running\n"
        child.send_signal(signal.SIGTERM)
        assert (child.communicate(timeout=10), child.returncode) == (("", ""), 0)
