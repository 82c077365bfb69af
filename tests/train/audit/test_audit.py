import importlib.util
import json
import weakref
from dataclasses import asdict, replace

import mne
import numpy as np
import pytest
import torch
from designs import oddball, per_repetition, shuffled
from PIL import Image

from cogstream.decoder.stimuli import Stimuli
from cogstream.stream.errors import InputError
from cogstream.stream.readers import read_recordings
from cogstream.stream.signal import Event, Gap, Header, Recording
from cogstream.train.audit import ALL, audit, controls, networks
from cogstream.train.audit.classifiers import NetworkSettings, Problem, choose

SVM = ["svm"]


def record(labels, *, drift=0.0, response=0.0, at=(10, 30), every=50, seed=0, ch_names=("O1", "Oz", "O2", "Pz")):
    """100 Hz noise with a random walk, and from `at` samples after each onset a pattern for its label."""
    rng, onsets = np.random.default_rng(seed), 100 + every * np.arange(len(labels))
    samples = rng.normal(size=(onsets[-1] + 100, 4))
    samples += drift * rng.normal(size=samples.shape).cumsum(axis=0)
    for onset, label in zip(onsets, labels, strict=True):
        samples[onset + at[0] : onset + at[1], label % 4] += response
    events = [Event(int(onset), str(label + 1), onset / 100) for onset, label in zip(onsets, labels, strict=True)]
    return Recording(Header(f"run{seed}", ch_names, 100.0), len(samples), lambda a, b: samples[a:b], events)


def order(k=4, n=240, seed=0):
    return shuffled(np.random.default_rng(seed), k, n)


def row(result, labels, split="shuffled", band_pass=False):
    (found,) = (
        c for c in result.controls.after_onset if (c.labels, c.split, c.band_pass) == (labels, split, band_pass)
    )
    return found


def starred(control):
    return any(score.starred for score in control.scores)


def test_blocks_let_drift_pass_for_the_stimulus():
    runs = [record(np.repeat(order(4, 4, seed), 40), drift=0.3, seed=seed) for seed in range(2)]
    result = audit(runs, classifiers=["knn"])
    assert result.verdict == "confounded"
    assert row(result, "stimuli").scores[0].accuracy > 0.8
    assert row(result, "stimuli", "across runs").scores[0].accuracy < 0.55
    assert not starred(row(result, "stimuli", band_pass=True))
    assert not starred(row(result, "randomised"))


def test_drift_alone_does_not_confound():
    result = audit([record(order(), drift=0.3)], classifiers=SVM)
    assert result.verdict == "sound"
    assert starred(row(result, "block numbers"))
    assert not starred(row(result, "stimuli"))
    assert json.loads(json.dumps(asdict(result)))["verdict"] == "sound"
    assert result == audit([record(order(), drift=0.3)], classifiers=SVM)


def test_a_real_response_survives_every_split_whatever_the_channel_order():
    first, second = (record(order(seed=seed), response=1, seed=seed) for seed in range(2))
    header = replace(second.header, ch_names=("PZ", "O2", "OZ", "O1"))
    mirrored = replace(second, header=header, read=lambda a, b: second.read(a, b)[:, ::-1], session="sub-02/ses-01")
    result = audit([replace(first, session="sub-01/ses-01"), mirrored], classifiers=SVM)
    for split in ("shuffled", "across blocks", "across runs", "across subjects"):
        assert row(result, "stimuli", split).scores[0].accuracy > 0.9
    assert not starred(result.controls.before_onset)


def test_uneven_classes_are_scored_by_balanced_accuracy():
    labels = oddball(np.random.default_rng(0), 2, 400)
    nothing, signal = (row(audit([record(labels, response=r)], classifiers=SVM), "stimuli") for r in (0, 1))
    assert nothing.balanced
    assert nothing.scores[0].chance == 0.5
    assert not starred(nothing)
    assert starred(signal)


def test_late_markers_show_before_the_stimulus():
    result = audit([record(order(), response=1, at=(-15, 5))], classifiers=SVM)
    assert result.verdict == "sound"
    assert starred(result.controls.before_onset)
    assert any("markers sent late" in note for note in result.notes)


def test_the_response_to_an_earlier_image_is_allowed_for():
    labels = per_repetition(np.random.default_rng(0), 2, 900)  # so each image says something of the next
    result = audit([record(labels, response=2, at=(2, 18), every=20)], classifiers=SVM)
    assert result.verdict == "sound"
    assert result.controls.before_onset.scores[0].accuracy > 0.65
    assert not starred(result.controls.before_onset)


def test_broken_trials_count_in_the_design_but_not_in_the_controls():
    recording = record(order())
    events = [e._replace(problem="late") if k == 0 else e for k, e in enumerate(recording.events)]
    recording.read(events[5].sample, events[5].sample + 1)[:] = np.nan
    gaps = [Gap(events[9].sample, events[9].sample), Gap(events[20].sample + 1, events[22].sample)]
    result = audit([replace(recording, events=events, gaps=gaps, n_samples=events[-1].sample + 5)], classifiers=SVM)
    assert result.design.n_trials == 240
    assert result.controls.n_trials == 240 - len([0, 5, 9, 20, 21, 22, 239])


def test_recordings_are_let_go_and_the_sample_is_bounded(monkeypatch):
    monkeypatch.setattr(controls, "MAX_TRIALS", 150)
    alive = []

    def recordings():
        for seed in range(3):
            assert not any(reference() for reference in alive)
            held = [record(order(seed=seed), seed=seed)]
            alive.append(weakref.ref(held[0]))
            yield held.pop()

    result = audit(recordings(), classifiers=SVM)
    assert (result.design.n_trials, result.controls.n_trials) == (720, 150)
    assert 30 < row(result, "stimuli", "across runs").n_test < 70


def test_a_file_without_order_says_what_cannot_run():
    recording = record(order(), response=1)
    header = replace(recording.header, span=(0, 50), preprocessed="epochs", simulated=True)
    result = audit([replace(recording, header=header, ordered=False)], classifiers=SVM)
    assert result.verdict == "inconclusive"
    assert {control.labels for control in result.controls.after_onset} == {"stimuli", "randomised"}
    assert any("across blocks, block numbers, before the stimulus" in note for note in result.notes)
    assert all("simulated" in table.title for table in result.tables())


def test_stimuli_give_the_concepts():
    ids = [str(k + 1) for k in range(120)]
    stimuli = Stimuli(ids, [f"concept {k // 30}" for k in range(120)], {"image": np.ones((120, 2), np.float32)})
    assert audit([record(np.arange(120))], classifiers=SVM).verdict == "inconclusive"
    result = audit([record(np.arange(125))], classifiers=SVM, stimuli=stimuli)
    assert (result.verdict, result.n_ignored, row(result, "stimuli").n_classes) == ("confounded", 5, 4)


def test_mistakes_name_their_fix(monkeypatch):
    with pytest.raises(InputError, match=r"1 × 60.*`events`"):
        audit([record(order())], events="face")
    with pytest.raises(InputError, match="no classifier 'lda'"):
        audit([], classifiers=["lda"])
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"\.\[audit\]"):
        audit([], classifiers=["all"])


def test_raw_epochs_and_paths_are_audited_alike(tmp_path):
    recording = record(np.repeat(np.arange(4), 30))
    raw = mne.io.RawArray(1e-5 * recording.read(0, recording.n_samples).T, mne.create_info(4, 100, "eeg"))
    raw.set_annotations(mne.Annotations([e.time for e in recording.events], 0, [e.text for e in recording.events]))
    raw.save(tmp_path / "blocks_raw.fif")
    epochs = mne.Epochs(raw, tmin=-0.2, tmax=0.5, baseline=None, preload=True)
    results = [audit(given, classifiers="svm") for given in (raw, [epochs], tmp_path / "blocks_raw.fif")]
    assert [(r.verdict, r.controls.n_trials) for r in results] == [("confounded", 120)] * 3


@pytest.fixture
def easy(monkeypatch):
    """Three classes of two pictures each, which differ in one channel's offset, and the true test labels."""
    monkeypatch.setattr(networks, "STEPS", 40)
    monkeypatch.setattr(networks, "BATCH", 12)
    rng, labels = np.random.default_rng(0), np.arange(120) % 3
    x = (0.3 * rng.normal(size=(120, 3, 43)) + 2 * np.eye(3)[labels, :, None] - 0.7).astype(np.float32)
    return Problem(x[:90], labels[:90], x[90:], 0, np.array([f"p{k % 6}" for k in range(90)])), labels[90:]


@pytest.mark.parametrize("name", ALL)
def test_each_classifier_learns(name, easy):
    (classify,) = choose([name], NetworkSettings("cpu")).values()
    assert np.mean(classify(easy[0]) == easy[1]) > 0.8


def test_joint_training_learns_from_embeddings_only_if_they_differ_between_classes(easy):
    ids, rng = [f"p{k}" for k in range(6)], np.random.default_rng(0)
    accuracies = []
    for embeddings in (rng.normal(size=(6, 16)), np.ones((6, 16))):
        settings = NetworkSettings("cpu", Stimuli(ids, ids, {"image": embeddings.astype(np.float32)}))
        accuracies.append(np.mean(choose("joint", settings)["joint"](easy[0]) == easy[1]))
    assert accuracies[0] > 0.8 > 0.5 > accuracies[1]


def test_the_triplet_loss_is_torchs_over_every_negative():
    eeg, images = torch.randn(2, 6, 4, generator=torch.Generator().manual_seed(0))
    labels = torch.tensor([0, 0, 1, 1, 1, 2])
    anchor, negative = torch.nonzero(labels[:, None] != labels).T
    reference = torch.nn.TripletMarginWithDistanceLoss(distance_function=lambda a, b: -(a * b).sum(dim=1), margin=1)
    expected = reference(eeg[anchor], images[anchor], images[negative])
    torch.testing.assert_close(networks.triplet_loss(eeg, images, labels), expected)


def test_eegchannelnet_gets_the_gradients_of_double_precision():
    torch.manual_seed(0)
    network, x = networks.EegChannelNet(30, 56, 10), torch.randn(32, 30, 56)
    single, double = (
        torch.autograd.grad(network.to(dtype)(x.to(dtype)).square().sum(), list(network.parameters()))
        for dtype in (torch.float32, torch.float64)
    )
    assert all((a - b).norm() < 0.02 * b.norm() + 1e-3 for a, b in zip(single, double, strict=True))


@pytest.mark.parametrize("folder", ["faces-houses", "oddball"])
def test_real_randomised_recordings_pass(data, folder):
    result = audit(read_recordings(sorted((data / folder).iterdir())), classifiers=["knn"])
    assert result.verdict == "sound"
    assert starred(row(result, "block numbers"))


def test_joint_training_learns_from_pictures(easy, tmp_path):
    import timm.models

    torch.manual_seed(0)
    timm.models._hub.save_for_hf(timm.create_model("test_resnet"), tmp_path / "encoder", safe_serialization=True)
    for k in range(6):
        Image.new("RGB", (8, 8), tuple(100 * (1 + k // 3) * np.eye(3, dtype=int)[k % 3])).save(tmp_path / f"p{k}.png")
    classify = choose("joint", NetworkSettings("cpu", None, tmp_path, str(tmp_path / "encoder")))["joint"]
    assert np.mean(classify(easy[0]) == easy[1]) > 0.8
    with pytest.raises(InputError, match="no picture with the id q"):
        classify(easy[0]._replace(shown=np.full(90, "q")))


@pytest.mark.parametrize("n_times", [4, 43, 70])
def test_the_cnn_has_no_adaptive_pool_which_apples_gpu_would_refuse(n_times):
    network = networks.cnn(3, n_times, 2)
    assert network(torch.zeros(5, 3, n_times)).shape == (5, 2)
    assert not any("Adaptive" in type(layer).__name__ for layer in network.modules())
