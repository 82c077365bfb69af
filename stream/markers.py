"""What a marker's text means. A marker says when to cut and which trials repeat each other, and nothing else.

A marker is an id, with an optional `#tag`. Ids that are flashed together are joined by `+`. A marker that begins with
`cogstream/` is a command. Nothing is escaped, so that an experiment can write markers without this package.
"""

import re
from collections.abc import Collection, Container, Iterable
from dataclasses import dataclass
from functools import lru_cache

from cogstream.stream.errors import InputError

COMMAND = "cogstream/"
NEW_SESSION = "cogstream/new-session"
RECORDED_IN = "cogstream/recorded-in/"  # followed by a session's name: `replay` says whose whitener applies
CANDIDATES = "cogstream/candidates"  # alone, or followed by /A+B+C
ASK = "cogstream/ask"  # alone, or followed by /CUE
END = "cogstream/end"
REMARK = "Remark/"  # readers put this before what a file tells apart from its stimuli
MAX_LENGTH = 1024  # characters of a stimulus that nobody has declared: a longer text is a log or a file
MAX_LIST_LENGTH = 1_000_000  # characters of any marker: 60 for each of THINGS-EEG2's 16,540 pictures

_TAG = re.compile(r"(?<=.)#(?=[^#+])", re.DOTALL)  # so `#`, `C#` and `A+#+B` have no tag
_LISTED = re.compile(r"(?:^|\+)(\+(?=\+|\Z)|[^+]+)")  # so `A+++B` is A, + and B
_WRAPPER = re.compile(r"(?:mk\d+=|(?:Stimulus|Comment|Event|Remark)/)*")
_NUMBER = re.compile(r"(?:S\s*)?0*(\d+)(?:\.0*)?", re.ASCII)
_NOT_STIMULUS = re.compile(
    r"""\s*|0|-1(\.0*)?|99999|catch(/.*)?|ping|rt|R\s*\d+|boundary
    |(response|button|key_?press|new\ segment|syncstatus|optic|bad|edge)([\W_].*)?
    |(time\ 0|dc\ correction|scanner|toggle)/.*
    |(trial|block|run|session|training|experiment|recording|sequence|break)[\ _-](start|begin|end|stop|complete)\w*
    |(start|begin|end|stop)([\ _-](of[\ _-])?(trial|block|run|session|experiment|recording))?|fixation""",
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)
_CATCH = re.compile(r"99999|catch(/.*)?", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True, slots=True)
class Marker:
    """What was shown, and the experiment's own label for this showing, which answers echo."""

    id: str
    tag: str | None = None


@lru_cache(maxsize=256)  # classes and a speller's rows come again and again
def parse(text: str) -> Marker:
    """Split a marker into its id and its tag.

    `17`, `17.0`, `S 17`, `Stimulus/S 17` and `mk3=S 17` are all `17`, and `17#t42` is `17` with the tag `t42`. Padding
    is removed, except where a space is itself an id: alone, or at either end of a list such as `A+ `.
    """
    name, *tag = _TAG.split(_unwrapped(text), maxsplit=1)
    trimmed = name.strip()
    if number := _NUMBER.fullmatch(trimmed):
        name = number[1]
    elif trimmed and "+" not in (trimmed[0], trimmed[-1]):
        name = trimmed
    return Marker(name if tag else name.rstrip("\r\n"), *tag)


def ids_in(text: str) -> tuple[str, ...]:
    """The ids in a list joined by `+`, each once and in their order."""
    return tuple(dict.fromkeys(parse(part).id for part in _LISTED.findall(text)))


def is_catch(text: str) -> bool:
    """Whether `text` announces a catch trial, which is on the screen but is not decoded."""
    return bool(_CATCH.fullmatch(parse(text).id))


def declare(ids: Iterable[str]) -> str:
    """The marker that makes `ids` the candidates.

    Raises
    ------
    InputError
        If a listener would not read the same ids back. The message names the first that is at fault.
    """
    ids = list(ids)
    if joined := [id_ for id_ in ids if _LISTED.findall(id_) != [id_]]:
        raise InputError(f"{joined[0]!r} cannot be a candidate: it is empty, or its + would join two ids. Rename it.")
    marker = f"{CANDIDATES}/{'+'.join(ids)}"
    declared_by(marker)
    return marker


def declared_by(text: str) -> tuple[str, ...] | None:
    """The ids of a `cogstream/candidates` marker, which has none if it lifts them. None for any other marker.

    Raises
    ------
    InputError
        If the list is too long, or if stimulus markers could not tell its ids apart.
    """
    if not _is_command(parse(text).id, CANDIDATES):
        return None
    if len(text) > MAX_LIST_LENGTH:
        raise InputError(f"A list of candidates has over {MAX_LIST_LENGTH:,} characters. Shorten the ids.")
    spellings: dict[str, str] = {}
    for part in _LISTED.findall(text.partition(f"{CANDIDATES}/")[2].rstrip("\r\n")):
        id_ = parse(part).id
        if _TAG.search(f"+{part}") or id_.startswith(COMMAND):
            raise InputError(f"The candidate {part[:80]!r} would be read as a tag or a command. Rename it.")
        if spellings.setdefault(id_, part) != part:
            raise InputError(f"The candidates {spellings[id_]!r} and {part!r} are the same marker. Rename one.")
    return tuple(spellings)


def asked_by(text: str) -> Marker | None:
    """The cue, which may be empty, and the tag of a `cogstream/ask` marker. None for any other marker."""
    question, *tag = _TAG.split(_unwrapped(text), maxsplit=1)
    if not _is_command(question.strip(), ASK):
        return None
    return Marker(parse(question.partition(f"{ASK}/")[2]).id, *tag)


def _is_command(id_: str, command: str) -> bool:
    return id_ == command or id_.startswith(f"{command}/")


def _unwrapped(text: str) -> str:
    """`text` without the prefixes that amplifiers and file readers add."""
    unpadded = text.lstrip()
    unwrapped = _WRAPPER.sub("", unpadded, count=1)
    return text if unwrapped == unpadded else unwrapped


class StimulusFilter:
    """Tells stimuli from other markers. What the user has said comes before the convention.

    Parameters
    ----------
    events : str, optional
        A regular expression for the whole id. If it is given, it alone decides.
    known : container of str
        Ids that are stimuli whatever they are called, such as a gallery's picture of a button.
    """

    def __init__(self, events: str | None = None, known: Container[str] = ()) -> None:
        self.known = known
        try:
            self._events = None if events is None else re.compile(events)
        except re.error as error:
            raise InputError(f"--events {events!r} is not a regular expression: {error}.") from error

    def __call__(self, text: str, candidates: Collection[str] | None = None, is_epoch: bool = False) -> Marker | None:
        """The stimulus that `text` announces, if it does.

        A marker that names one of the declared `candidates` is a stimulus, and so is the event of a ready-cut epoch.
        """
        marker = parse(text)
        if marker.id.startswith(COMMAND):
            return None
        if self._events:
            spellings = (marker.id, text.strip().removeprefix(REMARK))
            return marker if len(text) <= MAX_LENGTH and any(map(self._events.fullmatch, spellings)) else None
        is_other = len(text) > MAX_LENGTH or text.startswith(REMARK) or _NOT_STIMULUS.fullmatch(marker.id)
        if not is_other or is_epoch or marker.id in self.known:
            return marker
        return marker if candidates and any(id_ in candidates for id_ in ids_in(marker.id)) else None
