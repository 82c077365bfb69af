import numpy as np
import pytest
from labs import MICROVOLTS, NAMES, SFREQ, TIMES, line

from cogstream.stream.readers import columns
from cogstream.stream.signal import Header

RNG = np.random.default_rng(1)
COUNT = np.arange(len(TIMES))


def labelled(names):
    return columns.by_label(Header("amp", tuple(names), SFREQ), [""] * len(names))


def by_content(samples, name="Ch5"):
    header = Header("amp", (*NAMES, name), SFREQ)
    return columns.by_content(header, dict(zip(header.ch_names, samples.T, strict=True)))


def judged(values, name="Ch5", unit=1.0):
    """From the first seconds only, as for a live stream."""
    samples = np.column_stack([MICROVOLTS, values])[: 2 * SFREQ]
    return by_content(samples * unit, name)


def test_names_that_are_no_electrodes():
    others = ["Timestamp", "Packet Counter", "Interpolate", "Right AUX", "ACC X", "REOG", "EOG left", "BIP66", "EXG1"]
    triggers = ["HardwareMarker", "Marker0", "TRIGGER", "STI101", "Status", "Trig1"]
    eeg = ["Fp1", "EEG T3-REF", "A1", "E17", "M2", "Ch9", "EEG 001", "Temporal left", "S2", "Iz"]
    header = labelled(eeg + others + triggers)
    assert (header.eeg_names, header.triggers) == (tuple(eeg), tuple(triggers))


def test_exg_channels_are_the_eeg_where_there_is_no_other():
    assert labelled(["ExG1", "ExG2", "ExG3", "AUX4"]).eeg_names == ("ExG1", "ExG2", "ExG3")


@pytest.mark.parametrize("unit", [1, 1e-6])
@pytest.mark.parametrize(
    ("values", "content"),
    [
        (COUNT % 4, "a counter"),
        (COUNT % 128, "a counter"),
        (COUNT // 12 % 256, "a counter"),
        (1.7e9 + TIMES + RNG.normal(0, 1e-3, len(TIMES)), "a clock"),
        (1000 * TIMES[COUNT // 10 * 10], "a clock"),
        (line(1), "like a trigger line"),
        (line(10_000), "like a trigger line"),
    ],
)
def test_counters_clocks_and_trigger_lines_are_known_by_their_content(values, content, unit):
    header = judged(values, unit=unit)
    assert header.eeg_names == tuple(NAMES)
    assert header.left_out["Ch5"].endswith(content)
    assert bool(header.triggers) == ("trigger" in content)


@pytest.mark.parametrize(
    "values",
    [
        np.zeros(len(TIMES)),
        np.full(len(TIMES), np.nan),
        np.rint(MICROVOLTS[:, 0] / 10),
        np.repeat(MICROVOLTS[::2, 0], 2),
        3e4 * np.exp(-TIMES / 3) + MICROVOLTS[:, 0],
        np.where(TIMES < 1.8, 0, MICROVOLTS[:, 0]),
        np.clip(500 * np.sin(TIMES), -100, 100) + np.where(TIMES < 0.2, MICROVOLTS[:, 0], 0),
        np.where(COUNT % 90 == 50, 0, -187_500),
        np.where(COUNT % 90 == 50, COUNT, 187_500),
    ],
    ids=["dead", "absent", "coarse", "each sample twice", "settling", "late to start", "railing", "zeros", "glitches"],
)
def test_a_poor_electrode_is_still_an_electrode(values):
    assert judged(values).left_out == {}


@pytest.mark.parametrize(
    ("shape", "is_eeg"),
    [(np.ones(10), False), (np.hanning(30), True), (np.exp(-np.arange(60) / 10), True), (np.ones(1), True)],
    ids=["photodiode", "blinks", "pops", "glitches"],
)
def test_only_square_pulses_in_noise_are_a_sensors(shape, is_eeg):
    values = 600 * np.convolve(line(1) > 0, shape, "same") + RNG.normal(0, 10, len(TIMES))
    header = by_content(np.column_stack([MICROVOLTS, values]))
    assert ("Ch5" in header.eeg_names) == is_eeg


def test_a_trigger_line_under_an_electrodes_name_is_bad_and_so_can_be_repaired():
    header = judged(line(), "O1")
    assert (header.bads, header.auxiliary) == (("O1",), ())
