"""Which of the experts' outputs a model's priors are fitted on."""

from collections.abc import Iterator

import torch
from torch import Tensor

from cogstream.decoder.pictures.prior import Priors
from cogstream.decoder.stimuli import CLASS
from cogstream.train.confidence import repetition_counts
from cogstream.train.experts.training_set import Fitted, TrainingSet
from cogstream.train.presets import TrainingSettings
from cogstream.train.prior import fit_priors
from cogstream.train.splits import repetitions


def priors_for(fitted: Fitted, data: TrainingSet, settings: TrainingSettings) -> Priors | None:
    """Outside `paper`, a prior sees only held-out outputs: on training trials the experts look too good."""
    is_paper = settings.preset == "paper"
    kind = settings.prior or ("diffusion" if is_paper else "direct")
    modalities = [modality for modality in data.targets if modality not in (CLASS, "layout")]
    if kind == "none" or not modalities:
        return None
    sets = [data.split.folds[0].fitted[:, None]] if is_paper else list(_held_out_sets(data))
    outputs = [fitted.held_out[-1](part) for each in sets for part in each.tensor_split(-(-len(each) // 4096))]
    conditions = {modality: torch.cat([output[modality] for output in outputs]) for modality in modalities}
    rows = data.rows[torch.cat([each[:, 0] for each in sets])]
    epochs = 5 * data.epochs if data.epochs else None  # the paper's 20 and 100
    return fit_priors(kind, conditions, data.targets, rows, epochs=epochs, seed=settings.seed, device=data.device)


def _held_out_sets(data: TrainingSet) -> Iterator[Tensor]:
    held_out = torch.cat([fold.held_out for fold in data.split.folds])
    for k in {1, repetition_counts(held_out, data.rows)[-1]}:
        yield repetitions(held_out, data.rows, k, 8000 // min(k, 2))
