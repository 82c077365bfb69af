"""Train and test by folds, beside the field's usual baseline.

`fit` is given only a fold's training trials, so nothing in a model is chosen on the trials that test it.
"""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from msgspec import structs
from numpy.typing import NDArray
from sklearn.cluster import KMeans
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import KFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, normalize

from cogstream.decoder import load
from cogstream.decoder.model import UNNAMED
from cogstream.decoder.runtime.settings import Settings
from cogstream.decoder.stimuli import Labelling, Stimuli, as_stimuli, label_of, same_space
from cogstream.stream.errors import InputError
from cogstream.stream.readers import Given, read_recordings
from cogstream.stream.signal import Recording
from cogstream.stream.terminal import track
from cogstream.stream.timing.experiment import Question
from cogstream.stream.timing.retiming import Timing
from cogstream.stream.timing.trials import EpochShape, Trial, TrialCutter
from cogstream.train.audit.design import DesignAudit, Run, check_design
from cogstream.train.evaluation import metrics
from cogstream.train.evaluation.evaluate import check_outputs, mean_auc, summarise
from cogstream.train.evaluation.metrics import Floats
from cogstream.train.evaluation.results import FUSED, LDA, CrossValidation, FoldResult, MeanPerformance, Performance
from cogstream.train.evaluation.trials import Predictions, as_run, examine, own_experts, unwhitened, write_trials
from cogstream.train.fitting import fit
from cogstream.train.presets import TrainingSettings

Grouping = Literal["run", "session", "subject", "time", "concept"]
StimulusFiles = str | Path | Stimuli | Sequence[str | Path | Stimuli]
Mask = NDArray[np.bool_]

N_FOLDS = 5  # by time or by concept: each model then has four fifths of the data
MARGIN_SECONDS = 2.0  # the longest epoch is 1.2 s, and a response may outlast it
MARGIN_EPOCHS = 10  # where times are lost: so many epochs of 1 s overlap at ten stimuli a second
CACHED_BYTES = 2**30  # every fold reads every recording, so samples are kept, within what a laptop can spare
_HOW_TO_GET_FOLDS = {
    "run": "Each file is one run. For a single file, make the folds by `time`.",
    "session": "They are known by BIDS names for files or folders, such as sub-01/ses-02/run1.vhdr.",
    "subject": "They are known by BIDS names for files or folders, such as sub-01/run1.vhdr.",
    "time": "It takes two trials or questions, so check --events.",
    "concept": "It takes trials of four concepts that are in --stimuli.",
}


class _Shown(NamedTuple):
    """A trial, and the place of its recording."""

    run: int
    trial: Trial


def cross_validate(
    recordings: Given | Iterable[Given],
    by: Grouping = "run",
    stimuli: StimulusFiles | None = None,
    *,
    calibrate: float | None = None,
    confidence: float = Settings.confidence,
    trials: str | Path | None = None,
    report: str | Path | None = None,
    **options: Any,
) -> CrossValidation:
    """Hold out each part of the recordings in turn, train on the rest, and test on it.

    Parameters
    ----------
    recordings : path, mne.io.Raw, mne.Epochs, or a list of them
        All are open at once.
    by : {"run", "session", "subject", "time", "concept"}
        What is held out. A run is a file, and sessions and subjects come from BIDS names. `time` makes five folds of
        consecutive trials, with a margin between training and test, and cuts no question. `concept` makes five folds
        of whole concepts, and ranks each trial among the held-out pictures: zero-shot.
    stimuli : path, Stimuli, or a list of them, optional
        The pictures' embeddings. Several files are joined. Without them, each marker is a class.
    calibrate : float, optional
        Above 0, the whitener adapts however far the noise has moved; 0 keeps that of training.
    confidence : float, default 0.95
        The probability at which a question is decided.
    trials : path, optional
        A .tsv or .csv file to write, with a row for each trial.
    report : path, optional
        An .html file to write, with plots and a methods paragraph.
    **options
        Those of `fit`, such as `preset`, `classes`, `picks`, `window_ms`, `experts`, `start`, `events`, `delay_ms`,
        `onsets`, `epochs`, `allow_confounded` and `device`. `seed` also deals the concepts to the folds.

    Returns
    -------
    CrossValidation
        With the fields of `evaluate --cv --json`.
    """
    training, decoding = TrainingSettings.of(options), Settings(calibrate=calibrate, confidence=confidence)
    check_outputs(trials, report)
    if by not in get_args(Grouping):
        raise InputError(f"Cross-validation is by run, session, subject, time or concept, not {by!r:.60}.")
    if by == "concept" and stimuli is None:
        raise InputError("Folds of concepts test on new pictures, so they need embeddings. Give --stimuli.")
    pictures = None if stimuli is None else _joined(stimuli)
    read, shown = _read(recordings, training, pictures)
    splits = _splits(read, shown, by, pictures, training.seed)
    if len(splits) < 2:
        raise InputError(
            f"Cross-validation by {by} needs two folds, and there is {len(splits)}. {_HOW_TO_GET_FOLDS[by]}"
        )
    audit = cache(partial(_audit, read, shown, pictures, by, training.seed))
    # Folds of concepts share no label, so `fit`'s checks of labels and trials would only raise false alarms.
    is_zero_shot = by == "concept" and not training.start and audit("markers")[0].verdict != "confounded"
    options |= {"prior": "none", "validate": False, "allow_confounded": training.allow_confounded or is_zero_shot}
    folds = {}
    for name, (is_training, is_test) in track(splits.items(), "Cross-validating"):
        with _as_fold(name):
            model = fit(_with_only(read, shown, is_training), pictures, **options)
            if is_zero_shot:
                model = replace(model, training={**model.training, "verdict": audit("markers")[0].verdict})
            gallery = _shown_in(pictures, shown, is_test) if pictures and by == "concept" else pictures
            scorer, held_out = load(model, gallery, training.device), _with_only(read, shown, is_test)
            folds[name] = examine(scorer, held_out, decoding, keep_volts=True, refuse_seen=not is_zero_shot)
    margins = [
        {(read[shown[k].run].header.name, shown[k].trial.sample) for k in np.flatnonzero(~is_training & ~is_test)}
        for is_training, is_test in splits.values()
    ]
    design, runs = audit(model.contract.labelling)
    result = _summarise(folds, margins, by, design, training.seed)
    if trials:
        write_trials(Path(trials), (row._replace(fold=name) for name, fold in folds.items() for row in fold.table))
    if report:
        from cogstream.train.report.page import write_report  # matplotlib is slow to import

        write_report(Path(report), result, list(folds.values()), design, runs)
    return result


def _joined(given: StimulusFiles) -> Stimuli:
    """The stimuli of one file or several, with the modalities that all have."""
    is_list = isinstance(given, Sequence) and not isinstance(given, str | os.PathLike) and len(given) > 0
    first, *others = parts = [as_stimuli(each, "stimuli") for each in (given if is_list else [given])]  # type: ignore[union-attr]
    modalities = [name for name in first.targets if all(name in other.targets for other in others)]
    try:
        if not all(same_space(m, first.sources.get(m), other.sources.get(m)) for m in modalities for other in others):
            raise InputError("they come from different networks")
        targets = {name: np.concatenate([part.targets[name] for part in parts]) for name in modalities}
        ids, concepts = [id_ for part in parts for id_ in part.ids], [name for part in parts for name in part.concepts]
        return Stimuli(ids, concepts, targets, first.sources)
    except ValueError as error:
        raise InputError(f"The stimulus files cannot be joined: {error}. Embed all the pictures alike.") from error


def _read(
    recordings: Given | Iterable[Given], settings: TrainingSettings, stimuli: Stimuli | None
) -> tuple[list[Recording], list[_Shown]]:
    """The recordings, each with a name of its own and with its markers retimed, and all their trials in order."""
    read, shown, n_bytes = list[Recording](), list[_Shown](), 0
    events, delay_ms, onsets = settings.events, settings.delay_ms, settings.onsets
    for run, recording in enumerate(
        read_recordings(recordings, "train", events=events, delay_ms=delay_ms, onsets=onsets)
    ):
        header = recording.header
        if any(other.header.name == header.name for other in read):  # as objects in memory may
            header = replace(header, name=f"{header.name} ({run + 1})")
        n_bytes += 8 * recording.n_samples * len(header.ch_names)
        read.append(
            replace(recording, header=header, read=cache(recording.read) if n_bytes <= CACHED_BYTES else recording.read)
        )
        cuts = TrialCutter(events, stimuli.rows if stimuli else ()).read(read[-1], EpochShape([0], 0, [1]), Timing())
        found = [cut.trial for cut in cuts if not isinstance(cut, Question)]
        shown += [_Shown(run, trial) for trial in sorted(found, key=lambda trial: trial.number)]
    return read, shown


def _splits(
    recordings: Sequence[Recording], shown: Sequence[_Shown], by: Grouping, stimuli: Stimuli | None, seed: int
) -> dict[str, tuple[Mask, Mask]]:
    """For each fold by name, which of the trials train its model and which test it."""
    if by == "time":
        asked = [trial.question if trial.question and trial.question.cue else trial for _, trial in shown]
        units = np.cumsum([this is not last for last, this in zip([None, *asked], asked, strict=False)])
        tests = _dealt(units, np.unique(units), least=1)
        return {f"part {k}": (_far_from(test, recordings, shown), test) for k, test in enumerate(tests, 1)}
    if by == "concept" and stimuli:
        concept_of = stimuli.concept_of
        concepts = np.array([concept_of.get(label_of(trial, "markers", concept_of) or "", "") for _, trial in shown])
        tests = _dealt(concepts, np.random.default_rng(seed).permutation(np.setdiff1d(concepts, [""])), least=2)
        return {f"concepts {k}": (~test, test) for k, test in enumerate(tests, 1)}
    names = [each.header.name if by == "run" else getattr(each, by) or UNNAMED for each in recordings]
    groups = np.array([names[run] for run, _ in shown])
    return {name: (groups != name, groups == name) for name in dict.fromkeys(groups.tolist())}


def _dealt(groups: NDArray[Any], order: NDArray[Any], least: int) -> list[Mask]:
    """The test trials of up to `N_FOLDS` folds, which each take `least` or more of the `groups`, in this `order`."""
    n_folds = min(N_FOLDS, len(order) // least)
    return [np.isin(groups, order[test]) for _, test in KFold(n_folds).split(order)] if n_folds > 1 else []


def _far_from(is_test: Mask, recordings: Sequence[Recording], shown: Sequence[_Shown]) -> Mask:
    """The trials that lie beyond the margin on either side of the test trials, which are consecutive."""
    runs, is_far = np.array([run for run, _ in shown]), ~is_test
    for run in np.unique(runs[is_test]):
        if recordings[run].header.span:
            times, margin = np.arange(len(shown), dtype=float), float(MARGIN_EPOCHS)
        else:
            times, margin = np.array([trial.onset for _, trial in shown]), MARGIN_SECONDS
        tested = times[is_test & (runs == run)]
        is_far &= (runs != run) | (times < tested.min() - margin) | (times > tested.max() + margin)
    return is_far


def _with_only(recordings: Sequence[Recording], shown: Sequence[_Shown], is_kept: Mask) -> Iterator[Recording]:
    """The recordings that have some of these trials, without the markers of their other trials."""
    left_out = {(run, trial.sample) for (run, trial), kept in zip(shown, is_kept, strict=True) if not kept}
    for run in sorted({run for (run, _), kept in zip(shown, is_kept, strict=True) if kept}):
        events = recordings[run].events
        kept_events = [e for e in events if (run, e.sample) not in left_out or e.text.startswith("cogstream/")]
        yield replace(recordings[run], events=kept_events)


def _shown_in(stimuli: Stimuli, shown: Sequence[_Shown], is_test: Mask) -> Stimuli:
    ids = {label_of(shown[k].trial, "markers", stimuli.rows) for k in np.flatnonzero(is_test).tolist()}
    return stimuli.take([row for id_, row in stimuli.rows.items() if id_ in ids])


@contextmanager
def _as_fold(name: str) -> Iterator[None]:
    """Name the fold in an error, and hold back the lines that `fit` would repeat for each fold."""
    log = logging.getLogger("cogstream.train")
    level = log.level
    log.setLevel(max(log.getEffectiveLevel(), logging.WARNING))
    try:
        yield
    except InputError as error:
        raise InputError(f"With {name} held out: {error}") from error
    finally:
        log.setLevel(level)


def _audit(
    recordings: Sequence[Recording],
    shown: Sequence[_Shown],
    stimuli: Stimuli | None,
    by: Grouping,
    seed: int,
    labelling: Labelling,
) -> tuple[DesignAudit, list[Run]]:
    """The design of all the recordings together, and their runs. Runs that are each sound may still share an order.

    That a picture is in only one recording cannot help a model that never saw it, unless similar pictures are there
    too. So if that is the only fault under folds of concepts, the check is repeated on clusters of embeddings.
    """
    concept_of = stimuli.concept_of if stimuli else {}
    runs = [
        as_run(recording, [trial for run, trial in shown if run == number], labelling, concept_of)
        for number, recording in enumerate(recordings)
    ]
    design = check_design(runs, seed, concept_of)
    if by == "concept" and stimuli and design.failed and all(c.name.endswith("against run") for c in design.failed):
        embeddings = np.hstack([normalize(rows - rows.mean(axis=0)) for rows in stimuli.targets.values()])
        clusters = KMeans(min(8, len(stimuli)), random_state=0).fit_predict(embeddings)
        of_kinds = []
        for run in runs:  # each concept counts once, where it was first shown
            pairs = [(time, id_) for time, id_ in zip(run.times, run.labels, strict=True) if id_ in concept_of]
            first = {
                concept_of[id_]: (time, str(clusters[stimuli.rows[id_]])) for time, id_ in reversed(pairs)
            }.values()
            of_kinds.append(run._replace(times=[time for time, _ in first], labels=[kind for _, kind in first]))
        design = check_design(of_kinds, seed)
        renamed = tuple(replace(each, name=each.name.replace("labels", "kinds of picture")) for each in design.checks)
        design = replace(design, checks=renamed)
    return design, runs


def _summarise(
    folds: Mapping[str, Predictions], margins: Sequence[set[tuple[str, int]]], by: str, design: DesignAudit, seed: int
) -> CrossValidation:
    tests, scores = list(folds.values()), []
    for fold, margin in zip(tests, margins, strict=True):
        batches = [(scorer, fold.pooled(-1, sets)) for scorer, sets in fold.batches(fold.singles)]
        by_method = [{FUSED: each.fused} | own_experts(scorer, -1, each.features) for scorer, each in batches]
        scores.append({name: np.concatenate([each[name] for each in by_method]) for name in by_method[0]})
        if (baseline := _lda_scores(fold, [other for other in tests if other is not fold], margin)) is not None:
            scores[-1][LDA] = baseline
    methods = [name for name in scores[0] if all(name in each for each in scores)]
    tested = {name: _performance(tests, [each[name] for each in scores], seed) for name in methods}
    means = {name: mean for name, (_, mean) in tested.items()}
    results = [
        FoldResult(name, tested[FUSED][0][k], tested[LDA][0][k] if LDA in tested else None, summarise([fold], design))
        for k, (name, fold) in enumerate(folds.items())
    ]
    return CrossValidation(
        **structs.asdict(summarise(tests, design, seed)),
        by=by,
        folds=results,
        mean=means.pop(FUSED),
        lda=means.pop(LDA, None),
        experts=means,
        advice=list(design.advice),
    )


def _performance(
    folds: Sequence[Predictions], scores: Sequence[Floats], seed: int
) -> tuple[list[Performance], MeanPerformance]:
    """One method on each fold's single trials, and its means. A fold that shows one stimulus only has no AUC."""
    ranked = [fold.ranked(own) for fold, own in zip(folds, scores, strict=True)]
    hits = [(fold.ranks(fold.singles, own) == 1, fold.truth) for fold, own in zip(folds, scores, strict=True)]
    top1, balanced = [metrics.proportion(*each) for each in hits], [metrics.balanced_estimate(*each) for each in hits]
    by_fold = [
        Performance(each.auc() if each.is_defined else None, top1[k].value, balanced[k].value)
        for k, each in enumerate(ranked)
    ]
    auc = mean_auc(ranked)
    p = metrics.p_value([each for each in ranked if each.is_defined], seed) if auc else None
    return by_fold, MeanPerformance(auc, metrics.mean_of_folds(top1), metrics.mean_of_folds(balanced), p)


def _lda_scores(fold: Predictions, others: Sequence[Predictions], margin: set[tuple[str, int]]) -> Floats | None:
    """Train the baseline on the trials of the `others`, and score those of `fold`: (n, its gallery).

    It reads the final window before whitening, on the channels that the experts read, and learns from no artefact. It
    has a class for each stimulus, so there is no result unless it has two trials of each that `fold` shows.
    """
    gallery = fold.scorer.gallery
    trials = [
        each
        for other in others
        for each in other.scored
        if each.windows[-1].familiar and (other.runs[each.run].name, each.trial.sample) not in margin
    ]
    rows = {id_: row for row, id_ in enumerate(gallery.ids)}
    labels = np.array([rows.get(each.scorer.gallery.ids[each.truth], -1) for each in trials], int)
    classes = np.flatnonzero(np.bincount(labels[labels >= 0]) >= 2)
    if not 2 <= len(classes) <= 500 or not np.isin(fold.truth, classes).all():  # a covariance for each class is slow
        return None
    usable = np.flatnonzero(np.isin(labels, classes))
    ch_names, epochs = unwhitened([*(trials[k] for k in usable), *fold.scored], only_read=True)
    if not ch_names:
        return None
    lda = shrinkage_lda(fold.scorer.model.contract.sfreq).fit(epochs[: len(usable)], labels[usable])
    decisions = lda.decision_function(epochs[len(usable) :])
    decisions = np.stack([-decisions, decisions], axis=1) if len(classes) == 2 else decisions
    scores = np.repeat(decisions.min(axis=1, keepdims=True) - 1, len(gallery), axis=1)  # what it never learned is last
    scores[:, classes] = decisions
    return np.asarray(scores)


def shrinkage_lda(sfreq: float) -> Pipeline:
    """The usual baseline for evoked responses: shrinkage LDA on mean amplitudes (Blankertz et al., 2011).

    It is a scikit-learn classifier of epochs, (n_trials, n_channels, n_times) at `sfreq` Hz, with nothing to tune.
    """
    amplitudes = FunctionTransformer(_mean_amplitudes, kw_args={"sfreq": sfreq})
    return make_pipeline(amplitudes, LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto"))


def _mean_amplitudes(epochs: Floats, sfreq: float) -> Floats:
    """Each channel's mean over successive stretches of 40 ms: (trials, channels × stretches)."""
    n_trials, n_channels, n_times = epochs.shape
    length = min(max(round(0.04 * sfreq), 1), n_times)
    stretches = epochs[..., : n_times // length * length].reshape(n_trials, n_channels, -1, length)
    return np.asarray(stretches.mean(axis=-1, dtype=np.float64).reshape(n_trials, -1))
