from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from cogstream.tools.commands import options

Classifiers = Annotated[
    str,
    Option(metavar="NAMES", help="quick, all, or some of lstm,knn,svm,mlp,cnn,eegnet,syncnet,eegchannelnet,joint."),
]
Pictures = Annotated[
    Path | None, Option("--stimuli", metavar="STIMULI", help="The pictures' concepts and image embeddings.")
]
Images = Annotated[Path | None, Option(metavar="DIR", help="The pictures, for the joint classifier's image encoder.")]
ImageEncoder = Annotated[
    str | None, Option(metavar="NAME_OR_DIR", help="A pretrained timm model to fine-tune. Default: resnet18.a1_in1k.")
]


def audit(
    recordings: options.Recordings,
    json: options.Json = False,
    classifiers: Classifiers = "quick",
    stimuli: Pictures = None,
    images: Images = None,
    image_encoder: ImageEncoder = None,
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
    from cogstream.tools.audit_view import show
    from cogstream.train import audit as library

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
    show(result, as_json=json)
    raise Exit(1 if result.verdict == "confounded" else 0)
