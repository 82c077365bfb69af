from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cogstream.tools.commands import options
from cogstream.tools.commands.train import Classes, Preset


class Grouping(StrEnum):
    run = "run"
    session = "session"
    subject = "subject"


def evaluate(
    inputs: Annotated[
        list[Path],
        Argument(
            metavar="[MODEL] RECORDING...",
            help="A model, and files or THINGS-EEG2 folders that it never saw. With --cv, only the recordings.",
        ),
    ],
    gallery: options.Gallery = None,
    as_json: options.Json = False,
    report: Annotated[Path | None, Option(metavar="FILE.html", help="Also write a page with plots and audit.")] = None,
    trials: Annotated[Path | None, Option(metavar="FILE.tsv", help="Also write a row for each trial.")] = None,
    cv: Annotated[Grouping | None, Option(help="Train and test by folds, holding out each of these in turn.")] = None,
    stimuli: Annotated[Path | None, Option("--stimuli", metavar="STIMULI", help="With --cv: as in `train`.")] = None,
    preset: Annotated[Preset | None, Option(help="With --cv: as in `train`.")] = None,
    classes: Annotated[Classes | None, Option(help="With --cv: as in `train`.")] = None,
    epochs: Annotated[int | None, Option(min=1, metavar="N", help="With --cv: as in `train`.")] = None,
    start: Annotated[list[Path] | None, Option("--from", metavar="MODEL", help="With --cv: as in `train`.")] = None,
    allow_confounded: Annotated[bool, Option("--allow-confounded", help="With --cv: as in `train`.")] = False,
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
    networks: Annotated[Path | None, Option(metavar="DIR", help="Local weights of the scoring networks.")] = None,
    sdxl: options.Sdxl = None,
    ip_adapter: options.IpAdapter = None,
    steps: options.Steps = None,
    decoder: options.Decoder = None,
    prior_steps: options.PriorSteps = None,
    seed: options.Seed = 0,
    device: options.Device = None,
) -> None:
    """Test a model on recordings that it never saw, or cross-validate. Given only --json results, print their mean."""
    from functools import partial

    from cogstream.decoder.pictures.settings import PictureSettings
    from cogstream.decoder.runtime.settings import Settings
    from cogstream.tools import evaluating

    outputs = evaluating.Outputs(as_json, report, trials)
    of_model = {"--gallery": gallery, "--images": images, "--pictures": pictures}
    of_folds: dict[str, object] = {"--stimuli": stimuli, "--preset": preset, "--classes": classes, "--epochs": epochs}
    of_folds |= {"--from": start, "--allow-confounded": allow_confounded}
    if all(path.suffix.lower() == ".json" for path in inputs):
        evaluating.refuse({"--trials": trials, "--cv": cv, **of_model, **of_folds}, "needs recordings, not results.")
        return evaluating.summarise_results(inputs, outputs)

    from cogstream.stream.readers import read_recordings

    decoding = Settings(events=events, delay_ms=delay, onsets=onsets, calibrate=calibrate, confidence=confidence)
    read = partial(read_recordings, channels=channels, eeg=eeg, markers=markers)
    if cv:
        evaluating.refuse(of_model, "is for a model file. With --cv, the gallery is --stimuli, or else the classes.")
        evaluating.refuse_models(inputs)
        recordings = read(inputs, split or "train", events=events)

        from cogstream.train.presets import TrainingSettings

        training = TrainingSettings(
            preset=preset.value if preset else "live",
            epochs=epochs,
            classes=classes.value if classes else None,
            experts=expert,
            start=start,
            events=events,
            delay_ms=delay,
            onsets=onsets,
            allow_confounded=allow_confounded,
            seed=seed,
            device=device,
        )
        return evaluating.evaluate_folds(recordings, cv.value, stimuli, training, decoding, outputs)
    evaluating.refuse(of_folds, "trains, so it goes with --cv. A model knows how it was trained; it takes --gallery.")
    generator = PictureSettings(
        sdxl=sdxl,
        ip_adapter=ip_adapter,
        steps=steps,
        decoder=decoder,
        prior_steps=prior_steps,
        seed=seed,
        device=device,
    )
    return evaluating.evaluate_model(
        evaluating.ModelFiles(inputs[0], gallery, expert, device),
        partial(read, evaluating.recordings_after_model(inputs), split or "test"),
        decoding,
        evaluating.Pictures(images, pictures, networks, generator),
        outputs,
    )
