"""From an amplifier through a real `serve` to the page."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from live import free_endpoint, stream_name
from PIL import Image
from playwright.sync_api import expect
from scripted import Participant, altered
from wire import HOSTILE, browser_page, dashboard_here, replaying, serving_here

from cogstream.stream.lsl.replay import Amplifier
from cogstream.stream.messages import Dropped, Status
from cogstream.stream.pictures import list_pictures
from cogstream.stream.signal import Gap
from cogstream.tools.watch.wording import status_lines
from cogstream.train import fit

LAYOUT_FAULTS = Path(__file__).with_name("layout.js").read_text()
PLACES = "[...document.querySelectorAll('section')].map((panel) => panel.getBoundingClientRect()).map(JSON.stringify)"
LONG = "a red double-decker bus in the rain"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """A participant with a model of the classes `A` and LONG, and a page that follows whatever is served."""
    folder, person, endpoint = tmp_path_factory.mktemp("pictures"), Participant(3), free_endpoint()
    Image.new("RGB", (64, 64), "red").save(folder / "A.png")

    def classes(*shown):
        return person.watch([({"A": "A", "B": LONG}[name], np.eye(8)["AB".index(name)]) for name in shown])

    with (
        pytest.MonkeyPatch.context() as patch,
        dashboard_here(endpoint, list_pictures(folder)) as url,
        browser_page() as page,
    ):
        patch.setattr("cogstream.tools.serving.loop._STATUS_SECONDS", 0.1)
        yield SimpleNamespace(
            person=person,
            classes=classes,
            model=fit(classes(*person.rng.choice(list("AB"), 120)), validate=False),
            serving=partial(serving_here, bind=endpoint),
            endpoint=endpoint,
            url=url,
            page=page,
            see=lambda selector: expect(page.locator(selector)),
        )


@pytest.fixture
def name(lab):
    lab.page.set_viewport_size({"width": 1600, "height": 900})
    lab.page.goto(lab.url)
    return stream_name()


def test_a_second_recording_has_its_own_totals_and_blames_no_cable(lab, name):
    first, second = replace(lab.classes(*"AB" * 8), gaps=[Gap(200, 230)]), lab.classes(*"AB" * 3)
    second = replace(second, events=[second.events[0]._replace(sample=3), *second.events[1:]])
    with lab.serving(lab.model, name) as inbox:
        with replaying(first, name, speed=20):
            inbox.until_outcomes(16)
        lab.see("#timing").to_contain_text(re.compile("dropped: Samples were lost. Check the amplifier's cable"))
        with replaying(second, name, speed=20):
            inbox.until_outcomes(16 + 6)
        lab.see("#timing").to_contain_text("5 answered · 1 dropped")
        lab.see("#timing").not_to_contain_text("cable")
        lab.see("#accuracy").to_contain_text(re.compile("5 single trials.*a new recording began.*Before that: .*top-1"))
    assert inbox.of(Dropped)[-1].reason == "incomplete"
    lab.see("#notice").to_contain_text("The server has stoppedResult: ")


def test_a_question_has_its_cue_and_threshold_and_unreliable_comes_first_and_once(lab, name):
    model = fit(lab.person.watch(lab.person.attention(8, 4)), validate=False)
    model.training["verdict"] = "confounded"  # another warning
    inverted = altered(lab.person.watch(script := lab.person.attention(8, 4)), np.negative)
    with lab.serving(model, name, confidence=0.9) as inbox, replaying(inverted, name, speed=60):
        status = inbox.until(lambda message: isinstance(message, Status) and message.unreliable)
        lab.see("#warnings p").to_have_class(["unreliable", ""])
        assert lab.page.inner_text("#warnings").count("unreliable") == 1
        assert [text for text, _ in status_lines(status) if "unreliable" in text] == [status.unreliable]
        lab.see("#question h2").to_have_text("Question 7")
        lab.see("#question .asked").to_have_text("Which one is attended to? Decided at 90%.")
        lab.see("#question .cue").to_have_text(f"Cue: {script[-26][0].rpartition('/')[2]}")


def test_a_picture_is_tried_again_and_panels_keep_their_places_whatever_the_names(lab, name):
    amplifier, places = Amplifier(name, lab.classes("A").header), []
    lab.page.route("**/picture?*", lambda route: route.abort())
    with lab.serving(lab.model, name):
        amplifier.wait_for_consumer()
        for trial, (marker, shown) in enumerate([("A", "A"), (LONG, "B"), ("A", "A"), (HOSTILE, "A")]):
            send(amplifier, lab.classes(shown), trial, marker)
            lab.see("#seen small").to_have_text(f"trial {trial}")
            lab.see(".phase.final").to_be_visible()
            lab.see("#seen .portrait").to_have_text(marker)
            if trial == 0:
                lab.see("#seen img").to_have_count(0)
                lab.page.unroute("**/picture?*")
                lab.see("#seen img").to_have_js_property("naturalWidth", 64)
            lab.see("#state").to_have_text("stalled")  # which stays until the next trial is sent
            for width, height in ((360, 740), (1600, 900)):
                lab.page.set_viewport_size({"width": width, "height": height})
                places.append(lab.page.evaluate(PLACES)[:4])
    assert places[2:4] == places[4:6] == places[6:]  # from when both classes have been shown, and there is an AUC
    assert lab.page.evaluate("window.hacked") is None


def send(amplifier, recording, turn, marker=None):
    """Push `recording` at once, as the stream's next 2.5 s, with `marker` at its stimulus."""
    start = 1000 + 2.5 * turn
    if marker:
        amplifier.markers.push_sample([marker], start + 1)
    amplifier.eeg.push_chunk(1e6 * recording.read(0, 250), (start + np.arange(250) / 100).tolist())


def test_each_electrode_is_named_with_or_without_trials_and_a_trial_with_no_answer_is_noted(lab, name):
    rng, amplifier, turns = np.random.default_rng(0), Amplifier(name, lab.classes("A").header), iter(range(400))

    def spoil(samples):
        samples[:, 0] = rng.normal(0, 0.4e-6, len(samples))  # a shorted input still has the amplifier's noise
        samples[:, 1] = np.nan
        samples[:, 2] += rng.normal(0, 5e-4, len(samples))
        return samples

    def stream_until(recording, selector, text):
        while not lab.page.locator(selector, has_text=text).count():
            send(amplifier, recording, next(turns))
            lab.page.wait_for_timeout(100)

    with lab.serving(lab.model, name) as inbox:
        amplifier.wait_for_consumer()
        stream_until(lab.classes("A"), "#health", "8 of 8 good")
        stream_until(lab.classes("A"), "#traces:has(polyline[points*=' 100,'])", "Fz")
        lab.see("#answers").to_be_hidden()
        stream_until(
            altered(lab.classes("A"), spoil), "#health", re.compile("5 of 8 good.*Fz: flat.*Cz: nan.*Pz: noisy")
        )
        status = inbox.until(lambda m: isinstance(m, Status) and sum(each.state == "ok" for each in m.channels) == 5)
        assert "5 of 8 channels good" in str(status_lines(status)) and "Fz: flat." in str(status_lines(status))
        send(amplifier, altered(lab.classes("A"), np.zeros_like), next(turns), "A")
        lab.see("#decoded").to_contain_text("No answer")
        lab.see("#decoded .verdict").to_have_count(0)
        lab.see("#accuracy .unanswered").to_contain_text("1 had no answer")


def test_a_server_that_fails_says_so_and_the_page_without_its_token_fits_a_phone(lab, name):
    def fail(message):
        if message.topic == "concepts":
            raise OSError("The serial port has gone")

    with (
        pytest.raises(OSError, match="serial port"),
        lab.serving(lab.model, name, on_message=fail),
        replaying(lab.classes("A"), name, speed=20),
    ):
        lab.see("#notice").to_contain_text("The server has failedThe serial port has gone.")
    with dashboard_here(lab.endpoint, token="a-token-that-is-long-enough") as url:
        lab.page.set_viewport_size({"width": 360, "height": 740})
        assert lab.page.goto(url.partition("?")[0]).status == 403
        lab.see("#notice").to_contain_text("with its token")
        assert lab.page.evaluate(LAYOUT_FAULTS) == [] and lab.page.locator("meta[name=viewport]").count()
