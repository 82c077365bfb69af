"""The commands that make inputs without an experiment: `stimuli` from your own arrays, and `simulate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cogstream.stream.errors import InputError
from cogstream.stream.files import check_replaceable
from cogstream.stream.terminal import printable
from cogstream.tools.commands import options

_ARRAYS = "Such as image=features.pt:img_features or text=text.npy. Files are .npy, .npz, .pt or .safetensors."
_ROWS = "What the rows are, in order: a folder of pictures, a table with id and concept, things-train or things-test."
_BACKBONE = "The model that made them, as `embed` names it. Pictures need open_clip:ViT-H-14/laion2b_s32b_b79k."


def stimuli(
    arrays: Annotated[list[str], Argument(metavar="MODALITY=FILE[:KEY]...", help=_ARRAYS)],
    rows: Annotated[str, Option(metavar="ORDER", help=_ROWS)],
    output: Annotated[Path, Option("--output", "-o", metavar="STIMULI", help="The stimulus file to write.")],
    backbone: Annotated[str | None, Option(metavar="SPEC", help=_BACKBONE)] = None,
    check: Annotated[bool, Option(help="Refuse features that contradict the order.")] = True,
) -> None:
    """Make a stimulus file from features that you already have."""
    files: dict[str, str] = {}
    for argument in arrays:
        modality, _, file = argument.partition("=")
        if not modality.isidentifier() or not file:
            raise InputError(f"Say which modality {argument} holds, as in image={argument}.")
        if modality in files:
            raise InputError(f"{modality} is given twice. Give each modality one array.")
        files[modality] = file
    check_replaceable(output, "stimuli")

    from cogstream.train.arrays import stimuli_from_arrays

    made = stimuli_from_arrays(files, rows, backbone=backbone, check=check)
    made.save(output)
    print(printable(f"{output}: {len(made)} stimuli of {len(set(made.concepts))} concepts"))
    for modality, features in made.targets.items():
        print(f"  {modality:<7}{features.shape[1]:>5} wide")
    for row in sorted({0, len(made) // 2, len(made) - 1}):
        print(printable(f"  row {row} is {made.ids[row]} ({made.concepts[row]})"))


def simulate(
    out_dir: Annotated[Path, Argument(metavar="OUT_DIR", help="Gets sub-01... and a stimulus file for each split.")],
    stimuli: Annotated[
        Path | None, Option("--stimuli", metavar="STIMULI", help="What is shown. Default: made-up embeddings.")
    ] = None,
    concepts: Annotated[int, Option(min=2, help="Made-up training concepts. THINGS-EEG2 has 1654.")] = 100,
    images: Annotated[int, Option(min=1, help="Made-up images of each. THINGS-EEG2 has 10.")] = 4,
    test_images: Annotated[int, Option(min=2, max=200, help="Each of a concept that training lacks.")] = 50,
    repetitions: Annotated[int, Option(min=1, help="Of each training image.")] = 4,
    test_repetitions: Annotated[int, Option(min=1, help="Of each test image. THINGS-EEG2 has 80.")] = 8,
    subjects: Annotated[int, Option(min=1, max=99, help="Each has its own responses to the same stimuli.")] = 1,
    sessions: Annotated[int, Option(min=1, max=99)] = 1,
    sfreq: Annotated[float, Option(min=100, max=5000, metavar="HZ")] = 1000,
    strength: Annotated[float, Option(min=0, help="Of each picture's own response; 0 for none.")] = 1.0,
    nonlinear: Annotated[bool, Option("--nonlinear", help="The response is not linear in the embeddings.")] = False,
    day: Annotated[int, Option(min=0, help="Another day has the same responses in other noise.")] = 0,
    seed: options.Seed = 0,
) -> None:
    """Write simulated participants in THINGS-EEG2's raw layout."""
    from cogstream.decoder.stimuli import Stimuli
    from cogstream.train import simulation

    folders = [out_dir / f"sub-{number:02}" for number in range(1, subjects + 1)]
    if taken := [folder for folder in folders if folder.exists()]:
        raise InputError(f"{taken[0]} exists, and is never overwritten. Choose another folder.")
    if stimuli is None:
        shown = simulation.random_stimuli(concepts, images, test_images, simulation.WIDTHS, seed)
    else:
        shown = simulation.with_test_split(Stimuli.load(stimuli), test_images)
    for earlier in range(subjects):
        design = simulation.Design(
            sessions, repetitions, test_repetitions, sfreq, strength, seed + earlier, earlier + 1, day, nonlinear
        )
        print(f"Wrote a simulated participant to {simulation.simulate(out_dir, shown, design)}.")
    print(f"Their stimuli are train-stimuli.safetensors and test-stimuli.safetensors in {out_dir}.")
