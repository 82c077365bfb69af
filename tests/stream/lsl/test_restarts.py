"""Tasks and amplifiers that start late, restart, linger or end at once."""

import time
from contextlib import contextmanager

import numpy as np
import pylsl
import pytest
from live import stream_name

from cogstream.stream.lsl.listener import Listener
from cogstream.stream.lsl.search import Wanted, look_ahead
from cogstream.stream.signal import Block


class Rig:
    """An amplifier that sends whenever the listener is polled, on a clock of its own that starts at 1000."""

    def __init__(self, name, first_look=None):
        self.name, self.sent, self.events = name, 0, []
        self.eeg = self.amplifier()
        self.listener = Listener(Wanted(name), first_look and first_look())

    def amplifier(self):
        return pylsl.StreamOutlet(pylsl.StreamInfo(self.name, "EEG", 2, 100, "float32", self.name))

    def task(self, rate=0, form="string"):
        return pylsl.StreamOutlet(pylsl.StreamInfo(f"{self.name}-markers", "Markers", 1, rate, form, stream_name()))

    def soon(self):
        return 1001 + self.sent / 100

    def until(self, condition):
        deadline = time.monotonic() + 30
        while not condition():
            assert time.monotonic() < deadline, self.listener.waiting_for
            self.eeg.push_chunk(np.random.default_rng(0).normal(0, 10, (10, 2)), 1000 + (self.sent + 9) / 100)
            self.sent += 10
            time.sleep(0.01)  # ten times as fast as a real one
            for item in self.listener.poll(0):
                if isinstance(item, Block):
                    self.events += [(event.text, event.problem) for event in item.events]

    def hear(self, task, *texts):
        """Send `texts` as soon as `task` is listened to, and wait until they have been placed."""
        self.until(lambda: task.have_consumers() and self.listener.flowing)
        expected = [*self.events, *((str(text), None) for text in texts)]
        for k, text in enumerate(texts):
            task.push_sample([text], self.soon() + 0.2 * k)
        self.until(lambda: len(self.events) >= len(expected))
        assert self.events == expected

    def warns(self, words):
        return any(words in warning for warning in self.listener.warnings)


@contextmanager
def rig_of(first_look=None):
    rig = Rig(stream_name(), first_look)
    try:
        yield rig
    finally:
        list(rig.listener.close())


@pytest.fixture
def rig():
    with rig_of() as made:
        yield made


def test_a_restarted_task_is_heard_while_its_old_outlet_lingers(rig):
    old = rig.task()
    rig.hear(old, "a")
    assert not rig.listener.warnings
    new = rig.task()
    rig.hear(new, "b", "c")
    assert rig.warns("marker source was away") and not rig.warns("Two programs")
    rig.hear(old, "d")
    assert rig.warns("Two programs")


def test_markers_outlive_their_outlet_and_its_absence_is_told(rig):
    task = rig.task()
    rig.hear(task, "a")
    for text in "bcd":
        task.push_sample([text], rig.soon())
    time.sleep(0.3)  # with no poll: the outlet must have closed before the listener comes for them
    del task
    time.sleep(0.1)
    rig.until(lambda: len(rig.events) == 4)
    assert rig.events == [(text, None) for text in "abcd"]
    assert rig.warns("has gone") and "Waiting for the marker stream" in rig.listener.waiting_for
    rig.hear(rig.task(), "e")
    assert rig.warns("was away")


def test_a_sparse_numeric_stream_that_declares_a_rate_may_repeat_a_code():
    with rig_of(look_ahead) as rig:
        rig.hear(rig.task(rate=100, form="int32"), 17, 17, 17, 5)


def test_a_restarted_amplifier_is_heard_while_its_old_outlet_lingers(rig):
    task = rig.task()
    rig.hear(task, "a")
    lingering, rig.eeg = rig.eeg, rig.amplifier()
    rig.until(lambda: rig.listener.connections == 2)
    rig.hear(task, "b")
    rig.until(lambda: not lingering.have_consumers())
    assert rig.listener.connections == 2
