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
PLACES = "[...document.querySelectorAll('section')].map((s) => [s.offsetTop, s.offsetLeft, s.offsetHeight])"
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
        with replaying(first, name, speed=20) as thread:
            inbox.until_outcomes(16)
        thread.join()
        lab.see("#timing").to_contain_text(re.compile("dropped: Samples were lost. Check the amplifier's cable"))
        with replaying(second, name, speed=20):
            inbox.until_outcomes(16 + 6)
        lab.see("#timing").to_contain_text("5 answered · 1 dropped")
        lab.see("#timing").not_to_contain_text("cable")
        lab.see("#accuracy").to_contain_text(re.compile("5 single trials.*a new recording began.*Before that: .*top-1"))
    assert inbox.of(Dropped)[-1].reason == "incomplete"
    lab.see("#notice").to_contain_text("The server has stoppedResult: ")


def test_a_question_has_its_cue_and_threshold_and_unreliable_comes_first_and_once(lab, name):
    model = fit(lab.person.watch(lab.person.attention(5, 4)), validate=False)
    model.training["verdict"] = "confounded"  # another warning
    inverted = altered(lab.person.watch(script := lab.person.attention(5, 4)), np.negative)
    with lab.serving(model, name, confidence=0.9) as inbox, replaying(inverted, name, speed=60):
        status = inbox.until(lambda message: isinstance(message, Status) and message.unreliable)
        lab.see("#warnings p").to_have_class(["unreliable", ""])
        assert lab.page.inner_text("#warnings").count("unreliable") == 1
        assert [text for text, _ in status_lines(status) if "unreliable" in text] == [status.unreliable]
        lab.see("#question h2").to_have_text("Question 4")
        lab.see("#question .asked").to_have_text("Which one is attended to? Threshold: 90%.")
        lab.see("#question .cue").to_have_text(f"Cue: {script[-26][0].rpartition('/')[2]}")


class Feed:
    """An amplifier that sends 2.5 s of signal at a time, and never stalls while a test waits for the page."""

    def __init__(self, lab, name):
        self._page, self._usual, self._turns = lab.page, lab.classes("A"), iter(range(1200))
        self._amplifier = Amplifier(name, self._usual.header)
        self._amplifier.wait_for_consumer()

    def send(self, recording=None, marker=None):
        start = 1000 + 2.5 * next(self._turns)
        if marker:
            self._amplifier.markers.push_sample([marker], start + 1)
        samples = 1e6 * (recording or self._usual).read(0, 250)
        self._amplifier.eeg.push_chunk(samples, (start + np.arange(250) / 100).tolist())

    def until(self, selector, text="", recording=None):
        while not self._page.locator(selector, has_text=text).count():
            self.send(recording)
            self._page.wait_for_timeout(50)


def test_a_picture_is_tried_again_and_panels_keep_their_places_whatever_the_names(lab, name):
    lab.page.evaluate("for (const top of document.querySelectorAll('body > :not(main)')) top.style.display = 'none'")
    lab.page.route("**/picture?*", lambda route: route.abort())
    with lab.serving(lab.model, name):
        feed, places = Feed(lab, name), []
        for trial, (marker, shown) in enumerate([("A", "A"), (LONG, "B"), ("A", "A"), (HOSTILE, "A")]):
            feed.until("#health", "8 of 8 good")
            feed.send(lab.classes(shown), marker)
            feed.until("#stage:has(.phase.final) #seen", f"trial {trial}{marker}")
            if trial == 0:
                lab.see("#seen img").to_have_count(0)
                lab.page.unroute("**/picture?*")
                feed.until("#seen img")
            for width, height in ((360, 740), (1600, 900)):
                lab.page.set_viewport_size({"width": width, "height": height})
                for _ in range(2):  # the first has been drawn when the second comes
                    lab.page.wait_for_event("response", lambda response: response.url.endswith("/state"))
                places.append(lab.page.evaluate(PLACES)[:4])
    assert places[2:4] == places[4:6] == places[6:]  # from when both classes have been shown, and there is an AUC
    assert lab.page.evaluate("window.hacked") is None


def test_each_electrode_is_named_with_or_without_trials_and_a_trial_with_no_answer_is_noted(lab, name):
    def spoil(samples):
        rng = np.random.default_rng(0)
        samples[:, 0] = rng.normal(0, 0.4e-6, len(samples))  # a shorted input still has the amplifier's noise
        samples[:, 1] = np.nan
        samples[:, 2] += rng.normal(0, 5e-4, len(samples))
        return samples

    with lab.serving(lab.model, name) as inbox:
        feed, dead = Feed(lab, name), altered(lab.classes("A"), np.zeros_like)
        feed.until("#health", "8 of 8 good")
        feed.until("#traces:has(polyline[points*=' 100,'])")
        lab.see("#answers").to_be_hidden()
        feed.until("#health", re.compile("5 of 8 good.*Fz: flat.*Cz: nan.*Pz: noisy"), altered(lab.classes("A"), spoil))
        status = inbox.until(lambda m: isinstance(m, Status) and sum(each.state == "ok" for each in m.channels) == 5)
        assert "Fz: flat." in str(status_lines(status))  # as `watch` says it
        feed.until("#health", "0 of 8 good", dead)
        feed.send(dead, "A")
        feed.until("#decoded", "No answer", dead)
        lab.see("#decoded .verdict").to_have_count(0)
        lab.see("#accuracy .unanswered").to_contain_text("1 had no answer")


def test_a_server_that_fails_says_so_and_the_page_without_its_token_fits_a_phone(lab, name):
    def fail(message):
        if message.topic == "concepts":
            raise OSError("The serial port has gone")

    with (
        pytest.raises(OSError, match="serial port"),
        lab.serving(lab.model, name, on_message=fail) as inbox,
        replaying(lab.classes("A"), name, speed=20),
    ):
        inbox.until_state("stopped")
    lab.see("#notice").to_contain_text("The server has failedThe serial port has gone.")
    with dashboard_here(lab.endpoint, token="a-token-that-is-long-enough") as url:
        lab.page.set_viewport_size({"width": 360, "height": 740})
        assert lab.page.goto(url.partition("?")[0]).status == 403
        lab.see("#notice").to_contain_text("with its token")
        assert lab.page.evaluate(LAYOUT_FAULTS) == [] and lab.page.locator("meta[name=viewport]").count()
