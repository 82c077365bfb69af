import json
import signal
import subprocess
import sys
from itertools import islice

from live import COGSTREAM
from msgspec.structs import replace
from wire import ANY_PORT, answer, decision, drop, generated, process, repeating, status

from cogstream.stream.messages import Channel, Learning
from cogstream.stream.publisher import publishing
from cogstream.tools.watch import terminal
from cogstream.tools.watch.tally import Tally
from cogstream.tools.watch.wording import SIMULATED

NASTY = "[red]\x1b[2J\x9b"
TROUBLED = status(
    simulated=True,
    channels=[Channel("Oz", "ok", 1), Channel("Pz", "flat", 0), Channel("Cz", "flat", 0), Channel("Fz", "nan", 0)],
    unreliable="Answers are unreliable. The markers may be late.",
    warnings=["Answers are unreliable. The markers may be late."],
    learning=Learning(40, 2, 1),
    drops={"gap": 1, "calibrating": 3},
)


def watched(messages, **options):
    """Watch a publisher that sends `messages` once the watcher has joined."""
    waiting, seen, tally = list(messages), [], Tally()
    with publishing(ANY_PORT) as publisher:
        for message in terminal.watch(publisher.endpoint, tally, **options):
            if message:
                seen.append(replace(message, run="", seq=0))
            if not seen:
                publisher.publish(status(simulated=True))
            elif waiting:
                publisher.publish(waiting.pop(0))
            if message is None and seen[-1:] == messages[-1:]:
                break


def test_plain_lines(capsys):
    answers = [answer(1, final=False), answer(1, NASTY, rank=2), answer(2, flags=["flat", "unfamiliar"])]
    drops = [drop(3), drop(4), drop(5, reason="calibrating")]
    questions = [decision(0), decision(0, 2, p=0.97, cue="dog"), decision(1, 0, final=True, top=[])]
    watched([*answers, *drops, *questions, TROUBLED, replace(TROUBLED, source=1)])
    assert capsys.readouterr().out.splitlines() == [
        SIMULATED,
        "running",
        "trial 1: [red]\ufffd[2J\ufffd (rank 2) -> 50% dog, 25% [red]\ufffd[2J\ufffd, 12% fox",
        "trial 2: cat -> no answer [flat, unfamiliar]",
        "trial 3: cat dropped (gap). Samples were lost. Check the amplifier's cable or radio link.",
        "trial 4: cat dropped (gap)",
        "trial 5: cat used to calibrate",
        "question 0, after 2 trials: decided on 97% cat, but the cue was dog",
        "question 1, after 0 trials: closed undecided.",
        "Answers are unreliable. The markers may be late.",
        "1 of 4 channels good",
        "Pz, Cz: flat. No EEG in it. Check the lead and its plug, and that it is not shorted to the reference.",
        "Fz: nan. Sends no numbers. Check the lead, and the amplifier's app.",
        "learning: 40 trials, 1 of 2 refits put to use",
        "Counting afresh, since a new recording began. "
        "Before that: top-1 50.0% (chance 50.0%), top-5 100.0% (chance 100.0%) over 2 simulated single trials, "
        "of which 1 had no answer",
    ]


def test_json_lines(capsys):
    watched([generated(1, marker=NASTY)], as_json=True)
    last = capsys.readouterr().out.splitlines()[-1]
    assert last.isprintable()
    assert (json.loads(last)["topic"], json.loads(last)["marker"], "frame" in last) == ("image", NASTY, False)


def test_the_live_screen_shows_the_same_and_keeps_text_as_text(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")
    watched([answer(1, NASTY, final=False), answer(1, NASTY), drop(2), decision(), TROUBLED])
    screen = capsys.readouterr().out
    for text in (
        SIMULATED,
        "[red]\ufffd[2J",
        "1 dropped: Samples were lost.",
        "1 dropped · 3 used to calibrate",
        "top-1 100.0%",
        "since connecting, at",
        "question 0, after 1 trial: 50% cat",
        "Pz, Cz: flat.",
        "Answers are unreliable. The markers may be late.",
        "1 of 2 refits",
    ):
        assert text in screen
    assert "\x1b[2J" not in screen


def test_it_starts_without_numpy_or_torch():
    check = "import sys, cogstream.tools.watch.terminal; print({'numpy', 'scipy', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "set()\n"


def test_a_warning_is_said_once_though_its_numbers_change(capsys):
    warnings = ["Away for 1 s.", "Away for 2 s.", "P3 is flat.", "P4 is flat."]
    watched([status(simulated=True, warnings=[warning]) for warning in warnings])
    assert capsys.readouterr().out.splitlines()[2:] == ["Away for 1 s.", "P3 is flat.", "P4 is flat."]


def test_silence_is_said_once(caplog, monkeypatch):
    monkeypatch.setattr(terminal, "SILENCE_SECONDS", 0.05)
    with publishing(ANY_PORT) as silent:
        assert list(islice(terminal.watch(silent.endpoint, Tally()), 3)) == [None] * 3
    assert caplog.text.count(f"Nothing is arriving from {silent.endpoint}") == 1


def test_the_command_stops_cleanly():
    with publishing(ANY_PORT) as publisher, process(*COGSTREAM, "watch", "--connect", publisher.endpoint) as child:
        with repeating(publisher, status()):
            assert child.stdout.readline() == "running\n"
        child.send_signal(signal.SIGTERM)
        assert (child.communicate(timeout=10), child.returncode) == (("", ""), 0)
