"""The `paper` preset: one of CognitionCapturer's encoders for each modality, on single trials, with AdamW.

At the paper's size the recipe is the paper's. `Schedule` says how it is scaled for less data.
"""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from cogstream.decoder.experts.ensemble import Adapters, Ensemble, Member
from cogstream.decoder.experts.paper import PaperExpert
from cogstream.decoder.experts.paper.batched import BatchedEncoders, encode
from cogstream.decoder.experts.paper.encoder import Encoder
from cogstream.train.experts.loss import contrastive_loss
from cogstream.train.experts.remixing import Remixer, class_responses, displaced, stimulus_means
from cogstream.train.experts.trainer import BATCH, EPOCHS, Batch, Trainer
from cogstream.train.experts.training_set import Fitted, TrainingSet, by_mean_signal
from cogstream.train.presets import WINDOWS

LEARNING_RATE = 3e-4

_STEPS_AN_EPOCH = 50  # the paper has 65; 57 once validation's concepts are held out
_LEAST_BATCH, _LEAST_STEPS = 32, 160
_FEW_TRIALS = 10_000  # with fewer, trials are remixed and the embeddings start short
_SHORT = 0.2  # logits that start at the paper's size are mostly noise, which few trials cannot train away
_AVERAGED = 0.2  # for few trials of classes, the share of the steps over which the weights, which swing, are averaged
_NARROW, _WIDENED = 16, 64  # targets narrower than the first get an encoder as wide as the second


@dataclass(frozen=True)
class Schedule:
    n_batches: int  # in an epoch
    epochs: int
    has_few_trials: bool

    @classmethod
    def of(cls, n_fitted: int, epochs: int | None = None) -> "Schedule":
        """Batches shrink with the data, so that it gets about as many steps as the paper's did."""
        n_small_batches = max(1, min(_STEPS_AN_EPOCH, n_fitted // _LEAST_BATCH))
        n_batches = max(math.ceil(n_fitted / BATCH), n_small_batches)
        epochs = epochs or max(EPOCHS, math.ceil(_LEAST_STEPS / n_batches))
        return cls(n_batches, epochs, has_few_trials=n_fitted < _FEW_TRIALS)


def has_few_trials_of_classes(data: TrainingSet) -> bool:
    """Whether this is a lab's calibration, which is furthest from what the paper's recipe was made for."""
    return data.has_classes and Schedule.of(len(data.split.folds[0].fitted)).has_few_trials


def fit_paper(data: TrainingSet, start: tuple[Ensemble, Adapters] | None = None) -> Fitted:
    """Train new networks, or copies of `start`, which are a `paper` model's for the same channels and targets."""
    eeg, trials = data.signals[0], data.split.folds[0].fitted
    blend, adapters = copy.deepcopy(start) if start else untrained(data)
    batched = batched_form(blend.requires_grad_())
    trainer = Trainer([batched], adapters.requires_grad_(), data)
    schedule = Schedule.of(len(trials), data.epochs)
    remixer = _remixer(data) if schedule.has_few_trials else None
    is_small = has_few_trials_of_classes(data)
    averaged_steps = round(_AVERAGED * schedule.epochs * schedule.n_batches) if is_small else 1
    log_prior = data.log_prior.to(data.device) if is_small else 0.0  # it stays in the scores, though batches lack it

    def batches() -> Iterator[Batch]:
        order = _balanced(data.rows[trials]) if is_small else torch.randperm(len(trials))
        for batch in trials[order].tensor_split(schedule.n_batches):
            signals = remixer(batch) if remixer else eeg[batch]
            yield [displaced(signals) if is_small else signals], data.rows[batch]

    def backward(signals: list[Tensor], rows: Tensor) -> None:
        for modality, embeddings in _one_at_a_time(blend, signals[0]):
            if data.has_classes:
                loss = functional.cross_entropy(embeddings - log_prior, rows)
            else:
                targets = adapters({modality: trainer.targets[modality][rows]})[modality]
                loss = contrastive_loss(embeddings, targets, rows)
            torch.autograd.backward(loss)

    optimiser = torch.optim.AdamW(trainer.networks.parameters(), LEARNING_RATE, fused=True)
    epoch = trainer.run(optimiser, batches, backward, epochs=schedule.epochs, averaged_steps=averaged_steps)
    held_out = by_mean_signal(batched.to(data.device), eeg)
    in_scores = tuple(data.log_prior.tolist()) if data.has_classes else ()
    return Fitted([blend.eval()], adapters, [held_out], "signals", {"epoch": epoch}, in_scores)


def _remixer(data: TrainingSet) -> Remixer:
    eeg, trials = data.signals[0], data.split.folds[0].fitted
    fitted = eeg[trials], data.rows[trials], len(data.log_prior)
    responses = class_responses(*fitted, WINDOWS["paper"].sfreq) if data.has_classes else stimulus_means(*fitted)
    return Remixer(eeg, data.rows, trials, responses)


def _balanced(labels: Tensor) -> Tensor:
    """As many places in `labels` as it has, drawn so that every class is as likely."""
    return torch.multinomial(1 / torch.bincount(labels)[labels], len(labels), replacement=True)


def untrained(data: TrainingSet) -> tuple[Ensemble, Adapters]:
    """The paper's networks. For classes and very narrow targets, a linear head follows a wider encoder.

    An encoder ends in a layer norm, which takes away the mean and the length: of two outputs, only a sign is left.
    """
    _, n_channels, n_times = data.signals[0].shape
    dims = list(data.dims.values())
    with_heads = data.has_classes or min(dims) < _NARROW
    expert = PaperExpert(n_channels, n_times, [max(dim, _WIDENED) for dim in dims] if with_heads else dims)
    blend = Ensemble([Member(expert, expert.kind)], data.dims, heads=with_heads)
    if blend.heads is not None:
        nn.init.zeros_(blend.heads.weight)
        blend.heads.bias = nn.Parameter(data.log_prior.clone() if data.has_classes else torch.zeros(sum(dims)))
    elif Schedule.of(len(data.split.folds[0].fitted)).has_few_trials:
        for encoder in expert.encoders:
            nn.init.constant_(cast(Encoder, encoder).projection.norm.weight, _SHORT)
    return blend, Adapters(data.dims, [0] if data.has_classes else dims)


def batched_form(blend: Ensemble) -> Ensemble:
    """The same function with the same parameters, for many trials at a time."""
    expert = cast(PaperExpert, blend.members[0].expert)
    batched = Ensemble([Member(BatchedEncoders(expert), expert.kind)], blend.dims, heads=False)
    batched.heads = blend.heads
    return batched


def _one_at_a_time(blend: Ensemble, eeg: Tensor) -> Iterator[tuple[str, Tensor]]:
    """Each modality's embeddings, so that only one encoder's activations are in memory. A head reads only its own."""
    expert = cast(PaperExpert, blend.members[0].expert)
    for number, modality in enumerate(blend.dims):
        embeddings = encode(cast(Encoder, expert.encoders[number]), eeg)
        if blend.heads is not None:
            weights = blend.by_modality(blend.heads.weight, 0)[modality]
            own = torch.split(weights, expert.config["widths"], dim=1)[number]
            embeddings = functional.linear(embeddings, own, blend.by_modality(blend.heads.bias, 0)[modality])
        yield modality, embeddings
