"""`evaluate --report`: one page that needs no other file and runs no script, and the sections that it has."""

import base64
import hashlib
import io
import itertools
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from statistics import fmean

import jinja2
import numpy as np

from cogstream.stream.errors import InputError
from cogstream.stream.files import atomic
from cogstream.stream.pictures import open_picture
from cogstream.stream.terminal import printable
from cogstream.train.audit.design import DesignAudit, Run
from cogstream.train.audit.result import Audit, design_table
from cogstream.train.evaluation import attribution
from cogstream.train.evaluation.metrics import wilson
from cogstream.train.evaluation.reconstruction import pooled_embeddings
from cogstream.train.evaluation.results import FUSED, LDA, CrossValidation, Estimate, Evaluation
from cogstream.train.evaluation.trials import Predictions
from cogstream.train.report import figures, summary
from cogstream.train.report.figures import Plot, Section
from cogstream.train.report.methods import methods_section
from cogstream.train.report.signals import of_a_sample, signal_sections
from cogstream.train.report.summary import MOST_NAMES
from cogstream.train.report.text import counted, decimal, key_to, listed, percent, table_of

_WHY = "EEG drifts, so a classifier can tell when a trial was recorded, and here that gives its label away."


@figures.style()
def write_report(
    path: Path,
    result: Evaluation,
    folds: Sequence[Predictions],
    design: DesignAudit,
    runs: Sequence[Run],
    audit: Audit | None = None,
    files: Mapping[str, Path] | None = None,
    shown: Mapping[int, Path] | None = None,
    pairs: Sequence[tuple[Path, Path]] = (),
) -> None:
    """Write the page for a model's test, or for a cross-validation.

    Parameters
    ----------
    folds : list of Predictions
        Those that gave the `result`, with their volts kept.
    design, runs
        The audit of the test recordings' markers, and those markers.
    audit : Audit, optional
        The controls on the test recordings.
    files : dict, optional
        The files of the `model` and the `gallery`, where they came from files.
    shown, pairs : optional
        The file of each gallery row that was shown, and the (generated, shown) pictures in that order.
    """
    files = files or {}
    sections = [_accuracy(result, folds), Section("Beside the paper", tables=[summary.paper_table([result])])]
    sections += [_questions(result), _by_concept(result), *signal_sections(result, folds)]
    sections += _pictures(result, folds[0], shown, pairs) if shown else []
    sections += [_audit(result, design, runs, audit), methods_section(result, folds)]
    if any(row.expert != FUSED for row in result.accuracy):  # its table can fill pages, so it comes last
        sections.append(Section("Each expert", tables=summary.accuracy_tables(result)[:1]))
    title = f"Evaluation of {files['model'].name if 'model' in files else 'a model'}"
    title = f"Cross-validation by {result.by}" if isinstance(result, CrossValidation) else title
    warnings = list(_confounds(folds, design, runs))
    _write(path, title, warnings, summary.sentences(result), _about(result, folds, runs, files), sections, result)


@figures.style()
def write_summary(path: Path, results: Sequence[Evaluation], files: Sequence[Path]) -> None:
    """Write the page for the `results` that `evaluate --json` wrote to `files`, side by side."""
    names, first = [str(file) for file in files], results[0]
    label, values, chance = "Top-1 accuracy", [each.top1 for each in results], fmean(each.chance for each in results)
    means = [f"top-1 {fmean(each.value for each in values):.1%} among {first.gallery:,}, chance {chance:.1%}"]
    if len(aucs := [each.auc for each in results if each.auc]) == len(results):
        means.append(f"AUC {fmean(each.value for each in aucs):.3f}, chance 0.5")
        if any(each.has_uneven_classes for each in results):
            label, values, chance = "AUC", aucs, 0.5
            means = [means[1], f"balanced accuracy {fmean(each.balanced_accuracy for each in results):.1%}"]
    caption = f"Single trials, with 95% confidence intervals.{key_to(names)}"
    plot = Plot("Each result", caption, figures.by_name(names, {label: values}, label, chance))
    rows = [
        {
            "file": name,
            "trials": each.trials,
            "AUC": decimal(each.auc),
            "p": each.p and f"{each.p:.2g}",
            "balanced": f"{each.balanced_accuracy:.1%}",
            "top-1": None if label == "AUC" else f"{percent(each.top1)}, chance {each.chance:.1%}",
            "pairwise": decimal(each.pairwise),
        }
        for name, each in zip(names, results, strict=True)
    ]
    table = table_of("Each result", rows, "Single trials. p is from a permutation test of the AUC.")
    doubted = [name for name, each in zip(names, results, strict=True) if each.confounded]
    warning = Section("Some of these results come from a confounded design", [f"{listed(doubted)}. {_WHY}"])
    _write(
        path,
        title=f"Summary of {counted(len(results), 'result')}",
        warnings=[warning] if doubted else [],
        sentences=[f"Single trials: mean {'; '.join(means)}.", *[summary.SIMULATED] * first.simulated],
        about={"Results": listed(names, 40), "Preset": first.preset},
        sections=[Section("Accuracy", plots=[plot], tables=[table, *summary.spread_tables(results)])],
        result=first,
    )


def _write(
    path: Path,
    title: str,
    warnings: Sequence[Section],
    sentences: Sequence[str],
    about: dict[str, str],
    sections: Sequence[Section],
    result: Evaluation,
) -> None:
    """The `warnings` stand above everything, the title too. A section with nothing in it is left out."""
    about |= {
        "Date": f"{datetime.now().astimezone():%Y-%m-%d %H:%M %z}",
        "Version": f"cogstream {version('cogstream')}",
        "Command": shlex.join([Path(sys.argv[0]).name, *sys.argv[1:]]),
    }
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        # The template's own markup is a subclass of `str`, and keeps its line breaks.
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    sections = [each for each in sections if each.paragraphs or each.plots or any(t.rows for t in each.tables)]
    page = {"title": title, "warnings": warnings, "sentences": sentences, "about": about, "sections": sections}
    text = environment.get_template("report.html").render(page=page | {"simulated": result.simulated})
    with atomic(path) as scratch:
        scratch.write_text(text, "utf-8")


def _about(
    result: Evaluation, folds: Sequence[Predictions], runs: Sequence[Run], files: Mapping[str, Path]
) -> dict[str, str]:
    model = folds[0].scorer.model
    about = {"Model": f"preset {result.preset}, seed {model.training['seed']}"}
    if "model" in files:
        with files["model"].open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        about["Model"] = f"{files['model']} ({about['Model']}, SHA-256 {digest[:16]}…)"
    if len(folds) == 1:
        about["Trained on"] = f"{listed(model.training['recordings'], 40)}; {counted(model.n_trials, 'trial')}"
    about |= {
        "Gallery": f"{files['gallery']}; {result.gallery:,} stimuli" if "gallery" in files else "",
        "Tested on": f"{listed([run.name for run in runs], 40)}; {counted(result.trials, 'trial')}",
        "Shown": listed([f"{row.concept} ({row.n:,})" for row in result.by_concept]),
        "Channels": listed(model.contract.ch_names, 32),
        "Events": folds[0].settings.events_for(model.contract.events) or "",
    }
    return {name: text for name, text in about.items() if text}


def _accuracy(result: Evaluation, folds: Sequence[Predictions]) -> Section:
    fused, plots = [row for row in result.accuracy if row.expert == FUSED], list(_by_fold(result))
    if any(row.repetitions > 1 for row in fused):
        by_window = {
            f"At {window_ms} ms": {row.repetitions: row.top1 for row in rows}
            for window_ms, rows in itertools.groupby(fused, lambda row: row.window_ms)
        }
        figure = figures.shares(by_window, result.chance, xscale="log", xlabel="Repetitions", ylabel="Top-1 accuracy")
        caption = "Trials of one picture are pooled into one answer. Bars are 95% confidence intervals."
        plots.append(Plot("Accuracy against repetitions", caption, figure))
    if len(folds) == 1 and result.auc:
        caption = (
            "The AUC of the final window's experts, when the signal after each time is set to zero. It rises where the "
            f"signal adds something. The band holds 95% of what permuted labels give.{of_a_sample(folds[0])}"
        )
        plots.append(Plot("Decoding against time", caption, figures.against_time(attribution.auc_over_time(folds[0]))))
    single = [row for row in result.calibration if row.repetitions == 1][-1]
    points = {"Answers": {each.p: wilson(round(each.accuracy * each.n), each.n) for each in single.bins}}
    figure = figures.shares(points, None, xlabel="Probability given to the answer", ylabel="Answers that are right")
    caption = (
        "Single-trial answers, grouped by the probability that they were given. Below the diagonal the model is too "
        f"sure. Bars are 95% confidence intervals. The expected calibration error is {single.error:.3f}."
    )
    plots.append(Plot("Reliability diagram", caption, figure))
    return Section("Accuracy", [], plots, [*summary.fold_tables(result), *summary.accuracy_tables(result, fused)])


def _by_fold(result: Evaluation) -> Iterator[Plot]:
    """A fold that shows one stimulus only has no AUC."""
    if not isinstance(result, CrossValidation) or not (folds := [fold for fold in result.folds if fold.evaluation.auc]):
        return
    names, series = [fold.name for fold in folds], {result.preset: [a for f in folds if (a := f.evaluation.auc)]}
    if result.lda:
        series[LDA] = [Estimate(auc, auc, auc) for fold in folds if fold.lda and (auc := fold.lda.auc) is not None]
    caption = f"The AUC on what was held out, with our model's 95% confidence interval.{key_to(names)}"
    yield Plot("Each fold", caption, figures.by_name(names, series, "Single-trial AUC", 0.5))


def _questions(result: Evaluation) -> Section:
    if not (questions := result.questions):
        return Section("Questions")
    rules = {"Fixed repetitions": questions.fixed, "When sure": [questions.when_sure]}
    series = {
        name: {row.seconds: wilson(row.right, row.right + row.wrong + row.undecided) for row in rows}
        for name, rows in rules.items()
        if rows
    }
    figure = figures.shares(series, questions.chance, xlabel="Mean time for a question (s)", ylabel="Questions right")
    caption = (
        "The share of all questions that were answered rightly: after a fixed number of repetitions, and as soon as p "
        f"reaches {questions.confidence:g}. Bars are 95% confidence intervals."
    )
    return Section("Questions", [], [Plot("Questions against time", caption, figure)], [summary.question_table(result)])


def _by_concept(result: Evaluation) -> Section:
    rows, noun, paragraphs, plots = result.by_concept, "concept" if result.pairwise else "class", [], []
    if result.has_uneven_classes:
        paragraphs.append(
            "The classes are uneven. An answer names the likeliest, which is a rare one only on strong evidence. So a "
            "rare class's recall can be low where the AUC is good."
        )
    if result.concept_level:
        paragraphs.append("Here an answer is right if it names any picture of the concept that was shown.")
    if len(rows) <= 400:  # with more, a cell would be smaller than a pixel
        names = [row.concept for row in rows]
        counts = np.array([[row.answered.get(name, 0) for name in names] for row in rows])
        if (others := np.array([row.n for row in rows]) - counts.sum(axis=1)).any():
            names, counts = [*names, "(not shown)"], np.pad(np.column_stack((counts, others)), ((0, 1), (0, 0)))
        caption = "Single trials, with a row for what was shown and a column for the answer. The diagonal is right."
        key = key_to(names) if len(names) <= MOST_NAMES else ""
        plots.append(Plot("Confusions", caption + key, figures.confusions(names, counts)))
    rows = rows if len(rows) <= MOST_NAMES else sorted(rows, key=lambda row: -row.right_concept)
    names, recalls = [row.concept for row in rows], [wilson(row.answered.get(row.concept, 0), row.n) for row in rows]
    caption = f"The share of the single trials of each {noun} that were answered rightly, "
    caption += f"with 95% confidence intervals.{key_to(names)}" if len(rows) <= MOST_NAMES else "from best to worst."
    plots.append(Plot(f"Recall by {noun}", caption, figures.by_name(names, {"Recall": recalls}, "Recall")))
    return Section(f"By {noun}", paragraphs, plots, [summary.concept_table(result)])


def _pictures(
    result: Evaluation, predictions: Predictions, shown: Mapping[int, Path], pairs: Sequence[tuple[Path, Path]]
) -> Iterator[Section]:
    """Grad-CAM on the first six stimuli, and every stimulus beside its generated picture."""
    from cogstream.train.targets.saliency import Saliency  # it imports the backbones' libraries, which is slow

    scorer, plots = predictions.scorer, list[Plot]()
    concepts, ids = scorer.gallery.concepts, scorer.gallery.ids
    names = {row: concepts[row] if concepts.count(concepts[row]) == 1 else ids[row] for row in shown}
    paragraph = (
        "The first stimuli, by Grad-CAM in the image backbone: which parts agree with the picture's own embedding, "
        "and which with each expert's output from the EEG of all its trials."
    )
    if result.p is None or result.p >= summary.AT_CHANCE_FROM:
        paragraph += " Decoding is not shown to be above chance, so the experts' maps may be noise."
    try:
        saliency = Saliency(scorer.model.sources, scorer.device)
        for row, file in itertools.islice(shown.items(), 6):
            maps = saliency.maps(
                picture := open_picture(file), pooled_embeddings(predictions, row), scorer.model.adapters
            )
            plots.append(Plot(names[row], "Brighter parts agree more.", figures.on_picture(picture, maps)))
    except InputError as error:
        paragraph = f"There are none: {error}"
    yield Section("Maps on the stimuli", [paragraph], plots)
    if pairs:
        paragraph = (
            "Every test stimulus is here, and none was picked. Each stands on the left, with what was generated from "
            "the EEG of all its trials on the right."
        )
        small = [
            (names[row], _thumbnail(seen), _thumbnail(made)) for row, (made, seen) in zip(shown, pairs, strict=True)
        ]
        yield Section("Generated pictures", [paragraph], tables=[summary.picture_table(result)], pairs=small)


def _thumbnail(path: Path) -> str:
    picture, buffer = open_picture(path), io.BytesIO()
    picture.thumbnail((160, 160))
    picture.save(buffer, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _confounds(folds: Sequence[Predictions], design: DesignAudit, runs: Sequence[Run]) -> Iterator[Section]:
    """A warning for the test recordings, and one for the training ones, if time gives their labels away."""
    if design.verdict == "confounded":
        failed = " ".join(f"The check of {check.name} failed: {check.seen}." for check in design.failed)
        paragraphs = [
            f"The figures below are no evidence that the stimuli were decoded. {_WHY}",
            *design.advice,
            failed,
        ]
        yield Section("The test recordings are confounded", paragraphs, _labels_over_time(runs, "test"))
    marked = [fold.scorer.model.training for fold in folds if fold.scorer.model.training["verdict"] == "confounded"]
    for training in marked[:1]:
        paragraphs = [f"The model may have learned the drift and not the stimuli. {_WHY}", *training["advice"]]
        plots = _labels_over_time([Run(*run) for run in training.get("runs", ())], "training")
        yield Section("The model was trained on a confounded design", paragraphs, plots)


def _audit(result: Evaluation, design: DesignAudit, runs: Sequence[Run], audit: Audit | None) -> Section:
    paragraphs = [
        "Could the labels be told from when they were shown (Ahmed et al., 2022)? The markers alone decide.",
        f"Training recordings: {result.verdict}.",
        " ".join([f"Test recordings: {design.verdict}{f' ({audit.summary})' if audit else ''}.", *design.advice]),
        *(audit.controls.notes if audit else ()),
    ]
    if audit and audit.controls.after_onset:
        paragraphs.append("The accuracies below are of standard classifiers on the test trials, and not of the model.")
    plots = [] if design.verdict == "confounded" else _labels_over_time(runs, "test")  # or it is in the warning
    return Section("Confound audit", paragraphs, plots, audit.tables() if audit else [design_table(design)])


def _labels_over_time(runs: Sequence[Run], which: str) -> list[Plot]:
    """None if the order of showing is lost."""
    if not runs or not all(run.ordered for run in runs):
        return []
    names = sorted({label for run in runs for label in run.labels}, key=lambda name: name.zfill(12))
    caption = "A mark for each trial. In a sound design, every label is scattered over the whole time."
    caption += f" The {len(runs)} recordings are laid end to end, between grey lines." if len(runs) > 1 else ""
    caption += key_to(names) if len(names) <= MOST_NAMES else ""
    return [Plot(f"Labels over time in the {which} recordings", caption, figures.labels_over_time(runs, names))]
