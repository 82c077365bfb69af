"""Stacking: how much each base learner weighs, from its scores for trials that it was not fitted on.

Built-in experts, a lab's own, source models and the refits of `--learn` are all weighed here, and by one rule:

    p = softmax(Σ weight × score + intercept + log frequency)

The weights are positive and minimise the log loss. A few hundred trials cannot tell similar learners apart, so a
Gaussian prior holds each one's share near what is expected of it. Their common scale then follows the data freely.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from cogstream.decoder.experts.ensemble import Dims, Ensemble, Member
from cogstream.decoder.experts.evoked import LabelledEpochs
from cogstream.decoder.experts.protocol import kinds

_SHARE_SPREAD = 0.2  # the prior standard deviation of a learner's share of the weight
_LEAST_SHARE = 0.1  # a learner with less is not worth the time that it adds to every answer
_WIDE_SPREAD = 10.0  # a prior that binds only where every trial is right, and keeps the weights finite there
_MOST_COMPONENTS = 128  # of the embeddings; EEG predicts next to nothing of the later ones


@dataclass(frozen=True)
class Candidates:
    """The stimuli among which each held-out trial is ranked.

    Parameters
    ----------
    rows : Tensor, shape (trials, size)
        The stimuli's numbers. The first of each row is the one that was shown, and the others are distractors.
    log_prior : Tensor, shape (stimuli,), optional
        For classes, their log frequencies. Each class then also gets an intercept. Pictures have neither, since those
        of a gallery are not those of training.
    """

    rows: Tensor
    log_prior: Tensor | None = None

    @classmethod
    def draw(cls, truth: Tensor, groups: Tensor, size: int, log_prior: Tensor | None = None) -> Self:
        """Draw up to `size` candidates for each of `truth`, from its own group.

        `groups` has a number for each stimulus. Those of group -1 are never drawn.
        """
        eligible = (groups >= 0).nonzero()[:, 0]
        in_same_group = groups[eligible] == groups[truth, None]
        precedence = torch.rand(in_same_group.shape, generator=torch.Generator().manual_seed(0)) + in_same_group
        precedence[torch.arange(len(truth)), torch.searchsorted(eligible, truth)] = torch.inf
        return cls(eligible[precedence.topk(min(size, int(in_same_group.sum(dim=1).min()))).indices], log_prior)

    def scores(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Score the candidates, (trials, size), from the trials' `outputs` and every stimulus's row of `targets`."""
        drawn, places = torch.unique(self.rows, return_inverse=True)
        return (outputs @ targets[drawn].T).gather(1, places)

    def take(self, by_class: Tensor | None) -> Tensor | float:
        """Each candidate's value of `by_class`, which pictures do not have."""
        return 0.0 if by_class is None else by_class[self.rows]


class Weights(NamedTuple):
    """The result of `fit_weights`."""

    weights: Tensor
    offset: Tensor | None  # each class's intercept plus its log frequency
    loss: float


class BaseLearner(NamedTuple):
    """What the stacker is told of one learner."""

    scores: Tensor  # (trials, size), for the held-out trials' candidates
    prior_weight: float  # its expected weight, relative to the others'
    admitted: float = 1.0  # the part of its share that it may keep
    required: bool = False  # whether it stays however little it weighs


class Stack(NamedTuple):
    """The result of `stack`. A learner that was dropped has a weight and a share of 0."""

    weights: Tensor
    offset: Tensor | None
    shares: Tensor  # the weights of the standardised scores, which add up to 1

    def join(self, ensembles: Sequence[Ensemble]) -> Ensemble:
        """The weighted sum of the learners' `ensembles`, without those that were dropped."""
        kept = self.weights.nonzero()[:, 0].tolist()
        return Ensemble.sum([ensembles[k] for k in kept], self.weights[kept].tolist(), self.offset)


def stack(learners: Sequence[BaseLearner], candidates: Candidates) -> Stack:
    """Weigh `learners` so that their sum gives the held-out trials' log-odds."""
    scores = torch.stack([learner.scores for learner in learners])
    deviations = _deviations(scores)
    shares = torch.ones(1)
    if len(learners) > 1:
        expected = torch.tensor([float(learner.prior_weight) for learner in learners])
        strength = max(float(fit_weights(scores, candidates).weights @ deviations), 1.0)
        fitted = fit_weights(scores, candidates, strength * expected / expected.sum(), strength * _SHARE_SPREAD)
        shares = fitted.weights * deviations * torch.tensor([learner.admitted for learner in learners])
        is_required = torch.tensor([learner.required for learner in learners])
        shares *= is_required | (shares >= min(_LEAST_SHARE * shares.sum(), shares.max()))
        shares /= shares.sum()
    scale, offset, _ = fit_weights(torch.tensordot(shares / deviations, scores, 1)[None], candidates)
    return Stack(scale * shares / deviations, offset, shares)


def fit_weights(
    scores: Tensor, candidates: Candidates | None = None, expected: Tensor | None = None, spread: float = _WIDE_SPREAD
) -> Weights:
    """Find the positive weights of `scores` with the least log loss.

    Parameters
    ----------
    scores : Tensor, shape (learners, trials, size)
        The first column is the stimulus that was shown.
    candidates : Candidates, optional
        If they are classes, their frequencies are added to the scores, and an intercept is fitted for each.
    expected, spread
        The mean, by default 0, and the standard deviation of a Gaussian prior on the weights of the standardised
        scores. The intercepts have a standard normal prior.
    """
    from scipy.optimize import minimize

    n_learners, n_trials, size = scores.shape
    log_prior = torch.zeros(0) if candidates is None or candidates.log_prior is None else candidates.log_prior
    rows = candidates.rows if candidates and len(log_prior) else None
    deviations = _deviations(scores)
    margins = ((scores - scores[..., :1]) / deviations[:, None, None]).flatten(1)
    step = size**0.5  # an intercept bears on one class's trials only, so the search moves it in longer steps
    centres = np.pad(np.zeros(n_learners) if expected is None else expected.double().numpy(), (0, len(log_prior)))
    precisions = np.repeat([spread**-2, step**2], [n_learners, len(log_prior)])

    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        weights, intercepts = torch.tensor_split(torch.from_numpy(values).float(), [n_learners])
        logits = (weights @ margins).view(n_trials, size)
        if rows is not None:
            logits += (log_prior + step * intercepts)[rows]
        log_p = logits.log_softmax(1)
        loss = -float(log_p[:, 0].double().sum()) + float(precisions @ (values - centres) ** 2) / 2
        errors = log_p.exp_()
        errors[:, 0] -= 1
        gradient = margins @ errors.flatten()
        if rows is not None:
            gradient = torch.cat((gradient, step * torch.bincount(rows.flatten(), errors.flatten(), len(log_prior))))
        return loss / n_trials, (gradient.double().numpy() + precisions * (values - centres)) / n_trials

    start = np.repeat([0.5 / n_learners, 0.0], [n_learners, len(log_prior)])
    bounds = [(1e-3, None)] * n_learners + [(None, None)] * len(log_prior)
    options = {"gtol": 3e-4, "maxfun": 40}
    found = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    weights, intercepts = torch.tensor_split(torch.from_numpy(found.x).float(), [n_learners])
    return Weights(weights / deviations, None if rows is None else log_prior + step * intercepts, float(found.fun))


def log_frequencies(counts: Tensor) -> Tensor:
    """The centred logarithms of the classes' `counts`. A class with no trial counts as half of one."""
    logs = counts.clamp(min=0.5).log()
    return logs - logs.mean()


def _deviations(scores: Tensor) -> Tensor:
    """How much each learner's scores differ between the candidates of a trial."""
    return scores.var(dim=2).mean(dim=1).sqrt().clamp(min=1e-12)


@dataclass(frozen=True)
class Components:
    """The principal components of the stimuli's embeddings, which closed-form experts predict in their place."""

    scores: Tensor  # (stimuli, rank), scaled so that the first has unit variance
    head: Tensor  # (the embeddings' width, rank): takes predicted scores to outputs

    @classmethod
    def of(cls, targets: Tensor, at_most: int = _MOST_COMPONENTS) -> Self:
        """Of `targets` (stimuli, width). A larger component then counts for more in a stimulus's score."""
        centred = targets - targets.mean(dim=0)
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            left, values, right = torch.svd_lowrank(centred, min(at_most + 10, *centred.shape), niter=4)
        rank = max(1, min(at_most, int((values > 1e-3 * values[0]).sum())))
        relative = values[:rank].clamp(min=1e-9) / values[0].clamp(min=1e-9)
        return cls(left[:, :rank] * relative * len(targets) ** 0.5, right[:, :rank] / relative)


def fit_classifiers(epochs: LabelledEpochs, dims: Dims) -> list[Ensemble]:
    """A base learner of each closed-form kind that learns classes."""
    centring = torch.eye(epochs.n_labels) - 1 / epochs.n_labels
    experts = (kind.for_classes(epochs) for _, kind in sorted(kinds().items()))
    return [Ensemble.of([Member(expert, expert.kind)], dims, centring) for expert in experts if expert]


def fit_regressors(epochs: LabelledEpochs, dims: Dims, components: Components) -> list[Ensemble]:
    """A base learner of each closed-form kind that learns pictures."""
    experts = (kind.for_pictures(epochs, components.scores) for _, kind in sorted(kinds().items()))
    return [Ensemble.of([Member(expert, expert.kind)], dims, components.head) for expert in experts if expert]


def prior_weights(ensembles: Sequence[Ensemble], total: float) -> list[float]:
    """Divide `total` among base learners of one expert each, in proportion to their kinds' prior weights."""
    weights = [ensemble.members[0].expert.prior_weight for ensemble in ensembles]
    return [total * weight / sum(weights) for weight in weights]
