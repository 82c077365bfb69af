"""The aligner and the epocher together: no wrong, repeated or unaccounted epoch."""

import numpy as np
import pytest
from faults import START, Cutter, Schedule, check
from hypothesis import given, settings
from hypothesis import strategies as st

from cogstream.stream.signal import Gap, Header
from cogstream.stream.timing.aligner import MAX_WAITING, Aligner
from cogstream.stream.timing.epocher import MAX_OPEN, Drop, Epocher


def outcomes_of(schedule, pull=1):
    """Feed the arrivals, `pull` chunks at a time."""
    aligner, cutter, waiting = Aligner(Header("test", ("index", "Oz"), schedule.sfreq)), Cutter(schedule.sfreq), []
    for when, content, stamps in schedule.arrivals():
        if isinstance(content, str):
            aligner.mark(content, stamps, when)
            continue
        waiting.append((content, stamps))
        if len(waiting) == pull:
            cutter.take(aligner.push(*map(np.concatenate, zip(*waiting, strict=True)), when))
            waiting.clear()
    cutter.take(aligner.finish("stopped"))
    return cutter.finish()


def spans(shortest, longest):
    return st.lists(st.tuples(st.floats(2, 9), st.floats(shortest, longest)), max_size=1)


@st.composite
def schedules(draw):
    sfreq = draw(st.sampled_from([128.0, 250.0, 1000.0]))
    schedule = Schedule(
        sfreq=sfreq,
        chunk=max(1, round(sfreq * draw(st.sampled_from([0.004, 0.01, 0.03, 0.1])))),
        jitter=draw(st.sampled_from([0, 0.003, 0.008])),
        ppm=draw(st.sampled_from([0, 1200, -1200])),
        flat_stamps=draw(st.booleans()),
        nans=draw(st.lists(st.floats(1, 11), max_size=2)),
        marker_lag=draw(st.sampled_from([(0, 0), (-1, -0.2), (0.5, 2), (-1, 1.5)])),
        seed=draw(st.integers(0, 999)),
    )
    first, second = draw(st.floats(2, 5)), draw(st.floats(8, 9))
    for time in (first, second):
        kind = draw(st.sampled_from(["losses", "stalls", "dips"]))
        getattr(schedule, kind).append((time, draw(st.floats(0.03, 0.3 if kind == "dips" else 1.5))))
    return schedule


@settings(max_examples=30)
@given(schedules(), st.integers(1, 9))
def test_each_marker_gets_its_own_epoch_or_a_drop_that_a_fault_explains(schedule, pull):
    check(schedule, *outcomes_of(schedule, pull))


@settings(max_examples=15)
@given(
    st.lists(st.tuples(st.floats(4, 6), st.floats(0.03, 0.4)), min_size=2, max_size=4),
    spans(0.05, 1),
    st.integers(1, 9),
)
def test_faults_in_a_heap_may_cost_more_epochs_but_never_give_a_wrong_one(losses, stalls, pull):
    outcomes, before, _ = outcomes_of(Schedule(losses=losses, stalls=stalls, jitter=0.003), pull)
    for marker, outcome in outcomes.items():
        if not isinstance(outcome, str):
            assert np.all(np.diff(outcome) == 1) and abs(outcome[before] - int(marker[2:])) <= 2
    assert not isinstance(outcomes[max(outcomes, key=lambda marker: int(marker[2:]))], str), "it never recovered"


@settings(max_examples=15)
@given(st.floats(4, 8), st.sampled_from([0.05, 0.3, 2.0, 500.0]), st.integers(1, 9), st.sampled_from([0, 0.005]))
def test_a_clock_that_steps_back_for_good(time, size, pull, jitter):
    schedule = Schedule(step=(time, size), jitter=jitter)
    outcomes, *window = outcomes_of(schedule, pull)
    check(schedule, outcomes, *window)
    assert sum(isinstance(outcome, str) for outcome in outcomes.values()) <= 2


@pytest.mark.parametrize("chunk", [25, 64, 125, 250])
def test_long_chunks_under_one_stamp(chunk):
    schedule = Schedule(chunk=chunk, flat_stamps=True, ppm=-1200, seconds=20)
    outcomes, *window = outcomes_of(schedule)
    check(schedule, outcomes, *window)


@pytest.mark.parametrize("flat_stamps", [True, False], ids=["one stamp", "counted back"])
@pytest.mark.parametrize("losses", [[], [(20, 0.1)], [(20.3, 0.48)]])
@pytest.mark.parametrize("seed", range(3))
def test_unsteady_bursts_are_not_taken_for_losses_nor_losses_for_bursts(flat_stamps, losses, seed):
    schedule = Schedule(seconds=45, chunk=120, jitter=0.06, ppm=500, flat_stamps=flat_stamps, losses=losses, seed=seed)
    outcomes, *window = outcomes_of(schedule)
    check(schedule, outcomes, *window)
    assert ("gap" in [outcome for outcome in outcomes.values() if isinstance(outcome, str)]) == bool(losses)


def test_a_rate_far_from_the_declared_one_gives_no_epoch():
    for ppm in (70_000, -70_000):
        assert all(isinstance(outcome, str) for outcome in outcomes_of(Schedule(ppm=ppm))[0].values())


def flowing(seconds=3):
    aligner = Aligner(Header("test", ("Oz",), 100))
    aligner.push(np.zeros((100 * seconds, 1)), START + np.arange(100 * seconds) / 100)
    return aligner


def more(aligner, now=0.0):
    return aligner.push(np.zeros((100, 1)), START + (aligner.received + np.arange(100)) / 100, now)


@pytest.mark.parametrize("offset", [1.7e9, -900, 60])
def test_markers_on_another_clock_are_dropped_and_named(offset):
    aligner = flowing()
    aligner.mark("1", START + offset)
    events = [event for now in range(1, 13) for event in more(aligner, now).events]
    assert [event.problem for event in events] == ["clock"]
    assert aligner.apart == pytest.approx(offset, abs=20)


def test_a_marker_of_a_restarted_source_never_lands_on_the_old_samples():
    aligner = flowing()
    aligner.restart()
    aligner.mark("1", START + 1)
    assert not aligner.push(np.empty((0, 1)), np.empty(0)).events
    block = aligner.push(np.zeros((200, 1)), START + np.arange(200) / 100)
    assert [(event.sample, event.problem) for event in block.events] == [(400, None)]
    assert Gap(300, 300) in block.gaps


def test_a_marker_waits_for_silent_eeg_only_so_long():
    aligner = flowing()
    aligner.mark("1", START + 3.5, now=0.5)
    assert not aligner.push(np.empty((0, 1)), np.empty(0), now=2).events
    assert aligner.push(np.empty((0, 1)), np.empty(0), now=4).events[0].problem == "stalled"


def test_floods_are_bounded():
    aligner, epocher = flowing(), Epocher(1, 100, 20, [70])
    for k in range(MAX_WAITING + 5):
        aligner.mark(str(k), START + 8)
    assert [event.problem for event in more(aligner).events] == ["overload"] * 5
    assert [epocher.mark(50, k) for k in range(MAX_OPEN + 1)][-2:] == [None, Drop(MAX_OPEN, "overload")]


def test_epochs_that_start_too_early_or_too_long_ago_are_dropped():
    epocher = Epocher(1, 100, 20, [70])
    assert epocher.mark(19, "a") == Drop("a", "incomplete")
    for _ in range(30):
        epocher.write(np.zeros((100, 1)))
    assert epocher.mark(100, "b") == Drop("b", "late")


def test_the_real_stamps_of_a_bursty_amplifier_cause_no_drop(data):
    import pyxdf

    streams, _ = pyxdf.load_xdf(data / "xdf/dsi7-bursty.xdf", dejitter_timestamps=False)
    stamps = next(stream["time_stamps"] for stream in streams if stream["info"]["type"] == ["EEG"])
    aligner, gaps, placed = Aligner(Header("DSI-7", ("Oz",), 300)), [], []
    times = list(np.arange(stamps[0] + 0.3, stamps[-1] - 1, 0.2))
    for chunk in np.split(stamps, np.flatnonzero(np.diff(stamps) > 0.005) + 1):
        while times and times[0] < chunk[-1]:
            aligner.mark("x", times.pop(0))
        block = aligner.push(np.zeros((len(chunk), 1)), chunk)
        gaps, placed = [*gaps, *block.gaps], [*placed, *block.events]
    assert all(gap.stop < 30 for gap in gaps) and not any(event.problem for event in placed)
    errors = np.array([event.sample / 300 - event.time for event in placed])
    assert len(errors) > 500 and np.ptp(errors) < 0.015


def test_a_chunk_under_one_stamp_is_late_by_half_its_length():
    aligner = Aligner(Header("test", ("Oz",), 1000))
    aligner.push(np.zeros((4000, 1)), START + np.repeat(np.arange(39, 4000, 40), 40) / 1000)
    assert aligner.clock.lateness_ms == pytest.approx(19.5, abs=0.5)
