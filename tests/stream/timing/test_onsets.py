"""Stimuli take their times from a photodiode or a trigger line."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

from cogstream.stream.errors import InputError
from cogstream.stream.markers import ASK, END, StimulusFilter
from cogstream.stream.readers import read_recordings
from cogstream.stream.signal import Block, Event, Header
from cogstream.stream.timing.retiming import Retimer, Timing

HEADER = Header("test", ("Oz", "Diode"), 1000.0)
DIODE = Timing(onsets="diode")


def flashes(sfreq=1000.0, on=0.1, every=0.2, count=20, first=1.0):
    """The onsets, and a line that is 1 while a stimulus is on."""
    onsets = np.round((first + every * np.arange(count)) * sfreq).astype(int)
    lit = np.zeros(onsets[-1] + round((on + 1) * sfreq))
    for onset in onsets:
        lit[onset : onset + max(1, round(on * sfreq))] = 1
    return onsets, lit


def noisy(line, size=0.02):
    return line + np.random.default_rng(0).normal(0, size, len(line))


def marked(samples, sfreq=1000.0):
    return [Event(int(sample), f"picture{k}", sample / sfreq) for k, sample in enumerate(samples)]


def retimed(line, events, header=HEADER, timing=DIODE, sizes=(333,)):
    retimer, samples = Retimer(header, timing, StimulusFilter()), np.stack((0 * line, line), axis=1)
    found, start, turn = [], 0, 0
    while start < len(line):
        stop = start + sizes[turn % len(sizes)]
        found += retimer.push(Block(samples[start:stop], [e for e in events if start <= e.sample < stop])).events
        start, turn = stop, turn + 1
    return found + retimer.finish()


def placed(events):
    return [event.problem or event.sample for event in events]


def seconds(line, sfreq):
    return np.arange(len(line)) / sfreq


SENSORS = {  # from the light to the channel, and by how many ms the light itself may come late
    "clean": (lambda lit, sfreq: lit, 0),
    "noisy": (lambda lit, sfreq: noisy(lit, 0.05), 0),
    "drifting": (lambda lit, sfreq: noisy(lit) + 2 * np.sin(seconds(lit, sfreq)), 0),
    "mains": (lambda lit, sfreq: noisy(lit) + 0.15 * np.sin(2 * np.pi * 50 * seconds(lit, sfreq)), 0),
    "high-passed": (lambda lit, sfreq: noisy(lfilter([1, -1], [1, -np.exp(-6 / sfreq)], lit)), 0),
    "slow": (lambda lit, sfreq: noisy(lfilter([-np.expm1(-200 / sfreq)], [1, -np.exp(-200 / sfreq)], lit)), 5),
    "dimmed by pulses": (lambda lit, sfreq: noisy(lit * (seconds(lit, sfreq) * 93 % 1 < 0.5)), 9),
    "pulses, no noise": (lambda lit, sfreq: lit * (seconds(lit, sfreq) * 93 % 1 < 0.5), 9),
    "rippling": (lambda lit, sfreq: noisy((lit + 0.1) * (1 + 0.3 * np.sin(754 * seconds(lit, sfreq)))), 0),
}


@pytest.mark.parametrize("sensor", SENSORS)
@pytest.mark.parametrize("sfreq", [256.0, 1000.0])
@pytest.mark.parametrize("gain", [3e-4, -5000])
@pytest.mark.parametrize("scatter", [(-80, -20), (20, 80), (-80, 80)])
def test_scattered_markers_come_back_to_their_edges(sensor, sfreq, gain, scatter):
    (onsets, lit), (sense, late_ms) = flashes(sfreq), SENSORS[sensor]
    markers = onsets + np.random.default_rng(1).uniform(*scatter, len(onsets)) * sfreq / 1000
    events = retimed(gain * (sense(lit, sfreq) + 7), marked(markers, sfreq), replace(HEADER, sfreq=sfreq))
    assert not any(event.problem for event in events)
    errors_ms = (np.array(placed(events)) - onsets) * 1000 / sfreq
    assert errors_ms.min() >= 0 and errors_ms.max() <= late_ms


@pytest.mark.parametrize(("on", "every"), [(0.001, 0.2), (0.05, 0.1), (0.15, 0.2), (1.0, 1.3), (0.3, 3.0)])
@pytest.mark.parametrize("sense", [noisy, np.negative])
def test_any_rhythm(on, every, sense):
    onsets, lit = flashes(on=on, every=every, count=8)
    assert placed(retimed(sense(lit), marked(onsets - 30))) == list(onsets)


def test_a_display_that_lags_by_more_than_half_the_rhythm():
    onsets, lit = flashes()
    assert placed(retimed(noisy(lit), marked(onsets - 130))) == list(onsets)


@pytest.mark.parametrize("on", [0.001, 0.01, 0.2])
@pytest.mark.parametrize("idle", [0, -8191999])
def test_small_codes_beside_large_ones_and_codes_that_are_held(on, idle):
    onsets, lit = flashes(on=on, count=6)
    for onset, code in zip(onsets, [200, 1, 16540, 3, 2, 255], strict=True):
        lit[onset : onset + round(on * 1000)] = code
    lit[onsets[2]] = 4  # its bits come in two steps
    assert placed(retimed(lit + idle, marked(onsets + 60))) == list(onsets)


@pytest.mark.parametrize("offset", [-70, 70])
@pytest.mark.parametrize("sense", [noisy, np.negative])
def test_a_marker_without_an_edge_takes_no_other(offset, sense):
    onsets, lit = flashes()
    lit[onsets[7] : onsets[8]] = 0
    assert placed(retimed(sense(lit), marked(onsets + offset))) == [*onsets[:7], "no-onset", *onsets[8:]]


@pytest.mark.parametrize("sense", [noisy, np.negative, lambda line: line * np.nan, lambda line: noisy(line).cumsum()])
def test_an_unplugged_sensor_gives_no_onset(sense):
    onsets, lit = flashes(count=100)
    assert set(placed(retimed(sense(0 * lit), marked(onsets)))) == {"no-onset"}


def test_an_even_rhythm_joined_half_way_is_not_guessed_at():
    onsets, lit = flashes()
    line, joined = noisy(np.concatenate((lit[1530:], lit))), onsets[4:] - 1530
    later = onsets + len(lit) - 1530
    assert placed(retimed(line, marked(np.r_[joined, later] + 50))) == ["no-onset"] * len(joined) + list(later)


def test_a_catch_trial_may_open_the_run_and_a_bright_screen_may_precede_it():
    onsets, lit = flashes(first=4.0)
    lit[:3200] = 1
    assert placed(retimed(noisy(lit), marked(onsets[1:] + 50))) == list(onsets[1:])


@settings(max_examples=25)
@given(st.lists(st.integers(1, 3000), min_size=1, max_size=4), st.integers(0, 99))
def test_events_keep_their_order_in_any_chunks(sizes, seed):
    onsets, lit = flashes(count=8)
    lit[onsets[3] : onsets[4]] = 0
    events = []
    for event in marked(onsets + np.random.default_rng(seed).integers(-80, 80, len(onsets))):
        events += [event._replace(text=ASK, sample=event.sample - 2), event, event._replace(text=END)]
    found = retimed(noisy(lit), events, sizes=sizes)
    assert found == retimed(noisy(lit), events, sizes=[len(lit)])
    assert [event.text for event in found] == [event.text for event in events]
    assert np.all(np.diff([event.sample for event in found]) >= 0)


def test_markers_may_come_seconds_late_and_the_end_settles_the_rest():
    onsets, lit = flashes(every=10.0, count=7)
    retimer, samples = Retimer(HEADER, DIODE, StimulusFilter()), np.stack((lit, lit), axis=1)[: onsets[-1] + 20]
    for part in np.array_split(samples, 100):
        retimer.push(Block(part))
    events = retimer.push(Block(samples[:0], marked(onsets[[0, 5, 6]] - 30))).events
    assert (placed(events), placed(retimer.finish())) == (["late", onsets[5]], [onsets[6]])


def test_a_delay_counts_from_the_edge_and_nothing_is_done_twice():
    onsets, lit = flashes()
    timing = Timing(25, "diode")
    events = retimed(lit, marked(onsets - 40), timing=timing)
    header = Retimer(HEADER, timing, StimulusFilter()).header
    assert placed(events) == list(onsets + 25)
    assert [event.time for event in events] == pytest.approx((onsets + 25) / 1000)
    assert (header.onsets, header.auxiliary, header.delay_ms) == ("Diode", ("Diode",), 25)
    assert retimed(0 * lit, events, header, timing) == retimed(0 * lit, events, header, Timing(onsets="")) == events


def test_edges_replace_a_delay_that_stood_in_for_them():
    onsets, lit = flashes()
    assert placed(retimed(lit, marked(onsets + 5), replace(HEADER, delay_ms=72))) == list(onsets)
    assert DIODE.otherwise(Timing(72)) == DIODE


def test_a_missing_channel_is_named_and_can_be_done_without():
    stored = Timing(onsets="Photo")
    with pytest.raises(InputError, match=r"no channel Photo.*Diode"):
        Retimer(HEADER, Timing().otherwise(stored), StimulusFilter())
    assert Retimer(HEADER, Timing(onsets="").otherwise(stored), StimulusFilter()).header == HEADER


def test_a_channel_of_real_eeg_is_not_taken_for_a_sensor(data):
    (recording,) = read_recordings(data / "invaders/half2_raw.fif")
    line, header = recording.read(0, recording.n_samples)[:, 0], replace(HEADER, sfreq=128.0)
    events = retimed(line, marked(range(500, len(line) - 500, 100)), header)
    assert np.mean([event.problem == "no-onset" for event in events]) > 0.97


@pytest.mark.parametrize(("every", "lag"), [(0.1, 54), (0.2, 105)])
@pytest.mark.parametrize(("other", "places"), [("catch", [0, 7]), ("99999", [1]), ("rt", [7, 12]), (None, [7])])
def test_the_flash_of_another_marker_is_not_taken_on_a_display_that_lags(every, lag, other, places):
    onsets, lit = flashes(on=every / 2, every=every)
    events = [event._replace(text=other) if k in places else event for k, event in enumerate(marked(onsets - lag))]
    found = retimed(noisy(lit), [event for event in events if event.text])
    assert placed([event for event in found if event.text != other]) == list(np.delete(onsets, places))


def test_a_declared_candidate_is_moved_whatever_it_is_called():
    onsets, lit = flashes(count=3)
    events = [event._replace(text="stop") for event in marked(onsets - 30)]
    assert placed(retimed(lit, [Event(5, "cogstream/candidates/go+stop", 0), *events])) == [5, *onsets]
