"""`--learn`: the model gets better while it runs.

A trial is answered first, and only then kept as an example, so running accuracy stays honest. Every so many examples,
closed-form experts are fitted on all but the latest, and stacked with the model that learning started from:

- The latest examples are held out from those experts. Their outputs for them give the weights of later refits.
- They play no part in this refit's weights, so they can judge it. It is used only if it gives their true stimuli as
  high a log-probability as the answers that went out did.

A refit starts, and is put to use, after a number of trials and never after a time, so the same trials give the same
answers. Only `serve` departs from that: it does not wait for a refit that is late.
"""

import importlib
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from msgspec import structs
from torch import Tensor

from cogstream.decoder.experts import stacking
from cogstream.decoder.experts.ensemble import Ensemble
from cogstream.decoder.experts.evoked import LabelledEpochs
from cogstream.decoder.experts.stacking import BaseLearner, Candidates, Components
from cogstream.decoder.experts.transfer import MOST_PRIOR_TRIALS, compact
from cogstream.decoder.model import Model
from cogstream.decoder.monitor import Reliability
from cogstream.decoder.outputs import Answer
from cogstream.decoder.preprocessing.filters import Signal
from cogstream.decoder.preprocessing.leakage import Excerpt, SeenTrials, excerpt_of, fingerprints_of
from cogstream.decoder.runtime.device import CPU
from cogstream.decoder.runtime.scheduler import Scheduler
from cogstream.decoder.scoring.calibration import Fusion, decision_offset, evidence_shrinkage, shortlist_threshold
from cogstream.decoder.scoring.scorer import Scorer
from cogstream.decoder.stimuli import Stimuli, in_blocks
from cogstream.stream.errors import InputError
from cogstream.stream.files import check_writable
from cogstream.stream.messages import Learning

MAX_EXAMPLES = 3000  # the latest are kept; about ten minutes of a fast series
_SHORTEST_PERIOD = 25  # examples between two refits: enough to judge one by
_LEAST_HELD_OUT, _MOST_HELD_OUT = 40, 400  # examples that give the weights; older ones were scored by weaker experts


@dataclass
class _Example:
    """What is kept of a trial."""

    number: int
    id: str  # of the stimulus that was shown
    showing: object  # the same for all trials of a question about one picture, which count as one showing
    signals: list[Signal]  # whitened, for each window
    candidates: tuple[str, ...] | None
    p: float  # what its final answer gave to that stimulus
    excerpt: Excerpt
    held_out: list[Tensor] | None = None  # for each window, each base learner's outputs from before it saw this trial


class _Refit(NamedTuple):
    scorer: Scorer | None  # None if it did worse, or there were too few examples to tell
    repeats: set[int]  # those of the latest examples that the model had met before


class Learner:
    """Keeps examples, and says when a better model is ready.

    Parameters
    ----------
    scheduler : Scheduler
        Where refits run.
    save_to : path, optional
        A new file, which is written at each refit that is kept.
    """

    def __init__(self, scheduler: Scheduler, save_to: str | Path | None = None) -> None:
        for module in ("scipy.optimize", "sklearn.covariance"):  # an import during a refit would hold up answers
            importlib.import_module(module)
        self.progress = Learning()
        self.is_simulated = False  # whether any of the signal was
        self._scheduler, self._save_to = scheduler, None if save_to is None else _new_file(Path(save_to))
        self._refitter: _Refitter | None = None
        self._early: dict[int, list[Signal]] = {}  # the windows so far, by trial
        self._earlier: deque[_Example] = deque(maxlen=MAX_EXAMPLES)
        self._latest: list[_Example] = []  # which no refit has met
        self._running: Future[_Refit | None] | None = None
        self._due_in = 0
        self._paused: str | None = None  # why
        self._save_failure: str | None = None

    @property
    def warnings(self) -> list[str]:
        """Sentences for a person, while learning is paused or cannot be saved."""
        warnings = [f"Learning is paused: {self._paused}"] if self._paused else []
        if self._save_failure:
            warnings.append(f"What has been learned is not saved; the next refit will try again. {self._save_failure}")
        return warnings

    def add(self, answer: Answer, reliability: Reliability) -> None:
        """Take any answer that has gone out, with the test of its probabilities that it has just been part of."""
        number = answer.trial.number
        signals = [*self._early.pop(number, []), answer.prepared.whitened.signal]
        if not answer.final:
            self._early[number] = signals
            return
        self._due_in -= 1
        self._early = {other: each for other, each in self._early.items() if other > number - MAX_EXAMPLES}
        if reliability.alarm:
            self._paused = "the answers are unreliable, so their markers may be wrong."
            self._forget(set(range(number - reliability.suspect + 1, number)))
        elif example := _example(answer, signals):
            self._latest.append(example)
            self.progress = structs.replace(self.progress, trials=self.progress.trials + 1)
            self._start_refit_if_due(answer.scorer)

    def better(self, in_use: Scorer) -> Scorer | None:
        """The refit that is due, if it has proved no worse and the gallery is still the same."""
        if self._running is None or self._due_in > 0 or not self._scheduler.has_result(self._running):
            return None
        (scorer, repeats), self._running = self._running.result() or _Refit(None, set()), None
        self._forget(repeats)
        if scorer and scorer.gallery is not in_use.gallery:
            scorer = None
        trials, refits, kept = self.progress.trials, self.progress.refits, self.progress.kept
        self.progress = Learning(trials - len(repeats), refits + 1, kept + bool(scorer))
        return scorer

    def summary(self) -> str:
        """What has been learned and written, for the end of a session."""
        progress = self.progress
        sentences = [
            f"Learned from {progress.trials} trials, and put {progress.kept} of {progress.refits} refits to use."
        ]
        if self._save_to and not self._save_to.exists():
            sentences.append(f"{self._save_to} is not written.")
        elif self._save_to:
            sentences.append(f"{'An earlier refit' if self._save_failure else 'The model'} is in {self._save_to}.")
        return " ".join(sentences + self.warnings)

    def _forget(self, numbers: set[int]) -> None:
        self._earlier = deque((each for each in self._earlier if each.number not in numbers), MAX_EXAMPLES)
        self._latest = [each for each in self._latest if each.number not in numbers]

    def _start_refit_if_due(self, in_use: Scorer) -> None:
        # A refit's work grows with the examples and with the gallery, so that at these rates it takes 5% of a core.
        period = max(_SHORTEST_PERIOD, len(self._earlier) // 24, len(in_use.gallery) // 40)
        if self._running or len(self._latest) < period:
            return
        earlier, latest, self._latest = list(self._earlier), self._latest[-MAX_EXAMPLES:], []
        self._earlier += latest
        self._running = self._scheduler.submit("A refit", lambda: self._refit(in_use, earlier, latest))
        self._due_in = period // 3

    def _refit(self, in_use: Scorer, earlier: list[_Example], latest: list[_Example]) -> _Refit:
        self._refitter = self._refitter or _Refitter(replace(in_use.model, people={}))
        repeats = self._refitter.repeats_among(latest)
        latest = [each for each in latest if each.number not in repeats]
        showings = {each.showing: each.id for each in earlier + latest}
        self._paused = None
        if not latest:
            self._paused = "the model has met these trials before."
        elif in_blocks(list(showings.values())):
            self._paused = "the stimuli come in blocks, so it would learn the EEG's drift. Mix them."
        scorer = None if self._paused else self._refitter.refit(in_use, earlier, latest, self.is_simulated)
        if scorer and self._save_to:
            try:
                scorer.model.save(self._save_to)
                self._save_failure = None
            except (InputError, OSError) as error:
                self._save_failure = str(error)
        return _Refit(scorer, repeats)


class _Refitter:
    """Keeps what one refit leaves for the next, so only one thread at a time may use it."""

    def __init__(self, start: Model) -> None:
        self._start, self._scorer = start, Scorer(start, start.stimuli.take([0, 1]), CPU)
        self._fingerprints = start.fingerprints  # with those of every example that a refit has met
        self._concepts: dict[str, str] = {}  # of those examples' stimuli

    def repeats_among(self, latest: Sequence[_Example]) -> set[int]:
        """Which of the `latest` examples training or an earlier refit has met. The others count as met from now on."""
        excerpts, contract = [each.excerpt for each in latest], self._start.contract
        is_known = SeenTrials(contract, self._fingerprints).among(excerpts)
        self._fingerprints = np.concatenate([self._fingerprints, fingerprints_of(excerpts, contract)[~is_known]])
        return {each.number for each, known in zip(latest, is_known, strict=True) if known}

    @torch.no_grad()
    def refit(self, in_use: Scorer, earlier: list[_Example], latest: list[_Example], simulated: bool) -> Scorer | None:
        """The refit, unless it does worse on the `latest` examples or there are too few to tell."""
        start = self._start
        task = _Classes(start, earlier) if start.has_classes else _Pictures(start, in_use.gallery)
        earlier, latest = ([each for each in some if each.id in task.gallery.rows] for some in (earlier, latest))
        self._concepts |= {each.id: task.gallery.concepts[task.gallery.rows[each.id]] for each in earlier + latest}
        if not latest or len({each.id for each in earlier}) < 2:
            return None

        windows = range(len(start.blends))
        fresh = [task.fit(_epochs(earlier, window), task.rows_of(earlier)) for window in windows]
        outputs = [self._outputs(fresh[window], window, _epochs(latest, window)) for window in windows]
        for example, own in zip(latest, zip(*outputs, strict=True), strict=True):
            example.held_out = list(own)
        held_out = [each for each in earlier if each.held_out][-_MOST_HELD_OUT:]
        if len(held_out) < _LEAST_HELD_OUT:
            return None

        model = self._remembering(self._stacked(task, fresh, held_out, len(earlier)), simulated)
        refit = Scorer(model, in_use.gallery, in_use.device)
        return refit if _is_no_worse(refit, latest) else None

    def _outputs(self, fresh: Sequence[Ensemble], window: int, eeg: Tensor) -> Tensor:
        """(trials, base learners, width). The first learner is the start, without the classes' frequencies."""
        features = torch.from_numpy(self._scorer.score(window, eeg.numpy()).features)
        of_start = self._start.blends[window].outputs(features) - torch.tensor(self._start.log_prior or 0.0)
        return torch.stack([of_start, *(each.outputs(each.features(eeg)) for each in fresh)], dim=1)

    def _stacked(self, task: "_Task", fresh: list[list[Ensemble]], held_out: list[_Example], n_fitted: int) -> Model:
        """The start and the `fresh` base learners as one model, whose scores are log-odds."""
        start, truth = self._start, task.rows_of(held_out)
        candidates, blends, fusions = task.candidates(truth), [], []
        for window, ensembles in enumerate(fresh):
            outputs = torch.stack([each.held_out[window] for each in held_out if each.held_out], dim=1)
            scores = torch.stack([candidates.scores(each, task.targets(window)) for each in outputs])
            learners = [BaseLearner(scores[0], min(start.n_trials, MOST_PRIOR_TRIALS), required=True)]
            learners += map(BaseLearner, scores[1:], stacking.prior_weights(ensembles, n_fitted))
            stack = stacking.stack(learners, candidates)
            before = task.fusion(window).confidence(1, candidates.rows.shape[1])
            evidence = Ensemble.sum([start.blends[window]], [1], -torch.tensor(start.log_prior or 0.0))
            ensemble = task.deployed(stack.join([evidence, *ensembles]), Ensemble.sum([evidence], [before.scale]))
            at_most = max(len(start.blends[window].members), len(ensembles))  # so that answers stay as quick
            blends.append(compact(ensemble, _epochs(held_out, window), at_most))

            log_odds = torch.tensordot(stack.weights, scores, 1) + candidates.take(stack.offset)
            factors = 1 / before.scale, shortlist_threshold(log_odds) / before.threshold
            fusions.append([_rescaled(fusion, *factors) for fusion in start.fusions[window]])

        log_odds -= candidates.take(candidates.log_prior)
        caution, bar = evidence_shrinkage(log_odds, truth), decision_offset(log_odds, truth)
        accumulation = replace(start.accumulation, caution=caution, bar=bar)
        return replace(start, blends=blends, fusions=fusions, log_prior=task.log_prior, accumulation=accumulation)

    def _remembering(self, model: Model, simulated: bool) -> Model:
        """`model`, knowing what it has learned from. Training's own validation no longer describes it."""
        training = {name: value for name, value in model.training.items() if name not in ("validation", "curve")}
        training["learned"] = training.get("learned", 0) + len(self._fingerprints) - len(model.fingerprints)
        training["simulated"] |= simulated
        new = {id_: concept for id_, concept in self._concepts.items() if id_ not in model.stimuli.rows}
        return replace(model, training=training, fingerprints=self._fingerprints, also_seen=model.also_seen | new)


class _Task(ABC):
    """What a refit learns, and among which stimuli its held-out examples are ranked."""

    log_prior: tuple[float, ...] = ()  # of the refit

    def __init__(self, start: Model, gallery: Stimuli) -> None:
        self.gallery, self._start = gallery, start
        given = start.adapters({name: torch.from_numpy(rows) for name, rows in gallery.targets.items()})
        self._modalities = list(given)
        self._targets = {name: given.get(name, torch.zeros(len(gallery), dim)) for name, dim in start.dims.items()}

    def rows_of(self, examples: Sequence[_Example]) -> Tensor:
        return torch.tensor([self.gallery.rows[each.id] for each in examples], dtype=torch.long)

    def fusion(self, window: int) -> Fusion:
        return next(each for each in self._start.fusions[window] if each.modalities == self._modalities)

    def targets(self, window: int) -> Tensor:
        """(gallery, width), with the modalities weighed as they are in an answer."""
        weights = dict(zip(self._modalities, self.fusion(window).weights, strict=True))
        return torch.cat([weights.get(name, 0) * rows for name, rows in self._targets.items()], dim=1)

    @abstractmethod
    def fit(self, eeg: Tensor, rows: Tensor) -> list[Ensemble]: ...

    @abstractmethod
    def candidates(self, truth: Tensor) -> Candidates: ...

    def deployed(self, stacked: Ensemble, start: Ensemble) -> Ensemble:
        """What is to answer, from the `stacked` ensemble and the `start`'s evidence, which are both log-odds."""
        return stacked


class _Pictures(_Task):
    """It learns the pictures of the gallery in use."""

    def fit(self, eeg: Tensor, rows: Tensor) -> list[Ensemble]:
        shown, labels = torch.unique(rows, return_inverse=True)
        components = Components.of(torch.cat([each[shown] for each in self._targets.values()], dim=1), at_most=32)
        epochs = LabelledEpochs(eeg, labels, len(shown), self._start.contract.sfreq)
        return stacking.fit_regressors(epochs, self._start.dims, components)

    def candidates(self, truth: Tensor) -> Candidates:
        return Candidates.draw(truth, torch.zeros(len(self.gallery), dtype=torch.long), size=200)


class _Classes(_Task):
    """It learns the odds among the classes that have been shown. The others keep the odds that the start gave them."""

    def __init__(self, start: Model, examples: Sequence[_Example]) -> None:
        super().__init__(start, start.stimuli)
        counts = torch.bincount(self.rows_of(examples), minlength=len(self.gallery))
        self._is_shown, self._log_frequencies = counts > 0, stacking.log_frequencies(counts)
        before = torch.tensor(start.log_prior or [0.0] * len(counts)).softmax(dim=0)
        shown = counts + min(start.n_trials, MOST_PRIOR_TRIALS) * before
        shares = torch.where(self._is_shown, shown / shown[self._is_shown].sum() * before[self._is_shown].sum(), before)
        self.log_prior = tuple((shares.log() - shares.log().mean()).tolist())

    def fit(self, eeg: Tensor, rows: Tensor) -> list[Ensemble]:
        epochs = LabelledEpochs(eeg, rows, len(self.gallery), self._start.contract.sfreq)
        return stacking.fit_classifiers(epochs, self._start.dims)

    def candidates(self, truth: Tensor) -> Candidates:
        return Candidates.draw(truth, self._is_shown.long() - 1, len(self.gallery), self._log_frequencies)

    def deployed(self, stacked: Ensemble, start: Ensemble) -> Ensemble:
        shown = self._is_shown.float()
        among_shown = torch.diag(shown) - torch.outer(shown, shown) / shown.sum()
        parts = [stacked.mapped(among_shown), start.mapped(torch.eye(len(shown)) - among_shown)]
        return Ensemble.sum(parts, [1, 1], torch.tensor(self.log_prior) - among_shown @ self._log_frequencies)


def _example(answer: Answer, signals: list[Signal]) -> _Example | None:
    """None for a trial that is flagged, or whose stimulus is unknown or was no candidate."""
    trial, truth, model = answer.trial, answer.truth, answer.scorer.model
    if truth is None or answer.prepared.whitened.flags or answer.unreliable or len(signals) < len(model.blends):
        return None
    if (place := answer.ranking.place_of(truth)) is None:
        return None
    showing = (trial.question, truth) if trial.question and not model.attention else trial.number
    excerpt = excerpt_of(answer.prepared.resampled, model.contract, trial.marker)
    return _Example(trial.number, truth, showing, signals, trial.candidates, float(answer.ranking.p[place]), excerpt)


def _epochs(examples: Sequence[_Example], window: int) -> Tensor:
    return torch.from_numpy(np.stack([each.signals[window] for each in examples]))


def _rescaled(fusion: Fusion, of_scales: float, of_thresholds: float) -> Fusion:
    """The tables keep their shape, so that they still hold for other galleries and numbers of repetitions."""
    thresholds = np.minimum(of_thresholds * np.array(fusion.thresholds), 1)
    return replace(fusion, scales=(of_scales * np.array(fusion.scales)).tolist(), thresholds=thresholds.tolist())


def _is_no_worse(refit: Scorer, latest: Sequence[_Example]) -> bool:
    """By the log loss in the final window."""
    gain = 0.0
    for example, fused in zip(latest, refit.score(-1, _epochs(latest, -1).numpy()).fused, strict=True):
        ranking = refit.rank(-1, fused, rows=refit.rows_of(example.candidates))
        if (place := ranking.place_of(example.id)) is not None:
            gain += np.log(ranking.p[place] + 1e-12) - np.log(example.p + 1e-12)
    return gain >= 0


def _new_file(path: Path) -> Path:
    check_writable(path)
    if path.exists():
        raise InputError(f"{path} exists, and learning never overwrites a file. Give --save-learned a new name.")
    return path
