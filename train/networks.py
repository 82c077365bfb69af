"""Training by gradient descent: the one loop, and the recipes of the MLP, the paper's encoders and a lab's module.

At THINGS-EEG2's size the `paper` recipe is the paper's. With fewer trials its batches shrink, so that it still gets
about as many steps, and it sees its trials with noise-swap augmentation, so that it cannot learn them by heart.
"""

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from cogstream.decoder.experts.ensemble import Adapters, Ensemble, Member
from cogstream.decoder.experts.mlp import MlpExpert
from cogstream.decoder.experts.noise import label_means
from cogstream.decoder.experts.own import ModuleExpert
from cogstream.decoder.experts.paper import PaperExpert
from cogstream.decoder.experts.paper.batched import BatchedEncoders, encode
from cogstream.decoder.experts.paper.encoder import Encoder
from cogstream.decoder.experts.stacking import fit_weights
from cogstream.decoder.runtime.dense import bfloat16_products
from cogstream.stream.errors import InputError
from cogstream.stream.terminal import track
from cogstream.train.splits import TrainingSet, shuffled

Batch = TypeVar("Batch")

EPOCHS, BATCH, PAPER_LEARNING_RATE = 20, 1024, 3e-4  # the paper's
LOGIT_SCALE = 2.659  # the paper's too: log(1 / 0.07), which its code never exponentiates
MLP_WIDTH = 512  # the least of the published MLPs that match the paper's encoders
_PICTURES_STEP = 64  # a batch's pictures are padded to a multiple, since oneDNN holds memory for each shape it meets
_FEW_TRIALS = 10_000  # with fewer, the paper's encoder learns its trials by heart within its 20 epochs
_LEAST_WIDTH = 64  # of an encoder's output. It ends in a layer norm, which of two outputs would leave only a sign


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


def info_nce(logits: Tensor, shown: Tensor) -> Tensor:
    """The paper's loss (eq. 1-4): symmetric InfoNCE, in which all trials of one picture are positives.

    `logits` is (trials, pictures), and `shown` has each trial's column. A picture counts once for each of its trials.
    """
    counts = torch.bincount(shown).to(logits)
    picture_given_trial = functional.cross_entropy(logits + counts.log(), shown)
    log_p = logits.log_softmax(0).gather(1, shown[:, None])[:, 0]  # of each trial, given its picture
    largest = torch.zeros_like(counts).scatter_reduce(0, shown, log_p.detach(), "amax", include_self=False)[shown]
    summed = torch.zeros_like(counts).index_put((shown,), (log_p - largest).exp(), accumulate=True)[shown]
    return picture_given_trial - (largest + summed.log()).mean()


def contrastive_loss(embeddings: Tensor, targets: Tensor, shown: Tensor) -> Tensor:
    """`info_nce` of a batch's `embeddings` against its pictures' `targets`, which have unit length."""
    return info_nce(LOGIT_SCALE * embeddings @ targets.T, shown)


def validation_loss(ensembles: Sequence[Ensemble], adapters: Adapters, data: TrainingSet) -> float:
    """The log loss of the validation trials at the best weights of the modalities, summed over the windows."""
    (trials, candidates), device = data.validation, next(ensembles[0].parameters()).device
    drawn, places = torch.unique(candidates.rows, return_inverse=True)
    targets, total = adapters({modality: rows[drawn].to(device) for modality, rows in data.targets.items()}), 0.0
    for ensemble, eeg in zip(ensembles, data.windows, strict=True):
        features = ensemble.features_in_batches(eeg[trials]).to(device)
        with bfloat16_products(device):
            scores = torch.stack(
                [each.cpu().gather(1, places).float() for each in _scores(ensemble, features, targets)]
            )
        total += fit_weights(scores).loss if scores.isfinite().all() else math.inf
    return total


def _scores(ensemble: Ensemble, features: Tensor, targets: Mapping[str, Tensor]) -> list[Tensor]:
    """Each modality's scores, (trials, pictures). Multiplying the heads into the `targets` saves most arithmetic."""
    if ensemble.heads is None:
        return [ensemble.by_modality(features)[modality] @ rows.T for modality, rows in targets.items()]
    weights, biases = (ensemble.by_modality(each, 0) for each in ensemble.head())
    return [functional.linear(features, rows @ weights[m], rows @ biases[m]) for m, rows in targets.items()]


def train_mlps(
    data: TrainingSet, adapters: Adapters, epochs: int | None, device: torch.device
) -> tuple[list[Ensemble], int]:
    """Train an MLP for each window, and the `adapters` with them. Returns them, and the epoch that was kept.

    They learn from averages of one to four repetitions, drawn anew each epoch, so they serve single and pooled trials.
    """
    mlps = [MlpExpert(eeg.shape[1], eeg.shape[2], MLP_WIDTH) for eeg in data.windows]
    ensembles = [Ensemble([Member(mlp, "MLP")], data.dims) for mlp in mlps]
    networks = nn.ModuleList([*ensembles, adapters]).to(device)
    targets = {modality: rows.to(device) for modality, rows in data.targets.items()}

    def losses(batch: tuple[list[Tensor], Tensor]) -> Iterator[Tensor]:
        shown, places = torch.unique(batch[1].to(device), return_inverse=True)
        padded, scores = functional.pad(shown, (0, -len(shown) % _PICTURES_STEP)), []
        with bfloat16_products(device):
            adapted = adapters({modality: rows[padded] for modality, rows in targets.items()})
            for ensemble, eeg in zip(ensembles, batch[0], strict=True):
                scores += _scores(ensemble, ensemble.features(eeg.to(device)), adapted)
        yield torch.stack([info_nce(LOGIT_SCALE * each[:, : len(shown)].float(), places) for each in scores]).sum()

    epoch = train_network(
        networks,
        torch.optim.AdamW(networks.parameters(), lr=1e-3, weight_decay=0.1, fused=True),
        lambda: _averages(data),
        losses,
        epochs or EPOCHS,
        validation_loss=lambda _: validation_loss(ensembles, adapters, data),
        patience=4,
        description="Training the MLP",
    )
    networks.cpu().requires_grad_(False)
    return ensembles, epoch


def _averages(data: TrainingSet) -> Iterator[tuple[list[Tensor], Tensor]]:
    """One epoch's batches: each window's averages of up to four trials of a picture, and their labels.

    An average starts at every fourth trial of a picture, and at 40% of the others. So all epochs have as many.
    """
    ordered, places, _ = data.by_stimulus(shuffled(data.split.folds[0].fitted))
    is_start, others = places % 4 == 0, (places % 4).nonzero()[:, 0]
    is_start[shuffled(others)[: round(0.4 * len(others))]] = True
    starts = is_start.nonzero()[:, 0]
    sizes = starts.diff(append=torch.tensor([len(ordered)]))
    for batch in torch.randperm(len(starts)).tensor_split(_n_batches(len(starts), at_least=8)):
        counts = sizes[batch]
        offsets = counts.cumsum(0) - counts
        members = ordered[(starts[batch] - offsets).repeat_interleave(counts) + torch.arange(int(counts.sum()))]
        means = [functional.embedding_bag(members, eeg.flatten(1), offsets) for eeg in data.windows]
        yield means, data.labels[ordered[starts[batch]]]


def _n_batches(n_trials: int, at_least: int) -> int:
    """Batches of the paper's size, or smaller ones of 32 trials or more, so that an epoch has `at_least` steps."""
    return max(math.ceil(n_trials / BATCH), min(at_least, n_trials // 32))


def paper_schedule(n_trials: int, epochs: int | None = None) -> tuple[int, int]:
    """The steps in an epoch, and the epochs: about the paper's 57 and 20, and never under 160 steps in all."""
    n_batches = _n_batches(n_trials, at_least=50)
    return n_batches, epochs or max(EPOCHS, math.ceil(160 / n_batches))


def untrained_paper(data: TrainingSet) -> Ensemble:
    """The paper's encoders, one for each modality. For classes and narrow embeddings, a linear head follows them."""
    _, n_channels, n_times = data.windows[0].shape
    dims = list(data.dims.values())
    with_heads = data.log_prior is not None or min(dims) < _LEAST_WIDTH // 4
    expert = PaperExpert(n_channels, n_times, [max(dim, _LEAST_WIDTH) for dim in dims] if with_heads else dims)
    ensemble = Ensemble([Member(expert, expert.kind)], data.dims, heads=with_heads)
    if ensemble.heads is not None:
        nn.init.zeros_(ensemble.heads.weight)
        ensemble.heads.bias = nn.Parameter(torch.zeros(sum(dims)) if data.log_prior is None else data.log_prior.clone())
    elif len(data.labels) < _FEW_TRIALS:  # logits of the paper's size start as noise, which few trials cannot undo
        for encoder in expert.encoders:
            nn.init.constant_(cast(Encoder, encoder).projection.norm.weight, 0.2)
    return ensemble


def train_paper(
    ensemble: Ensemble, adapters: Adapters, data: TrainingSet, epochs: int | None, device: torch.device
) -> int:
    """Train the paper's encoders and the `adapters` in place, on single trials. Returns the epoch that was kept."""
    eeg, trials = data.windows[0], data.split.folds[0].fitted
    networks = nn.ModuleList([ensemble, adapters]).to(device).requires_grad_()
    targets = {modality: rows.to(device) for modality, rows in data.targets.items()}
    n_batches, epochs = paper_schedule(len(trials), epochs)
    signals = noise_swapper(data) if len(trials) < _FEW_TRIALS else eeg.__getitem__

    def losses(batch: Tensor) -> Iterator[Tensor]:
        labels = data.labels[batch].to(device)
        shown, places = torch.unique(labels, return_inverse=True)
        for modality, embeddings in _each_modality(ensemble, signals(batch).to(device)):
            if data.log_prior is None:
                yield contrastive_loss(embeddings, adapters({modality: targets[modality][shown]})[modality], places)
            else:
                yield functional.cross_entropy(embeddings, labels)

    epoch = train_network(
        networks,
        torch.optim.AdamW(networks.parameters(), PAPER_LEARNING_RATE, fused=True),
        lambda: shuffled(trials).tensor_split(n_batches),
        losses,
        epochs,
        validation_loss=lambda _: validation_loss([batched_form(ensemble)], adapters, data),
        description="Training the encoders",
    )
    networks.cpu().requires_grad_(False)
    return epoch


def batched_form(ensemble: Ensemble) -> Ensemble:
    """The paper's encoders as the same function with the same parameters, for many trials at a time."""
    expert, name, _ = ensemble.members[0]
    return ensemble.with_members([Member(BatchedEncoders(cast(PaperExpert, expert)), name)])


def noise_swapper(data: TrainingSet) -> Callable[[Tensor], Tensor]:
    """A function from trial numbers to their epochs, with some of each one's noise swapped for another trial's.

        epoch = its stimulus's mean + cos(a) × its own noise + sin(a) × another's noise,    a uniform from 0 to 90°

    The noise covariance stays as it was. No held-out trial is read.
    """
    eeg, labels, fitted = data.windows[0], data.labels, data.split.folds[0].fitted
    means = label_means(eeg[fitted], labels[fitted], data.n_stimuli, torch.ones(len(fitted)))[0]

    def swapped(trials: Tensor) -> Tensor:
        others = fitted[torch.randint(len(fitted), trials.shape)]
        own_noise, other_noise = (eeg[each] - means[labels[each]] for each in (trials, others))
        angles = torch.rand(len(trials), 1, 1) * torch.pi / 2
        return means[labels[trials]] + angles.cos() * own_noise + angles.sin() * other_noise

    return swapped


def _each_modality(ensemble: Ensemble, eeg: Tensor) -> Iterator[tuple[str, Tensor]]:
    """One at a time, so that only one encoder's activations are in memory. A head reads only its own encoder."""
    expert = cast(PaperExpert, ensemble.members[0].expert)
    for number, modality in enumerate(ensemble.dims):
        embeddings = encode(cast(Encoder, expert.encoders[number]), eeg)
        if ensemble.heads is not None:
            weight, bias = (ensemble.by_modality(each, 0)[modality] for each in ensemble.head())
            embeddings = functional.linear(embeddings, torch.split(weight, expert.config["widths"], 1)[number], bias)
        yield modality, embeddings


def train_module(
    expert: ModuleExpert,
    eeg: Tensor,
    labels: Tensor,
    targets: Tensor,
    log_prior: Tensor | None,
    epochs: int | None,
    device: torch.device,
) -> None:
    """Train a lab's own module in place: cross-entropy over the stimuli's `targets`, by AdamW in one cycle.

    It runs for a fixed time, of at least 200 steps by default, so it sees no held-out trial.
    """
    n_batches = math.ceil(len(eeg) / 64)
    epochs = epochs or max(EPOCHS, math.ceil(200 / n_batches))
    optimiser = torch.optim.AdamW(expert.to(device).requires_grad_().parameters(), weight_decay=0.01)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, max_lr=5e-3, total_steps=epochs * n_batches + 1)
    keys, offsets = (targets.T / expert.width**0.5).to(device), 0.0 if log_prior is None else log_prior.to(device)

    def losses(batch: Tensor) -> Iterator[Tensor]:
        yield functional.cross_entropy(expert(eeg[batch].to(device)) @ keys + offsets, labels[batch].to(device))

    def batches() -> Iterable[Tensor]:
        return torch.randperm(len(eeg)).tensor_split(n_batches)

    train_network(expert, optimiser, batches, losses, epochs, after_step=schedule.step, description="Your expert")
    expert.cpu().requires_grad_(False)
