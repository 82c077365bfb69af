from pathlib import Path
from typing import Annotated

from typer import Argument, Option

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
    from cogstream.stream.errors import InputError
    from cogstream.stream.files import check_replaceable
    from cogstream.stream.terminal import printable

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
