"""`evaluate --report`: which sections a page has, and in what order."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean

from cogstream.train.audit.result import Audit
from cogstream.train.evaluation.cross_validation import FoldPredictions
from cogstream.train.evaluation.results import CrossValidation, Evaluation
from cogstream.train.evaluation.trials import Predictions
from cogstream.train.report import accuracy, confounds, figures, fold_tables, methods, pictures, result_tables
from cogstream.train.report.about import about_command, about_model, about_tests, files_in_folder
from cogstream.train.report.classes import classes_section
from cogstream.train.report.document import Page, Section
from cogstream.train.report.signals import signal_sections
from cogstream.train.report.words import counted


@figures.style()
def write_report(
    path: Path,
    result: Evaluation,
    predictions: Predictions,
    audit: Audit,
    *,
    model: Path,
    gallery: Path | None,
    shown: Mapping[int, Path],
    pairs: Sequence[tuple[Path, Path]],
) -> None:
    """`shown` has the test stimuli's files, and `pairs` the (generated, shown) pictures; either may be empty."""
    trained = predictions.scorer.model
    warnings = [
        *confounds.recordings_warning(predictions.design, predictions.runs),
        *confounds.training_warning(trained),
    ]
    sections = [accuracy.accuracy_section(result, predictions)]
    if beside_paper := result_tables.paper_tables([result]):
        sections.append(Section("Beside the paper", tables=beside_paper))
    if result.questions:
        sections.append(accuracy.questions_section(result.questions, result.simulated))
    sections.append(classes_section([result], trained.has_classes))
    sections += signal_sections([predictions], result.p, predictions.design.verdict)
    if shown:
        sections.append(pictures.maps_section(predictions, shown, result.p))
    if pairs:
        sections.append(pictures.generated_section(predictions, shown, pairs, result_tables.picture_tables(result)))
    sections += [
        confounds.audit_section(trained, audit, predictions.runs),
        methods.methods_section(result, predictions),
    ]
    sections += accuracy.experts_section(result)
    Page(
        title=f"Evaluation of {model.name}",
        warnings=warnings,
        sentences=result_tables.sentences(result),
        about=about_model(predictions, model, gallery) | about_tests([predictions]) | about_command(),
        sections=sections,
        simulated=result.simulated,
    ).write(path)


@figures.style()
def write_cv_report(path: Path, result: CrossValidation, predictions: FoldPredictions) -> None:
    """All but the table of folds is of their test trials together."""
    folds, evaluations = list(predictions.folds.values()), [fold.evaluation for fold in result.folds]
    sections = [accuracy.folds_section(result, folds)]
    if result.questions:
        sections.append(accuracy.questions_section(result.questions, result.simulated))
    sections.append(classes_section(evaluations, folds[0].scorer.model.has_classes))
    sections += signal_sections(folds, result.mean.p, result.verdict)
    sections += [
        confounds.design_section(predictions.design, predictions.runs),
        methods.folds_methods_section(result, folds),
    ]
    models = f"one for each of {len(folds)} folds (preset {result.preset}, seed {predictions.settings.seed})"
    Page(
        title=f"Cross-validation by {result.by}",
        warnings=confounds.recordings_warning(predictions.design, predictions.runs),
        sentences=fold_tables.sentences(result),
        about={"Model": models} | about_tests(folds) | about_command(),
        sections=sections,
        simulated=result.simulated,
    ).write(path)


@figures.style()
def write_subjects_report(path: Path, results: Sequence[Evaluation], files: Sequence[Path]) -> None:
    """The `results` that `evaluate --json` wrote to `files`, side by side."""
    names, first = [str(file) for file in files], results[0]
    top1, chance = fmean(each.top1.value for each in results), fmean(each.chance for each in results)
    sentences = [f"Single trials: mean top-1 {top1:.1%} among {first.gallery:,}, mean chance {chance:.1%}."]
    if first.simulated:
        sentences.append(result_tables.SIMULATED)
    Page(
        title=f"Summary of {counted(len(results), 'result')}",
        warnings=confounds.results_warning(names, results),
        sentences=sentences,
        about={"Results": files_in_folder(names), "Preset": first.preset} | about_command(),
        sections=[accuracy.subjects_section(names, results, chance)],
        simulated=first.simulated,
    ).write(path)
