"""`cogstream doctor`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from cogstream.tools.commands import options


def doctor(
    files: Annotated[
        list[Path] | None,
        Argument(metavar="[MODEL] [RECORDING...]", help="A model to check against. Recordings to check, if not LSL."),
    ] = None,
    seconds: Annotated[float, Option(min=2, max=120, metavar="N", help="How long to listen.")] = 5,
    eeg: options.Eeg = None,
    markers: options.Markers = None,
    events: options.Events = None,
    channels: options.Channels = None,
    onsets: Annotated[
        str | None, Option(metavar="CHANNEL", help="Measure the display's lag and jitter on this photodiode channel.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Check this machine and the LSL streams in sight, or check recordings. Exits 1 if it finds a problem."""
    import json

    from cogstream.decoder.model import Model
    from cogstream.stream.lsl.search import Wanted
    from cogstream.stream.readers import read_recordings
    from cogstream.tools.doctor.machine import check_gpus, check_liblsl, check_weights, has_gpu
    from cogstream.tools.doctor.signals import Expected, check_markers, check_signal, check_streams

    paths = list(files or [])
    model = Model.load(paths.pop(0)) if paths and _is_model(paths[0]) else None
    expected = Expected.of(model, events, onsets)
    findings = []
    for recording in read_recordings(paths, "test", channels, eeg=eeg, markers=markers, events=expected.events):
        findings += [*check_signal(recording, expected), *check_markers(recording, expected)]
    if not paths:
        liblsl = check_liblsl()
        if liblsl.level == "ok":
            findings += check_streams(Wanted(eeg, markers, channels=channels), expected, seconds)
        findings += [liblsl, *check_weights(has_gpu()), *check_gpus()]
    print(json.dumps([finding._asdict() for finding in findings]) if as_json else "\n".join(map(str, findings)))
    if any(finding.level == "problem" for finding in findings):
        raise Exit(1)


def _is_model(path: Path) -> bool:
    """A model may have any name. Its JSON header begins at the ninth byte."""
    if path.suffix == ".safetensors" or not path.is_file():
        return path.suffix == ".safetensors"
    with path.open("rb") as file:
        return file.read(10)[8:] == b'{"'
