"""`present --ask` on a virtual screen."""

import itertools
import random
import re
from collections import Counter
from contextlib import contextmanager

import pytest
from live import free_endpoint, invoke, started, stream_name
from participant import calibration, watching
from PIL import Image, ImageGrab
from screen import virtual_display
from wire import ANY_PORT, eventually, serving_here, status

from cogstream.stream.errors import InputError
from cogstream.stream.lsl import library
from cogstream.stream.messages import Choice, Decision
from cogstream.stream.pictures import rounds
from cogstream.stream.publisher import publishing
from cogstream.train import fit

COLOURS = {"red": (255, 0, 0), "lime": (0, 255, 0), "C#": (0, 0, 255), "yellow": (255, 255, 0)}
QUICK = "--unattended", "--size", 64, "--on", 33, "--off", 17


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "pictures").mkdir()
    for name, colour in COLOURS.items():
        Image.new("RGB", (32, 32), colour).save(tmp_path / "pictures" / f"{name}.png")
    return tmp_path / "pictures"


@contextmanager
def presenting(folder, *options):
    """Yield the process, a function that gives its next marker, and one that gives the colour of the card on show."""
    lsl, name = library(), stream_name()
    with virtual_display() as env, started("present", folder, "--name", name, *QUICK, *options, env=env) as present:
        inlet = lsl.StreamInlet(lsl.resolve_byprop("name", name, timeout=60)[0])
        inlet.open_stream(20)

        def next_marker(seconds=30):
            return (inlet.pull_sample(seconds)[0] or [None])[0]

        yield present, next_marker, lambda: ImageGrab.grab(xdisplay=env["DISPLAY"]).getpixel((200, 100))


def test_every_round_has_each_candidate_once_and_none_follows_itself():
    order = list(itertools.islice(rounds("abc", random.Random(0)), 300))
    assert all(sorted(order[k : k + 3]) == list("abc") for k in range(0, 300, 3))
    assert all(one != other for one, other in itertools.pairwise(order))
    assert len({tuple(order[k : k + 3]) for k in range(0, 300, 3)}) == 6


def test_with_no_server_a_cued_question_runs_to_its_end(folder):
    options = "--ask", "--questions", 1, "--repetitions", 3, "--pause", 1, "--connect", free_endpoint()
    with presenting(folder, *options) as (present, next_marker, card):
        shown = eventually(lambda: (colour := card()) in COLOURS.values() and colour)
        declared, asked, *flashes, ended, lifted = (next_marker() for _ in range(16))
        assert present.wait(30) == 0
        assert "Asked 1 of 1 questions, in 12 trials" in present.log()
        assert re.search(r"^Question 0, cue \S+\.$", present.log(), re.MULTILINE) and "server" not in present.log()
    assert declared == "cogstream/candidates/C#+lime+red+yellow"
    assert COLOURS[asked.removeprefix("cogstream/ask/").rpartition("#")[0]] == shown
    assert Counter(flashes) == dict.fromkeys(COLOURS, 3)
    assert (ended, lifted) == ("cogstream/end", "cogstream/candidates")


def test_a_free_question_waits_for_a_server_and_ends_with_its_own_decision(folder):
    def decide(tag, choice, final=True):
        top = [Choice(choice, choice, 0.99)]
        server.publish(Decision(question=7, tag=tag, cue=None, trials=5, top=top, sure=final, final=final))

    with publishing(ANY_PORT) as server:
        options = "--free", "--questions", 1, "--repetitions", 9999, "--pause", 1, "--connect", server.endpoint
        with presenting(folder, *options) as (present, next_marker, card):
            eventually(lambda: "Waiting for `cogstream serve`" in present.log())
            eventually(lambda: server.publish(status()) and next_marker(0.2))
            opening, _, tag = next_marker().partition("#")
            decide("another run's", "red")
            decide(tag, "lime", final=False)
            assert opening == "cogstream/ask" and {next_marker() for _ in range(8)} == set(COLOURS)
            decide(tag, "C#")
            eventually(lambda: next_marker() == "cogstream/end")
            eventually(lambda: card() == COLOURS["C#"])
            assert present.wait(30) == 0
            assert "Question 7, free: C# (p = 0.99) after 5 trials." in present.log()


def test_a_simulated_participant_chooses_pictures_through_serve(folder, tmp_path):
    """The flashes come in a new order each time, and at the usual confidence a decision may be wrong now and then."""
    fit(calibration(list(COLOURS)), validate=False).save(model := tmp_path / "attention.safetensors")
    name, screen, endpoint, choices = stream_name(), stream_name(), free_endpoint(), ["C#", "yellow"]
    options = "--free", "--questions", 2, "--repetitions", 30, "--pause", 0.3, "--unattended", "--size", 64
    with (
        virtual_display() as env,
        serving_here(model, name, markers=screen, bind=endpoint, confidence=0.9999),
        started("present", folder, "--name", screen, "--connect", endpoint, *options, env=env) as present,
        watching(screen, name, choices),
    ):
        assert present.wait(120) == 0
        decided = re.findall(r"free: (\S+) \(p = [\d.]+\)", present.log())
        n_flashes = int(re.search(r"in (\d+) trials", present.log())[1])
    assert decided == choices
    assert n_flashes < 30 * len(COLOURS), "the decisions did not stop the flashes"


@pytest.mark.parametrize(
    ("names", "complaint"),
    [
        (["a+b"], "cannot be a candidate"),
        ([f"p{k}" for k in range(33)], "2 to 36 pictures"),
    ],
)
def test_pictures_that_cannot_be_candidates_are_refused(folder, names, complaint):
    for name in names:
        Image.new("RGB", (8, 8)).save(folder / f"{name}.png")
    with pytest.raises(InputError, match=complaint):
        invoke("present", folder, "--ask")
