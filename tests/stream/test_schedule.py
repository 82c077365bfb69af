from collections import Counter

import pytest
from designs import as_runs
from hypothesis import given
from hypothesis import strategies as st

from cogstream.stream.errors import InputError
from cogstream.stream.markers import StimulusFilter
from cogstream.stream.pictures import CATCH, SequenceDesign, schedule
from cogstream.train.audit.design import check_design


def stimuli(bursts):
    return [marker for burst in bursts for marker in burst.markers if StimulusFilter()(marker)]


@given(st.integers(1, 50), st.integers(1, 5), st.integers(2, 25), st.floats(0, 1), st.integers(0, 4), st.integers())
def test_every_picture_comes_as_often_as_asked_in_full_sequences(n, repetitions, length, catch, every, seed):
    ids = [f"p{number}" for number in range(n)]
    bursts = schedule(ids, SequenceDesign(repetitions, length, catch, every), seed)
    assert Counter(stimuli(bursts)) == dict.fromkeys(ids, repetitions)
    assert all(len(burst.markers) == length for burst in bursts[:-1])
    assert all(burst.markers.count(CATCH) <= 1 for burst in bursts)
    breaks = [number for number, burst in enumerate(bursts, 1) if burst.break_after]
    assert breaks == (list(range(every, len(bursts), every)) if every else [])


def test_catch_trials_come_at_their_rate_and_anywhere():
    bursts = schedule(["a"], SequenceDesign(repetitions=40_000), seed=0)
    places = [burst.markers.index(CATCH) for burst in bursts if CATCH in burst.markers]
    assert len(places) / len(bursts) == pytest.approx(0.12, abs=0.02)
    assert set(places) == set(range(20))


def test_the_order_is_new_for_each_run():
    ids = list(map(str, range(1, 51)))
    assert stimuli(schedule(ids, SequenceDesign())) != stimuli(schedule(ids, SequenceDesign()))


@pytest.mark.parametrize(("concepts", "pictures", "repetitions"), [(2, 1, 60), (10, 5, 4), (100, 1, 4)])
def test_the_audit_finds_the_design_sound(concepts, pictures, repetitions):
    ids = [f"c{concept}/{picture}" for concept in range(concepts) for picture in range(pictures)]
    runs = [stimuli(schedule(ids, SequenceDesign(repetitions), seed)) for seed in range(3)]
    assert check_design(as_runs(runs)).verdict == "sound"
    assert check_design(as_runs([runs[0]] * 3)).verdict == "confounded"


def test_an_endless_run_is_refused():
    with pytest.raises(InputError, match="fewer"):
        schedule(["a", "b"], SequenceDesign(repetitions=10**12))
