"""The page in a browser, on messages made by hand."""

import io
import re
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pytest
from live import free_port
from msgspec.structs import replace
from PIL import Image as Pillow
from playwright.sync_api import expect
from wire import (
    ANY_PORT,
    HOSTILE,
    answer,
    browser_page,
    dashboard_here,
    decision,
    drop,
    eventually,
    generated,
    pooled,
    repeating,
    status,
)

from cogstream.stream.messages import Candidate, Channel, Counts, Latency, Learning, Shown, Trace
from cogstream.stream.pictures import list_pictures
from cogstream.stream.publisher import publishing
from cogstream.stream.readers.things import CHANNELS

LAYOUT_FAULTS = Path(__file__).with_name("layout.js").read_text()
LONG = ["hippopotamus amphibius", "aircraft_carrier/flight_deck_01", "Kraftfahrzeugschein", "a red double-decker bus"]
PICTURED = ["cat", "dog", "fox", "owl", "bee", *(name for name in LONG if "/" not in name)]
SESSIONS = count(1)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    for number, name in enumerate(PICTURED):
        Pillow.new("RGB", (900, 600), (30 * number, 90, 160)).save(folder / f"{name}.png")
    with publishing(ANY_PORT) as publisher, browser_page() as page:  # noqa: SIM117
        with dashboard_here(publisher.endpoint, list_pictures(folder)) as url:
            yield publisher, page, url


class Session:
    """A session of its own on the shared dashboard."""

    def __init__(self, publisher, page, url):
        self.publisher, self.page, self.url, self.number = publisher, page, url, next(SESSIONS)

    def send(self, *messages):
        for message in messages:
            self.publisher.publish(replace(message, session=self.number))

    @contextmanager
    def running(self, **fields):
        """Repeat a status, from when the page has it."""
        detail = f"session {self.number}"
        with repeating(self.publisher, status(session=self.number, detail=detail, **fields)):
            self.see("#detail").to_have_text(detail)
            yield

    def see(self, selector):
        return expect(self.page.locator(selector))


@pytest.fixture
def session(shared):
    _, page, url = shared
    page.set_viewport_size({"width": 1600, "height": 900})
    page.goto(url)
    return Session(*shared)


def jpeg():
    content = io.BytesIO()
    Pillow.new("RGB", (8, 8), "teal").save(content, "JPEG")
    return content.getvalue()


def test_a_trial_goes_from_early_to_its_verdict(session):
    with session.running(simulated=True, pooling=True):
        session.send(answer(0, rank=2, final=False))
        session.page.reload()  # late, and yet it shows that
        session.see(".phase.early").to_have_text("early · 300 ms")
        session.see("#decoded .verdict").to_have_count(0)
        session.see("#simulated").to_be_visible()

        session.send(pooled(0, 1))
        session.see("#decoded .verdict").to_have_text("✓ Correct")
        session.see("#accuracy").to_contain_text(re.compile("Simulated accuracy.*100.0%.*Since .*, at "))
        session.see("#evidence .hit").to_have_count(1)
        session.see("#result img").to_have_js_property("naturalWidth", 512)

        session.send(answer(1, rank=3), generated(1, jpeg()))
        session.see("#decoded .verdict").to_have_text("✗ Wrong: the stimulus came in at rank 3")
        session.see("#strip .mark").to_have_text(["✗", "✓"])
        session.see(".generated > img").to_have_js_property("naturalWidth", 8)


def test_text_stays_text(session):
    with session.running(channels=[Channel(HOSTILE, "flat", 0.0)], warnings=[HOSTILE]):
        session.send(answer(0, HOSTILE), decision(best=HOSTILE))
        for place in ("#seen", "#decoded", "#strip", "#health", "#traces", "#warnings", "#question"):
            session.see(place).to_contain_text(HOSTILE)
    assert (session.page.evaluate("window.hacked"), session.page.locator("img[src=x]").count()) == (None, 0)


def test_a_drop_says_what_to_do_and_calibration_is_no_drop(session):
    with session.running(drops={"no-onset": 2, "calibrating": 5}, counts=Counts(stimuli=7, dropped=7)):
        session.send(drop(0, reason="calibrating"), drop(1, reason="no-onset"))
        session.see("#decoded").to_contain_text("DroppedThe onset channel had no edge.Check the photodiode")
        session.see("#timing").to_contain_text("2 dropped · 5 used to calibrate")
        session.see("#timing .fault").to_have_text([re.compile("^2 dropped: The onset channel had no edge. Check")])
        session.see("#strip li").to_have_class([re.compile("^dropped"), re.compile("^calibrating")])


def test_an_oddball_has_its_own_measures_and_no_repetitions(session):
    top = [Candidate("standard", "standard", 1.0, 0.9), Candidate("target", "target", 0.0, 0.1)]
    with session.running(gallery=2, classes=True):
        session.send(*(answer(trial, "standard", top=top) for trial in range(9)), answer(9, "target", 2, top=top))
        session.see(".measure").to_have_text(
            ["AUC0.50chance 0.50", "balanced50.0%chance 50.0%", "top-190.0%chance 90.0%"]
        )
        for panel in ("#evidence", "#question", "#learning"):
            session.see(panel).to_be_hidden()


def test_a_question_builds_to_its_decision_beside_learning_and_a_warning(session):
    with session.running(unreliable="Answers are unreliable. The markers may be late.", learning=Learning(120, 3, 2)):
        unnamed = answer(marker="?", shown=Shown("cat", "cat", 1))
        session.send(unnamed, decision(0, 1, cue="cat"), decision(0, 2, p=0.8, cue="cat"))
        session.see("#question").to_contain_text(re.compile("Question 02 trials.*Cue: catGathering evidence…cat80%"))
        session.send(decision(0, 3, p=0.97, cue="cat"))
        session.see("#question .verdict").to_have_text("✓ Decided: cat")
        session.see("#question polyline").to_have_attribute("points", "0,1.000 1,0.500 2,0.200 3,0.030")
        session.see("#warnings .unreliable").to_have_text("Answers are unreliable. The markers may be late.")
        session.see("#seen img").to_have_attribute("src", re.compile("id=cat$"))
        session.see("#learning").to_contain_text("120trials learned from2 of 3refits")


def test_another_version_is_named_and_outlived(session):
    with repeating(session.publisher, status(v=2)):
        session.see("#notice").to_contain_text("speaks version 2")
    with session.running():
        session.see("#notice").to_be_hidden()


def test_any_number_of_tabs_can_be_open(session):
    """A browser holds six connections to a host, so the page must keep none of them open."""
    requests = []
    session.page.on("request", lambda request: requests.append(request.resource_type))
    session.page.reload()
    with session.running():
        assert "fetch" in requests and not {"eventsource", "websocket"} & set(requests)


def test_silence_a_lost_dashboard_and_a_changed_token_are_told_apart(session, monkeypatch):
    monkeypatch.setattr("cogstream.tools.dashboard.board.SILENCE_SECONDS", 0.1)
    with publishing(ANY_PORT) as silent:
        port = free_port()
        with dashboard_here(silent.endpoint, port=port, token="the-first-long-token") as url:
            session.page.goto(url)
            session.see("#notice").to_contain_text(f"No message from {silent.endpoint}")
        session.see("#state").to_have_text("offline")
        with dashboard_here(silent.endpoint, port=port, token="the-second-long-token"):
            session.see("#notice").to_contain_text("token")


def crowded_status():
    """Long names, three warnings, many bad channels and every panel."""
    states = {3: "flat", 4: "flat", 9: "nan", 12: "railed"} | dict.fromkeys(range(20, 32), "noisy")
    return {
        "channels": [Channel(name, states.get(k, "ok"), 1 + k * k / 20, 4.0 * k) for k, name in enumerate(CHANNELS)],
        "warnings": ["The model was trained on a confounded design: its answers may reflect drift, not sight."] * 2,
        "unreliable": "Recent trials have not borne out their probabilities. The markers may come 200 ms late.",
        "learning": Learning(12345, 120, 78),
        "drops": {"gap": 12, "incomplete": 1, "calibrating": 150},
        "counts": Counts(12508, 12345, 163, 12),
        "latency_ms": Latency(1.2, 14.5),
        "simulated": True,
        "pooling": True,
        "verdict": "confounded",
    }


def test_nothing_overlaps_or_is_too_small_on_any_screen(session, tmp_path):
    top = [Candidate(name, name, 1.0, 0.2) for name in LONG]
    flags = ["flat", "railed", "noisy", "blink", "extrapolated", "unreliable"]
    with session.running(**crowded_status()):
        for trial in range(24):
            marker = LONG[(trial + 3) % 4]
            session.send(answer(trial, marker, final=False, top=top))
            session.send(pooled(trial, 1 + trial // 4, marker, rank=3, top=top, flags=flags))
        session.send(decision(12, 1, LONG[0]), decision(12, 2, LONG[1], 0.99, cue=LONG[2]))
        wave = [round(40 * (-1) ** (k // 10) * (k % 10) / 10) for k in range(250)]
        trace = Trace(sfreq=125, channels=list(CHANNELS), microvolts=[wave] * len(CHANNELS))
        eventually(lambda: session.send(trace) or session.page.locator("#traces polyline[points*=',']").count())
        session.see("#seen small").to_have_text("trial 23")
        session.see("#question .verdict").to_contain_text("✗ Decided")
        session.see("#seen img").to_have_count(1)
        for width, height in ((360, 740), (1024, 768), (1920, 1080)):
            session.page.set_viewport_size({"width": width, "height": height})
            faults = session.page.evaluate(LAYOUT_FAULTS)
            if faults:
                session.page.screenshot(path=tmp_path / f"{width}.png", full_page=True)
            assert faults == [], f"see {tmp_path}/{width}.png"
            session.see("#strip .focus").to_be_visible()


def test_zooming_in_makes_the_text_larger(session):
    def size_on_screen(zoom):  # a browser zooms by making its viewport smaller, and its pixels larger
        session.page.set_viewport_size({"width": round(1920 / zoom), "height": round(1080 / zoom)})
        return zoom * session.page.evaluate("parseFloat(getComputedStyle(document.body).fontSize)")

    assert size_on_screen(2) > 1.6 * size_on_screen(1)
