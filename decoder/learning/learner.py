"""When to learn. A trial is answered first, and only then kept as an example, so running accuracy stays honest.

A refit starts, and is put to use, after a number of trials and never after a time: the same trials give the same
answers. Only `serve` departs from that, by putting a refit that is late to use later instead of waiting for it.
"""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path

from cogstream.decoder.learning.examples import Example, labels_of
from cogstream.decoder.learning.refit import Refitter
from cogstream.decoder.monitor import Reliability
from cogstream.decoder.outputs import Answer
from cogstream.decoder.preprocessing.filters import Signal
from cogstream.decoder.runtime.scheduler import Scheduler
from cogstream.decoder.scoring.scorer import Scorer
from cogstream.decoder.stimuli import in_blocks
from cogstream.stream.errors import InputError
from cogstream.stream.files import check_writable
from cogstream.stream.messages import Learning

MAX_EXAMPLES = 3000  # the latest
_SHORTEST_PERIOD = 25  # trials between two refits
_TRIALS_PER_STEP = 24  # a refit's work grows with the examples, so the period grows by 1 for each so many
_ENTRIES_PER_STEP = 40  # and with the gallery
_MAX_OPEN = 1000  # trials that have had early answers only
_PAUSED = "Learning is paused: the stimuli come in blocks, so it would learn the EEG's drift. Mix them."


class Learner:
    def __init__(self, scheduler: Scheduler, save_to: str | Path | None = None) -> None:
        self.progress = Learning()
        self._is_paused = False
        self._save_failure: str | None = None
        self._refitter, self._scheduler = Refitter(), scheduler
        self._save_to = None if save_to is None else _new_file(Path(save_to))
        self._early: dict[int, list[Signal]] = {}  # by trial
        self._examples: deque[Example] = deque(maxlen=MAX_EXAMPLES)
        self._n_latest = 0  # examples that no refit has met
        self._running: Future[Scorer | None] | None = None
        self._due_in = 0

    @property
    def warnings(self) -> list[str]:
        warnings = [_PAUSED] if self._is_paused else []
        if self._save_failure:
            warnings.append(f"What has been learned is not saved; the next refit will try again. {self._save_failure}")
        return warnings

    def add(self, answer: Answer, reliability: Reliability) -> None:
        """Take any answer that has gone out, with the test that it has just been part of."""
        signals = [*self._early.pop(answer.trial.number, []), answer.prepared.whitened.signal]
        if not answer.final:
            self._early[answer.trial.number] = signals
            if len(self._early) > _MAX_OPEN:
                del self._early[next(iter(self._early))]
            return
        self._due_in -= 1
        if reliability.alarm:
            self._forget_since(answer.trial.number - reliability.suspect)
        elif example := Example.of(answer, signals):
            self._keep(example, answer.scorer)

    def better(self, in_use: Scorer) -> Scorer | None:
        """The refit that is due, if it has proved no worse and the gallery is still the same."""
        if self._running is None or self._due_in > 0 or not self._scheduler.has_result(self._running):
            return None
        running, self._running = self._running, None
        scorer = running.result()
        if scorer and scorer.gallery is not in_use.gallery:
            scorer = None
        trials, refits, kept = self.progress.trials, self.progress.refits, self.progress.kept
        self.progress = Learning(trials, refits + 1, kept + 1 if scorer else kept)
        return scorer

    def summary(self) -> str:
        progress = self.progress
        text = f"Learned from {progress.trials} trials, and put {progress.kept} of {progress.refits} refits to use."
        if self._save_to is None:
            return text
        if self._save_to.exists():
            return f"{text} The model is in {self._save_to}."
        return f"{text} {self._save_to} is not written."

    def _forget_since(self, trial: int) -> None:
        while self._examples and self._examples[-1].number > trial:
            self._examples.pop()
            self._n_latest = max(self._n_latest - 1, 0)

    def _keep(self, example: Example, scorer: Scorer) -> None:
        self._examples.append(example)
        self._n_latest += 1
        self.progress = Learning(self.progress.trials + 1, self.progress.refits, self.progress.kept)
        period = max(
            _SHORTEST_PERIOD, len(self._examples) // _TRIALS_PER_STEP, len(scorer.gallery) // _ENTRIES_PER_STEP
        )
        if self._running or self._n_latest < min(period, MAX_EXAMPLES // 2):
            return
        examples, n_latest, self._n_latest = list(self._examples), self._n_latest, 0
        if n_latest < len(examples):
            self._running = self._scheduler.submit(lambda: self._refit(scorer, examples, n_latest))
            self._due_in = period // 3

    def _refit(self, in_use: Scorer, examples: Sequence[Example], n_latest: int) -> Scorer | None:
        self._is_paused = in_blocks(labels_of(examples, in_use.model.attention))
        if self._is_paused:
            return None
        scorer = self._refitter.refit(in_use, examples[:-n_latest], examples[-n_latest:])
        if scorer and self._save_to:
            try:
                scorer.model.save(self._save_to)
                self._save_failure = None
            except (InputError, OSError) as error:
                self._save_failure = str(error)
        return scorer


def _new_file(path: Path) -> Path:
    check_writable(path)
    if path.exists():
        raise InputError(f"{path} exists, and learning never overwrites a file. Give --save-learned a new name.")
    return path
