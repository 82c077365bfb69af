"""The commands that take a folder of pictures: embed and present."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cogstream.stream.errors import InputError
from cogstream.stream.terminal import printable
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
    """Turn pictures or words into embeddings, for training or as a gallery.

    If it is stopped, the same command goes on from where it was.
    """
    from cogstream.stream.pictures import list_pictures

    names = options.split_modalities(modalities)
    if (folder is None) == (words is None):
        raise InputError("Give either a folder of pictures or --words FILE.")
    for_pictures = captions or captioner or depth_model or layer or names not in (None, ["text"])
    if words and for_pictures:
        raise InputError("--words gives text alone. Leave out the options for pictures.")
    pictures = list_pictures(folder) if folder else []

    from cogstream.train.targets import embed_pictures, embed_words, journal_for, read_captions, read_words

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


def present(
    image_dir: Annotated[Path, Argument(metavar="IMAGE_DIR", help="The pictures, as for `cogstream embed`.")],
    repetitions: Annotated[
        int | None, Option(min=1, metavar="N", help="Showings of each picture. Default: 4, or at most 10 a question.")
    ] = None,
    ask: Annotated[bool, Option("--ask", help="Ask which picture the participant attends to, after a cue.")] = False,
    free: Annotated[bool, Option("--free", help="Ask with no cue: the participant chooses. Needs `serve`.")] = False,
    questions: Annotated[int | None, Option(min=1, metavar="N", help="How many to ask. Default: 20.")] = None,
    connect: options.Connect = options.ENDPOINT,
    keys: options.Keys = None,
    on: Annotated[float, Option(min=1, max=60_000, metavar="MS", help="How long a picture stays.")] = 100,
    off: Annotated[float, Option(min=1, max=60_000, metavar="MS", help="The blank after it.")] = 100,
    length: Annotated[int, Option(min=2, max=200, metavar="N", help="Trials in a sequence.")] = 20,
    catch: Annotated[
        float, Option(min=0, max=1, metavar="P", help="The share of sequences with a catch trial.")
    ] = 0.12,
    pause: Annotated[
        float | None,
        Option(min=0, max=600, metavar="SECONDS", help="Time to blink (default: 1), or for a cue or a result (2)."),
    ] = None,
    break_every: Annotated[
        int, Option(min=0, metavar="N", help="Sequences or questions between breaks; 0 for none.")
    ] = 50,
    size: Annotated[int, Option(min=16, max=4096, metavar="PIXELS", help="A picture's longer side.")] = 500,
    screen: Annotated[int, Option(min=0, metavar="N", help="Which screen to fill.")] = 0,
    windowed: Annotated[bool, Option("--windowed", help="Use a window, for trying things out.")] = False,
    photodiode: Annotated[bool, Option("--photodiode", help="Light the top left corner with each picture.")] = False,
    name: Annotated[str, Option("--name", metavar="NAME", help="The LSL marker stream.")] = "cogstream-present",
    unattended: Annotated[
        bool, Option("--unattended", help="Wait for no key: go on whenever something receives the markers.")
    ] = False,
    csv: Annotated[Path | None, Option(metavar="FILE", help="Write the order for PsychoPy, and show nothing.")] = None,
) -> None:
    """Show pictures in rapid sequences or as questions, with an LSL marker for each."""
    from cogstream.stream.pictures import SequenceDesign, list_pictures, schedule
    from cogstream.tools.present import questions as asking
    from cogstream.tools.present import sequences
    from cogstream.tools.present.stage import FIXATION_SECONDS, StageSettings

    is_asking = ask or free or questions is not None
    if pause is None:
        pause = 2.0 if is_asking else 1.0
    settings = StageSettings(name, on, off, pause, unattended, size, screen, windowed, photodiode)
    pictures = list_pictures(image_dir)
    if is_asking:
        if csv:
            raise InputError("A question's order ends when it is decided, so --csv cannot write it. Leave one out.")
        design = asking.QuestionDesign(questions or 20, repetitions or 10, free, break_every, connect, keys)
        print(asking.ask(pictures, design, settings))
        return
    ids = [picture.id for picture in pictures]
    bursts = schedule(ids, SequenceDesign(repetitions or 4, length, catch, break_every))
    trials = sum(len(burst.markers) for burst in bursts)
    if csv:
        sequences.write_order(csv, pictures, bursts)
        print(f"Wrote {trials} trials to {csv}. Write a new order for each run.")
        return
    minutes = (trials * (on + off) / 1000 + len(bursts) * (2 * FIXATION_SECONDS + pause)) / 60
    plan = f"{len(pictures)} pictures, {trials} trials in {len(bursts)} sequences"
    logging.getLogger(__name__).info("%s: %.1f minutes without breaks.", plan, minutes)
    print(sequences.present(pictures, bursts, settings))
