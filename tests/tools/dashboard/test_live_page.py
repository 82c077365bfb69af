"""From an amplifier through a real `serve` to the page."""

import re
import threading
import time
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from live import free_endpoint, stream_name
from playwright.sync_api import expect
from wire import HOSTILE, browser_page, dashboard_here, serving_here

from cogstream.decoder.model import Model
from cogstream.stream import lsl
from cogstream.stream.messages import Concepts, Dropped
from cogstream.stream.readers import read_recordings
from cogstream.tools.threads import in_background

CHUNK, SPEED = 25, 2


class Amplifier:
    """Streams a recording round and round. `set` spoils channels by name, and pauses the markers."""

    def __init__(self, name, recording):
        pylsl, header = lsl.library(), recording.header
        self.names, self.sfreq = list(header.eeg_names), header.sfreq
        self._samples = recording.read(0, recording.n_samples)[:, : len(self.names)] * 1e6
        self._samples -= self._samples.mean(axis=0)
        self._events = {event.sample: event.text for event in recording.events}
        info = pylsl.StreamInfo(name, "EEG", len(self.names), self.sfreq, "float32", name)
        info.set_channel_labels(self.names)
        info.set_channel_units("microvolts")
        self._eeg = pylsl.StreamOutlet(info)
        self._markers = pylsl.StreamOutlet(pylsl.StreamInfo(f"{name}-markers", "Markers", 1, 0, "string", f"{name}-m"))
        self.stop = threading.Event()
        self.now = pylsl.local_clock()
        self.set(markers=False)

    def mark(self, text):
        self._markers.push_sample([text], self.now + 1)

    def set(self, markers=True, flat=(), nan=(), noisy=()):
        self._fault = markers, *([self.names.index(name) for name in names] for names in (flat, nan, noisy))

    def run(self):
        rng, origin, sent = np.random.default_rng(0), lsl.library().local_clock(), 0
        while not self.stop.is_set():
            markers, flat, nan, noisy = self._fault
            numbers = np.arange(sent, sent + CHUNK)
            places, stamps = numbers % len(self._samples), (origin + numbers / self.sfreq).tolist()
            chunk = self._samples[places]
            chunk[:, noisy] += rng.normal(0, 500, (CHUNK, len(noisy)))
            chunk[:, flat], chunk[:, nan] = 0, np.nan
            time.sleep(max(0, origin + (stamps[-1] - origin) / SPEED - lsl.library().local_clock()))
            for place, stamp in zip(places, stamps, strict=True):
                if markers and place in self._events:
                    self._markers.push_sample([self._events[place]], stamp)
            self._eeg.push_chunk(chunk, stamps)
            sent, self.now = sent + CHUNK, stamps[-1]


@pytest.fixture(scope="module")
def lab(simulated):
    name, endpoint = stream_name(), free_endpoint()
    amplifier = Amplifier(name, *read_recordings([simulated.test], "test"))
    serving = partial(serving_here, eeg=name, gallery=simulated.gallery, bind=endpoint)
    with in_background(amplifier.run, amplifier.stop.set), dashboard_here(endpoint) as url, browser_page() as page:
        page.goto(url)
        yield SimpleNamespace(amplifier=amplifier, serving=serving, page=page, see=lambda at: expect(page.locator(at)))


def test_the_page_tells_the_truth_about_each_electrode(lab, simulated):
    amplifier, see = lab.amplifier, lab.see
    amplifier.set(markers=False)
    without_whitener = replace(Model.load(simulated.model), covariances={}, plain_covariances={})
    with lab.serving(without_whitener, calibrate=3) as inbox:

        def see_faults(*faults):
            see("#health .fault b").to_have_text([f"{', '.join(names)}: {state}." for names, state in faults])

        # Before the first trial, there is health and a trace.
        see("#health").to_contain_text("63 of 63 good")
        see("#traces polyline >> nth=0").to_have_attribute("points", re.compile(r" 200,"))
        see("#answers").to_be_hidden()

        # So there is while calibrating, which is no drop.
        amplifier.set(flat=["Cz"], markers=False)
        see_faults((["Cz"], "flat"))
        see("#state").to_have_text("calibrating")
        amplifier.set()
        see("#state").to_have_text("running")
        see("#timing").to_contain_text(re.compile(r" 0 dropped · \d+ used to calibrate"))
        see("#health").to_contain_text("63 of 63 good")

        # An electrode that sends NaN is named and repaired, and decoding goes on.
        amplifier.set(nan=["F3"])
        see_faults((["F3"], "nan"))
        repaired = inbox.until(lambda message: isinstance(message, Concepts) and "nan" in message.flags)
        assert "unfamiliar" not in repaired.flags
        see("#decoded .remarks").to_contain_text(re.compile("(Correct|Wrong).*channel without numbers"))
        assert "nan" not in {drop.reason for drop in inbox.of(Dropped)}

        amplifier.set(flat=["Oz"], noisy=["Pz"])
        see_faults((["Oz"], "flat"), (["Pz"], "noisy"))

        amplifier.set(noisy=amplifier.names)
        see_faults((amplifier.names, "noisy"))

        # Health follows the signal, not the trials.
        amplifier.set(markers=False, flat=amplifier.names)
        see_faults((amplifier.names, "flat"))
        see("#health").to_contain_text("0 of 63 good")

        # A flat signal gets no verdict and no best match.
        amplifier.set(flat=amplifier.names)
        see("#decoded").to_contain_text(re.compile("No answer.*flat channel"))
        see("#decoded .verdict").to_have_count(0)
        see("#result .portrait").to_have_text("None")
        see("#strip .mark").to_have_text([""] * 14)


def test_the_page_follows_a_server_through_a_restart(lab, simulated):
    amplifier, see = lab.amplifier, lab.see
    amplifier.set()
    with lab.serving(simulated.model) as inbox:
        inbox.until_outcomes(5)
        see("#accuracy").to_contain_text(re.compile("[Aa]ccuracy.*top-1.*chance"))
    see("#notice").to_contain_text("The server has stoppedResult: ")

    amplifier.set(markers=False)
    with lab.serving(simulated.model):
        see("#state").to_have_text("running")
        amplifier.mark(HOSTILE)
        see("#seen .caption").to_have_text(HOSTILE)
        see(".phase.final").to_be_visible()
        see("#notice").to_be_hidden()
        see("#accuracy").to_contain_text(re.compile("0 single trials.*Before that: .*top-1"))
        assert [lab.page.locator(what).count() for what in ("#strip li", "img[src=x]")] == [1, 0]
        assert lab.page.evaluate("window.hacked") is None
