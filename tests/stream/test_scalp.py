from cogstream.stream.channels import positions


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
