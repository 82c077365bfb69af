"""Training recordings as whitened trials, cut and cleaned by the same code as live ones."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from cogstream.decoder.model import POOLED, UNNAMED, subject_of
from cogstream.decoder.preprocessing.contract import Contract
from cogstream.decoder.preprocessing.filters import Resampler, Signal
from cogstream.decoder.preprocessing.leakage import Prints, fingerprint
from cogstream.decoder.preprocessing.repair import UNFAMILIAR, Whitener
from cogstream.decoder.preprocessing.whitening import Matrix, live_channels, plain_covariance, robust_covariance
from cogstream.decoder.stimuli import ATTENDED, IGNORED, Labelling, Stimuli, label_of
from cogstream.stream.channels import some
from cogstream.stream.errors import InputError
from cogstream.stream.signal import Header, Recording
from cogstream.stream.terminal import listing, track
from cogstream.stream.timing.epocher import Drop, Epoch
from cogstream.stream.timing.retiming import Retimer, Timing
from cogstream.stream.timing.trials import Trial, TrialCutter, why_no_trials
from cogstream.train.presets import TrainingSettings, contract_for, with_preprocessing, without_reference

log = logging.getLogger(__name__)

_FOR_LEVELS = 1000  # trials


class RunOfTrials(NamedTuple):
    """Every stimulus of one recording in order, whether or not it could be used."""

    name: str
    trials: list[Trial]
    ordered: bool
    session: str | None


@dataclass
class Trials:
    contract: Contract
    signals: list[Tensor] = field(default_factory=list)  # for each window, (n, picks, times)
    kept: list[Trial] = field(default_factory=list)
    run_of: list[int] = field(default_factory=list)
    prints: list[Prints] = field(default_factory=list)
    runs: list[RunOfTrials] = field(default_factory=list)
    covariances: dict[str, Matrix] = field(default_factory=dict)
    plain_covariances: dict[str, Matrix] = field(default_factory=dict)
    levels: tuple[float, ...] = ()
    simulated: bool = False


class _Resampled(NamedTuple):
    trial: Trial
    run: int
    windows: list[Signal]


class _SessionNoise(NamedTuple):
    name: str
    n_trials: int
    levels: tuple[float, ...]
    covariances: Matrix | None  # (2, channels, channels): shrunk, then plain. None for files that came whitened


class _Collector:
    def __init__(self, contract: Contract, stimuli: Stimuli | None, may_ignore_reference: bool) -> None:
        self.trials = Trials(contract)
        self._may_ignore_reference = may_ignore_reference
        self.left_out: Counter[str] = Counter()
        self.ignored: Counter[str] = Counter()
        self.session: str | None = None
        self._known = stimuli.rows if stimuli else {}
        self._unwhitened: list[_Resampled] = []  # this session's trials
        self._whitened: list[list[Signal]] = []
        self._noises: list[_SessionNoise] = []

    def add(self, recording: Recording, timing: Timing) -> None:
        trials, header = self.trials, recording.header
        if header.preprocessed != trials.contract.preprocessed:
            raise InputError(f"{header.name} is not preprocessed as the files before it are. Train on one form.")
        resampler, cutter = Resampler(trials.contract, header), TrialCutter(trials.contract.events, self._known)
        windows, opened = defaultdict[int, list[Signal]](list), list[Trial]()
        n_cuts = len(recording.events) * len(resampler.shape.lengths)
        for cut in track(cutter.read(recording, resampler.shape, timing), header.name, n_cuts):
            if isinstance(cut, Drop):
                self.left_out[cut.reason] += 1
                opened.append(cut.trial)
            elif isinstance(cut, Epoch):
                windows[cut.trial.number].append(resampler.resample(cut.window, cut.samples))
                if cut.final:
                    self._unwhitened.append(_Resampled(cut.trial, len(trials.runs), windows.pop(cut.trial.number)))
                    opened.append(cut.trial)
        opened.sort(key=lambda trial: trial.number)
        trials.runs.append(RunOfTrials(header.name, opened, recording.ordered, recording.session))
        trials.simulated |= header.simulated
        self.ignored += cutter.experiment.session.ignored
        self.session = recording.session

    def end_session(self) -> None:
        """Fit the session's whitener, and keep its trials whitened."""
        session, self._unwhitened = self._unwhitened, []
        if not session:
            return
        noise, whitener = self._noise_of(session), None
        if noise.covariances is not None:
            whitener = Whitener(self.trials.contract, noise.covariances[0], noise.levels)
        self._noises.append(noise)
        for resampled in session:
            self._keep(resampled, whitener)

    def finish(self) -> Trials:
        trials = self.trials
        _, counts, levels, _ = zip(*self._noises, strict=True)
        trials.levels = tuple(np.average(levels, 0, counts).tolist())
        if not trials.contract.preprocessed:
            for name in dict.fromkeys([*(noise.name for noise in self._noises), POOLED]):
                # Files that name no session are the user's own, so where there are any, they stand for a new signal.
                noises = [noise for noise in self._noises if noise.name == name] or self._noises
                trials.covariances[name], trials.plain_covariances[name] = _typical_covariances(noises)
        trials.signals = [torch.from_numpy(np.stack(window)) for window in zip(*self._whitened, strict=True)]
        return trials

    def _noise_of(self, session: Sequence[_Resampled]) -> _SessionNoise:
        contract, some = self.trials.contract, session[:: -(-len(session) // _FOR_LEVELS)]
        name = self.session or POOLED
        by_window = [np.stack(window) for window in zip(*(each.windows for each in some), strict=True)]
        if contract.preprocessed:
            levels = tuple(float(np.median(np.square(window).sum(axis=-1))) for window in by_window)
            return _SessionNoise(name, len(session), levels, None)
        finals = [each.windows[-1] for each in session]
        covariance = robust_covariance(finals)
        if not live_channels(covariance).any():
            raise InputError(f"Every channel of {self.trials.runs[-1].name} is flat. Leave it out.")
        if self._may_ignore_reference and not self._noises:  # the first session decides
            markers = [each.trial.marker.id if each.trial.marker else "" for each in some]
            contract = self.trials.contract = without_reference(contract, covariance, by_window[-1], markers)
        whitener = Whitener(contract, covariance)
        levels = tuple(whitener.level(window) for window in by_window)
        plain = robust_covariance(finals, plain_covariance)
        return _SessionNoise(name, len(session), levels, np.stack([covariance, plain]))

    def _keep(self, resampled: _Resampled, whitener: Whitener | None) -> None:
        trial, run, windows = resampled
        self.trials.prints.append(fingerprint(windows[-1], self.trials.contract, trial.marker))
        cleaned = [whitener(window, signal) for window, signal in enumerate(windows)] if whitener else []
        if cleaned and UNFAMILIAR in cleaned[-1].flags:
            self.left_out["artefact"] += 1
        else:
            self._whitened.append([each.signal for each in cleaned] or list(windows))
            self.trials.kept.append(trial)
            self.trials.run_of.append(run)
        windows.clear()  # the session's list still refers to them


def _typical_covariances(noises: Sequence[_SessionNoise]) -> Matrix:
    """Their mean shape at their geometric mean size, so that one noisy session does not stand for all."""
    counts = [noise.n_trials for noise in noises]
    covariances = np.stack([noise.covariances for noise in noises if noise.covariances is not None])
    sizes = np.trace(covariances[:, 0], axis1=1, axis2=2)
    shape = np.average(covariances / sizes[:, None, None, None], 0, counts)
    return np.asarray(shape * np.exp(np.average(np.log(sizes), 0, counts)))


def collect(recordings: Iterable[Recording], stimuli: Stimuli | None, settings: TrainingSettings) -> Trials:
    """Read `recordings` one at a time. Consecutive ones of one session share a whitener."""
    collector = None
    for recording in recordings:
        header = recording.header
        timing = Timing(settings.delay_ms, settings.onsets).otherwise(Timing.of(header))
        if collector is None:
            may_ignore_reference = settings.preset == "live" and stimuli is None  # for pictures it is not free
            collector = _Collector(_contract(header, timing, stimuli, settings), stimuli, may_ignore_reference)
        if recording.session != collector.session:
            collector.end_session()
        collector.add(recording, timing)
        del recording  # a raw session is gigabytes: let go of it before the next is read
    if collector is None:
        raise InputError("There is nothing to train on. Name a recording.")
    collector.end_session()
    if not collector.trials.kept:
        raise InputError(f"The recordings hold no usable trial. {why_no_trials(collector.left_out, collector.ignored)}")
    for what, counts in (("Ignored markers", collector.ignored), ("Trials left out", collector.left_out)):
        if counts:
            log.info("%s: %s", what, listing(counts))
    return collector.finish()


def _contract(header: Header, timing: Timing, stimuli: Stimuli | None, settings: TrainingSettings) -> Contract:
    """The first recording sets what the model asks of every signal."""
    header = replace(header, auxiliary=Retimer(header, timing, bool).header.auxiliary)
    contract = contract_for(header, settings.preset, pictures=stimuli is not None)
    contract = with_preprocessing(contract, header, settings.preset)
    log.info("Channels used (%d): %s", len(contract.ch_names), ", ".join(contract.ch_names))
    if header.left_out:
        log.info("Channels left out: %s", ", ".join(f"{name} ({why})" for name, why in header.left_out.items()))
    return replace(contract, events=settings.events, timing=timing)


# MERGED: What a model is to learn from its trials: pictures, classes, folders or attention.


MIN_TRIALS = 30
MAX_CLASSES = 500
_PICTURES_IN_A_FOLDER = 3  # with fewer, names such as left/visual are taken for classes


class Labelled(NamedTuple):
    stimuli: Stimuli  # those that were shown
    usable: Tensor  # the trials that show one
    rows: Tensor  # each such trial's row in them


def choose_labelling(trials: Sequence[Trial], has_stimuli: bool, classes: Labelling | None) -> Labelling:
    """`classes` if the user has said; else attention for cued questions; else markers, unless that would be a guess."""
    folders = {label_of(trial, "folders") for trial in trials}
    if classes == "folders" and len(folders) == 1:
        raise InputError(
            f"All pictures are in one folder, {folders.pop()}, so --classes folders gives one class. "
            "Put each class in a folder of its own, or learn the pictures with --stimuli."
        )
    if classes:
        return classes
    if has_stimuli:
        return "markers"
    cued = Counter(label_of(trial, "attention") for trial in trials)
    if cued[ATTENDED] and cued[IGNORED]:
        return "attention"
    markers = {label_of(trial, "markers") for trial in trials}
    if len(folders) > 1 and len(markers) >= _PICTURES_IN_A_FOLDER * len(folders):
        raise InputError(
            f"The markers name {len(markers)} pictures in {len(folders)} folders, such as {min(map(str, markers))}. "
            "Add --classes folders to tell the folders apart, or --stimuli from `cogstream embed` to learn the "
            "pictures. (--classes markers makes each marker a class.)"
        )
    return "markers"


def match(labels: Sequence[str | None], stimuli: Stimuli | None) -> Labelled:
    """Find each trial's label among `stimuli`, or with none make each label a class."""
    counts = Counter(label for label in labels if label is not None)
    if uncued := len(labels) - counts.total():
        log.info("Left out, because they are in no question with a cue: %d trials", uncued)
    stimuli = stimuli or _as_classes(counts)
    unknown = Counter({label: count for label, count in counts.items() if label not in stimuli.rows})
    if 2 * unknown.total() > counts.total():
        raise InputError(
            f"Most markers ({listing(unknown)}) are not ids in the stimulus file ({', '.join(stimuli.ids[:3])}, ...). "
            "Give the stimuli that these recordings show, or name the markers with --events."
        )
    if unknown:
        log.warning("Left out, because they are not ids in the stimulus file: %s", listing(unknown))
    found = {trial: stimuli.rows[label] for trial, label in enumerate(labels) if label in stimuli.rows}
    shown, rows = torch.unique(torch.tensor(list(found.values())), return_inverse=True)
    if len(found) < MIN_TRIALS or len(shown) < 2:
        raise _too_few(counts)
    if len(shown) < len(stimuli):
        stimuli = stimuli.take(shown.tolist())
    return Labelled(stimuli, torch.tensor(list(found)), rows)


def _as_classes(counts: Counter[str]) -> Stimuli:
    fix = "Give --stimuli from `cogstream embed`, or name the classes with --events."
    if not counts:
        raise _too_few(counts)
    if len(counts) > MAX_CLASSES:
        raise InputError(f"There are {len(counts)} distinct markers; a model has up to {MAX_CLASSES} classes. {fix}")
    if 3 * len(counts) > counts.total():
        raise InputError(
            f"{counts.total()} trials of {len(counts)} distinct markers are too few for each to be a class. {fix}"
        )
    return Stimuli.from_classes(sorted(counts))


def _too_few(counts: Counter[str]) -> InputError:
    return InputError(
        f"Training needs {MIN_TRIALS} trials of two or more stimuli, and there are {listing(counts)}. "
        "Record more, or check --events."
    )


# MERGED: Whose recordings these are, and of which day: the groups that validation holds out whole.
#
# `stream.readers.sessions` reads both from BIDS names. Recordings that name neither are one more person, on one day.

Grouping = Literal["run", "session", "subject"]


class People(NamedTuple):
    names: list[str]
    of_trial: Tensor  # for each trial that is learned from, its person's place in `names`

    @classmethod
    def of(cls, trials: Trials, labelled: Labelled) -> "People":
        of_run = np.array([subject_of(run.session) for run in trials.runs])
        names, of_trial = np.unique(of_run[np.take(trials.run_of, labelled.usable.numpy())], return_inverse=True)
        return cls(names.tolist(), torch.from_numpy(of_trial))

    @property
    def are_several(self) -> bool:
        return len(self.names) > 1

    def check_classes(self, labelled: Labelled) -> None:
        """Refuse people whose markers are spelled differently: their classes would tell the people apart."""
        rows = [torch.unique(labelled.rows[self.of_trial == person]).tolist() for person in range(len(self.names))]
        shown = [[labelled.stimuli.ids[row] for row in own] for own in rows]
        for name, own in zip(self.names, shown, strict=True):
            if set(own).isdisjoint(shown[0]):
                raise InputError(
                    f"The recordings of {self.names[0]} have the classes {some(shown[0])}, and those of {name} have "
                    f"{some(own)}. Give the markers the same names, or train on the others first and start from that "
                    "model with --from, which pairs two classes whatever their names."
                )


def grouped(recordings: Iterable[Recording], by: Grouping) -> dict[str, list[Recording]]:
    """The recordings of each run, session or subject, by its name, in the order given."""
    groups: dict[str, list[Recording]] = {}
    for number, recording in enumerate(recordings, 1):
        if by == "subject":
            name = subject_of(recording.session)
        elif by == "session":
            name = recording.session or UNNAMED
        elif recording.header.name in groups:  # objects in memory may share a name
            name = f"{recording.header.name} ({number})"
        else:
            name = recording.header.name
        groups.setdefault(name, []).append(recording)
    return groups
