"""The commands that judge a model or a design: `evaluate`, `audit` and `reproduce`.

Each imports its library only when it runs, so that the help is quick.
"""

import logging
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Exit, Option

from cogstream.decoder.pictures.settings import PictureSettings
from cogstream.stream.errors import InputError
from cogstream.tools.commands import options
from cogstream.tools.commands.train import Classes, Picks, Preset, Window, names_in

log = logging.getLogger(__name__)

Networks = Annotated[Path | None, Option(metavar="DIR", help="Local weights of the networks that score pictures.")]
Weights = Annotated[str | None, Option(metavar="ID_OR_DIR", help="As in `cogstream embed`.")]
_AS_IN_TRAIN = "With --cv: as in `train`."

# The options of `evaluate`, by what they go with. They have the names of the Python functions' arguments.
_TO_READ = {"split", "channels", "eeg", "markers"}
_TO_TEST = {"trials", "report", "events", "delay_ms", "onsets", "calibrate", "confidence", "experts", "device"}
_OF_MODEL = {"gallery", "images", "pictures", "networks"}
_OF_GENERATOR = {"sdxl", "ip_adapter", "steps", "decoder", "prior_steps"}
_OF_FOLDS = {"stimuli", "preset", "classes", "epochs", "start", "allow_confounded", "picks", "window_ms"}


class Grouping(StrEnum):
    """What a fold holds out."""

    run = "run"
    session = "session"
    subject = "subject"
    time = "time"
    concept = "concept"


def evaluate(
    context: Context,
    inputs: Annotated[
        list[Path],
        Argument(
            metavar="[MODEL] RECORDING...",
            help="A model, and files or THINGS-EEG2 folders that it never saw. With --cv, only the recordings.",
        ),
    ],
    gallery: options.Gallery = None,
    details: Annotated[bool, Option("--details", help="Print every table, not only what fits on a screen.")] = False,
    as_json: options.Json = False,
    report: Annotated[Path | None, Option(metavar="FILE.html", help="Also write a page with plots and audit.")] = None,
    trials: Annotated[Path | None, Option(metavar="FILE.tsv", help="Also write a row for each trial.")] = None,
    cv: Annotated[Grouping | None, Option(help="Train and test by folds, holding out each of these in turn.")] = None,
    stimuli: Annotated[
        list[Path] | None, Option("--stimuli", metavar="STIMULI", help=f"{_AS_IN_TRAIN} Repeatable.")
    ] = None,
    preset: Annotated[Preset | None, Option(help=_AS_IN_TRAIN)] = None,
    classes: Annotated[Classes | None, Option(help=_AS_IN_TRAIN)] = None,
    picks: Picks = None,
    window: Window = None,
    epochs: Annotated[int | None, Option(min=1, metavar="N", help=_AS_IN_TRAIN)] = None,
    start: Annotated[list[Path] | None, Option("--from", metavar="MODEL", help=_AS_IN_TRAIN)] = None,
    allow_confounded: Annotated[bool, Option("--allow-confounded", help=_AS_IN_TRAIN)] = False,
    split: options.Split = None,
    events: options.Events = None,
    channels: options.Channels = None,
    eeg: options.Eeg = None,
    markers: options.Markers = None,
    delay: options.Delay = None,
    onsets: options.Onsets = None,
    confidence: options.Confidence = 0.95,
    expert: options.Experts = None,
    calibrate: options.Calibrate = None,
    images: Annotated[Path | None, Option(metavar="DIR", help="The test pictures, as given to `embed`.")] = None,
    pictures: Annotated[
        Path | None, Option(metavar="DIR", help="Generate a picture for each stimulus here, and score them.")
    ] = None,
    networks: Networks = None,
    sdxl: options.Sdxl = None,
    ip_adapter: options.IpAdapter = None,
    steps: options.Steps = None,
    decoder: options.Decoder = None,
    prior_steps: options.PriorSteps = None,
    seed: options.Seed = 0,
    device: options.Device = None,
) -> None:
    """Test a model on recordings that it never saw, or cross-validate. Given only --json results, print their mean."""
    values = locals() | {"delay_ms": delay, "experts": expert, "picks": names_in(picks), "window_ms": window}
    given = {name: value for name, value in values.items() if value is not None and value is not False}
    flags = {parameter.name: parameter.opts[0] for parameter in context.command.params} | {"window_ms": "--window"}

    def those_of(names: set[str]) -> dict[str, Any]:
        return {
            name: str(given[name]) if isinstance(given[name], StrEnum) else given[name] for name in names & {*given}
        }

    def refuse(names: set[str], why: str) -> None:
        if misplaced := sorted(those_of(names)):
            raise InputError(f"{flags[misplaced[0]]} {why}")

    from cogstream import train
    from cogstream.stream.readers import read_recordings
    from cogstream.train.evaluation.results import Evaluation
    from cogstream.train.report import summary, text

    if report:
        text.check_report_path(report)
    if all(path.suffix.lower() == ".json" for path in inputs):
        refuse({"trials", "cv", *_OF_MODEL, *_OF_GENERATOR, *_OF_FOLDS}, "needs recordings, not results.")
        _summarise(inputs, report, as_json)
        return
    result: Evaluation
    if cv:
        refuse(_OF_MODEL | _OF_GENERATOR, "is for a model file. With --cv, the gallery is --stimuli, or the classes.")
        if models := [path for path in inputs if path.suffix == ".safetensors"]:
            raise InputError(f"--cv trains a model for each fold, and takes only recordings. Leave out {models[0]}.")
        read = read_recordings(inputs, events=events, **{"split": "train", **those_of(_TO_READ)})
        result = train.cross_validate(read, cv.value, seed=seed, **those_of(_TO_TEST | _OF_FOLDS))
    else:
        refuse(_OF_FOLDS, "trains, so it goes with --cv. A model knows how it was trained; it takes --gallery.")
        if len(inputs) < 2 or inputs[0].is_dir():
            raise InputError("Name a model and then the recordings to test it on, or add --cv run to train by folds.")
        read_recordings([path for path in inputs[1:] if not path.exists()])  # refused before the slow imports
        generator = PictureSettings(**those_of(_OF_GENERATOR | {"seed", "device"}))
        result = train.evaluate(inputs[0], inputs[1:], generator=generator, **those_of(_TO_READ | _TO_TEST | _OF_MODEL))
    if as_json:
        _print_json(result)
        log.info("%s", "\n".join(summary.sentences(result)))  # or a warning would be seen only inside the file
    else:
        more = [] if details else ["Add --details for every table."]
        text.show(*summary.sentences(result), *summary.tables(result, details), *more)


def _summarise(files: list[Path], report: Path | None, as_json: bool) -> None:
    from cogstream.train.evaluation.results import read_results, spreads
    from cogstream.train.report import summary, text

    results = read_results(files)
    if as_json:
        _print_json(spreads(results))
    else:
        text.show(*summary.spread_tables(results))
    if report:
        from cogstream.train.report.page import write_summary

        write_summary(report, results, files)


def audit(
    recordings: options.Recordings,
    as_json: options.Json = False,
    classifiers: Annotated[
        str,
        Option(metavar="NAMES", help="quick, all, or some of lstm,knn,svm,mlp,cnn,eegnet,syncnet,eegchannelnet,joint."),
    ] = "quick",
    stimuli: Annotated[
        Path | None, Option("--stimuli", metavar="STIMULI", help="The pictures' concepts and image embeddings.")
    ] = None,
    images: Annotated[
        Path | None, Option(metavar="DIR", help="The pictures, for the joint classifier's image encoder.")
    ] = None,
    image_encoder: Annotated[
        str | None,
        Option(metavar="NAME_OR_DIR", help="A pretrained timm model to fine-tune. Default: resnet18.a1_in1k."),
    ] = None,
    events: options.Events = None,
    split: options.Split = None,
    channels: options.Channels = None,
    eeg: options.Eeg = None,
    markers: options.Markers = None,
    delay: options.Delay = None,
    onsets: options.Onsets = None,
    seed: options.Seed = 0,
    device: options.Device = None,
) -> None:
    """Check whether time, not the stimulus, could give the labels away. Exits 1 if so."""
    from cogstream.stream.readers import read_recordings
    from cogstream.train import audit as library
    from cogstream.train.report.text import show

    read = read_recordings(
        recordings, split or "test", channels, eeg=eeg, markers=markers, delay_ms=delay, onsets=onsets, events=events
    )
    result = library.audit(
        read,
        events=events,
        classifiers=classifiers,
        stimuli=stimuli,
        images=images,
        image_encoder=image_encoder,
        device=device,
        seed=seed,
    )
    if as_json:
        _print_json(result)
    else:
        show(*result.tables(), *result.controls.notes, "")
        colour = {"sound": "green", "confounded": "red", "inconclusive": "yellow"}[result.verdict]
        show(f"Verdict: {result.verdict} ({result.summary})", style=f"bold {colour}")
        show(*result.design.advice)
    raise Exit(1 if result.verdict == "confounded" else 0)


def reproduce(
    data_dir: Annotated[Path, Argument(metavar="DATA_DIR", help="THINGS-EEG2: its sub-XX folders and its images.")],
    output: Annotated[Path, Option("--output", "-o", metavar="OUT_DIR", help="Gets models, logs and tables.md.")],
    subjects: Annotated[str | None, Option(metavar="NAMES", help="Such as 1,8. Default: all that are found.")] = None,
    images: Annotated[
        Path | None, Option(metavar="DIR", help="Holds training_images and test_images. Default: DATA_DIR.")
    ] = None,
    stimuli: Annotated[
        Path | None, Option("--stimuli", metavar="STIMULI", help="Your own features of the training images.")
    ] = None,
    gallery: Annotated[Path | None, Option(metavar="STIMULI", help="Your own features of the test images.")] = None,
    pictures: Annotated[bool, Option(help="Generate and score pictures, for Table 3.")] = True,
    jobs: Annotated[int | None, Option(min=1, metavar="N", help="Subjects at a time. Default: one a GPU.")] = None,
    slurm: Annotated[bool, Option("--slurm", help="Submit the jobs to a Slurm cluster.")] = False,
    sbatch: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="An option for sbatch, such as partition=gpu. Repeatable.")
    ] = None,
    epochs: Annotated[int | None, Option(min=1, metavar="N", help="As in `cogstream train`.")] = None,
    backbone: Weights = None,
    captioner: Weights = None,
    depth_model: Weights = None,
    sdxl: options.Sdxl = None,
    ip_adapter: options.IpAdapter = None,
    decoder: options.Decoder = None,
    networks: Networks = None,
    seed: options.Seed = 0,
    device: options.Device = None,
) -> None:
    """Reproduce the paper's Tables 2 and 3 on THINGS-EEG2. Exits 1 if a subject fails.

    If it is stopped, the same command goes on from where it was.
    """
    if sbatch and not slurm:
        raise InputError("--sbatch is for a cluster. Add --slurm.")
    if slurm and jobs:
        raise InputError("On a cluster, Slurm decides how many jobs run at a time. Leave out --jobs.")
    if unnamed := [option for option in sbatch or () if "=" not in option]:
        raise InputError(f"Write --sbatch {unnamed[0]} as NAME=VALUE, such as partition=gpu.")

    from cogstream.tools.reproduce import run
    from cogstream.tools.reproduce.plan import PAPER_PICTURES, ReproductionSettings
    from cogstream.train.report.text import show

    picture_settings = replace(PAPER_PICTURES, sdxl=sdxl, ip_adapter=ip_adapter, decoder=decoder, seed=seed)
    settings = ReproductionSettings(
        subjects=subjects.replace(",", " ").split() if subjects else None,
        images=images,
        stimuli=stimuli,
        gallery=gallery,
        backbone=backbone,
        captioner=captioner,
        depth_model=depth_model,
        epochs=epochs,
        seed=seed,
        pictures=picture_settings if pictures else None,
        networks=networks,
        device=device,
        jobs=jobs,
        slurm=slurm,
        sbatch=dict(option.lstrip("-").split("=", 1) for option in sbatch or ()),
    )
    result = run.reproduce(data_dir, output, settings)
    show(*result.tables, *result.notes, f"Wrote {output / 'tables.md'}.")
    raise Exit(1 if result.failures else 0)


def _print_json(result: object) -> None:
    import msgspec  # late, so that the other commands start without it

    print(msgspec.json.encode(result).decode())
