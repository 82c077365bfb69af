"""Training recordings as whitened, labelled trials. They are cut and preprocessed by the same code as live ones."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cogstream.decoder.model import POOLED, subject_of
from cogstream.decoder.preprocessing.contract import Contract, timing_for
from cogstream.decoder.preprocessing.filters import Resampler, Signal
from cogstream.decoder.preprocessing.leakage import Prints, excerpt_of, fingerprints_of
from cogstream.decoder.preprocessing.repair import UNFAMILIAR, Whitener
from cogstream.decoder.preprocessing.whitening import Matrix, live_channels, plain_covariance, robust_covariance
from cogstream.decoder.runtime.tensors import subsample
from cogstream.decoder.stimuli import ATTENDED, IGNORED, Labelling, Stimuli, label_of
from cogstream.stream.channels import some
from cogstream.stream.errors import InputError
from cogstream.stream.signal import Recording
from cogstream.stream.terminal import listing, track
from cogstream.stream.timing.epocher import Drop, Epoch
from cogstream.stream.timing.retiming import Timing
from cogstream.stream.timing.trials import Trial, TrialCutter, why_no_trials
from cogstream.train.channels import dead_channels, marker_columns, without_channels, without_reference
from cogstream.train.presets import TrainingSettings, first_contract

log = logging.getLogger(__name__)

MIN_TRIALS = 30  # six folds of five
MAX_CLASSES = 500  # each class has a template, so the time of an answer grows with them


class Shown(NamedTuple):
    """Every stimulus of one recording in order, whether or not its trial could be used."""

    name: str
    session: str | None
    ordered: bool
    trials: list[Trial]


@dataclass(frozen=True)
class Dataset:
    """What the estimators are fitted on, and what a model keeps of its recordings."""

    contract: Contract
    windows: list[Tensor]  # for each window, whitened epochs: (trials, picks, times)
    stimuli: Stimuli  # the classes or pictures that were shown
    labels: Tensor  # each trial's row in `stimuli`
    runs: Tensor  # each trial's place in `recordings`
    recordings: list[Shown]
    covariances: dict[str, Matrix]  # the rest is as in `Model`
    plain_covariances: dict[str, Matrix]
    levels: tuple[float, ...]
    fingerprints: Prints
    simulated: bool

    @property
    def people(self) -> list[str]:
        """Whose trials they are, by BIDS names. Recordings that name nobody are one more person."""
        return sorted({subject_of(self.recordings[run].session) for run in self.runs.unique().tolist()})  # type: ignore[no-untyped-call]

    @property
    def person_of(self) -> Tensor:
        """Each trial's place in `people`."""
        places = {name: place for place, name in enumerate(self.people)}
        return torch.tensor([places.get(subject_of(run.session), -1) for run in self.recordings])[self.runs]

    def describe(self) -> dict[str, Any]:
        """What a model notes of it."""
        names = [Path(run.session or "", Path(run.name).name).as_posix() for run in self.recordings]
        return {"recordings": names, "people": self.people, "trials": len(self.labels), "simulated": self.simulated}


def read_dataset(
    recordings: Iterable[Recording], stimuli: Stimuli | None, settings: TrainingSettings, inherited: Timing
) -> Dataset:
    """Cut, whiten and label `recordings`, reading one at a time. Consecutive ones of one session share a whitener.

    A recording's markers get the timing of the `settings`, or else its own, or else the `inherited` one.
    """
    collector = None
    for recording in recordings:
        timing = timing_for(recording.header, Timing(settings.delay_ms, settings.onsets), inherited)
        collector = collector or _Collector(first_contract(recording.header, timing, settings, bool(stimuli)), stimuli)
        collector.add(recording, timing)
        del recording  # a raw session is gigabytes: let go of it before the next is read
    if collector is None:
        raise InputError("There is nothing to train on. Name a recording.")
    dataset = collector.finish(settings.classes)
    if len(dataset.people) > 1:
        log.info("People (%d): %s", len(dataset.people), ", ".join(dataset.people))
    if stimuli is None and not settings.allow_confounded:
        _check_shared_classes(dataset)
    return dataset


class _Session(NamedTuple):
    """One session's usable trials, whitened by its own noise."""

    name: str
    trials: list[tuple[Trial, int]]  # each with its recording's number
    windows: list[Signal]
    fingerprints: Prints
    levels: tuple[float, ...]
    covariances: Matrix | None  # (2, channels, channels): shrunk, then plain. None for files that came whitened


class _Collector:
    def __init__(self, contract: Contract, stimuli: Stimuli | None) -> None:
        self._contract, self._stimuli = contract, stimuli
        self._recordings: list[Shown] = []
        self._sessions: list[_Session] = []
        self._trials: list[tuple[Trial, int]] = []  # of the session that is being read
        self._resampled = defaultdict[int, bytearray](bytearray)  # their epochs by window; a list would need a copy
        self._first_seen: dict[bytes, int] = {}  # the recording of each fingerprint
        self._left_out, self._ignored = Counter[str](), Counter[str]()
        self._simulated = False

    def add(self, recording: Recording, timing: Timing) -> None:
        header, run = recording.header, len(self._recordings)
        if self._recordings and recording.session != self._recordings[-1].session:
            self._end_session()
        if header.preprocessed != self._contract.preprocessed:
            raise InputError(f"{header.name} is not preprocessed as the files before it are. Train on one form.")
        resampler = Resampler(self._contract, header)
        cutter = TrialCutter(self._contract.events, self._stimuli.rows if self._stimuli else {})
        windows, opened = defaultdict[int, list[Signal]](list), list[Trial]()
        n_cuts = len(recording.events) * len(resampler.shape.lengths)
        for cut in track(cutter.read(recording, resampler.shape, timing), header.name, n_cuts):
            if isinstance(cut, Drop):
                self._left_out[cut.reason] += 1
                opened.append(cut.trial)
            elif isinstance(cut, Epoch):
                windows[cut.trial.number].append(resampler.resample(cut.window, cut.samples))
                if cut.final:
                    self._trials.append((cut.trial, run))
                    for window, epoch in enumerate(windows.pop(cut.trial.number)):
                        self._resampled[window] += epoch.tobytes()
                    opened.append(cut.trial)
        opened.sort(key=lambda trial: trial.number)
        self._recordings.append(Shown(header.name, recording.session, recording.ordered, opened))
        self._simulated |= header.simulated
        self._ignored += cutter.experiment.session.ignored

    def finish(self, classes: Labelling | None) -> Dataset:
        self._end_session()
        sessions = self._sessions
        kept = [each for session in sessions for each in session.trials]
        if not kept:
            raise InputError(f"The recordings hold no usable trial. {why_no_trials(self._left_out, self._ignored)}")
        log.info("Channels used (%d): %s", len(self._contract.ch_names), ", ".join(self._contract.ch_names))
        for what, counts in (("Ignored markers", self._ignored), ("Trials left out", self._left_out)):
            if counts:
                log.info("%s: %s", what, listing(counts))

        labelling = choose_labelling([trial for trial, _ in kept], self._stimuli is not None, classes)
        known = self._stimuli.rows if self._stimuli else ()
        stimuli, usable, labels = match([label_of(trial, labelling, known) for trial, _ in kept], self._stimuli)
        windows = [torch.from_numpy(np.concatenate(each)) for each in zip(*(s.windows for s in sessions), strict=True)]
        covariances = {} if self._contract.preprocessed else _covariances_by_name(sessions)
        people = {subject_of(session.name) for session in sessions}
        return Dataset(
            contract=replace(
                self._contract, labelling=labelling, learns_new_people=len(people) > 1 and POOLED not in people
            ),
            windows=windows if len(usable) == len(kept) else [eeg[usable] for eeg in windows],
            stimuli=stimuli,
            labels=labels,
            runs=torch.tensor([run for _, run in kept])[usable],
            recordings=self._recordings,
            covariances={name: both[0] for name, both in covariances.items()},
            plain_covariances={name: both[1] for name, both in covariances.items()},
            levels=tuple(np.median([session.levels for session in sessions], axis=0).tolist()),
            fingerprints=np.concatenate([session.fingerprints for session in sessions]),
            simulated=self._simulated,
        )

    def _end_session(self) -> None:
        """Fit the session's whitener, and keep its trials whitened."""
        if not self._trials:
            return
        trials, self._trials = self._trials, []
        windows = [
            np.frombuffer(self._resampled.pop(window), np.float32).reshape(len(trials), -1, self._contract.n_times(ms))
            for window, ms in enumerate(self._contract.windows_ms)
        ]
        name = self._recordings[-1].session or POOLED
        if self._contract.preprocessed:
            levels = tuple(float(np.median(np.square(subsample(w, at_most=1000)).sum(axis=-1))) for w in windows)
            self._sessions.append(
                _Session(name, trials, windows, self._fingerprints(trials, windows[-1]), levels, None)
            )
            return

        windows = self._without_marker_columns([trial for trial, _ in trials], windows)
        fingerprints, covariance = self._fingerprints(trials, windows[-1]), robust_covariance(windows[-1])
        is_live = self._live_channels(covariance)
        covariance *= np.outer(is_live, is_live)
        if self._contract.follows_noise and not self._stimuli and not self._sessions:  # for pictures it is not free
            markers = [trial.marker.id if trial.marker else "" for trial, _ in subsample(trials, at_most=1000)]
            self._contract = without_reference(
                self._contract, covariance, subsample(windows[-1], at_most=1000), markers
            )
        levels = tuple(Whitener(self._contract, covariance).level(subsample(w, at_most=1000)) for w in windows)
        covariances = np.stack(
            [covariance, robust_covariance(windows[-1], plain_covariance) * np.outer(is_live, is_live)]
        )

        whitener = Whitener(self._contract, covariance, levels)
        whitened = [[whitener(window, epoch) for epoch in epochs] for window, epochs in enumerate(windows)]
        rows = [row for row, each in enumerate(whitened[-1]) if UNFAMILIAR not in each.flags]
        self._left_out += Counter(artefact=len(trials) - len(rows))
        if rows:
            windows = [np.stack([each[row].signal for row in rows]) for each in whitened]
            self._sessions.append(
                _Session(name, [trials[row] for row in rows], windows, fingerprints, levels, covariances)
            )

    def _live_channels(self, covariance: Matrix) -> NDArray[np.bool_]:
        """Which channels have a signal. The others are named."""
        is_live, name = live_channels(covariance) & ~dead_channels(covariance), self._recordings[-1].name
        if not is_live.any():
            raise InputError(f"Every channel of {name} is flat. Leave it out.")
        if dead := [channel for channel, lives in zip(self._contract.ch_names, is_live, strict=True) if not lives]:
            log.warning("Flat in %s, and so not used there: %s", name, some(dead))
        return np.asarray(is_live)

    def _without_marker_columns(self, trials: Sequence[Trial], windows: list[Signal]) -> list[Signal]:
        """Leave out the columns that give the labels away, unless an earlier session has been whitened with them."""
        columns = marker_columns(windows[-1], trials, self._contract.sfreq)
        if not columns:
            return windows
        names = some([self._contract.ch_names[column] for column in columns])
        why = "alone gives the labels away as no electrode could, so it seems to carry the markers"
        if self._sessions:
            raise InputError(f"In {self._recordings[-1].name}, {names} {why}. Leave it out with --picks.")
        log.warning("%s %s. It is not used.", names, why)
        self._contract = without_channels(self._contract, columns)
        return [np.delete(window, columns, axis=1) for window in windows]

    def _fingerprints(self, trials: Sequence[tuple[Trial, int]], finals: Signal) -> Prints:
        """Refuse a recording whose trials an earlier one had: they would be held out and trained on at once."""
        excerpts = [
            excerpt_of(epoch, self._contract, trial.marker) for (trial, _), epoch in zip(trials, finals, strict=True)
        ]
        prints = fingerprints_of(excerpts, self._contract)
        for (_, run), row in zip(trials, prints, strict=True):
            first = self._first_seen.setdefault(row[:-1].tobytes(), run)
            if first != run and np.count_nonzero(row) > len(row) // 4:
                again, before = self._recordings[run].name, self._recordings[first].name
                raise InputError(
                    f"{again} holds the same trials as {before}, so it is given twice. Give each recording once."
                )
        return prints


def _covariances_by_name(sessions: Sequence[_Session]) -> dict[str, Matrix]:
    """Each session's covariances, and as `POOLED` those for any other signal.

    Files that name no session are the user's own, so if there are any, they stand for a new signal.
    """
    by_name = {}
    for name in dict.fromkeys([*(session.name for session in sessions), POOLED]):
        alike = [session for session in sessions if session.name == name] or sessions
        by_name[name] = _typical(np.stack([each.covariances for each in alike if each.covariances is not None]))
    return by_name


def _typical(covariances: Matrix) -> Matrix:
    """Of (sessions, 2, channels, channels): the mean correlations at each channel's median gain.

    So a session with odd gains, or a loud electrode, does not stand for all.
    """
    gains = np.sqrt(np.diagonal(covariances[:, :1], axis1=2, axis2=3))
    has_signal = np.stack([live_channels(each) for each in covariances[:, 0]])[:, None]
    typical = np.nanmedian(np.where(has_signal | ~has_signal.any(axis=0), gains, np.nan), axis=0)
    factors = np.divide(typical, gains, out=np.zeros_like(gains), where=has_signal) / np.sqrt(
        has_signal.sum(axis=0).clip(1)
    )
    return np.asarray((covariances * factors[..., None] * factors[..., None, :]).sum(axis=0))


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
    if len(folders) > 1 and len(markers) >= 3 * len(folders):  # with fewer to a folder, left/visual is a class's name
        raise InputError(
            f"The markers name {len(markers)} pictures in {len(folders)} folders, such as {min(map(str, markers))}. "
            "Add --classes folders to tell the folders apart, or --stimuli from `cogstream embed` to learn the "
            "pictures. (--classes markers makes each marker a class.)"
        )
    return "markers"


def match(labels: Sequence[str | None], stimuli: Stimuli | None) -> tuple[Stimuli, Tensor, Tensor]:
    """Find each trial's label among `stimuli`, or with none make each label a class.

    Returns the stimuli that were shown, the numbers of the trials that show one, and each such trial's row in them.
    """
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
    return stimuli.take(shown.tolist()) if len(shown) < len(stimuli) else stimuli, torch.tensor(list(found)), rows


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


def _check_shared_classes(dataset: Dataset) -> None:
    """Refuse people whose markers are spelled differently: their classes would tell the people apart."""
    people, person_of = dataset.people, dataset.person_of
    rows = [torch.unique(dataset.labels[person_of == person]).tolist() for person in range(len(people))]
    shown = [[dataset.stimuli.ids[row] for row in own] for own in rows]
    for name, own in zip(people, shown, strict=True):
        if set(own).isdisjoint(shown[0]):
            raise InputError(
                f"The recordings of {people[0]} have the classes {some(shown[0])}, and those of {name} have "
                f"{some(own)}. Give the markers the same names, or train on the others first and start from that "
                "model with --from, which pairs two classes whatever their names."
            )
