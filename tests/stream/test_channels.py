import pytest

from cogstream.stream import channels
from cogstream.stream.channels import positions
from cogstream.stream.errors import InputError
from cogstream.stream.signal import Header


def test_channels_lie_where_they_are_on_the_head():
    placed = positions(("CZ", "Fpz", "T3", "Oz ", "Ch7"))
    assert placed == {"CZ": (0, 0), "Fpz": (0, 1), "T3": (-1, 0), "Oz ": (0, -1)}


def banks(letters):
    return tuple(f"{bank}{number}" for bank in letters for number in range(1, 33))


def test_biosemi_sockets_are_not_taken_for_10_20_sites():
    placed = positions((*banks("ABCD"), "EXG1"))
    assert (len(placed), placed["A1"], placed["A23"], placed["C17"]) == (128, (0, 0), (0, -1), (0, 1))
    assert len(positions(banks("ABCDEFGH"))) == 256
    assert positions(banks("AB")) == positions(("C1", "C2", "C3", "C20")) == {}
    assert len(positions(("C3", "C4", "F3", "F4"))) == 4


def test_a_few_standard_names_among_others_place_nothing():
    assert positions(("Cz", "Ch1", "Ch2")) == positions(()) == {}


def test_channels_are_found_whatever_their_order_case_padding_or_age():
    assert channels.pick(["Oz", "T7", "Fpz"], ["Counter", "FPz", "EEG T3-REF", "OZ ", "AUX_1"], "amp") == [3, 2, 1]
    with pytest.raises(InputError, match=r"amp lacks 1 of the 2 channels needed: Pz"):
        channels.pick(["Oz", "Pz"], ["Oz"], "amp")
    with pytest.raises(InputError, match="more than one channel named Oz"):
        channels.pick(["Oz"], ["Oz", "oz"], "amp")
    assert channels.rename(["Ch1", "Ch2", "TRG"], "O1, O2", "amp") == ("O1", "O2", "TRG")


@pytest.mark.parametrize(("n_channels", "sfreq"), [(1025, 100), (4, 10), (4, 50_000), (1000, 10_000)])
def test_a_source_past_the_limits_is_refused(n_channels, sfreq):
    with pytest.raises(InputError, match="amp"):
        Header("amp", tuple(map(str, range(n_channels))), sfreq)
