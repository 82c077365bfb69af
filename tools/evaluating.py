"""The three uses of `cogstream evaluate`: a model, folds, or saved results. Each loads only what it needs."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from cogstream.decoder.pictures.settings import PictureSettings
from cogstream.decoder.runtime.settings import Settings
from cogstream.stream.errors import InputError
from cogstream.train.audit.result import Table
from cogstream.train.evaluation.spreads import read_results, spreads
from cogstream.train.report import result_tables
from cogstream.train.report.terminal import print_tables

if TYPE_CHECKING:
    from cogstream.stream.signal import Recording
    from cogstream.train.dataset import Grouping
    from cogstream.train.presets import TrainingSettings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outputs:
    """Where the results go. The names are checked at once, before the long work."""

    as_json: bool
    report: Path | None
    trials: Path | None

    def __post_init__(self) -> None:
        if self.report:
            from cogstream.train.report import check_report_path

            check_report_path(self.report)
        if self.trials:
            from cogstream.train.evaluation.trial_table import check_trials_path

            check_trials_path(self.trials)

    def show(self, result: object, tables: Iterable[Table], sentences: Iterable[str] = ()) -> None:
        if self.as_json:
            print(msgspec.json.encode(result).decode())
            for sentence in sentences:  # or a warning would be seen only inside the file
                log.info("%s", sentence)
        else:
            print_tables(tables, sentences)


class ModelFiles(NamedTuple):
    model: Path
    gallery: Path | None
    experts: list[str] | None
    device: str | None


class Pictures(NamedTuple):
    shown: Path | None  # the folder of the test stimuli
    generated: Path | None  # the folder to write
    networks: Path | None
    settings: PictureSettings


def refuse(given: Mapping[str, object], why: str) -> None:
    """An option that would have no effect is a mistake."""
    for option, value in given.items():
        if value:
            raise InputError(f"{option} {why}")


def refuse_models(recordings: Sequence[Path]) -> None:
    for path in recordings:
        if path.suffix == ".safetensors":
            raise InputError(f"--cv trains a model for each fold, and takes only recordings. Leave out {path}.")


def recordings_after_model(inputs: Sequence[Path]) -> Sequence[Path]:
    if len(inputs) < 2 or inputs[0].is_dir():
        raise InputError("Name a model and then the recordings to test it on, or add --cv run to train by folds.")
    return inputs[1:]


def summarise_results(files: Sequence[Path], outputs: Outputs) -> None:
    results = read_results(files)
    outputs.show(spreads(results), result_tables.spread_tables(results))
    if outputs.report:
        from cogstream.train.report.page import write_subjects_report

        write_subjects_report(outputs.report, results, files)


def evaluate_model(
    files: ModelFiles,
    read: "Callable[..., Iterator[Recording]]",
    settings: Settings,
    pictures: Pictures,
    outputs: Outputs,
) -> None:
    """`read` gives the recordings anew at each call, and takes `events` and `check` as `read_recordings` does."""
    if pictures.generated and not pictures.shown:
        raise InputError("Pictures are scored against the stimuli. Give their folder with --images.")
    read()  # it reads nothing yet, but refuses a wrong name before the slow imports

    from cogstream.decoder import load
    from cogstream.decoder.pictures.folder import PictureFolder
    from cogstream.decoder.preprocessing.filters import Resampler
    from cogstream.train.evaluation import reconstruction
    from cogstream.train.evaluation.evaluate import summarise
    from cogstream.train.evaluation.trial_table import write_trials
    from cogstream.train.evaluation.trials import examine

    decoder = load(files.model, files.gallery, files.device, experts=files.experts)
    contract = decoder.model.contract
    read = partial(read, events=settings.events_for(contract.events), check=partial(Resampler, contract))
    predictions = examine(decoder, read(), settings, keep_volts=outputs.report is not None)
    result, pairs = summarise(predictions), list[tuple[Path, Path]]()
    if outputs.trials:
        write_trials(outputs.trials, predictions)
    shown = reconstruction.shown_files(predictions, pictures.shown) if pictures.shown else {}
    if pictures.generated:
        folder = PictureFolder(pictures.generated, decoder.model, pictures.settings)
        pairs, scores = reconstruction.reconstruct(predictions, folder, shown, pictures.networks)
        result = msgspec.structs.replace(result, pictures=scores)
    outputs.show(result, result_tables.tables(result), result_tables.sentences(result))
    if outputs.report:
        from cogstream.train.evaluation.confounds import audit_examined
        from cogstream.train.report.page import write_report

        audit = audit_examined(predictions, read(), pictures.settings.seed)
        write_report(
            outputs.report,
            result,
            predictions,
            audit,
            model=files.model,
            gallery=files.gallery,
            shown=shown,
            pairs=pairs,
        )


def evaluate_folds(
    recordings: "Iterable[Recording]",
    by: "Grouping",
    stimuli: Path | None,
    training: "TrainingSettings",
    decoding: Settings,
    outputs: Outputs,
) -> None:
    from cogstream.train.evaluation.cross_validation import examine_folds, summarise_folds
    from cogstream.train.evaluation.trial_table import write_trials
    from cogstream.train.report import fold_tables

    predictions = examine_folds(recordings, by, stimuli, training, decoding)
    result = summarise_folds(predictions)
    if outputs.trials:
        write_trials(outputs.trials, predictions.folds)
    outputs.show(result, fold_tables.tables(result), fold_tables.sentences(result))
    if outputs.report:
        from cogstream.train.report.page import write_cv_report

        write_cv_report(outputs.report, result, predictions)
