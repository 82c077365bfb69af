"""What came back from a server, and when."""

import statistics
from dataclasses import dataclass, field

from cogstream.decoder.preprocessing.contract import samples_from_onset
from cogstream.stream.messages import Concepts, Dropped, Message, Status
from cogstream.tools.bench.load import Load

_COLD = 2  # a server's first answers load code, and are not timed


@dataclass
class Timeline:
    """Times are `time.perf_counter`'s."""

    load: Load
    startup: float = 0.0  # seconds from the start of the server until it listened to both streams
    pushed: list[float] = field(default_factory=list)  # when each chunk was
    received: list[tuple[float, Message]] = field(default_factory=list)
    shares: list[float] = field(default_factory=list)  # the server's of a core, while each turn's stimuli came
    memory: list[float] = field(default_factory=list)  # its resident megabytes, at even steps

    @property
    def cpu(self) -> float:
        """Percent of a core."""
        return 100 * statistics.mean(self.shares)

    @property
    def refits(self) -> int:
        """How many `--learn` has put to use."""
        return max((m.learning.kept for _, m in self.received if isinstance(m, Status) and m.learning), default=0)

    def outcomes(self) -> list[Concepts | Dropped]:
        return [m for _, m in self.received if isinstance(m, Dropped) or (isinstance(m, Concepts) and m.final)]

    def latencies(self) -> list[float]:
        """Milliseconds from the push of the chunk with a trial's last sample until its final answer was received."""
        return [self._latency(at, answer) for at, answer in self._answers(final=True)]

    def from_stimulus(self) -> list[float]:
        """Milliseconds until a trial's first answer was received.

        Each onset is the first sample of a chunk, so this includes the longest wait for a chunk to fill.
        """
        load, times = self.load, []
        for at, answer in self._answers(final=False) or self._answers(final=True):
            n_samples = (self._last_chunk(answer) + 1) * load.chunk - load.events[answer.trial].sample
            times.append(1000 * n_samples / load.sfreq + self._latency(at, answer))
        return times

    def _answers(self, final: bool) -> list[tuple[float, Concepts]]:
        answers = [(at, m) for at, m in self.received if isinstance(m, Concepts) and m.final == final]
        if final and len(answers) != len(self.load.events):
            raise RuntimeError(f"{len(answers)} of {len(self.load.events)} stimuli were answered: the timing is void.")
        return answers[_COLD:]

    def _latency(self, received: float, answer: Concepts) -> float:
        return 1000 * (received - self.pushed[self._last_chunk(answer)])

    def _last_chunk(self, answer: Concepts) -> int:
        length = samples_from_onset(self.load.header, answer.window_ms)
        return (self.load.events[answer.trial].sample + length - 1) // self.load.chunk
