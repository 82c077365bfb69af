"""Numbers and lists as the report's sentences say them."""

from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath

from cogstream.decoder.stimuli import Stimuli


def counted(n: int, noun: str) -> str:
    return f"1 {noun}" if n == 1 else f"{n:,} {noun}s"


def listed(items: Sequence[str], most: int = 12) -> str:
    """As in “a, b and c”, or past the `most`, “a, b and 5 more”."""
    if len(items) > most:
        items = [*items[:most], f"{len(items) - most:,} more"]
    return " and ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))


def without_folder(names: Sequence[str]) -> list[str]:
    """Files' names, less as much of their paths as they all share."""
    paths = [PurePath(name).parts for name in names]
    while all(len(parts) > 1 and parts[0] == paths[0][0] for parts in paths):
        paths = [parts[1:] for parts in paths]
    return [str(PurePath(*parts)) for parts in paths]


def p_is(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.2g}"


def stimulus_names(gallery: Stimuli) -> list[str]:
    """Each entry's concept, or its id where entries share a concept."""
    uses = Counter(gallery.concepts)
    return [concept if uses[concept] == 1 else id_ for id_, concept in zip(gallery.ids, gallery.concepts, strict=True)]
