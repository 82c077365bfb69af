"""Training, scoring and the audit on the fake GPU. The picture path has its own such tests, beside its others."""

import mne
import numpy as np
import pytest
from fake_gpu import fake_gpu
from own_experts import estimator, network

from cogstream.decoder import load
from cogstream.decoder.runtime import device as graph
from cogstream.decoder.stimuli import Stimuli
from cogstream.train import estimators, evaluate, fit
from cogstream.train.audit import ALL, networks
from cogstream.train.audit.classifiers import NetworkSettings, Problem, choose

IDS = [str(number) for number in range(1, 13)]
STIMULI = Stimuli(IDS, IDS, {"image": np.random.default_rng(0).normal(size=(12, 8)).astype(np.float32)})


@pytest.fixture(autouse=True)
def every_graph_is_captured(monkeypatch):
    monkeypatch.setattr(graph.log, "warning", lambda text, *args: pytest.fail(text % args))


def recording(n_stimuli):
    """Four channels, of which the first answers more strongly to higher ids."""
    rng = np.random.default_rng(0)
    shown, onsets = rng.permutation(np.arange(72) % n_stimuli), 1 + 0.5 * np.arange(72)
    samples = rng.normal(size=(4, 250 * 39))
    for row, onset in zip(shown, onsets, strict=True):
        samples[0, round(250 * onset) + 25 :][:50] += 2 * row / n_stimuli
    raw = mne.io.RawArray(1e-5 * samples, mne.create_info(["O1", "Oz", "O2", "Pz"], 250, "eeg"))
    return raw.set_annotations(mne.Annotations(onsets, 0, [IDS[row] for row in shown]))


def scores(scorer):
    """For a single trial, which a graph takes, and for several."""
    contract = scorer.model.contract
    shape = (3, len(contract.picks), contract.n_times(contract.windows_ms[-1]))
    signals = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    several = scorer.score(-1, signals)
    embeddings = scorer.embeddings(-1, several.features)
    return scorer.score(-1, signals[:1]).fused, scorer.score_features(-1, several.features).fused, *embeddings.values()


def test_live_experts_leave_the_gpu_alone_unless_it_is_named(simulated):
    expected = scores(load(simulated.model))
    with fake_gpu() as gpu:
        assert load(simulated.model).device.type == "cpu" and gpu.peak == 0
        actual = scores(load(simulated.model, device="cuda"))
    assert gpu.peak > 0
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3)


@pytest.mark.parametrize(
    "options",
    [
        {"preset": "paper", "prior": "diffusion"},
        {"preset": "live", "prior": "direct"},
        {"experts": [estimator, network]},
    ],
    ids=["paper", "live with its network", "own experts"],
)
def test_a_model_trained_on_the_gpu_answers_alike_there_and_on_the_cpu(options, tmp_path, monkeypatch):
    if options.get("preset") == "live":
        monkeypatch.setattr(estimators, "NETWORK_FROM", 1)
    experts = options.get("experts")
    given = [recording(2)] if experts else [recording(12), STIMULI]
    with fake_gpu() as gpu:
        fit(*given, epochs=1, validate=False, **options).save(tmp_path / "model")
        assert gpu.peak > 10_000
        actual = scores(load(tmp_path / "model", device="cuda", experts=experts))
    assert gpu.replays or options.get("preset") != "paper"
    for ours, theirs in zip(actual, scores(load(tmp_path / "model", experts=experts)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=0.02)


def test_evaluation_on_the_gpu_equals_the_cpus(simulated):
    expected = evaluate(simulated.model, simulated.test, gallery=simulated.gallery)
    with fake_gpu():
        assert evaluate(simulated.model, simulated.test, gallery=simulated.gallery, device="cuda").top1 == expected.top1


def test_the_audits_networks_train_on_the_gpu(monkeypatch):
    monkeypatch.setattr(networks, "STEPS", 2)
    monkeypatch.setattr(networks, "BATCH", 6)
    x, labels = np.random.default_rng(0).normal(size=(18, 3, 43)).astype(np.float32), np.arange(12) % 3
    with fake_gpu() as gpu:
        for classify in choose(ALL, NetworkSettings("cuda")).values():
            assert set(classify(Problem(x[:12], labels, x[12:], 0, labels.astype(str)))) <= {0, 1, 2}
    assert gpu.peak > 10_000
