"""How to learn: fresh experts join the model that learning started from, which stays as it was.

They are fitted on all examples but the latest, so their scores for the latest are held out. Such scores from earlier
refits weigh them against the start. The latest examples, which have then played no part, judge the result: it must give
their truths as high a log-probability as the answers that went out did.
"""

import importlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from cogstream.decoder.compacting import compact
from cogstream.decoder.learning.examples import Example, epochs_of
from cogstream.decoder.learning.fresh import Fresh, FreshClassifiers, FreshRegressor, Tested
from cogstream.decoder.model import Model
from cogstream.decoder.preprocessing.leakage import Prints, joined
from cogstream.decoder.scoring.scorer import Scorer
from cogstream.decoder.stimuli import Stimuli

_LEAST_TESTED, _RECENT = 40, 400  # trials that give the weights. Older ones were scored by weaker experts
_MOST_CANDIDATES = 200  # pictures that a held-out trial is ranked among
_FEWEST_MEMBERS = 2  # that a refit may have besides its linear one
_CPU = torch.device("cpu")


class Refitter:
    """It keeps what one refit leaves for the next, so only one thread at a time may use it."""

    def __init__(self) -> None:
        for module in ("scipy.fft", "scipy.optimize"):  # now, since an import during a refit would hold up answers
            importlib.import_module(module)
        self._start: Scorer | None = None
        self._tested: list[list[Tested]] = []  # by refit, then by window
        self._prints: dict[int, Prints] = {}  # of every example that a refit has met, by trial
        self._concepts: dict[str, str] = {}  # and of every picture
        self._random = np.random.default_rng(0)

    @torch.no_grad()
    def refit(self, in_use: Scorer, earlier: Sequence[Example], latest: Sequence[Example]) -> Scorer | None:
        """The refit, unless it does worse on the `latest` examples or there are too few to tell."""
        start = self._start_for(in_use)
        earlier, latest = self._met(earlier, start.gallery), self._met(latest, start.gallery)
        if not latest or len({example.id for example in earlier}) < 2:
            return None
        windows, before = range(len(start.model.blends)), self._tested
        kind = FreshClassifiers if start.model.has_classes else FreshRegressor
        fresh = kind(start, [epochs_of(earlier, window) for window in windows], _rows(earlier, start.gallery))
        self._tested = _recent([*before, [self._test(start, fresh, latest, window) for window in windows]])
        if sum(len(parts[0].truth) for parts in before) < _LEAST_TESTED:
            return None
        model = fresh.joined([Tested.of_all(parts) for parts in zip(*before, strict=True)])
        refit = Scorer(self._remembering(_compacted(model, start.model, earlier)), in_use.gallery, in_use.device)
        return refit if _is_no_worse(refit, latest) else None

    def _start_for(self, in_use: Scorer) -> Scorer:
        """The first model, with all its classes or with the pictures of the gallery in use."""
        model = self._start.model if self._start else replace(in_use.model, people={})
        gallery = model.stimuli if model.has_classes else in_use.gallery
        if self._start is None or self._start.gallery is not gallery:
            self._start, self._tested = Scorer(model, gallery, _CPU), []
        return self._start

    def _met(self, examples: Sequence[Example], gallery: Stimuli) -> list[Example]:
        """Those of `examples` that are in `gallery`. From now on they are no test of the model."""
        usable = [example for example in examples if example.id in gallery.rows]
        for example in usable:
            self._prints[example.number] = example.fingerprint
            self._concepts[example.id] = gallery.concepts[gallery.rows[example.id]]
        return usable

    def _test(self, start: Scorer, fresh: Fresh, latest: Sequence[Example], window: int) -> Tested:
        truth, n_entries = _rows(latest, start.gallery), len(start.gallery)
        if start.model.has_classes:
            columns = torch.arange(n_entries).expand(len(latest), -1)
        else:
            n_rivals = min(n_entries, _MOST_CANDIDATES) - 1
            steps = [[0, *(1 + self._random.choice(n_entries - 1, n_rivals, replace=False))] for _ in latest]
            columns = (truth[:, None] + torch.tensor(steps)) % n_entries
        scale = start.confidence(window, 1, columns.shape[1]).scale
        eeg = epochs_of(latest, window)
        of_start = start.score(window, eeg.numpy()).fused - start.log_prior
        of_fresh = fresh.scores(window, eeg).take_along_dim(columns[:, None], 2)
        return Tested(scale * torch.from_numpy(of_start).gather(1, columns), of_fresh, truth)

    def _remembering(self, model: Model) -> Model:
        """`model`, knowing what it has learned from. Training's own validation no longer describes it."""
        training = {name: value for name, value in model.training.items() if name not in ("validation", "curve")}
        training["learned"] = training.get("learned", 0) + len(self._prints)
        return replace(
            model,
            training=training,
            fingerprints=joined(np.stack(list(self._prints.values())), model.fingerprints),
            also_seen=model.also_seen if model.has_classes else model.also_seen | self._concepts,
        )


def _compacted(model: Model, start: Model, examples: Sequence[Example]) -> Model:
    """With about as many experts as the `start`, so that answers stay as quick, and files as small day after day."""
    blends = []
    for window, (blend, before) in enumerate(zip(model.blends, start.blends, strict=True)):
        most = max(len(before.members) - 1, _FEWEST_MEMBERS)
        blends.append(compact(blend, epochs_of(examples[-_RECENT:], window), most))
    return replace(model, blends=blends)


def _is_no_worse(refit: Scorer, latest: Sequence[Example]) -> bool:
    """In the final window."""
    gain = 0.0
    for example, fused in zip(latest, refit.score(-1, epochs_of(latest, -1).numpy()).fused, strict=True):
        ranking = refit.rank(-1, fused, rows=refit.rows_of(example.candidates))
        if (place := ranking.place_of(example.id)) is not None:
            gain += np.log(ranking.p[place] + 1e-12) - np.log(example.p + 1e-12)
    return gain >= 0


def _recent(tested: list[list[Tested]]) -> list[list[Tested]]:
    """The last refits', as many as hold `_RECENT` trials."""
    counts = np.cumsum([len(windows[0].truth) for windows in reversed(tested)])
    return tested[-1 - int(np.searchsorted(counts, _RECENT)) :]


def _rows(examples: Sequence[Example], gallery: Stimuli) -> Tensor:
    return torch.tensor([gallery.rows[example.id] for example in examples])
