"""Training by gradient descent. Every network in cogstream is trained by the one loop here."""

import copy
import math
from collections.abc import Callable, Iterable
from typing import TypeVar

import torch
from torch import Tensor, nn

from cogstream.stream.errors import InputError
from cogstream.stream.terminal import track

Batch = TypeVar("Batch")


@torch.enable_grad()
def train_network(
    network: nn.Module,
    optimiser: torch.optim.Optimizer,
    batches: Callable[[], Iterable[Batch]],
    losses: Callable[[Batch], Iterable[Tensor]],
    epochs: int,
    *,
    after_step: Callable[[], object] = lambda: None,
    validation_loss: Callable[[int], float | None] | None = None,
    patience: float = math.inf,
    description: str = "Training",
) -> int:
    """Train `network` in place, and leave it in evaluation mode.

    Parameters
    ----------
    network : Module
        Everything that `optimiser` changes.
    optimiser : Optimizer
        It takes one step for each batch.
    batches : callable
        Gives one epoch's batches.
    losses : callable
        Gives the terms of a batch's loss. Each is differentiated as it comes, so only one graph is in memory.
    epochs : int
        The most passes through `batches`.
    after_step : callable
        Called after each step, such as a learning-rate scheduler's `step`.
    validation_loss : callable, optional
        Given the number of an epoch that has ended, its loss on a validation set, or None to pass that epoch over.
        The epoch with the least is kept. Without it, the last is.
    patience : int, optional
        Stop after so many epochs without a lower validation loss.
    description : str
        The title of the progress bar.

    Returns
    -------
    int
        The epoch that was kept, counted from 1.
    """
    least_loss, kept_epoch, kept_state = math.inf, epochs, None
    for epoch in track(range(1, epochs + 1), description):
        network.train()
        for batch in batches():
            optimiser.zero_grad()
            for loss in losses(batch):
                torch.autograd.backward(loss)
            optimiser.step()
            after_step()
        network.eval()
        with torch.no_grad():
            held_out = validation_loss(epoch) if validation_loss else None
        if held_out is not None and held_out <= least_loss:
            least_loss, kept_epoch, kept_state = held_out, epoch, copy.deepcopy(network.state_dict())
        elif epoch - kept_epoch >= patience:
            break
    optimiser.zero_grad()
    if kept_state:
        network.load_state_dict(kept_state)
    if not all(parameter.isfinite().all() for parameter in network.parameters()):
        raise InputError("Training diverged: the signal holds values that are not EEG. Check the recordings.")
    return kept_epoch
