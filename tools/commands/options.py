"""Options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cogstream.decoder.pictures.settings import IP_ADAPTER, PRIOR_STEPS, SDXL, STEPS


class SplitName(StrEnum):
    """The splits of THINGS-EEG2."""

    train = "train"
    test = "test"


Model = Annotated[Path, Argument(metavar="MODEL", help="A model file from `cogstream train`.")]
Recordings = Annotated[
    list[Path], Argument(metavar="RECORDING...", help="Recording files, or THINGS-EEG2 subject folders.")
]
Split = Annotated[SplitName | None, Option(help="Which split of a THINGS-EEG2 folder to read.")]
Events = Annotated[
    str | None,
    Option(metavar="REGEX", help="Which markers are stimuli. Default: the model's, or by convention."),
]
Channels = Annotated[
    str | None, Option(metavar="NAMES", help="Name the source's channels, in its order: Fp1,F3,F7,...")
]
Gallery = Annotated[
    Path | None, Option(metavar="STIMULI", help="The candidates to rank. Default: the model's training stimuli.")
]
Device = Annotated[
    str | None,
    Option("--device", metavar="DEVICE", help="cpu, cuda, cuda:N or mps. Default: a GPU for large networks."),
]
Seed = Annotated[int, Option(min=0, metavar="N", help="The same seed repeats the result.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Connect = Annotated[str, Option(metavar="ENDPOINT", help="Where `cogstream serve` publishes.")]
Keys = Annotated[Path | None, Option(metavar="DIR", help="CURVE keys from `cogstream keys`; needed off loopback.")]
Eeg = Annotated[str | None, Option(metavar="NAME", help="The LSL stream of EEG. Default: the only one.")]
Markers = Annotated[
    str | None,
    Option(metavar="NAME", help="The LSL marker stream, or a trigger channel of the EEG. Default: the only one."),
]
Delay = Annotated[
    float | None,
    Option(min=-1000, max=1000, metavar="MS", help="The display's lag. Default: the recording's, else the model's."),
]
Onsets = Annotated[
    str | None, Option(metavar="CHANNEL", help="Take each marker's time from an edge on this trigger or photodiode.")
]
TopK = Annotated[int, Option(min=1, metavar="K", help="How many candidates an answer lists.")]
Pool = Annotated[int, Option(min=0, metavar="N", help="Pool the last N repetitions of a stimulus; 0 for none.")]
Calibrate = Annotated[
    float | None,
    Option(
        min=0,
        metavar="SECONDS",
        help="Follow the noise however far it moves; 0 never does. A model with no whitener spends SECONDS on one.",
    ),
]
Confidence = Annotated[float, Option(metavar="P", help="A question is decided when its best candidate reaches this.")]
Learn = Annotated[bool, Option("--learn", help="Keep learning from each trial's marker, after answering it.")]
SaveLearned = Annotated[Path | None, Option(metavar="FILE", help="With --learn, keep the model in this new file.")]
Experts = Annotated[
    list[str] | None,
    Option("--expert", metavar="MODULE:FACTORY", help="Your own estimator or torch module. Repeatable."),
]
Every = Annotated[
    int | None, Option(min=20, metavar="MS", help="Decode on a timer instead of on markers; answers have no p.")
]

ENDPOINT = "tcp://127.0.0.1:5555"  # as in stream.messages, which is too slow to import for --help

# For the commands that make embeddings or pictures from the EEG.
Embeddings = Annotated[bool, Option("--embeddings", help="Publish the diffusion prior's output for every trial.")]
Generate = Annotated[bool, Option("--generate", help="Make pictures with SDXL-Turbo. Wants a GPU with 8 GB.")]
Pictures = Annotated[Path | None, Option(metavar="DIR", help="Write a generated picture for each trial here.")]
Sdxl = Annotated[str | None, Option(metavar="ID_OR_DIR", help=f"The generator. Default: {SDXL}.")]
IpAdapter = Annotated[
    str | None, Option(metavar="ID_OR_DIR", help=f"The adapter, or its safetensors file. Default: {IP_ADAPTER}.")
]
Steps = Annotated[int | None, Option(min=1, max=50, metavar="N", help=f"The generator's steps. Default: {STEPS}.")]
Decoder = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="From latents to pixels: own (the generator's VAE), fp16, tiny, or a hub id or folder. "
        "Default: fp16 for the default generator on a GPU, else own.",
    ),
]
PriorSteps = Annotated[
    int | None, Option(min=1, max=1000, metavar="N", help=f"The diffusion prior's steps. Default: {PRIOR_STEPS}.")
]
RenderBind = Annotated[
    str | None, Option(metavar="ENDPOINT", help="Leave the pictures to `cogstream render`, which connects here.")
]

# For the commands that embed pictures.
_BACKBONE = (
    "open_clip:MODEL/TAG, a transformers vision model's hub id, or a folder with either. "
    "Default: open_clip:ViT-H-14/laion2b_s32b_b79k."
)
_MODALITIES = "Any of image,text,depth,layout. Default: all, or image,layout for a backbone with no text tower."

Backbone = Annotated[str | None, Option(metavar="SPEC", help=_BACKBONE)]
Like = Annotated[Path | None, Option(metavar="MODEL", help="Embed as this model's training stimuli were.")]
Modalities = Annotated[str | None, Option(metavar="NAMES", help=_MODALITIES)]
Captioner = Annotated[str | None, Option(metavar="ID_OR_DIR", help="Default: Salesforce/blip2-opt-2.7b.")]
DepthModel = Annotated[str | None, Option(metavar="ID_OR_DIR", help="Default: LiheYoung/depth-anything-base-hf.")]


def split_modalities(names: str | None) -> list[str] | None:
    """The names in the value of `--modalities`."""
    return None if names is None else names.lower().replace(",", " ").split()
