"""When each sample was taken, from stamps that jitter, stall, drift and skip. No I/O.

Stamps are mostly late, so the clock is a line along their lower envelope, one for each unbroken stretch. A sample is
*confirmed* once it or a later one is stamped on that line: nothing can have been lost before it. Lateness that goes
away was a stall. Lateness that stays for half a second and for 16 deliveries is a gap. Stamps that stay early are a
clock that stepped back.
"""

import statistics
from collections import deque
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from cogstream.stream.signal import Gap, Stamps

TOLERANCE = 0.020  # seconds from the line within which a stamp is on time, so that a loss of 30 ms shows
MAX_DRIFT = 0.01  # of the declared rate: eight times the worst that is reported of an amplifier
LONG_DELIVERY = 0.1  # seconds of signal. Half a second has too few such deliveries to show their lower envelope
_SETTLE = 0.5  # seconds off the line that start a new stretch: real amplifiers stall for up to 0.2 s
_SETTLE_DELIVERIES = 16  # a bursty amplifier is late with up to half of its deliveries, but not so many in a row
MAX_DOUBT = 10.0  # seconds for which samples may stay unconfirmed, and stamps are kept: longer than any stall


@dataclass
class _Stretch:
    """Samples from `start` up to `stop` were taken at `origin + period * (sample - start)`."""

    start: int
    stop: int
    origin: float
    period: float
    lows: deque[tuple[int, float]] = field(default_factory=lambda: deque(maxlen=60))  # earliest stamp each 0.5 s

    def time_of(self, sample: float) -> float:
        return self.origin + self.period * (sample - self.start)

    def sample_at(self, time: float) -> int:
        return self.start + round((time - self.origin) / self.period)

    def refit(self, nominal_period: float, is_bursty: bool) -> None:
        """Fit the slope to half a minute of lows, and the height to the last four seconds of them.

        Few lows show only a drift that stands clear of their scatter. Those of long bursts may do so by chance.
        """
        lows = list(self.lows)
        if len(lows) >= (8 if is_bursty else 4):
            pairs = zip(lows, lows[len(lows) // 2 :], strict=False)
            period = statistics.median((t1 - t0) / (s1 - s0) for (s0, t0), (s1, t1) in pairs)
            scatter = [time - period * (sample - self.start) for sample, time in lows]
            drift = abs(period - self.period) * (lows[-1][0] - lows[0][0])
            if len(lows) >= 20 or drift > 3 * (max(scatter) - min(scatter)):
                self.period = min(max(period, nominal_period * (1 - MAX_DRIFT)), nominal_period * (1 + MAX_DRIFT))
        origins = sorted(time - self.period * (sample - self.start) for sample, time in lows[-8:])
        self.origin = origins[1] if len(origins) > 2 else origins[0]  # the very lowest may be an outlier


def measured_rate(stamps: Stamps) -> float:
    """The sampling rate in Hz that `stamps` show, or 0 if they show none. Gaps and jitter do not move it."""
    intervals = np.diff(stamps, append=np.inf)
    telling = np.flatnonzero(intervals > np.abs(intervals[:-1]).mean() / 4)  # the last of those that share a stamp
    lag = max(1, min(len(telling) // 4, 1024))  # long against the jitter, and short against the time between gaps
    periods = (stamps[telling[lag:]] - stamps[telling[:-lag]]) / (telling[lag:] - telling[:-lag])
    period = float(np.median(periods)) if len(periods) else 0.0
    return 1 / period if period > 0 else 0.0


def deliveries(stamps: Stamps, sfreq: float) -> tuple[float, float]:
    """How an amplifier's samples arrive.

    An app reads its clock once for each delivery. It gives that stamp to all the samples, or counts back from it.

    Returns
    -------
    length : float
        The seconds of signal in a usual delivery. It is 0 if the stamps show fewer than one a second.
    jitter : float
        The seconds by which one delivery is often later than the next, and as often earlier. Losses only ever make
        stamps later, so they do not count.
    """
    intervals = np.diff(stamps) * sfreq
    ends = np.flatnonzero((np.abs(intervals - 1) > MAX_DRIFT) & (np.abs(intervals) > 0.5))
    if not len(ends) or len(ends) < len(stamps) / sfreq - 2:
        return 0.0, 0.0
    changes = np.diff(stamps[ends] - ends / sfreq) if len(ends) > 3 else [0.0]
    earlier, later = np.quantile(changes, [0.25, 0.75])
    return float(np.median(np.diff(ends, prepend=-1))) / sfreq, max(0.0, float(min(-earlier, later)))


class SampleClock:
    """Numbers the samples of one source, and finds the sample that was taken at a given time.

    Attributes
    ----------
    received : int
        How many stamps have been pushed.
    confirmed : int
        How many samples are settled: unbroken, or inside a gap that has been reported.
    """

    def __init__(self, sfreq: float) -> None:
        self.received = self.confirmed = 0
        self._sfreq = sfreq
        self._settle, self._kept = round(_SETTLE * sfreq), round(MAX_DOUBT * sfreq)
        self._stamps = np.empty(3 * self._kept)  # the latest ones, up to `_n_stamps`
        self._n_stamps = 0
        self._ramp = np.arange(len(self._stamps), dtype=np.float64)
        self._tolerance, self._delivery = TOLERANCE, 0.0  # both in seconds
        self._stretches: deque[_Stretch] = deque(maxlen=64)
        self._running = False  # whether the last stretch may go on
        self._early = False  # whether the latest stamps came before the line
        self._low = (np.inf, 0, 0.0)  # the least lateness since the last refit, with its sample and stamp
        self._refitted = 0
        self._total_lateness = 0.0

    @property
    def recent(self) -> Stamps:
        """The last ten seconds of stamps."""
        return self._stamps[max(self._n_stamps - self._kept, 0) : self._n_stamps]

    @property
    def lateness_ms(self) -> float:
        """The mean time from a sample to its stamp: about half a chunk, where a whole chunk has one stamp."""
        return 1000 * self._total_lateness / max(self.confirmed, 1)

    def push(self, stamps: Stamps) -> list[Gap]:
        """Take the next samples' stamps, and return the gaps that they prove."""
        gaps: list[Gap] = []
        step = self._settle // 2
        for start in range(0, len(stamps), step):
            self._append(stamps[start : start + step])
            if self._running:
                self._confirm()
            if self.received - self.confirmed >= self._settle:
                gaps += self._resolve_doubt()
        return gaps

    def interrupt(self) -> list[Gap]:
        """The source has ended. What is still in doubt becomes a gap, and the next sample starts a new stretch."""
        is_brief_source = not self._running and self.received - self.confirmed >= self._settle
        gaps = self._begin_stretch(self._settle) if is_brief_source else []  # it ended before its bursts were measured
        self._running = False
        return [*gaps, self._skip(self.received - self.confirmed)]

    def forget(self) -> None:
        """The next source's stamps may overlap this one's, and its markers must not land on these samples."""
        self._stretches.clear()

    def locate(self, time: float, arrival: int) -> tuple[int, str | None] | None:
        """The sample taken at `time` and any problem with it, or None while that is not known yet.

        `arrival` is how many samples had come when the marker did. It decides between stretches that share a time.
        """
        if not self._stretches:
            return None
        if self._running and (self._early or self.confirmed < arrival + self._settle // 10):
            return None  # the marker's clock may have stepped back, and the samples have yet to show it
        last = self._stretches[-1]
        found = [sample for each in self._stretches if each.start <= (sample := each.sample_at(time)) < each.stop]
        if last.sample_at(time) >= last.stop and not any(arrival - self._settle <= sample for sample in found):
            return None
        if len(found) > 1:
            found = [sample for sample in found if abs(sample - arrival) < self._settle // 2]
            return (found[0], None) if len(found) == 1 else (self.confirmed, "clock")
        if found:
            return found[0], None
        earlier = [each for each in self._stretches if each.sample_at(time) >= each.stop]
        return (earlier[-1].stop, "gap") if earlier else (self._stretches[0].start, "incomplete")

    def time_of(self, sample: int) -> float:
        """When `sample` was taken, on the stamps' clock."""
        stretch = next((each for each in reversed(self._stretches) if each.start <= sample), None)
        return stretch.time_of(sample) if stretch else 0.0

    def _append(self, stamps: Stamps) -> None:
        if self._n_stamps + len(stamps) > len(self._stamps):
            self._stamps[: 2 * self._kept] = self._stamps[self._n_stamps - 2 * self._kept : self._n_stamps]
            self._n_stamps = 2 * self._kept
        self._stamps[self._n_stamps : self._n_stamps + len(stamps)] = stamps
        self._n_stamps += len(stamps)
        self.received += len(stamps)

    def _doubt(self) -> Stamps:
        """The stamps of the samples that are not yet confirmed."""
        return self._stamps[self._n_stamps - (self.received - self.confirmed) : self._n_stamps]

    def _confirm(self) -> None:
        """Confirm the samples up to the last one that is stamped on the line."""
        stretch, doubt = self._stretches[-1], self._doubt()
        lateness = doubt - (stretch.time_of(self.confirmed) + stretch.period * self._ramp[: len(doubt)])
        lowest, count = int(lateness.argmin()), len(lateness)
        self._early = bool(lateness[lowest] <= -self._tolerance)
        if self._early or lateness[-1] >= self._tolerance:
            on_time = np.abs(lateness) < self._tolerance
            if self._early:  # jitter can lift early stamps to the line, so those around them prove nothing
                early = np.flatnonzero(lateness <= -self._tolerance)
                on_time[max(early[0] - self._settle // 10, 0) : early[-1] + self._settle // 5] = False
            if not on_time.any():
                return
            lowest = int(np.where(on_time, lateness, np.inf).argmin())
            count = int(np.flatnonzero(on_time)[-1]) + 1
        self._low = min(self._low, (float(lateness[lowest]), self.confirmed + lowest, float(doubt[lowest])))
        self._total_lateness += float(lateness[:count].sum())
        stretch.stop = self.confirmed = self.confirmed + count
        if self.confirmed - self._refitted >= self._settle:
            stretch.lows.append(self._low[1:])
            if self._delivery > LONG_DELIVERY or self.received < self._kept:  # else only in doubt, to save the time
                self._measure_deliveries()
            stretch.refit(1 / self._sfreq, is_bursty=self._delivery > LONG_DELIVERY)
            self._low, self._refitted = (np.inf, 0, 0.0), self.confirmed

    def _measure_deliveries(self) -> None:
        """Widen the tolerance for an amplifier that delivers in long and unsteady bursts."""
        self._delivery, jitter = deliveries(self.recent, self._sfreq)
        widest = TOLERANCE * max(1, self._delivery / LONG_DELIVERY)
        self._tolerance = min(TOLERANCE + jitter, widest)

    def _resolve_doubt(self) -> list[Gap]:
        """The stamps have been off the line for half a second. Wait on, if the amplifier delivers in long bursts."""
        self._measure_deliveries()
        n_deliveries = _SETTLE_DELIVERIES if self._running else _SETTLE_DELIVERIES / 4  # a new source has lost nothing
        patience = int(np.clip(n_deliveries * self._delivery * self._sfreq, self._settle, 0.8 * self._kept))
        n_in_doubt = self.received - self.confirmed
        if n_in_doubt > self._kept:
            return self.interrupt()
        return self._begin_stretch(patience) if n_in_doubt >= patience else []

    def _begin_stretch(self, n_latest: int) -> list[Gap]:
        """Start a new stretch, if the `n_latest` stamps have kept to one level."""
        period, doubt = self._stretches[-1].period if self._stretches else 1 / self._sfreq, self._doubt()
        origins = doubt - period * self._ramp[: len(doubt)]  # when each stamp says that the first was taken
        first = self._first_on_line(origins - _envelope(origins[-n_latest:], period))
        if first is None:
            return []
        origin = _envelope(origins[first + self._settle // 5 :], period)  # again, clear of any backlog
        first = self._first_on_line(origins - origin)
        if first is None:
            return []
        last = self._stretches[-1] if self._running else None
        # One step back loses nothing. Step after step means that the rate is not the one declared.
        is_step_back = last is not None and origin < last.time_of(self.confirmed) and len(last.lows) >= 4
        if last and is_step_back:
            last.stop += self._settle // 5  # the step fell somewhere in a chunk: either reading may hold there
        gaps = []
        if not is_step_back and (first or self.confirmed):
            gaps.append(self._skip(first))
            origin += first * period
        self._stretches.append(_Stretch(self.confirmed, self.confirmed, origin, period))
        self._running, self._low, self._refitted = True, (np.inf, 0, 0.0), self.confirmed
        self._confirm()
        return gaps

    def _first_on_line(self, lateness: NDArray[np.float64]) -> int | None:
        """The first sample in doubt that surely lies on the new line, once enough have followed it."""
        early = np.flatnonzero(lateness <= -self._tolerance)
        after = int(early[-1]) + 1 if len(early) else 0
        on_time = np.flatnonzero(lateness[after:] < self._tolerance)
        if not len(on_time):
            return None
        first = after + int(on_time[0])
        if first > after:  # a backlog comes within the tolerance before its end, where the loss may be
            first += round(self._tolerance * self._sfreq)
        return first if len(lateness) - first >= 0.8 * self._settle else None

    def _skip(self, count: int) -> Gap:
        self.confirmed += count
        return Gap(self.confirmed - count, self.confirmed)


def _envelope(origins: Stamps, period: float) -> float:
    """The lowest of `origins`, less early outliers. Of samples that share a stamp, only the last says anything."""
    telling = origins[np.diff(origins, append=np.inf) > -period / 2]
    return float(telling[telling >= np.quantile(telling, 0.1, method="lower") - TOLERANCE / 2].min())
