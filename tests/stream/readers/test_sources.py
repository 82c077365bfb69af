from xml.etree import ElementTree

import numpy as np
import pytest
from labs import TIMES, TRIALS, line, stream_xml

from cogstream.stream import channels
from cogstream.stream.errors import InputError
from cogstream.stream.markers import MAX_LIST_LENGTH
from cogstream.stream.readers.columns import Scaler
from cogstream.stream.readers.sources import ANSWERS_TYPE, MarkerReader, Source, choose_eeg, choose_markers

EXPECTED = [(code, TIMES[sample]) for sample, code in TRIALS]
CODES = np.array([float(code) for code, _ in EXPECTED])
STAMPS = np.array([stamp for _, stamp in EXPECTED])


def reader(sfreq=0, form="double64", labels=("",), kind="Markers"):
    return MarkerReader(Source.from_xml(ElementTree.fromstring(stream_xml("task", kind, sfreq, form, labels))))


def whole_and_live(rows, stamps, **described):
    """The markers from one push, which must be those from a push for each sample as it comes."""
    live = reader(**described)
    marks = [mark for k, stamp in enumerate(stamps) for mark in live.push(rows[k : k + 1], stamps[k : k + 1], stamp)]
    marks += live.push(rows[:0], stamps[:0], stamps[-1] + 1)
    assert marks == reader(**described).push(rows, stamps)
    return marks


@pytest.mark.parametrize("sfreq", [0, 1, 5, 1000])
@pytest.mark.parametrize("count", [1, 12])
def test_every_sample_of_a_sparse_stream_is_a_marker_whatever_rate_it_declares(sfreq, count):
    stamps = np.arange(count) * 0.2
    assert whole_and_live(np.full((count, 1), 17), stamps, sfreq=sfreq) == [("17", stamp) for stamp in stamps]


@pytest.mark.parametrize("rest", [0, 255])
def test_a_sampled_line_has_a_marker_for_each_pulse(rest):
    assert whole_and_live(np.where(line(), line(), rest)[:, None], TIMES, sfreq=100) == EXPECTED


def test_sampled_text_has_a_marker_for_each_change():
    rows = [[str(code or "")] for code in line()]
    assert whole_and_live(rows, TIMES, sfreq=100, form="string") == EXPECTED


@pytest.mark.parametrize("labels", [("MarkerTime", "MarkerValue", "CurrentTime"), ("", "", "")])
def test_the_code_is_found_among_columns_of_times(labels):
    rows = np.column_stack([STAMPS + 1.7e9 + 0.001, CODES, STAMPS + 1.7e9 + 0.002])
    assert whole_and_live(rows, STAMPS, labels=labels) == EXPECTED


def test_a_column_that_counts_is_not_the_code():
    assert reader(labels=("", "")).push(np.column_stack([np.arange(len(CODES)), CODES]), STAMPS) == EXPECTED


def test_bytes_overlong_text_large_numbers_and_annotations():
    now = np.zeros(1)
    assert reader(form="string").push([[b"caf\xe9"]], now) == [("caf\ufffd", 0)]
    assert reader(form="string").push([[b"x" * 2 * 10**6]], now) == [("x" * (MAX_LIST_LENGTH + 1), 0)]
    assert reader(form="int32").push(np.array([[70000]]), now) == [("70000", 0)]
    assert reader(labels=("face", "house"), kind="annotations").push(np.array([[0, -1.0]]), now) == [("house", 0)]


def source(name="amp", kind="EEG", sfreq=500, form="float32", unit="microvolts", labels=("O1", "O2"), extra=""):
    listed = "".join(f"<channel><label>{label}</label><unit>{unit}</unit></channel>" for label in labels)
    fields = {"name": name, "type": kind, "nominal_srate": sfreq, "channel_format": form, "channel_count": len(labels)}
    head = "".join(f"<{key}>{value}</{key}>" for key, value in fields.items())
    return Source.from_xml(
        ElementTree.fromstring(f"<info>{head}<desc><channels>{listed}</channels>{extra}</desc></info>")
    )


@pytest.mark.parametrize(
    ("options", "per_volt"),
    [
        ({}, 1e6),
        ({"unit": "uV"}, 1e6),
        ({"unit": "microvolts"}, 1),  # says one thing and sends another
        ({"unit": "0", "form": "double64"}, 1),
        ({"unit": "-6"}, 1e6),
        ({"unit": "mV"}, 1e3),
        ({"unit": "volts"}, 1e6),
        ({"unit": ""}, 1),
        (
            {"unit": "INT_16", "form": "int16", "extra": "<amplifier><scalingfactor>0.1</scalingfactor></amplifier>"},
            1e7,
        ),
    ],
)
def test_units_become_volts(options, per_volt):
    amplifier = source(labels=("SampleCounter", "O1", "O2"), **options)
    volts = np.random.default_rng(0).normal(1e-3, 1e-5, (100, 3))
    sent = np.column_stack((np.arange(100), volts[:, 1:] * per_volt))
    received = Scaler(amplifier.header(), amplifier.scales)(sent)
    np.testing.assert_allclose(received[:, 1:], volts[:, 1:])
    np.testing.assert_array_equal(received[:, 0], np.arange(100))


def test_the_unit_is_checked_on_a_stream_that_comes_a_sample_at_a_time():
    amplifier = source()
    scaler = Scaler(amplifier.header(), amplifier.scales)
    volts = np.random.default_rng(0).normal(0, 1e-5, (20, 1, 2))
    np.testing.assert_allclose([scaler(sample) for sample in volts][8:], volts[8:])


def test_the_one_stream_that_fits_is_taken_and_of_several_none():
    amp, other = source(), source("other", labels=("C3", "C4"))
    assert choose_eeg([amp, other], None, lambda header: channels.pick(["O1"], header.ch_names, "")) == amp
    assert choose_eeg([amp, other], "other") == other
    with pytest.raises(InputError, match=r"2 EEG streams: amp .*; other .*`eeg`"):
        choose_eeg([amp, other], None)


def test_marker_streams_are_chosen_by_type_and_never_our_own():
    unity, pings, ours = (
        source(n, kind, 0, "string") for n, kind in [("u", "LSL_Marker_Strings"), ("p", "BCI"), ("o", ANSWERS_TYPE)]
    )
    assert choose_markers([source(), unity, pings, ours], None, "amp") == unity
    assert choose_markers([source(), source("b"), source("b-markers", "Markers", 0, "string")], None, "amp") is None
    assert choose_markers([ours], None, "amp") is choose_markers([ours], "o", "amp") is None
    with pytest.raises(InputError, match="2 marker streams"):
        choose_markers([unity, source("v", "Markers", 0, "string")], None, "amp")


def test_a_sampled_line_that_opens_with_a_long_code_keeps_its_time():
    stamps = 5 + np.arange(1000) / 1000
    assert whole_and_live(7 * (stamps < 5.4)[:, None], stamps, sfreq=1000) == [("7", 5)]
