"""The wire format: a topic, a JSON object, and for `embeddings` and `image` a binary frame.

Times are seconds on the serving machine's LSL clock, or from the start of a recording.
"""

import uuid
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, TypeVar

import msgspec
from msgspec import UNSET, Struct, UnsetType, structs

from cogstream.stream.errors import InputError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

VERSION = 1  # of the protocol. Adding a topic, field, flag or reason does not change it
DEFAULT_ENDPOINT = "tcp://127.0.0.1:5555"

State = Literal["loading", "waiting", "calibrating", "running", "stalled", "stopped"]


class Candidate(Struct, frozen=True, gc=False):
    """One gallery entry in an answer. `p` assumes that the stimulus is in the gallery; it is null without a marker."""

    id: str
    concept: str
    score: float
    p: float | None


class Pooled(Struct, frozen=True):
    """The answer from this and earlier repetitions of the same stimulus. It is never a single-trial result."""

    repetitions: int
    top: list[Candidate]
    shortlist: list[str]
    flags: list[str]
    shortlist_size: int = 0


class Shown(Struct, frozen=True):
    """The gallery entry that the marker names, and its single-trial rank from 1. Looked up after ranking."""

    id: str
    concept: str
    rank: int
    among: int = 0


class Envelope(Struct, frozen=True, kw_only=True, tag_field="topic", tag=str.lower):
    """What every message has. `run` is new at each start; `seq` counts from 0 in each topic."""

    v: int = VERSION
    run: str = ""
    session: int = 0
    seq: int = 0

    @property
    def topic(self) -> str:
        """The message's first frame."""
        return type(self).__name__.lower()


class Concepts(Envelope, frozen=True, kw_only=True):
    """An answer, early or final. Each stimulus marker ends in one final `concepts` or one `dropped`."""

    trial: int
    marker: str | None
    tag: str | None
    onset: float
    window_ms: int
    final: bool
    top: list[Candidate]
    experts: dict[str, list[str]]
    shortlist: list[str]
    flags: list[str]
    latency_ms: float
    shortlist_size: int = 0
    shown: Shown | None = None
    pooled: Pooled | UnsetType = UNSET


class Dropped(Envelope, frozen=True, kw_only=True):
    """A stimulus that gets no final answer, and why."""

    trial: int
    marker: str | None
    tag: str | None
    onset: float
    reason: str


class Choice(Struct, frozen=True, gc=False):
    """One candidate in a decision."""

    id: str
    concept: str
    p: float


class Decision(Envelope, frozen=True, kw_only=True):
    """The evidence on a question so far. Each question has exactly one final decision."""

    question: int
    tag: str | None
    cue: str | None
    trials: int
    top: list[Choice]
    sure: bool
    final: bool


class Embeddings(Envelope, frozen=True, kw_only=True):
    """The prior's output. The binary frame is little-endian float32, (modalities, dim)."""

    trial: int
    modalities: list[str]
    dim: int
    frame: bytes | UnsetType = UNSET

    @property
    def array(self) -> "NDArray[np.float32]":
        """The embeddings, of shape (modalities, dim)."""
        import numpy as np

        return np.frombuffer(self.frame or b"", "<f4").reshape(len(self.modalities), self.dim)


class Image(Envelope, frozen=True, kw_only=True):
    """A generated picture. The binary frame is a JPEG."""

    trial: int
    marker: str | None
    repetitions: int
    width: int
    height: int
    latency_ms: float
    question: int | None = None
    frame: bytes | UnsetType = UNSET

    @property
    def jpeg(self) -> bytes:
        """The picture, as the content of a JPEG file."""
        return self.frame or b""


class Counts(Struct, frozen=True):
    """Since the session began. `stimuli` = `answered` + `dropped` + those in flight."""

    stimuli: int = 0
    answered: int = 0
    dropped: int = 0
    ignored: int = 0
    pictures: int = 0
    pictures_skipped: int = 0


class Latency(Struct, frozen=True):
    """Percentiles of `latency_ms` over recent answers."""

    p50: float
    p99: float


class Channel(Struct, frozen=True):
    """A channel's health now. `level` is its amplitude over its usual one, and `mains` its line noise in µV."""

    name: str
    state: Literal["ok", "flat", "railed", "noisy", "nan"]
    level: float
    mains: float = 0.0


class Learning(Struct, frozen=True):
    """The progress of `--learn`: trials learned from, refits tried, and those of them that were put to use."""

    trials: int = 0
    refits: int = 0
    kept: int = 0


class Trace(Envelope, frozen=True, kw_only=True):
    """The latest samples, thinned for display: a row of µV for each channel. Sent only while it is asked for."""

    sfreq: float
    channels: list[str]
    microvolts: list[list[int]]


class Status(Envelope, frozen=True, kw_only=True):
    """Sent each second and when `state` changes. `detail` and `warnings` are sentences for a person."""

    state: State
    detail: str = ""
    warnings: list[str] = []
    counts: Counts = Counts()
    drops: dict[str, int] = {}
    ignored: dict[str, int] = {}
    latency_ms: Latency | None = None
    channels: list[Channel] = []
    flags: list[str] = []
    noise_shift: float | None = None
    gallery: int = 0
    verdict: str | None = None
    simulated: bool = False
    source: int = 0
    classes: bool = False
    pooling: bool = False
    unreliable: str | None = None
    learning: Learning | None = None
    confidence: float | None = None
    attention: bool = False


Message = Concepts | Dropped | Decision | Embeddings | Image | Status | Trace
M = TypeVar("M", bound=Envelope)

to_json = msgspec.json.Encoder().encode
from_json: "msgspec.json.Decoder[Message]" = msgspec.json.Decoder(Message)


class Sequencer:
    """Gives the messages of one run their `run` and `seq`."""

    def __init__(self) -> None:
        self.run = uuid.uuid4().hex[:12]
        self._sent: Counter[type] = Counter()

    def stamp(self, message: M) -> M:
        """A copy of `message` with this run's name and the next number of its topic."""
        seq = self._sent[type(message)]
        self._sent[type(message)] = seq + 1
        return structs.replace(message, run=self.run, seq=seq)


def encode(message: Message) -> list[bytes]:
    """The ZeroMQ frames of `message`."""
    topic = message.topic.encode()
    if isinstance(message, Embeddings | Image):
        return [topic, to_json(structs.replace(message, frame=UNSET)), message.frame or b""]
    return [topic, to_json(message)]


def decode(frames: Sequence[bytes]) -> Message:
    """The message in `frames`."""
    try:
        message = from_json.decode(frames[1])
    except (IndexError, msgspec.DecodeError) as error:
        raise InputError(f"That is not a cogstream message ({error}). Check the endpoint.") from error
    if message.v != VERSION:
        raise InputError(f"The server speaks version {message.v} and this is version {VERSION}. Upgrade the older one.")
    if isinstance(message, Embeddings | Image) and len(frames) > 2:
        return structs.replace(message, frame=frames[2])
    return message
