"""A source with faults, whose first channel holds each sample's true index, so that any wrong epoch shows."""

from dataclasses import dataclass, field

import numpy as np

from cogstream.stream.timing.epocher import Drop, Epocher

START = 1000.0


@dataclass
class Schedule:
    """Times are seconds from the start."""

    sfreq: float = 250.0
    seconds: float = 14.0
    chunk: int = 5
    jitter: float = 0.0  # each chunk is stamped up to this late
    ppm: float = 0.0
    flat_stamps: bool = False  # one stamp for a whole chunk
    losses: list = field(default_factory=list)  # (time, duration)
    stalls: list = field(default_factory=list)  # (time, duration): nothing lost, but stamped on arrival
    nans: list = field(default_factory=list)  # time
    dips: list = field(default_factory=list)  # (time, size): one chunk stamped early
    step: tuple | None = None  # (time, size): from then on, the clock of both streams reads less
    marker_lag: tuple = (0.0, 0.0)  # markers arrive this much after their time, at random
    seed: int = 0

    def onsets(self):
        return np.arange(round(1.5 * self.sfreq), round((self.seconds - 2.5) * self.sfreq), round(0.2 * self.sfreq))

    def broken(self):
        """Spans of true indices that are lost or NaN."""
        lost = [(round(t * self.sfreq), round(t * self.sfreq) + int(np.ceil(d * self.sfreq))) for t, d in self.losses]
        return lost + [(round(t * self.sfreq), round(t * self.sfreq) + 1) for t in self.nans]

    def arrivals(self):
        """In order of arrival: (when, samples, stamps) for a chunk and (when, text, stamp) for a marker."""
        rng, period = np.random.default_rng(self.seed), (1 + self.ppm * 1e-6) / self.sfreq
        index = np.arange(round(self.seconds * self.sfreq))
        values = np.stack((index, rng.normal(0, 10, len(index))), axis=1)
        values[[round(t * self.sfreq) for t in self.nans], 1] = np.nan
        kept = np.ones(len(index), bool)
        for start, stop in self.broken()[: len(self.losses)]:
            kept[start:stop] = False
        items, previous = [], 0.0
        for stretch in np.split(index[kept], np.flatnonzero(np.diff(index[kept]) > 1) + 1):
            for part in np.split(stretch, range(self.chunk, len(stretch), self.chunk)):
                when = taken = part[-1] * period
                when = max([when + rng.uniform(0, self.jitter)] + [t + d for t, d in self.stalls if t <= when < t + d])
                when = previous = max(when, previous)
                early = sum(size for t, size in self.dips if part[0] <= t * self.sfreq < part[-1] + 1)
                before = 0 * part if self.flat_stamps else (part[-1] - part) / self.sfreq
                items.append((when, values[part], self._read(when, taken) - early - before))
        for onset in self.onsets():
            time = onset * period
            items.append((time + rng.uniform(*self.marker_lag), f"at{onset}", self._read(time, time)))
        return sorted(items, key=lambda item: item[0])

    def _read(self, time, taken):
        return START + time - (self.step[1] if self.step and taken >= self.step[0] else 0.0)


class Cutter:
    """Cuts two windows for each event in the blocks that it takes."""

    def __init__(self, sfreq):
        self.before, self.length = round(0.2 * sfreq), round(0.7 * sfreq)
        self.epocher, self.outcomes = Epocher(2, sfreq, self.before, [self.length // 2, self.length]), []

    def take(self, block):
        for event in block.events:
            drop = Drop(event.text, event.problem) if event.problem else self.epocher.mark(event.sample, event.text)
            self.outcomes.extend([drop] if drop else [])
        size = self.epocher.most_at_once
        for start in range(0, max(len(block.samples), 1), size):
            self.epocher.write(block.samples[start : start + size, :2], () if start else block.gaps)
            for cut in self.epocher.cut(self.epocher.n_samples):
                if isinstance(cut, Drop) or cut.final:
                    self.outcomes.append(cut if isinstance(cut, Drop) else (cut.trial, cut.samples[:, 0].copy()))

    def finish(self):
        outcomes = self.outcomes + self.epocher.flush("stopped")
        assert len(outcomes) == len(dict(outcomes)), "a marker had two outcomes"
        return dict(outcomes), self.before, self.length


def check(schedule, outcomes, before, length):
    """`outcomes` maps each marker to the index channel of its epoch, or to the reason for its drop."""
    assert sorted(outcomes) == sorted(f"at{onset}" for onset in schedule.onsets())
    slack = 1 + schedule.sfreq * (schedule.jitter + 0.002 * bool(schedule.ppm))
    blur = schedule.sfreq * (0.05 + 3 * schedule.jitter) + schedule.chunk * bool(
        schedule.jitter or schedule.flat_stamps
    )
    if schedule.chunk > 0.2 * schedule.sfreq and schedule.jitter:  # the loss lies between two bursts that are on time
        blur += 3 * schedule.chunk
    for marker, outcome in outcomes.items():
        onset = int(marker[2:])
        if not isinstance(outcome, str):
            assert np.abs(np.diff(outcome) - 1).max() < 0.01, f"{marker} is not unbroken"
            assert abs(outcome[before] - onset) <= slack, f"{marker} was cut at {outcome[before]}"
            continue
        troubles = [(start - blur, stop + blur) for start, stop in schedule.broken()]
        if schedule.step:  # times that the clock read twice
            at, size = (value * schedule.sfreq for value in schedule.step)
            troubles.append((at - size - blur, at + size + blur))
        assert any(onset - before < stop and start < onset + length for start, stop in troubles), f"{marker}: {outcome}"
