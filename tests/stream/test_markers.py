import pytest
from hypothesis import given
from hypothesis import strategies as st

from cogstream.stream.errors import InputError
from cogstream.stream.markers import (
    ASK,
    CANDIDATES,
    MAX_LENGTH,
    Marker,
    StimulusFilter,
    asked_by,
    declare,
    declared_by,
    ids_in,
    parse,
)
from cogstream.stream.terminal import printable


@pytest.mark.parametrize("text", ["17", "17.0", "S 17", "S17", "Stimulus/S 17", "mk3=S 17", " 017\n"])
def test_marker_spellings(text):
    assert parse(text) == Marker("17")
    assert parse(text + "#t42") == Marker("17", "t42")


@pytest.mark.parametrize(
    "text",
    ["", "0", "0.0", "-1", "99999", "catch", "ping", "rt", "Trial Started", "Trial Ends", "Response/R255", "mk2=R  1",
     "New Segment/", "BAD_blink", "cogstream/new-session", "x" * (MAX_LENGTH + 1)],
)  # fmt: skip
def test_what_is_not_a_stimulus(text):
    assert StimulusFilter()(text) is None


@pytest.mark.parametrize("text", ["face", "target", "badger", "train/17", "endive", "1.4,0,10", "dog/1", "255"])
def test_what_is(text):
    assert StimulusFilter()(text) == Marker(text)


def test_events_names_the_stimuli():
    only = StimulusFilter("0|rt|1.")
    assert [bool(only(text)) for text in ("0", "rt", "S 17", "170", "face")] == [True, True, True, False, False]
    with pytest.raises(InputError, match="regular expression"):
        StimulusFilter("(")


ODD_IDS = ["#", " ", "+", "C#", "stop", "0", "bad", "a b", "顔", "\u00a0", "x" * 2000]


@given(st.permutations(ODD_IDS), st.integers(1, 4), st.sampled_from(["", "#t1"]))
def test_odd_ids_come_back_from_lists_rows_and_cues(ids, n_flashed, tag):
    assert declared_by(declare(ids)) == tuple(ids)
    marker = StimulusFilter()("+".join(ids[:n_flashed]) + tag, ids)
    assert (ids_in(marker.id), marker.tag) == (tuple(ids[:n_flashed]), tag[1:] or None)
    assert asked_by(f"{ASK}/{ids[0]}{tag}") == Marker(ids[0], tag[1:] or None)
    assert parse(ids[0]).id == ids[0]


@pytest.mark.parametrize(
    ("ids", "named"),
    [(["F#4"], "F#4"), (["#1"], "#1"), (["C++"], "C\\+\\+"), (["7", "007"], "007"), (["x" * 10**6], "1,000,000")],
)
def test_ids_that_markers_cannot_carry_are_refused_by_name(ids, named):
    with pytest.raises(InputError, match=named):
        declare(["A", *ids])


def test_commands_without_an_argument():
    assert (declared_by(CANDIDATES), declared_by(ASK), asked_by(CANDIDATES)) == ((), None, None)
    assert asked_by(f"Comment/{ASK}#t1") == asked_by(f"{ASK}/#t1") == Marker("", "t1")


def test_what_a_terminal_would_obey_is_replaced_and_other_text_stays():
    assert printable("a\u00a0b\u3000c\u200cd") == "a\u00a0b\u3000c\u200cd"
    assert printable("\x1b[2J\u202e\n") == "\ufffd[2J\ufffd\ufffd"
