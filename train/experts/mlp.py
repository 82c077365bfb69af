"""Trains the MLP on averages of one to four repetitions, drawn anew each epoch: it serves single and pooled trials."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from cogstream.decoder.experts.ensemble import Adapters, Ensemble, Member
from cogstream.decoder.experts.mlp import MlpExpert
from cogstream.decoder.experts.proposal import Proposal
from cogstream.train.experts.loss import LOGIT_SCALE, info_nce
from cogstream.train.experts.trainer import Batch, Trainer, n_batches
from cogstream.train.experts.training_set import TrainingSet
from cogstream.train.splits import by_stimulus

WIDTH = 512
LEARNING_RATE, WEIGHT_DECAY = 1e-3, 0.1
_MOST_AVERAGED = 4
_BREAKS = 0.4  # the chance that an average ends after any one trial
_PATIENCE = 4


def propose_mlps(data: TrainingSet, adapters: Adapters) -> tuple[list[Proposal], int]:
    """An MLP for each window, and the epoch that was kept. `adapters` are trained with them."""
    mlps = [MlpExpert(eeg.shape[1], eeg.shape[2], WIDTH) for eeg in data.signals]
    blends = [Ensemble([Member(mlp, "MLP")], data.dims) for mlp in mlps]
    trainer = Trainer(blends, adapters, data)

    def backward(signals: list[Tensor], rows: Tensor) -> None:
        targets = adapters({modality: every[rows] for modality, every in trainer.targets.items()})
        same = rows[:, None] == rows
        losses = [
            info_nce(logits, same)
            for blend, eeg in zip(blends, signals, strict=True)
            for logits in _logits(blend, eeg, targets)
        ]
        torch.autograd.backward(torch.stack(losses).sum())

    optimiser = torch.optim.AdamW(trainer.networks.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True)
    epoch = trainer.run(optimiser, lambda: _averages(data), backward, _PATIENCE)
    return [_proposal(blend, eeg, data) for blend, eeg in zip(blends, data.signals, strict=True)], epoch


def _logits(blend: Ensemble, eeg: Tensor, targets: dict[str, Tensor]) -> Iterator[Tensor]:
    """(batch, batch) for each modality. The heads are applied to the targets, which halves the arithmetic."""
    assert blend.heads is not None
    features = LOGIT_SCALE * blend.features(eeg)
    weights, biases = blend.by_modality(blend.heads.weight, 0), blend.by_modality(blend.heads.bias, 0)
    for modality, rows in targets.items():
        yield torch.addmm(LOGIT_SCALE * rows @ biases[modality], features, (rows @ weights[modality]).T)


def _averages(data: TrainingSet) -> Iterator[Batch]:
    ordered, stimulus_start, _ = by_stimulus(data.split.folds[0].fitted, data.rows)
    repetition = torch.arange(len(ordered)) - stimulus_start
    starts_average = (repetition % _MOST_AVERAGED == 0) | (torch.rand(len(ordered)) < _BREAKS)
    starts = starts_average.nonzero()[:, 0]
    sizes = starts.diff(append=torch.tensor([len(ordered)]))
    for batch in torch.randperm(len(starts)).tensor_split(n_batches(len(starts))):
        counts = sizes[batch]
        offsets = counts.cumsum(0) - counts
        members = ordered[(starts[batch] - offsets).repeat_interleave(counts) + torch.arange(int(counts.sum()))]
        means = [embedding_bag(members, eeg.flatten(1), offsets) for eeg in data.signals]
        yield means, data.rows[ordered[starts[batch]]]


def _proposal(blend: Ensemble, eeg: Tensor, data: TrainingSet) -> Proposal:
    assert blend.heads is not None
    held_out, features = data.split.folds[0].held_out, torch.zeros(len(eeg), WIDTH)
    features[held_out] = blend.features(eeg[held_out])
    return Proposal("MLP", blend.members[0].expert, features, blend.heads.weight, blend.heads.bias)
