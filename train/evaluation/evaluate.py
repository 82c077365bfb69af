"""A model's accuracy on recordings that it has not seen, and the one way from a table of trials to a result."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs

from cogstream.decoder import load
from cogstream.decoder.model import Model
from cogstream.decoder.pictures.renderer import PictureFolder
from cogstream.decoder.pictures.settings import PictureSettings
from cogstream.decoder.preprocessing.filters import Resampler
from cogstream.decoder.runtime.settings import Settings, refuse_unknown
from cogstream.decoder.stimuli import Stimuli
from cogstream.stream.errors import InputError
from cogstream.stream.readers import Given, read_recordings
from cogstream.train.audit import Sample, audit_sample
from cogstream.train.audit.classifiers import NetworkSettings, choose
from cogstream.train.audit.design import DesignAudit, check_design
from cogstream.train.evaluation import metrics, reconstruction
from cogstream.train.evaluation.metrics import Floats, RankedScores, Rows
from cogstream.train.evaluation.questions import summarise_questions
from cogstream.train.evaluation.results import (
    ANY_EXPERT,
    FUSED,
    Accuracy,
    Calibration,
    ConceptAccuracy,
    ConceptLevel,
    Estimate,
    Evaluation,
)
from cogstream.train.evaluation.trials import (
    Judged,
    Predictions,
    Sets,
    check_trials_path,
    examine,
    own_experts,
    unscored,
    write_trials,
)
from cogstream.train.report.text import check_report_path

REPETITIONS = (1, 2, 4, 8, 20, 80)  # THINGS-EEG2 has 4 of a training picture, 20 of a test picture a session, 80 in all


def evaluate(
    model: str | Path | Model,
    recordings: Given | Iterable[Given],
    gallery: str | Path | Stimuli | None = None,
    *,
    experts: object = None,
    device: str | None = None,
    trials: str | Path | None = None,
    report: str | Path | None = None,
    images: str | Path | None = None,
    pictures: str | Path | None = None,
    generator: PictureSettings | None = None,
    networks: str | Path | None = None,
    split: str = "test",
    channels: str | None = None,
    eeg: str | None = None,
    markers: str | None = None,
    **options: Any,
) -> Evaluation:
    """Test a model on recordings that it has not seen. They are decoded as they would be live.

    Parameters
    ----------
    model : path or Model
        A model file, or what `fit` returns.
    recordings : path, mne.io.Raw, mne.Epochs, or a list of them
        Trials that the model trained on are refused.
    gallery : path or Stimuli, optional
        The pictures to rank. By default, those of training.
    experts : list, optional
        The code of your own experts, as it was given to `fit`. Each gets a row.
    device : str, optional
        cpu, cuda, cuda:N or mps. By default, a GPU for large networks.
    trials : path, optional
        A .tsv or .csv file to write, with a row for each trial.
    report : path, optional
        An .html file to write, with plots, the confound audit and a methods paragraph.
    images : path, optional
        The folder of the test pictures, as given to `embed`. The report then shows maps on them.
    pictures : path, optional
        An empty folder. A picture is generated into it for each test stimulus, and scored against `images`.
    generator : PictureSettings, optional
        How those are generated.
    networks : path, optional
        A folder with the weights of the networks that score them. By default they are downloaded.
    split, channels, eeg, markers : str, optional
        How files are read, as in `read_recordings`.
    events : str, optional
        A regular expression for the markers that are stimuli. By default, the model's.
    delay_ms : float, optional
        The display's lag. By default the recording's, or else the model's.
    onsets : str, optional
        The trigger or photodiode channel whose edges give the markers their times.
    calibrate : float, optional
        Above 0, the whitener adapts however far the noise has moved; 0 keeps that of training.
    confidence : float, default 0.95
        The probability at which a question is decided.

    Returns
    -------
    Evaluation
        With the fields of `evaluate --json`.
    """
    refuse_unknown(options, ("events", "delay_ms", "onsets", "calibrate", "confidence"))
    check_outputs(trials, report)
    if pictures and not images:
        raise InputError("Pictures are scored against the stimuli. Give their folder with --images.")
    settings, scorer = Settings(**options), load(model, gallery, device, experts=experts)
    contract = scorer.model.contract
    events, check = settings.events_for(contract.events), partial(Resampler, contract)
    read = read_recordings(recordings, split, channels, eeg=eeg, markers=markers, events=events, check=check)
    sample = Sample(events, None if scorer.model.has_classes else scorer.gallery, contract.labelling)
    predictions = examine(scorer, read, settings, keep_volts=bool(report), then=sample.add if report else None)
    design = check_design(predictions.runs, concepts=scorer.gallery.concept_of)
    result = summarise([predictions], design)
    if trials:
        write_trials(Path(trials), predictions.table)
    shown, pairs = reconstruction.shown_files(predictions, Path(images)) if images else {}, list[tuple[Path, Path]]()
    if pictures:
        folder = PictureFolder(Path(pictures), scorer.model, generator or PictureSettings(device=device))
        pairs, scores = reconstruction.reconstruct(predictions, folder, shown, Path(networks) if networks else None)
        result = structs.replace(result, pictures=scores)
    if report:
        from cogstream.train.report.page import write_report  # matplotlib is slow to import

        audit = audit_sample(sample, choose("knn,svm", NetworkSettings()))  # the MLP would outlast the evaluation
        files = {name: Path(f) for name, f in [("model", model), ("gallery", gallery)] if isinstance(f, str | Path)}
        write_report(Path(report), result, [predictions], design, predictions.runs, audit, files, shown, pairs)
    return result


def check_outputs(trials: str | Path | None, report: str | Path | None) -> None:
    """Refuse, before the long work, names of files that cannot be written."""
    if trials is not None:
        check_trials_path(trials)
    if report is not None:
        check_report_path(report)


def summarise(folds: Sequence[Predictions], design: DesignAudit, seed: int = 0) -> Evaluation:
    """The result of one test, or the means over several `folds`. `design` is the audit of their recordings."""
    model, size = folds[0].scorer.model, max(len(fold.scorer.gallery) for fold in folds)
    is_pictures = not model.has_classes  # trials of one class are not repetitions of one stimulus
    showings = [len(trials) for fold in folds for trials in metrics.groups_of(fold.truth)]
    most = int(np.median(showings)) if is_pictures else 1
    accuracy, calibration = list[Accuracy](), list[Calibration]()
    for window, window_ms in enumerate(model.contract.windows_ms):
        for k in [*(k for k in REPETITIONS if k < most), most]:
            sets = [metrics.groups_of(f.truth) if 1 < k == most else metrics.disjoint_sets(f.truth, k) for f in folds]
            answers = [_answers(fold, window, each) for fold, each in zip(folds, sets, strict=True) if len(each)]
            experts = [name for name in answers[0].ranks if all(name in each.ranks for each in answers)]
            accuracy += [_accuracy(answers, window_ms, k, expert, is_pictures) for expert in experts]
            calibration.append(_calibration(answers, window_ms, k))
    single = next(row for row in reversed(accuracy) if (row.repetitions, row.expert) == (1, FUSED))
    finals = [[each.windows[-1].judged for each in fold.scored] for fold in folds]
    ranked = [fold.ranked_scores for fold in folds if fold.ranked_scores.is_defined]
    seen = [_seen_in_training(fold) for fold in folds if is_pictures]
    verdicts, subjects = {f.scorer.model.training["verdict"] for f in folds}, set().union(*(f.subjects for f in folds))
    simulated = any(fold.simulated for fold in folds)
    return Evaluation(
        top1=single.top1,
        top5=single.top5,
        pairwise=single.pairwise,
        auc=mean_auc(ranked),
        p=metrics.p_value(ranked, seed) if ranked else None,
        balanced_accuracy=float(np.mean(list(map(_balanced_accuracy, folds, finals)))),
        chance=float(np.mean(list(map(_chance, folds, finals)))),
        trials=sum(showings),
        gallery=size,
        unscored=dict(unscored(folds)),
        unfamiliar=sum(not each.windows[-1].familiar for fold in folds for each in fold.scored),
        repaired=dict(sum((fold.repaired for fold in folds), Counter[str]()).most_common()),
        seen_stimuli=len(set().union(*(ids for ids, _ in seen))),
        seen_concepts=len(set().union(*(concepts for _, concepts in seen))),
        preset=model.training["preset"],
        verdict=min(verdicts),  # confounded comes before inconclusive, and that before sound
        test_verdict=design.verdict,
        test_advice=list(design.advice),
        simulated=simulated,
        subject=subjects.pop() if len(subjects) == 1 else None,
        things=len(folds) == 1 and folds[0].things and not simulated and size == 200,
        accuracy=accuracy,
        calibration=calibration,
        warnings=list({subject: text for fold in folds for subject, text in fold.warnings.items()}.values()),
        concept_level=_concept_level(folds),
        by_concept=_by_concept(folds),
        questions=summarise_questions([each for f in folds for each in f.questions], folds[0].settings.confidence),
    )


def mean_auc(folds: Iterable[RankedScores]) -> Estimate | None:
    """The mean AUC of those `folds` that show two stimuli or more."""
    estimates = [fold.estimate() for fold in folds if fold.is_defined]
    return metrics.mean_of_folds(estimates) if estimates else None


def _mean_share(values: Sequence[Any], stimuli: Sequence[Rows]) -> Estimate:
    """The mean over the folds of the mean of each one's answers' `values`."""
    return metrics.mean_of_folds(list(map(metrics.proportion, values, stimuli)))


class _Answers(NamedTuple):
    """One fold's answers from one window and one number of repetitions."""

    truth: Rows
    judged: list[Judged]
    ranks: dict[str, Rows]  # the truth's, for the fusion, each of several modalities, and each of the user's experts
    margins: dict[str, Floats]  # in a gallery of two, by how much the second leads


def _answers(fold: Predictions, window: int, sets: Sets) -> _Answers:
    judged, ranks, margins = list[Judged](), defaultdict[str, list[int]](list), defaultdict[str, list[float]](list)
    modalities = fold.scorer.modalities if len(fold.scorer.modalities) > 1 else []
    sets = sorted(sets, key=lambda trials: trials[0])  # in the order shown, each person's trials lie together
    for scorer, batch in fold.batches(sets):
        scores = fold.pooled(window, batch)
        judged += [_judge(fold, window, trials, fused) for trials, fused in zip(batch, scores.fused, strict=True)]
        by_expert = {FUSED: scores.fused} | {name: scores.by_modality[:, k] for k, name in enumerate(modalities)}
        for name, own in (by_expert | own_experts(scorer, window, scores.features)).items():
            ranks[name] += fold.ranks(batch, own).tolist()
            if own.shape[1] == 2:
                margins[name] += (own[:, 1] - own[:, 0]).tolist()
    ranks[FUSED] = [each.rank for each in judged]
    if modalities:
        ranks[ANY_EXPERT] = np.min([ranks[modality] for modality in modalities], axis=0).tolist()
    return _Answers(
        truth=fold.truth[[trials[0] for trials in sets]],
        judged=judged,
        ranks={name: np.array(each) for name, each in ranks.items() if len(each) == len(sets)},
        margins={name: np.array(each) for name, each in margins.items()},
    )


def _judge(fold: Predictions, window: int, trials: Rows, fused: Floats) -> Judged:
    """A single trial keeps the answer that it got. A set is ranked among its last trial's candidates."""
    last, scorer = fold.scored[int(trials[-1])], fold.scorer
    if len(trials) == 1:
        return last.windows[window].judged
    is_familiar = any(fold.scored[trial].windows[window].familiar for trial in trials)
    rows = scorer.rows_of(last.trial.candidates)
    ranking = scorer.rank(window, fused, repetitions=len(trials), rows=rows, inverse_temperature=float(is_familiar))
    return Judged.of(ranking, last.truth if rows is None else rows.tolist().index(last.truth))


def _accuracy(folds: Sequence[_Answers], window_ms: int, repetitions: int, expert: str, is_pictures: bool) -> Accuracy:
    ranks, truths = [each.ranks[expert] for each in folds], [each.truth for each in folds]
    among, n = [np.array([judged.among for judged in each.judged]) for each in folds], sum(map(len, truths))
    beaten = [(size - rank) / np.maximum(size - 1, 1) for size, rank in zip(among, ranks, strict=True)]
    ranked = [metrics.two_classes(each.margins[expert], each.truth == 1) for each in folds if expert in each.margins]
    return Accuracy(
        window_ms=window_ms,
        repetitions=repetitions,
        expert=expert,
        n=n,
        top1=_mean_share([each == 1 for each in ranks], truths),
        top5=_mean_share([each <= 5 for each in ranks], truths) if min(map(min, among)) > 5 else None,
        auc=mean_auc(ranked),
        pairwise=_mean_share(beaten, truths) if is_pictures and expert != ANY_EXPERT else None,
    )


def _calibration(folds: Sequence[_Answers], window_ms: int, repetitions: int) -> Calibration:
    judged = [each for fold in folds for each in fold.judged]
    ranks, listed = np.array([each.rank for each in judged]), np.array([each.shortlist_size for each in judged])
    error, bins = metrics.reliability(np.array([each.p for each in judged]), ranks == 1)
    coverage, is_extrapolated = float(np.mean(ranks <= listed)), any(each.extrapolated for each in judged)
    return Calibration(window_ms, repetitions, error, coverage, float(np.median(listed)), is_extrapolated, bins)


def _balanced_accuracy(fold: Predictions, judged: list[Judged]) -> float:
    return metrics.balanced_accuracy(np.array([each.rank == 1 for each in judged]), fold.truth)


def _chance(fold: Predictions, judged: list[Judged]) -> float:
    return metrics.chance(fold.truth, 1 / float(np.mean([1 / each.among for each in judged])))


def _seen_in_training(fold: Predictions) -> tuple[set[str], set[str]]:
    """The pictures that were shown and that the model has learned from, and the same for their concepts."""
    seen, entries = fold.scorer.model.seen, list(fold.scorer.gallery.concept_of.items())
    shown = dict(entries[row] for row in np.unique(fold.truth))
    return shown.keys() & seen.keys(), set(shown.values()) & set(seen.values())


def _by_concept(folds: Sequence[Predictions]) -> list[ConceptAccuracy]:
    """The final window's answers, for each concept or class that was shown, in the order of their names."""
    answered, hits = defaultdict[str, Counter[str]](Counter), Counter[str]()
    for each in (each for fold in folds for each in fold.scored):
        concepts, judged = each.scorer.gallery.concepts, each.windows[-1].judged
        answered[concepts[each.truth]][concepts[judged.best]] += 1
        hits[concepts[each.truth]] += judged.rank == 1
    return [
        ConceptAccuracy(name, given.total(), hits[name] / given.total(), dict(given.most_common()))
        for name, given in sorted(answered.items())
    ]


def _concept_level(folds: Sequence[Predictions]) -> ConceptLevel | None:
    """How often the best picture is of the right concept. None if that is top-1 itself, or there is one concept."""
    sizes = [(len(set(fold.scorer.gallery.concepts)), len(fold.scorer.gallery)) for fold in folds]
    if all(n_concepts in (1, n_pictures) for n_concepts, n_pictures in sizes):
        return None
    hits, balanced, chances = zip(*map(_right_concept, folds), strict=True)
    top1 = _mean_share(hits, [fold.truth for fold in folds])
    return ConceptLevel(max(sizes)[0], top1, float(np.mean(balanced)), float(np.mean(chances)))


def _right_concept(fold: Predictions) -> tuple[Any, float, float]:
    """Whether each trial's best picture is of the right concept, the balanced accuracy of that, and its chance."""
    concepts = np.unique(fold.scorer.gallery.concepts, return_inverse=True)[1]

    @cache
    def share(concept: int, candidates: tuple[str, ...] | None) -> float:
        rows = fold.scorer.rows_of(candidates)
        return float(np.mean((concepts if rows is None else concepts[rows]) == concept))

    shown = concepts[fold.truth]
    hits = concepts[[each.windows[-1].judged.best for each in fold.scored]] == shown
    guessing = float(np.mean([share(concepts[each.truth], each.trial.candidates) for each in fold.scored]))
    return hits, metrics.balanced_accuracy(hits, shown), metrics.chance(shown, 1 / guessing)
