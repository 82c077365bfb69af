"""`cogstream train` and `cogstream info`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option

from cogstream.stream.terminal import printable
from cogstream.tools.commands import options


class Preset(StrEnum):
    live = "live"
    paper = "paper"


class PriorName(StrEnum):
    diffusion = "diffusion"
    direct = "direct"
    none = "none"


class Classes(StrEnum):
    folders = "folders"
    markers = "markers"


Picks = Annotated[str | None, Option(metavar="A,B,C", help="Use only these channels. Default: all good EEG.")]
Window = Annotated[int | None, Option(metavar="MS", help="The end of the final window. Default: the preset's.")]


def names_in(listed: str | None) -> list[str] | None:
    """The channels of `--picks`."""
    return None if listed is None else [name.strip() for name in listed.split(",") if name.strip()]


def train(
    recordings: options.Recordings,
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The model file to write.")],
    stimuli: Annotated[
        Path | None, Option("--stimuli", metavar="STIMULI", help="From `embed`. Default: each marker is a class.")
    ] = None,
    preset: Annotated[Preset, Option(help="live: early, fast answers. paper: CognitionCapturer.")] = Preset.live,
    classes: Annotated[Classes | None, Option(help="A class for each picture folder, or for each marker.")] = None,
    start: Annotated[
        list[Path] | None,
        Option("--from", metavar="MODEL", help="Start from another day's or person's model. Repeatable."),
    ] = None,
    picks: Picks = None,
    window: Window = None,
    expert: options.Experts = None,
    epochs: Annotated[int | None, Option(min=1, metavar="N", help="The networks' most epochs. Default: 20.")] = None,
    prior: Annotated[PriorName | None, Option(help="Default: direct for live, diffusion for paper.")] = None,
    allow_confounded: Annotated[bool, Option("--allow-confounded", help="Train on a confounded design.")] = False,
    validate: Annotated[
        bool, Option(help="Measure held-out accuracy, from less data too. It takes further fits.")
    ] = True,
    seed: options.Seed = 0,
    split: options.Split = None,
    events: options.Events = None,
    channels: options.Channels = None,
    eeg: options.Eeg = None,
    markers: options.Markers = None,
    delay: options.Delay = None,
    onsets: options.Onsets = None,
    device: options.Device = None,
) -> None:
    """Train a model on recordings."""
    from cogstream.stream.files import check_replaceable, save_or_rescue
    from cogstream.stream.readers import read_recordings

    check_replaceable(output, "model")
    read = read_recordings(recordings, split or "train", channels, eeg=eeg, markers=markers, events=events)

    from cogstream.train import fit
    from cogstream.train.report.training import summary

    model = fit(
        read,
        stimuli,
        preset=preset.value,
        epochs=epochs,
        prior=prior.value if prior else None,
        classes=classes.value if classes else None,
        picks=names_in(picks),
        window_ms=window,
        start=start,
        experts=expert,
        events=events,
        delay_ms=delay,
        onsets=onsets,
        allow_confounded=allow_confounded,
        validate=validate,
        curve=True,
        seed=seed,
        device=device,
    )
    save_or_rescue(model.save, output)
    print(*map(printable, summary(model, str(output))), sep="\n")


def info(model: options.Model) -> None:
    """Say what a model is, what it needs and what it has seen."""
    from cogstream.decoder.model import Model
    from cogstream.train.report.training import description

    print(*map(printable, description(Model.load(model))), sep="\n")
