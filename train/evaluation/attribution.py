"""Where and when the stimulus shows in the EEG: in the test trials themselves, and in what the model makes of them.

The model's maps are gradient × activation, as in the paper's Figure 5. For EEG they are taken at the whitened input,
the last layer that has both electrodes and true time in either preset.
"""

import copy
import functools
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse, stats
from torch import Tensor

from cogstream.decoder.experts.ensemble import Ensemble
from cogstream.decoder.experts.paper import PaperExpert
from cogstream.train.evaluation import metrics
from cogstream.train.evaluation.metrics import Floats, Rows
from cogstream.train.evaluation.trials import BATCH, Predictions

MOST_TRIALS, MOST_SLOW_TRIALS = 1000, 120  # each takes a few seconds: of light experts, and of `paper` on a CPU
WINDOW_MS, STEP_MS = 30, 10  # of the mean amplitudes that are compared: narrower than any visual component


class Differences(NamedTuple):
    """How much the responses to the labels differ, and the channel and time at which they differ most."""

    explained: Floats  # (channels, times): the share of the variance of ranks that the label explains, beyond chance
    times_ms: Floats
    channel: int
    time: int
    p: float  # corrected for all channels and times


def differences(epochs: Floats, labels: Rows, runs: Rows, sfreq: float) -> Differences | None:
    """Kruskal and Wallis's H, of the mean amplitudes in windows of `epochs` (trials, channels, times).

    With n trials of k labels, the share explained is η² = (H − k + 1) / (n − k). The peak's p is that of the greatest H
    anywhere, against 199 rotations of each run's labels (Nichols and Holmes, 2002). Ranks keep a blink from outweighing
    the rest. None if no label comes twice.
    """
    _, numbers, counts = np.unique(labels, return_inverse=True, return_counts=True)
    n_trials, n_labels = len(numbers), len(counts)
    if n_labels < 2 or n_labels == n_trials:
        return None
    times = 1000 * np.arange(epochs.shape[-1]) / sfreq
    centres = np.arange(0, times[-1] + 1, STEP_MS)
    is_inside = np.abs(times[:, None] - centres) <= WINDOW_MS / 2
    amplitudes = epochs @ (is_inside / is_inside.sum(axis=0)).astype(epochs.dtype)
    rng, by_run = np.random.default_rng(0), metrics.groups_of(runs)
    orders = np.stack([numbers, *(metrics.rotated(numbers, by_run, rng) for _ in range(199))])
    # H = Σ over labels of (the sum of its trials' standardised ranks)² / its count. This form allows for ties.
    cells = (orders + n_labels * np.arange(len(orders))[:, None]).ravel(), np.tile(np.arange(n_trials), len(orders))
    members = sparse.csr_array((1 / np.sqrt(counts[orders], dtype=np.float32).ravel(), cells))
    statistics = np.empty((len(orders), *amplitudes.shape[1:]))
    for channel in range(amplitudes.shape[1]):  # one channel's ranks stay in the cache through all rotations
        ranks = stats.rankdata(amplitudes[:, channel].T.copy(), axis=1) - (n_trials + 1) / 2
        ranks /= np.maximum(ranks.std(axis=1, ddof=1, keepdims=True), 1e-9)
        sums = (members @ np.ascontiguousarray(ranks.T, np.float32)).reshape(len(orders), n_labels, -1)
        statistics[:, channel] = np.einsum("olt,olt->ot", sums, sums)
    greatest, explained = statistics.max(axis=(1, 2)), (statistics[0] - n_labels + 1) / (n_trials - n_labels)
    peak = np.unravel_index(explained.argmax(), explained.shape)
    return Differences(explained, centres, int(peak[0]), int(peak[1]), float(np.mean(greatest >= 0.9999 * greatest[0])))


def auc_over_time(predictions: Predictions) -> dict[int, tuple[float, float, float]]:
    """The final window's single-trial AUC, when the signal after each time in ms is set to zero.

    Each AUC is followed by the limits of 95% of those that chance gives. Top-1 would not do: with a rare target, it
    stays at the share of the common class however much the model knows.
    """
    contract, trials, course = predictions.scorer.model.contract, sample(predictions), {}
    batches = [
        (scorer, _signals(predictions, sets)) for scorer, sets in predictions.batches(trials, _batch(predictions))
    ]
    final, step = contract.windows_ms[-1], 150 if _is_slow(predictions) else 50
    for ms in [*range(step, final, step), final]:
        is_early = np.arange(contract.n_times(final)) < contract.n_times(ms)
        fused = np.concatenate([scorer.score(-1, signals * is_early).fused for scorer, signals in batches])
        ranked = predictions.ranked(fused, trials[:, 0])
        low, high = np.percentile(ranked.null_aucs(np.random.default_rng(0)), [2.5, 97.5])
        course[ms] = ranked.auc(), float(low), float(high)
    return course


def eeg_maps(predictions: Predictions) -> dict[str, Floats]:
    """For each modality, what raises the true stimulus's score above the others': (picks, times).

        map = Σ over trials of weight × (signal − other) × the gradient at a random point between the two

    where `other` is a trial drawn at random. These are expected gradients: the map adds up to how much more a stimulus
    scores on its own trials than on others. The gradient at the trial itself would add up to nothing for an expert
    that ignores amplitude. The response that all stimuli share cancels, and the weights make every stimulus count
    alike, so that a rare target is not drowned. An estimator has no gradient, and takes no part.
    """
    scorer, device = predictions.scorer, predictions.scorer.device
    trials = np.array([trial for (trial,) in sample(predictions) if predictions.scored[trial].windows[-1].familiar])
    if not len(trials):
        return {}
    trials = np.repeat(trials, 1 if scorer.model.heavy else 3 * MOST_TRIALS // len(trials))  # more draws, less noise
    shown, labels, counts = np.unique(predictions.truth[trials], return_inverse=True, return_counts=True)
    shares, rng = 1 / (len(shown) * counts[labels]), np.random.default_rng(0)
    signals = _signals(predictions, trials[:, None])
    others, fractions = rng.choice(len(trials), len(trials), p=shares), rng.random((len(trials), 1, 1), np.float32)
    weights = torch.from_numpy(shares).float().to(device)
    targets = scorer.model.adapters({m: torch.from_numpy(scorer.gallery.targets[m][shown]) for m in scorer.modalities})
    contrasts = {modality: (rows - rows.mean(dim=0)).to(device) for modality, rows in targets.items()}
    ensemble_of = functools.cache(lambda each: copy.deepcopy(each.model.blends[-1]).to(device))
    totals = {modality: np.zeros_like(signals[0]) for modality in contrasts}
    for answered_by, sets in predictions.batches(np.column_stack((trials, range(len(trials)))), _batch(predictions)):
        batch = np.array(sets)[:, 1]
        departures = signals[batch] - signals[others[batch]]
        eeg = torch.from_numpy(signals[batch] - fractions[batch] * departures).to(device).requires_grad_()
        embeddings = _embeddings(ensemble_of(answered_by), eeg)
        for modality, contrast in contrasts.items():
            advantage = (embeddings[modality] * contrast[labels[batch]]).sum(dim=1) @ weights[batch]
            if not advantage.requires_grad:
                return {}
            (gradient,) = torch.autograd.grad(advantage, eeg, retain_graph=True)
            totals[modality] += (gradient.nan_to_num(0, 0, 0).numpy(force=True) * departures).sum(axis=0)
    return totals


def sample(predictions: Predictions) -> Rows:
    """The trials that the model's time course and maps take, as sets of one in the order shown.

    They are drawn at random, since every n-th trial could be in step with the design.
    """
    most = MOST_SLOW_TRIALS if _is_slow(predictions) else MOST_TRIALS
    return np.sort(np.random.default_rng(0).permutation(len(predictions.scored))[:most])[:, None]


def _is_slow(predictions: Predictions) -> bool:
    return predictions.scorer.model.heavy and predictions.scorer.device.type == "cpu"


def _batch(predictions: Predictions) -> int:
    return 1 if _is_slow(predictions) else BATCH  # on a CPU, a large network's activations for one trial fill the cache


def _signals(predictions: Predictions, sets: Rows | list[Rows]) -> Floats:
    return np.stack([predictions.scored[trial].windows[-1].signal for (trial,) in sets])


def _embeddings(ensemble: Ensemble, eeg: Tensor) -> dict[str, Tensor]:
    """`ensemble(eeg)`. The paper's encoders are not joined, so that one's gradient need not pass through the others."""
    expert = ensemble.members[0].expert
    if ensemble.heads is None and isinstance(expert, PaperExpert):
        return {modality: encoder(eeg) for modality, encoder in zip(ensemble.dims, expert.encoders, strict=True)}
    return ensemble.forward(eeg)
