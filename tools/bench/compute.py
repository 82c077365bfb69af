"""Arithmetic alone, with no stream around it. The experts' rows need only torch and NumPy."""

import copy
from collections.abc import Iterator

import numpy as np
import torch
from scipy.special import softmax

from cogstream.decoder.model import POOLED, Model
from cogstream.decoder.preprocessing.filters import Signal
from cogstream.decoder.preprocessing.repair import Whitener
from cogstream.decoder.preprocessing.whitening import noise_covariance
from cogstream.decoder.scoring.scorer import Floats, Scorer
from cogstream.tools.bench.load import Load
from cogstream.tools.bench.models import random_model
from cogstream.tools.bench.stock_experts import StockExperts
from cogstream.tools.bench.timing import Row, interleaved

_LOGIT_SPREAD = 2.0  # the standard deviation of the logits at which p is compared: a good model's, on single trials


def bench_experts(device: torch.device, rounds: int = 400) -> Iterator[Row]:
    """From a resampled epoch in main memory to fused scores in main memory, checked against stock on the CPU."""
    model = random_model("paper", Load(0))
    epochs = _epochs(model, rounds)
    scorer, whitener = Scorer(model, model.stimuli, device), Whitener(model.contract, model.covariances[POOLED])
    stock, reference = StockExperts(copy.deepcopy(model), device), StockExperts(model, torch.device("cpu"))

    def ours(epoch: Signal) -> Floats:
        return np.asarray(scorer.score(0, whitener(0, epoch).signal[None]).fused[0])

    times = interleaved(lambda: stock(epochs[0]), lambda: ours(epochs[0]), rounds=rounds // 4, warmup=5)
    limit = 1.5 if device.type == "cuda" else None
    yield Row.from_samples(f"epoch → scores, `paper`, {device.type}", *times, limit=limit)
    yield from agreement(np.stack(list(map(reference, epochs))), np.stack(list(map(ours, epochs))))


def agreement(expected: Floats, found: Floats) -> Iterator[Row]:
    """How far a fast form's scores, (trials, gallery), are from the module's, against what reduced precision may do."""
    differing = 100 * float(np.mean(expected.argmax(axis=1) != found.argmax(axis=1)))
    scale = _LOGIT_SPREAD / expected.std(axis=1).mean()
    moved = float(np.abs(softmax(scale * expected, axis=1) - softmax(scale * found, axis=1)).max())
    yield Row("  trials whose best candidate is not stock's", None, differing, "%", limit=0.5)
    yield Row("  the most that a `p` differs from stock's", None, moved, "", limit=0.01)


def bench_whitener(count: int = 256) -> Iterator[Row]:
    from sklearn.covariance import ledoit_wolf
    from sklearn.preprocessing import StandardScaler

    epochs = _epochs(random_model("paper", Load(0)), count)

    def shrunk(epoch: Signal) -> np.ndarray:
        scaler = StandardScaler()
        return np.asarray(ledoit_wolf(scaler.fit_transform(epoch.T))[0] * np.outer(scaler.scale_, scaler.scale_))

    times = interleaved(
        lambda: np.mean([shrunk(epoch) for epoch in epochs], 0), lambda: noise_covariance(epochs), rounds=9
    )
    stock, ours = (float(np.median(each)) / count for each in times)
    yield Row("noise covariance, for each epoch", stock, ours, target=4)


def _epochs(model: Model, count: int) -> Signal:
    """Resampled noise of the covariance that `model` expects."""
    contract = model.contract
    shape = (count, len(contract.ch_names), contract.n_times(contract.windows_ms[-1]))
    noise = np.linalg.cholesky(model.covariances[POOLED]) @ np.random.default_rng(0).standard_normal(shape)
    return np.asarray(noise, np.float32)
