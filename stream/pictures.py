"""A folder of pictures as stimuli: which files count, each one's marker and look, and the order of their showing."""

import csv
import io
import logging
import random
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from PIL import Image, ImageOps

from cogstream.stream.errors import InputError
from cogstream.stream.markers import StimulusFilter, parse

log = logging.getLogger(__name__)

TABLE = "stimuli.csv"
CATCH = "catch"  # the marker of a catch trial
MAX_TRIALS = 1_000_000  # 55 hours at five a second: more is a slip of the keyboard
BACKGROUND = (128, 128, 128)  # behind transparent pixels: both black and white drawings stay visible
# Pillow cannot open the last three. They are listed so that they fail by name instead of going missing.
_SUFFIXES = re.compile(r"\.(jpe?g|jfif|png|webp|avif|bmp|gif|tiff?|p[bgp]m|tga|heic|heif|svg)", re.IGNORECASE)
_THINGS_PREFIXES = {"test_images": "", "training_images": "train/"}
_THINGS_FOLDER = re.compile(r"(\d{5})_(.+)")


@dataclass(frozen=True, slots=True)
class Picture:
    """A picture's file, the id that its marker has, and what it shows."""

    path: Path
    id: str
    concept: str


def list_pictures(folder: str | Path) -> list[Picture]:
    """List the pictures in a folder and the folders under it.

    Parameters
    ----------
    folder : path
        A picture's id is its path there without the suffix, and its concept is its folder. THINGS-EEG2's pictures get
        that data set's numbers, and a `stimuli.csv` overrides either.

    Returns
    -------
    list of Picture
        Sorted by folder and then by file.

    Raises
    ------
    InputError
        If there is no picture, or no marker could announce one of them.
    """
    folder = Path(folder)
    if not folder.is_dir():
        raise InputError(f"There is no folder of pictures at {folder}.")
    paths = list(_walk(folder))
    if not paths:
        raise InputError(f"{folder} holds no pictures (JPEG, PNG, WebP, BMP, GIF or TIFF files).")
    things, table = _things_names(paths), _table_names(folder, paths)
    pictures = []
    for path in paths:
        id_, concept = things.get(path) or _own_name(path.relative_to(folder))
        row = table.get(path, {})
        pictures.append(Picture(path, row.get("id") or id_, " ".join(row.get("concept", "").split()) or concept))
    _check_ids(pictures, chosen={path for path, row in table.items() if row.get("id")})
    return pictures


def open_picture(path: str | Path, at_least: int | None = None) -> Image.Image:
    """The picture as a viewer shows it: upright, 8-bit RGB, transparency over grey.

    With `at_least`, a large JPEG is decoded at 1/2, 1/4 or 1/8 of its size, if each side keeps that many pixels.
    """
    try:
        with Image.open(path) as file:
            if at_least:
                file.draft(None, (at_least, at_least))
            image = ImageOps.exif_transpose(file)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot open the picture {path}: {error}. Save it as JPEG or PNG, or remove it.") from error
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white
        image = image.convert("I").point(lambda value: value / 257).convert("L")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, BACKGROUND), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def read_text(path: Path) -> str:
    """A UTF-8 file's text, with its accents composed as file names' are."""
    try:
        return unicodedata.normalize("NFC", path.read_text("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InputError(f'{path} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet, "CSV UTF-8").') from error


def read_table(path: Path, *columns: Sequence[str]) -> dict[int, dict[str, str]]:
    """The rows of a CSV file by line number. Its header is the first row that has a name from each of `columns`."""
    text = read_text(path)
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
        rows = ([cell.strip() for cell in row] for row in reader)
        headers = ([cell.lower() for cell in row] for row in rows)
        header: list[str] = []
        try:
            header = next((row for row in headers if all(set(row) & set(names) for names in columns)), [])
            if header:
                return {reader.line_num: _by_name(header, row) for row in rows if any(row)}  # noqa: B035
        except csv.Error as error:
            if header:
                raise InputError(f"{path}, line {reader.line_num}: {error}. Check its quotation marks.") from error
    wanted = ", and ".join(" or ".join(map(repr, names)) for names in columns)
    raise InputError(f"{path} needs a header row with the columns {wanted}.")


def file_key(name: str) -> str:
    """One spelling for a relative path, whichever system wrote it."""
    return unicodedata.normalize("NFC", Path(name.replace("\\", "/")).as_posix())


def _by_name(header: list[str], row: list[str]) -> dict[str, str]:
    if any(row[len(header) :]):
        raise csv.Error("the row has more cells than the header")
    return dict(zip(header, row + [""] * len(header), strict=False))


def _walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    if (real := folder.resolve()) in above:  # a link back to a parent
        return
    for path in sorted(folder.glob("[!.]*"), key=lambda path: path.name):
        if path.is_dir():
            yield from _walk(path, (*above, real))
        elif _SUFFIXES.fullmatch(path.suffix):
            yield path


def _own_name(relative: Path) -> tuple[str, str]:
    name = Path(unicodedata.normalize("NFC", str(relative))).with_suffix("")
    return name.as_posix(), name.parent.name or name.name


def _things_names(paths: Sequence[Path]) -> dict[Path, tuple[str, str]]:
    """THINGS-EEG2 numbers the pictures of each split by their order, so that one missing file would shift the rest."""
    splits: dict[Path, list[Path]] = {}
    for path in paths:
        if _THINGS_FOLDER.fullmatch(path.parent.name):
            splits.setdefault(path.parent.parent, []).append(path)
    names = {}
    for split, members in splits.items():
        prefix = _THINGS_PREFIXES.get(split.name, _THINGS_PREFIXES.get(split.resolve().name))
        if prefix is not None:
            _check_whole(split, Counter(path.parent.name for path in members))
            for number, path in enumerate(members, 1):
                names[path] = f"{prefix}{number}", path.parent.name[6:].replace("_", " ")
    return names


def _check_whole(split: Path, counts: Counter[str]) -> None:
    usual = Counter(counts.values()).most_common(1)[0][0]
    for number, (name, count) in enumerate(counts.items(), 1):
        is_last = number == len(counts)  # a short last folder shifts no number
        if int(name[:5]) != number:
            fault = f"{name} stands where folder {number:05} should"
        elif count > usual or (count < usual and not is_last):
            fault = f"{name} holds {count} pictures where the others hold {usual}"
        else:
            continue
        raise InputError(f"In {split}, {fault}, so later pictures would get wrong numbers. Unpack the download again.")


def _table_names(folder: Path, paths: Sequence[Path]) -> dict[Path, dict[str, str]]:
    table = next((path for path in folder.iterdir() if path.name.lower() == TABLE), None)
    if table is None:
        return {}
    known = {file_key(str(path.relative_to(folder))): path for path in paths}
    rows: dict[Path, dict[str, str]] = {}
    for line, row in read_table(table, ["file"], ["id", "concept"]).items():
        path = known.get(file_key(row["file"]))
        if path is None:
            example = next(iter(known))
            raise InputError(f"{table}, line {line}: there is no picture {row['file']!r}. Write it as in {example!r}.")
        if rows.setdefault(path, row) != row:
            raise InputError(f"{table}, line {line}: {row['file']!r} is listed twice. Keep one row.")
    if len(rows) < len(paths):
        log.info("%s lists %d of %d pictures. The rest are named after their paths.", table, len(rows), len(paths))
    return rows


def _check_ids(pictures: Sequence[Picture], chosen: set[Path]) -> None:
    fix = f"Rename it, move it out, or give it an id in a {TABLE} (columns: file, id, concept)."
    is_stimulus, is_marker = StimulusFilter(), StimulusFilter(".+")
    seen: dict[str, Path] = {}
    for picture in pictures:
        path, id_ = picture.path, picture.id
        if parse(id_).tag is not None:
            raise InputError(f"{path} has the id {id_!r}, but in a marker that '#' starts a tag. {fix}")
        if not is_stimulus(id_):
            if path not in chosen or not is_marker(id_):
                raise InputError(f"{path} has the id {id_!r}, which as a marker is not taken for a stimulus. {fix}")
            log.warning("The marker %r counts as a stimulus only where --events names it.", id_)
        other = seen.setdefault(parse(id_).id, path)
        if other != path:
            raise InputError(f"{path} would have the same marker as {other}: {parse(id_).id!r}. {fix}")


@dataclass(frozen=True)
class SequenceDesign:
    """A rapid serial presentation in sequences, as in THINGS-EEG2."""

    repetitions: int = 4  # showings of each picture
    length: int = 20  # trials in a sequence, its catch trial included
    catch_rate: float = 0.12  # the chance that a sequence holds a catch trial
    break_every: int = 50  # sequences between breaks; 0 for no breaks


@dataclass(frozen=True)
class Burst:
    """One sequence: markers shown back to back, then a pause."""

    markers: list[str]
    break_after: bool


def schedule(ids: Sequence[str], design: SequenceDesign, seed: int | None = None) -> list[Burst]:
    """The sequences that show each of `ids` `design.repetitions` times. Without a `seed` the order is new each time.

    All showings of all pictures are shuffled as one, with no rule against repeats. So neither the time of a trial nor
    its neighbours say which picture it holds, and a slow drift of the EEG cannot pass for decoding.
    """
    if len(ids) * design.repetitions > MAX_TRIALS:
        raise InputError(f"That is more than {MAX_TRIALS:,} trials. Use fewer pictures or repetitions.")
    rng = random.Random(seed)
    left = list(ids) * design.repetitions
    rng.shuffle(left)
    bursts: list[Burst] = []
    while left:
        catch = design.length > 1 and rng.random() < design.catch_rate
        n_pictures = design.length - 1 if catch else design.length
        markers = [left.pop() for _ in range(min(n_pictures, len(left)))]
        if catch:
            markers.insert(rng.randint(0, len(markers)), CATCH)
        due = design.break_every > 0 and (len(bursts) + 1) % design.break_every == 0
        bursts.append(Burst(markers, break_after=due and bool(left)))
    return bursts


def rounds(ids: Sequence[str], rng: random.Random) -> Iterator[str]:
    """`ids` again and again, each time in a new order, for a question's flashes or for the questions' cues.

    None follows itself, since the second of two targets evokes little. Two ids are exempt: they would just alternate.
    """
    last = None
    while True:
        order = rng.sample(ids, len(ids))
        if order[0] != last or len(ids) <= 2:
            yield from order
            last = order[-1]
