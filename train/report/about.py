"""Where a report's figures came from: the files, the classes, the date, the version and the command."""

import hashlib
import shlex
import sys
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from importlib.metadata import version
from pathlib import Path, PurePath

from cogstream.train.evaluation.trials import Predictions
from cogstream.train.report.words import counted, listed, without_folder

_MOST_FILES = 40
_MOST_CHANNELS = 32


def about_model(predictions: Predictions, model_file: Path, gallery_file: Path | None) -> dict[str, str]:
    training = predictions.scorer.model.training
    with model_file.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    about = {
        "Model": f"{model_file} (preset {training['preset']}, SHA-256 {digest[:16]}…)",
        "Trained on": f"{files_in_folder(training['recordings'])}; {counted(training['trials'], 'trial')}",
    }
    if gallery_file:
        about["Gallery"] = f"{gallery_file}; {len(predictions.scorer.gallery):,} stimuli"
    return about


def about_tests(tests: Sequence[Predictions]) -> dict[str, str]:
    model, recordings = tests[0].scorer.model, [name for predictions in tests for name in predictions.recordings]
    shown = Counter(dict.fromkeys(model.stimuli.concepts, 0) if model.has_classes else {})
    shown.update(
        predictions.scorer.gallery.concepts[each.truth] for predictions in tests for each in predictions.scored
    )
    about = {
        "Tested on": f"{files_in_folder(recordings)}; {counted(shown.total(), 'trial')}",
        "Classes" if model.has_classes else "Concepts": listed(
            [f"{name} ({n:,})" for name, n in sorted(shown.items())]
        ),
        "Channels": listed(model.contract.ch_names, _MOST_CHANNELS),
    }
    if events := tests[0].settings.events_for(model.contract.events):
        about["Events"] = events
    return about


def about_command() -> dict[str, str]:
    return {
        "Date": f"{datetime.now().astimezone():%Y-%m-%d %H:%M %z}",
        "Version": f"cogstream {version('cogstream')}",
        "Command": shlex.join(["cogstream", *sys.argv[1:]]),
    }


def files_in_folder(names: Sequence[str]) -> str:
    """A folder that all share is named once."""
    short = without_folder(names)
    folder = str(PurePath(names[0])).removesuffix(short[0])
    if len(names) == 1 or not folder:
        return listed(names, _MOST_FILES)
    return f"{listed(short, _MOST_FILES)} in {folder}"
