"""`cogstream embed`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cogstream.tools.commands import options


def embed(
    output: Annotated[Path, Option("--output", "-o", metavar="STIMULI", help="The stimulus file to write.")],
    folder: Annotated[Path | None, Argument(metavar="IMAGE_DIR", help="A folder of pictures.")] = None,
    words: Annotated[Path | None, Option(metavar="FILE", help="Embed a word list instead, one a line.")] = None,
    backbone: options.Backbone = None,
    like: options.Like = None,
    modalities: options.Modalities = None,
    captions: Annotated[
        Path | None, Option(metavar="FILE", help="A CSV file with the columns file (or id) and caption.")
    ] = None,
    captioner: options.Captioner = None,
    depth_model: options.DepthModel = None,
    layer: Annotated[int | None, Option(min=1, metavar="N", help="For layout. Default: a middle one.")] = None,
    device: options.Device = None,
) -> None:
    """Turn pictures or words into training targets or a gallery.

    If it is stopped, the same command goes on from where it was.
    """
    from cogstream.stream.errors import InputError
    from cogstream.stream.pictures import list_pictures
    from cogstream.stream.terminal import printable

    names = options.split_modalities(modalities)
    if (folder is None) == (words is None):
        raise InputError("Give either a folder of pictures or --words FILE.")
    for_pictures = captions or captioner or depth_model or layer or names not in (None, ["text"])
    if words and for_pictures:
        raise InputError("--words gives text alone. Leave out the options for pictures.")
    pictures = list_pictures(folder) if folder else []

    from cogstream.train.targets import embed_pictures, embed_words, read_captions, read_words
    from cogstream.train.targets.journal import journal_for

    with journal_for(output) as journal:
        if words:
            stimuli = embed_words(read_words(words), backbone=backbone, like=like, journal=journal, device=device)
        else:
            stimuli = embed_pictures(
                pictures, backbone=backbone, modalities=names, like=like, layer=layer, journal=journal, device=device,
                captions=read_captions(captions, pictures) if captions else None,
                captioner=captioner, depth_model=depth_model,
            )  # fmt: skip
        stimuli.save(output)
    print(printable(f"{output}: {len(stimuli)} stimuli of {len(set(stimuli.concepts))} concepts"))
    for name, rows in stimuli.targets.items():
        print(printable(f"  {name:<7}{rows.shape[1]:>5} wide  {stimuli.sources[name]}"))
