import mne
import numpy as np
import pytest
from scipy.linalg import fractional_matrix_power
from sklearn.discriminant_analysis import _cov

from cogstream.decoder.preprocessing.contract import Contract
from cogstream.decoder.preprocessing.filters import Resampler
from cogstream.decoder.preprocessing.repair import UNFAMILIAR, Whitener
from cogstream.decoder.preprocessing.whitening import inverse_root, noise_covariance, robust_covariance
from cogstream.stream.readers import read_recordings
from cogstream.stream.signal import Header
from cogstream.train.presets import contract_for, with_preprocessing


def contract(names, sfreq=250.0, window=1000):
    return Contract(tuple(names), tuple(range(len(names))), sfreq, 200, (window,), sfreq)


def relative(ours, reference):
    return np.linalg.norm(ours - reference) / np.linalg.norm(reference)


@pytest.mark.parametrize("sfreq", [1000, 500, 2000])
def test_paper_equals_mne_and_scikit_learn_despite_a_large_offset(sfreq):
    rng, names = np.random.default_rng(0), [f"E{k}" for k in range(12)]
    volts = 1e-6 * rng.normal(size=(12, 12)) @ rng.normal(size=(20, 12, round(1.2 * sfreq) + 1)).cumsum(-1) + 0.03
    epochs = mne.EpochsArray(volts.copy(), mne.create_info(names, sfreq, "eeg"), tmin=-0.2, baseline=(None, 0))
    theirs = epochs.resample(250).get_data()[..., -250:]
    theirs = fractional_matrix_power(np.mean([_cov(x.T, shrinkage="auto") for x in theirs], 0), -0.5) @ theirs

    header = Header("test", tuple(names), sfreq)
    paper = with_preprocessing(contract(names), header, "paper")
    resampler = Resampler(paper, header)
    ours = [resampler.resample(0, x.T) for x in volts]
    whitener = Whitener(paper, robust_covariance(ours))
    assert relative(np.stack([whitener(0, x).signal for x in ours]), theirs) < 1e-5


def resampled(wave, sfreq, preset="live", window=-1):
    """What a new model makes of `wave`, a function of the time from the onset."""
    header = Header("test", ("Oz",), sfreq)
    resampler = Resampler(with_preprocessing(contract_for(header, preset, False), header, preset), header)
    times = np.arange(-resampler.shape.before, resampler.shape.lengths[window]) / sfreq
    return resampler.resample(window, wave(times)[:, None])[0]


def response(times):
    return 1e-5 * np.exp(-(((times - 0.17) / 0.03) ** 2))


@pytest.mark.parametrize("sfreq", [64, 100, 128, 256, 300, 499.7, 512, 1000, 2048])
@pytest.mark.parametrize("window", [0, 1])
def test_the_grid_does_not_move_with_the_rate(sfreq, window):
    found = resampled(response, sfreq, window=window)
    assert np.abs(found - response(np.arange(len(found)) / 100)).max() < 1e-7  # a third of a millisecond


@pytest.mark.parametrize("hertz", [49.8, 50, 60, 60.2, 100, 180])
@pytest.mark.parametrize("sfreq", [400, 512])
@pytest.mark.parametrize("window", [0, 1])
def test_mains_leaves_nothing_up_to_the_last_sample(hertz, sfreq, window):
    assert np.abs(resampled(lambda t: 2e-4 * np.sin(2 * np.pi * hertz * t + 1), sfreq, window=window)).max() < 1e-6


@pytest.mark.parametrize("hertz", [50, 60])
def test_paper_removes_mains_only_where_it_is_loud(hertz):
    def left_of(volts):
        found = resampled(lambda t: response(t) + volts * np.sin(2 * np.pi * hertz * t + 1), 250, "paper")
        return np.abs(found - response(np.arange(250) / 250)).max() / volts

    assert left_of(2e-4) < 0.001 and left_of(1e-5) == pytest.approx(1, abs=0.05)


@pytest.fixture(scope="module")
def real(data):
    """Real epochs of 30 channels, as cut and as resampled, and their cleaner."""
    (recording,) = read_recordings(data / "eeglab/eeglab_data.set")
    agreed = contract(recording.header.eeg_names, 100.0, 700)
    resampler = Resampler(agreed, recording.header)
    raw = [recording.read(start, start + 117)[:, resampler.shape.columns] for start in range(0, 30000, 200)]
    epochs = np.stack([resampler.resample(0, samples) for samples in raw])
    covariance = noise_covariance(epochs)
    return raw, epochs, Whitener(agreed, covariance, (Whitener(agreed, covariance).level(epochs),))


@pytest.mark.parametrize("fault", ["flat", "railed", "noisy"])
def test_a_bad_channel_is_named_and_does_not_poison_the_rest(real, fault):
    raw, epochs, whitener = real
    errors, bad = [], whitener.ch_names.index("Pz")
    for samples, epoch in zip(raw[:40], epochs, strict=False):
        broken, samples = epoch.copy(), samples.copy()
        broken[bad] = np.random.default_rng(0).normal(0, 3e-4, 70) if fault == "noisy" else 0
        samples[:, bad] = 0.187 if fault == "railed" else samples[:, bad]
        whitened = whitener(0, broken, samples)
        assert whitened.faults == {bad: fault} and fault in whitened.flags and UNFAMILIAR not in whitened.flags
        errors.append(relative(*(np.delete(x, bad, 0) for x in (whitened.signal, whitener(0, epoch).signal))))
    assert np.mean(errors) < 0.1


def test_real_eeg_is_seldom_flagged_but_a_cap_that_is_off_always(real):
    _, epochs, whitener = real
    flags = [whitener(0, epoch).flags for epoch in epochs]
    assert not any(UNFAMILIAR in each for each in flags) and 0 < np.mean(["blink" in each for each in flags]) < 0.5
    for signal in (
        0 * epochs[0],
        epochs[0] * 1000,
        epochs[0] / 1000,
        np.random.default_rng(0).normal(0, 2e-4, (30, 70)),
    ):
        assert UNFAMILIAR in whitener(0, signal.astype(np.float32)).flags


def test_a_flat_channel_and_an_average_reference_leave_the_whitener_finite(real):
    epochs = real[1] - real[1].mean(axis=1, keepdims=True)
    epochs = np.concatenate((epochs, np.zeros_like(epochs[:, :1])), axis=1)
    whitener = inverse_root(noise_covariance(epochs))
    np.testing.assert_allclose(whitener[:-1, :-1], inverse_root(noise_covariance(epochs[:, :-1])), rtol=1e-6)
    assert not whitener[-1].any() and (whitener @ epochs).std() < 2


def test_the_covariance_is_the_paper_s_unless_an_artefact_is_gross(real):
    epochs = real[1].copy()
    clean = noise_covariance(epochs)
    np.testing.assert_allclose(robust_covariance(epochs), clean, rtol=1e-9)
    epochs[7, :, 20:40] += 0.01
    epochs[8:, 3] = np.nan
    others = np.ix_(*[np.arange(30) != 3] * 2)
    assert relative(robust_covariance(epochs)[others], clean[others]) < 0.03
