"""What is streamed into a server, and what came back."""

from dataclasses import dataclass, field

from cogstream.stream.messages import Concepts, Dropped, Message

_LEAD, _TAIL = 1.6, 1.2  # seconds of signal before a turn's first marker and after its last


@dataclass(frozen=True)
class Load:
    """`seconds` of stimuli, in each of `turns` turns."""

    seconds: float
    turns: int = 1
    n_channels: int = 63
    sfreq: float = 1000.0
    chunk: int = 10
    per_second: float = 5.0
    shown: int = 200  # the markers cycle through this many ids
    speed: float = 1.0

    @property
    def turn_length(self) -> int:
        return round((_LEAD + self.seconds + _TAIL) * self.sfreq / self.chunk) * self.chunk

    def onsets(self) -> list[int]:
        within = [
            round((_LEAD + k / self.per_second) * self.sfreq) for k in range(round(self.seconds * self.per_second))
        ]
        return [turn * self.turn_length + onset for turn in range(self.turns) for onset in within]


@dataclass
class Trace:
    load: Load
    pushed: list[float] = field(default_factory=list)  # when each chunk was
    received: list[tuple[float, Message]] = field(default_factory=list)
    shares: list[float] = field(default_factory=list)  # the server's of a core, while each turn's stimuli came
    memory: list[float] = field(default_factory=list)  # its resident megabytes, at even steps

    @property
    def cpu(self) -> float:
        return sum(self.shares) / len(self.shares)

    def answers(self, window_ms: int) -> list[tuple[float, Concepts]]:
        return [(at, m) for at, m in self.received if isinstance(m, Concepts) and m.window_ms == window_ms]

    def latencies(self, window_ms: int) -> list[float]:
        """Milliseconds from the push of the chunk with a window's last sample until its answer was received."""
        onsets, length = self.load.onsets(), round(window_ms * self.load.sfreq / 1000)
        if len(answers := self.answers(window_ms)) != len(onsets):
            raise RuntimeError(f"{len(answers)} of {len(onsets)} stimuli were answered, so this timing is void.")
        warm = answers[2:]  # a server's first answers load code
        return [1000 * (at - self.pushed[(onsets[m.trial] + length) // self.load.chunk]) for at, m in warm]

    def outcomes(self) -> list[Concepts | Dropped]:
        return [m for _, m in self.received if isinstance(m, Dropped) or (isinstance(m, Concepts) and m.final)]
