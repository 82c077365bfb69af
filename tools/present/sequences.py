"""`present`: pictures in rapid sequences, with catch trials that keep the participant watching."""

import csv
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from cogstream.stream.errors import InputError
from cogstream.stream.files import atomic
from cogstream.stream.pictures import CATCH, Burst, Picture
from cogstream.stream.terminal import csv_cell
from cogstream.tools.present.stage import FIXATION_SECONDS, Stage, StageSettings, staged

TASK = "Keep your eyes on the dot. After each sequence, press SPACE if it held a chequerboard."
_RESPONSES = {(True, True): "hit", (True, False): "miss", (False, True): "false-alarm"}  # by catch trial and key press


def catch_picture() -> Image.Image:
    """The chequerboard."""
    squares = bytes(255 * ((row + column) % 2) for row in range(8) for column in range(8))
    return Image.frombytes("L", (8, 8), squares).resize((512, 512), Image.Resampling.NEAREST).convert("RGB")


def present(pictures: Sequence[Picture], bursts: Sequence[Burst], settings: StageSettings) -> str:
    """Show `bursts` to the end, or until Esc or Ctrl-C, and return a report."""
    paths, responses = {picture.id: picture.path for picture in pictures}, Counter[str]()
    with staged(pictures, settings) as stage:
        stage.begin(TASK)
        for done, burst in enumerate(bursts, 1):
            pressed = _show_sequence(stage, burst.markers, paths)
            if response := _RESPONSES.get((CATCH in burst.markers, pressed)):
                responses[response] += 1
                stage.send(f"response/{response}")
            if burst.break_after:
                stage.wait(f"Take a break. {done} of {len(bursts)} sequences are done.")
            elif done < len(bursts):
                stage.wait_if_unheard()
    return (
        f"Showed {stage.shown} of {sum(len(burst.markers) for burst in bursts)} trials.\n{stage.report()}\n"
        f"Catch trials reported: {responses['hit']} of {responses['hit'] + responses['miss']}. "
        f"False alarms: {responses['false-alarm']}."
    )


def _show_sequence(stage: Stage, markers: Sequence[str], paths: dict[str, Path]) -> bool:
    """Return whether the participant pressed the space bar."""
    sprites = [stage.load(catch_picture() if marker == CATCH else paths[marker]) for marker in markers]
    stage.window.take_press()
    stage.rest(FIXATION_SECONDS)
    stage.flash(zip(markers, sprites, strict=True))
    stage.rest(FIXATION_SECONDS)
    stage.rest(stage.settings.pause, "Blink now. Chequerboard? Press SPACE.")
    for sprite in sprites:
        stage.window.unload(sprite)
    return stage.window.take_press()


def write_order(path: Path, pictures: Sequence[Picture], bursts: Sequence[Burst]) -> None:
    """Write a conditions file for PsychoPy, and beside it the catch trials' picture."""
    if odd := next((picture for picture in pictures if csv_cell(picture.id) != picture.id), None):
        raise InputError(f"A spreadsheet would run the id {odd.id!r} as a formula. Rename {odd.path}.")
    catch = Picture(path.with_name(f".{path.stem}-catch.png"), CATCH, "")  # hidden, so it is never taken for a stimulus
    by_id = {picture.id: picture for picture in [*pictures, catch]}
    with atomic(path) as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(["sequence", "position", "image", "marker", "concept", "is_last", "break_after"])
        for number, burst in enumerate(bursts, 1):
            for position, marker in enumerate(burst.markers, 1):
                picture, last = by_id[marker], position == len(burst.markers)
                flags = int(last), int(last and burst.break_after)
                table.writerow([number, position, picture.path.absolute(), marker, csv_cell(picture.concept), *flags])
        catch_picture().save(catch.path)
