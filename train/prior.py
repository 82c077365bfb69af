"""Fitting the direct and the diffusion prior. Every choice is made on stimuli that the fit has not seen."""

import logging
import math
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor
from torch.nn.functional import mse_loss, normalize

from cogstream.decoder.pictures.prior import TIMESTEPS, DiffusionPrior, DirectPrior, Kind, Prior, Priors, signal_levels
from cogstream.decoder.pictures.sampler import batched
from cogstream.stream.errors import InputError
from cogstream.train.networks import train_network

log = logging.getLogger(__name__)

EPOCHS, BATCH, LEARNING_RATE, DROP_CONDITION = 100, 512, 1e-3, 0.1  # the paper's
GUIDANCES = (1.0, 1.5, 2.5, 4.5, 7.5)  # from none to the paper's
PENALTIES = [10 ** (power / 2) for power in range(-8, 9)]  # for each trial
_ROUNDING = 1e-6  # of the largest eigenvalue; in float32, smaller ones are rounding errors


def fit_priors(
    kind: Kind,
    conditions: Mapping[str, Tensor],
    targets: Mapping[str, Tensor],
    rows: Tensor,
    *,
    epochs: int | None = None,
    seed: int = 0,
    device: torch.device | str = "cpu",
) -> Priors:
    """A prior for each modality of `conditions`, returned on the CPU.

    `conditions` are the experts' outputs, (n, d); `targets` the stimuli's raw embeddings, (n_stimuli, d); `rows` each
    condition's stimulus, (n,). `epochs` is for `diffusion` alone.
    """
    rows = rows.long().to(device)
    shown, stimulus = torch.unique(rows, return_inverse=True)
    if len(shown) < 2:
        raise InputError("A prior needs trials of at least two stimuli. Train on more, or with --prior none.")
    with torch.random.fork_rng(range(torch.cuda.device_count() if rows.is_cuda else 0)):
        torch.manual_seed(seed)
        order = torch.randperm(len(shown)).to(device)[stimulus]  # the stimuli, numbered at random
        priors = Priors(kind, {modality: targets[modality].shape[1] for modality in conditions}).to(device)
        for modality, outputs in conditions.items():
            prior, x, y = priors[modality], outputs.detach().float().to(device), targets[modality].float().to(device)
            prior.condition.fit(x)
            prior.target.fit(y)
            if isinstance(prior, DiffusionPrior):
                _fit_diffusion(prior, x, y, rows, order, epochs or EPOCHS, modality)
            elif isinstance(prior, DirectPrior):
                prior.weight.copy_(_regress(prior.condition.standardise(x), prior.target.standardise(y)[rows], order))
    return priors.cpu().eval().requires_grad_(False)


def least_squares(prior: Prior, outputs: Tensor) -> Tensor:
    """A direct `prior`'s prediction from the experts' `outputs`, not stretched to a real embedding's length."""
    standardised: Tensor = prior(prior.condition.standardise(outputs))
    return prior.target.mean + prior.target.std * standardised


def _regress(x: Tensor, y: Tensor, stimulus: Tensor) -> Tensor:
    """Ridge regression, with the penalty chosen by cross-validation over stimuli.

    An expert was trained to point at its target, so the map shrinks toward a multiple of the identity, not toward
    zero. A few stimuli span little of the space, and the rest of it would otherwise be lost.
    """
    power, directions = torch.linalg.eigh((x.T @ x).cpu())
    span = directions[:, power >= _ROUNDING * power[-1]]  # a linear head leaves far fewer directions than columns
    z = x @ span.to(x.device)
    identity = span.T.double()  # the map that takes z back to x
    folds = (stimulus % 3 == fold for fold in range(3))
    parts = [((z[rows].T @ z[rows]).cpu().double(), (z[rows].T @ y[rows]).cpu().double()) for rows in folds]
    zz, zy = (torch.stack(sums).sum(0) for sums in zip(*parts, strict=True))
    errors = zz.new_zeros(len(PENALTIES))
    for held_zz, held_zy in parts:
        gain, spectrum, basis, rest = _around_identity(zz - held_zz, zy - held_zy, identity)
        wanted = (rest * (basis.T @ (held_zy - gain * held_zz @ identity))).sum(1)
        overlap = (basis.T @ held_zz @ basis) * (rest @ rest.T)
        for i, penalty in enumerate(PENALTIES):  # the held-out squared error, less what the penalty cannot change
            shrink = 1 / (spectrum + penalty * len(x))
            errors[i] += shrink @ overlap @ shrink - 2 * shrink @ wanted
    gain, spectrum, basis, rest = _around_identity(zz, zy, identity)
    correction: Tensor = identity.T @ basis / (spectrum + PENALTIES[int(errors.argmin())] * len(x)) @ rest
    return (gain * torch.eye(x.shape[1]) + correction).float().to(x.device)  # Apple's GPUs have no float64


def _around_identity(zz: Tensor, zy: Tensor, identity: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The best multiple of the `identity`, the eigenvalues and vectors of Z'Z, and the rest of Z'Y in that basis."""
    gain = (zy * identity).sum() / zz.trace().clamp(min=1e-12)
    spectrum, basis = torch.linalg.eigh(zz)
    return gain, spectrum, basis, basis.T @ (zy - gain * zz @ identity)


def _fit_diffusion(
    prior: DiffusionPrior, x: Tensor, y: Tensor, rows: Tensor, stimulus: Tensor, epochs: int, name: str
) -> None:
    """Eq. 5, on what the regression leaves. A tenth of the stimuli are held out to choose epoch and guidance."""
    held = stimulus % 10 == 0
    conditions, clean = prior.condition.standardise(x[~held]), prior.target.standardise(y)[rows[~held]]
    prior.regression.copy_(_regress(conditions, clean, stimulus[~held]))
    clean = clean - conditions @ prior.regression
    for parameter in prior.last.parameters():
        torch.nn.init.zeros_(parameter)
    picks = held.nonzero()[:, 0][torch.randperm(int(held.sum()))[:BATCH]]
    optimiser = torch.optim.AdamW(prior.parameters(), LEARNING_RATE, fused=True)
    batches = math.ceil(len(clean) / BATCH)
    total = epochs * batches
    rate = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda i: min((i + 1) / (0.05 * total), 1 - i / total))
    levels, ranks = signal_levels().float().to(clean), dict[int, float]()

    def losses(batch: Tensor) -> Iterator[Tensor]:
        t = torch.randint(TIMESTEPS, batch.shape, device=x.device)
        level, target = levels[t, None], clean[batch]
        noisy = level.sqrt() * target + (1 - level).sqrt() * torch.randn_like(target)
        yield mse_loss(prior(noisy, t, conditions[batch], torch.rand_like(level) >= DROP_CONDITION), target)
        torch.nn.utils.clip_grad_norm_(prior.parameters(), 1.0)

    def rank(epoch: int) -> float | None:
        if epoch == epochs or epoch.bit_count() == 1:  # 1, 2, 4...: it soon learns its stimuli by heart
            ranks[epoch] = _choose_guidance(prior, x[picks], y, rows[picks])
        return ranks.get(epoch)

    kept = train_network(
        prior,
        optimiser,
        lambda: torch.randperm(len(clean), device=x.device).tensor_split(batches),
        losses,
        epochs,
        after_step=rate.step,
        validation_loss=rank,
        description=f"Prior for {name}",
    )
    summary = (
        f"epoch {kept}, guidance {prior.guidance:g}; a held-out stimulus typically ranks {ranks[kept]:.0f} of {len(y)}"
    )
    log.info("Prior for %s: %s.", name, summary)


def _choose_guidance(prior: DiffusionPrior, x: Tensor, y: Tensor, rows: Tensor) -> float:
    """Set the guidance whose samples best retrieve `rows` among all of `y`. Gives the geometric mean of their ranks."""
    ranks, gallery = {}, normalize(y)
    for guidance in GUIDANCES:
        prior.guidance.fill_(guidance)
        scores = batched([prior])(x[None])[0] @ gallery.T
        ranks[guidance] = float((scores > scores.gather(1, rows[:, None])).sum(1).log1p().mean().exp())
    chosen = min(ranks, key=ranks.__getitem__)
    prior.guidance.fill_(chosen)
    return ranks[chosen]
