"""A model remembers its training files' filters and reference."""

from dataclasses import replace

import numpy as np
import pytest
from rigs import finals, margins, referenced, saying
from scripted import NAMES, as_raw

from cogstream.decoder import load
from cogstream.decoder.model import Model
from cogstream.stream.errors import InputError
from cogstream.stream.signal import Header
from cogstream.train import evaluate, fit
from cogstream.train.presets import contract_for, with_preprocessing


def check(trained, given, preset="live"):
    header = Header("train", NAMES, 500, **trained)
    with_preprocessing(contract_for(header, preset, False), header, preset).check(Header("test", NAMES, 500, **given))


@pytest.mark.parametrize(("reference", "columns"), [(["Cz"], [1]), (["P3", "P4"], [3, 4]), ("average", slice(None))])
def test_a_saved_model_gives_a_raw_signal_its_training_s_reference(watched, tmp_path, reference, columns):
    fit(as_raw(watched[0]).set_eeg_reference(reference), validate=False).save(tmp_path / "model")
    decoder, test = load(tmp_path / "model"), replace(watched[1], events=watched[1].events[:30])
    raw, alike = finals(decoder, test), finals(decoder, referenced(test, columns))
    np.testing.assert_allclose(margins(raw), margins(alike), atol=1e-3)
    assert not any(m.flags for m in raw + alike)


@pytest.mark.parametrize(
    ("trained", "given"),
    [
        ({}, {"highpass": 1, "lowpass": 20, "notch": 50}),
        ({"highpass": 2, "lowpass": 10}, {}),
        ({"highpass": 8, "lowpass": 12}, {"highpass": 8, "lowpass": 12}),
        ({"reference": "unknown"}, {"reference": "Cz"}),
    ],
)
def test_what_is_as_good_is_taken(trained, given):
    check(trained, given)
    with pytest.raises(InputError):
        check(trained, given | {"lowpass": 5})


@pytest.mark.parametrize(
    ("trained", "given", "preset", "named"),
    [
        ({}, {"highpass": 2}, "live", "a high-pass filter at 2 Hz, .* no known high-pass"),
        ({"lowpass": 15}, {"lowpass": 10}, "live", "low-pass filter at 10 Hz, .* at 15 Hz"),
        ({"highpass": 4}, {}, "live", "no known high-pass filter, .* at 4 Hz.* cannot be repeated live"),
        ({}, {"reference": "average"}, "live", "the average reference, .* the amplifier's reference"),
        ({}, {"lowpass": 40}, "paper", "low-pass filter at 40 Hz"),
    ],
)
def test_anything_else_is_refused_by_name(trained, given, preset, named):
    with pytest.raises(InputError, match=named):
        check(trained, given, preset)


def test_the_difference_is_read_from_a_file_and_refused_in_training_too(small, watched, tmp_path):
    as_raw(watched[1]).filter(4, 30).save(tmp_path / "a_raw.fif")
    with pytest.raises(InputError, match=r"a_raw.fif has a high-pass filter at 4 Hz"):
        evaluate(small.model, tmp_path / "a_raw.fif")
    with pytest.raises(InputError, match="the reference Cz"):
        fit([watched[0], saying(watched[1], reference="Cz")])


def test_a_model_of_format_1_does_not_know_and_refuses_nothing(request):
    contract = Model.load(request.config.rootpath / "tests/released/0.1.0/classes.safetensors").contract
    contract.check(Header("test", contract.ch_names, 500, highpass=4, reference="average"))
    assert (contract.cutoff, contract.mains, contract.subtracts, contract.follows_noise) == (None, "kept", None, False)
