import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from labs import SFREQ, TRIALS, line

from cogstream.stream.timing.triggers import Triggers


def pulses(values, size=None, sfreq=SFREQ):
    triggers, size = Triggers(sfreq), size or len(values)
    starts = range(0, len(values), size)
    return [
        (start + at, code) for start in starts for at, code in triggers.push(np.array(values[start : start + size]))
    ]


def in_two_steps():
    values = line(6)
    for sample, code in TRIALS:
        if code == "3":
            values[sample], values[sample + 6] = 2, 1
    return values


def held(first=0):
    values = line(10_000)
    values[: TRIALS[0][0]] = first
    return values


LINES = {
    "one sample": line(1),
    "longer than the pauses": line(100),
    "-1 between codes": np.where(line(), line(), -1),
    "a port that rests high": np.where(line(), line(), 255),
    "both bytes rest high": np.where(line(), line(), 255) | 0xFF00,
    "the upper byte stuck": line() | 0xFF00,
    "added to a status word": line() - 8191999,
    "in a status word's low byte": np.where(line(), line(), 255) - 8192000,
    "the epoch bit at the start": line() | (np.arange(3000) < 100) << 16,
    "the epoch bit later": line() | (np.arange(3000) // 100 == 9) << 16,
    "the battery bit toggling": line() | 1 << 20 | (np.arange(3000) // 333 % 2) << 22,
    "held until the next": held(),
    "held under lines that float high": held() | 0xFF00 | 1 << 20,
    "held under some that do": held() | 0xF000,
    "edges in two steps": in_two_steps(),
    "with lost samples": np.where(np.arange(3000) % 130 == 100, np.nan, line(100)),
}


@pytest.mark.parametrize("size", [1, 7, None])
@pytest.mark.parametrize("name", LINES)
def test_each_pulse_is_one_code_at_its_first_sample_whatever_the_chunks(name, size):
    assert pulses(LINES[name], size) == TRIALS


def test_a_code_left_on_a_held_line_from_before_is_still_a_code():
    assert pulses(held(first=2)) == TRIALS


def test_long_pulses_on_a_port_that_rests_high():
    assert pulses(np.where(line(100), line(100), 255)) == TRIALS


@pytest.mark.parametrize("lead", [-20, 20, 50], ids=["on before", "inside", "off after"])
def test_a_voice_key_on_the_upper_byte_neither_doubles_nor_hides_a_stimulus(lead):
    key = 256 * (np.roll(line(30), lead) > 0)
    found = pulses(line(60) | key)
    assert [pulse for pulse in found if pulse[1] != "256"] == TRIALS
    assert len(found) == 2 * len(TRIALS)


def test_a_button_in_the_codes_own_byte_does_not_repeat_the_stimulus():
    found = pulses(line(60) | 128 * (np.roll(line(10), 20) > 0))
    assert [pulse for pulse in found if int(pulse[1]) < 128] == TRIALS


@given(st.lists(st.sampled_from([1, 255, 256, 257, 16540, 99999]), min_size=1, max_size=20))
def test_codes_between_zeros_keep_all_their_bits(codes):
    values = np.zeros(10 * len(codes) + 10)
    values[5::10][: len(codes)] = codes
    assert pulses(values, sfreq=1000) == [(5 + 10 * k, str(code)) for k, code in enumerate(codes)]


@pytest.mark.parametrize("idle", [0, -1, 255, -8191999, 65280])
@pytest.mark.parametrize("size", [1, 7, 100])
def test_trigger_pulses_whatever_the_idle_value_and_the_chunks(idle, size):
    values = np.full(200, float(idle))
    base = idle if abs(idle) > 255 else 0
    values[105:112], values[112:115], values[150] = base + 17, base + 3, base + 17
    triggers = Triggers(100)
    assert not triggers.push(values[:100])
    found = [(at + k, code) for at in range(100, 200, size) for k, code in triggers.push(values[at : at + size])]
    assert found == [(105, "17"), (112, "3"), (150, "17")]


@pytest.mark.parametrize("size", [1, 7, None])
def test_a_line_that_opens_with_a_code_keeps_it(size):
    first = TRIALS[0][0]
    assert pulses(line(5)[first:], size) == [(sample - first, code) for sample, code in TRIALS]
