"""Training networks by gradient descent. The epoch that does best on held-out trials is kept, or with none the last."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from typing import cast

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from cogstream.decoder.experts.ensemble import Adapters, Ensemble
from cogstream.stream.errors import InputError
from cogstream.stream.terminal import track
from cogstream.train.experts.training_set import TrainingSet, embed
from cogstream.train.validation import ValidationSet, fit_weights

EPOCHS, BATCH = 20, 1024

Batch = tuple[list[Tensor], Tensor]  # each window's signals, and each row's stimulus


class Trainer:
    """Trains one blend for each window, together with the targets' adapters."""

    def __init__(self, blends: Sequence[Ensemble], adapters: Adapters, data: TrainingSet) -> None:
        self._data = data
        self.networks = nn.ModuleList([*blends, adapters]).to(data.device)
        self.targets = {modality: rows.to(data.device) for modality, rows in data.targets.items()}

    def run(
        self,
        optimiser: torch.optim.Optimizer,
        batches: Callable[[], Iterator[Batch]],
        backward: Callable[[list[Tensor], Tensor], None],
        patience: float = math.inf,
        epochs: int = EPOCHS,
        averaged_steps: int = 1,
    ) -> int:
        """Return the epoch that is kept. The networks end on the CPU.

        It stops after `patience` epochs without gain, or after the user's number of epochs, or else after `epochs`.
        What is judged and kept is a running mean of the weights, over about `averaged_steps`.
        """
        device = self._data.device
        mean = _running_mean(self.networks, averaged_steps)
        judged = self.networks if mean is None else cast(nn.ModuleList, mean.module)
        least_loss, kept_epoch, kept_state = math.inf, 0, {}
        for epoch in track(range(1, (self._data.epochs or epochs) + 1), "Training the experts"):
            self.networks.train()
            for signals, rows in batches():
                optimiser.zero_grad()
                backward([signal.to(device) for signal in signals], rows.to(device))
                optimiser.step()
                if mean is not None:
                    mean.update_parameters(self.networks)
            if not self._data.split.holds_out:
                kept_epoch, kept_state = epoch, judged.state_dict()
            elif (loss := self._held_out_loss(judged)) < least_loss:
                least_loss, kept_epoch, kept_state = loss, epoch, copy.deepcopy(judged.state_dict())
            elif epoch - kept_epoch >= patience:
                break
        if not kept_state:
            raise InputError("Training diverged: the signal holds values that are not EEG. Check the recordings.")
        self.networks.load_state_dict(kept_state)
        self.networks.cpu().eval().requires_grad_(False)
        return kept_epoch

    @torch.no_grad()
    def _held_out_loss(self, networks: nn.ModuleList) -> float:
        data, (*blends, adapters) = self._data, networks
        gallery = data.validation.gallery.to(data.device)
        targets = adapters({modality: rows[gallery] for modality, rows in self.targets.items()})
        validation, total = ValidationSet(torch.arange(len(gallery)), data.validation.candidates), 0.0
        for blend, signals in zip(blends, data.signals, strict=True):
            embeddings = embed(cast(Ensemble, blend), signals[data.choosing])
            scores = torch.stack([validation.scores(embeddings[m], rows.cpu()) for m, rows in targets.items()])
            total += fit_weights(scores).loss if scores.isfinite().all() else math.inf
        return total


def _running_mean(networks: nn.Module, steps: int) -> AveragedModel | None:
    if steps <= 1:
        return None
    update = get_ema_multi_avg_fn(1 - 1 / steps)  # type: ignore[no-untyped-call]
    return AveragedModel(networks, multi_avg_fn=update, use_buffers=True)


def n_batches(n_rows: int) -> int:
    """Batches of about 1024, or smaller where that would leave an epoch with under eight steps."""
    return max(math.ceil(n_rows / BATCH), min(8, max(1, n_rows // 32)))
