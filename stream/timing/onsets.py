"""Gives each stimulus the time of its edge on a trigger or photodiode channel, of any unit and polarity. No I/O.

Every event comes out once, and in its order. What comes out does not depend on how the samples were chunked: a marker
is judged on the same stretch of the channel, from `_CONTEXT` before it to `_AFTER` after it, whenever that has come.
"""

import statistics
from bisect import insort
from collections import deque
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cogstream.stream.markers import is_catch
from cogstream.stream.signal import Event
from cogstream.stream.timing.epocher import HISTORY_SECONDS
from cogstream.stream.timing.experiment import Experiment

Line = NDArray[np.float64]  # (n_samples,)

NO_ONSET = "no-onset"  # the problem of a stimulus that has no edge

# In seconds.
FLICKER = 0.025  # the longest dark spell of a lit screen, with backlights and frame rates from 40 Hz up
_RISE = 0.010  # that a screen is given to light up
_NEAR = 0.100  # at five stimuli a second, an edge further from a marker may well be its neighbour's
_AFTER = 0.150  # how far an edge may follow its marker, on a display that is known to lag
_CONTEXT = 2.0  # before a marker, in which to see the noise and the pause before a sequence


class _Edge(NamedTuple):
    sample: int
    rising: bool
    codes: tuple[float, float] | None = None  # on a line of codes, those before and after


class Onsets:
    """Takes the channel's samples and the events, and hands back each event once its time is known.

    `is_stimulus` is called as a `StimulusFilter` is.
    """

    def __init__(self, sfreq: float, is_stimulus: Callable[..., object]) -> None:
        from scipy.ndimage import maximum_filter1d  # slow to import: not for every command, nor at the first trial

        self._running_maximum = maximum_filter1d
        self._sfreq, self._is_stimulus = sfreq, is_stimulus
        self._flicker, self._rise, self._near, self._after, self._context = (
            max(1, round(seconds * sfreq)) for seconds in (FLICKER, _RISE, _NEAR, _AFTER, _CONTEXT)
        )
        self._experiment = Experiment()  # for the declared candidates
        self._pieces: deque[Line] = deque()  # the channel's samples from `_start` up to `_stop`
        self._start = self._stop = 0
        self._waiting: deque[Event] = deque()  # for their stretch of the channel, in sample order
        self._unmoved: deque[Event] = deque()  # the next stimulus may yet move to before these, and take them along
        self._lags: deque[int] = deque(maxlen=15)  # of the latest markers that had only one edge to choose
        self._last: tuple[int, int] | None = None  # the samples of the last marker with an edge, and of that edge
        self._longest = dict.fromkeys((True, False), (0, _Edge(0, True)))  # stay ended by a rise, by a fall
        self._from_rest: _Edge | None = None  # an edge that leaves the resting state

    def push(self, line: Line, events: Iterable[Event]) -> list[Event]:
        """Take the channel's next samples and the events that came with them. Return the events now settled."""
        oldest = self._stop - HISTORY_SECONDS * self._sfreq - self._context
        while self._pieces and self._start + len(self._pieces[0]) <= oldest:
            self._start += len(self._pieces.popleft())
        is_short = self._pieces and len(self._pieces[-1]) < self._context  # long pieces are few to join
        self._pieces.append(np.concatenate((self._pieces.pop() if is_short else [], line)))
        self._stop += len(line)
        for event in events:
            insort(self._waiting, event, key=lambda waiting: waiting.sample)
        return self._settle(self._stop - self._after - self._rise)

    def finish(self) -> list[Event]:
        """Settle every event on the samples that there are. More may be pushed afterwards."""
        return self._settle(np.inf)

    def _settle(self, until: float) -> list[Event]:
        settled: list[Event] = []
        while self._waiting and self._waiting[0].sample <= until:
            settled += self._place(self._waiting.popleft())
        while self._unmoved and self._unmoved[0].sample + self._near <= until:
            settled.append(self._unmoved.popleft())
        return settled

    def _place(self, event: Event) -> list[Event]:
        """Move a stimulus or a catch trial to its edge. Other markers keep their order among those."""
        is_stimulus = self._is_stimulus(event.text, self._experiment.candidates)
        if not is_stimulus:
            self._experiment.obey(event.text)
        is_shown = not event.problem and (is_stimulus or is_catch(event.text))
        onset = self._onset_of(event.sample) if is_shown else None
        if onset is not None:
            self._last = (event.sample, onset)
            earlier = [other.moved(min(0, onset - other.sample), self._sfreq) for other in self._unmoved]
            self._unmoved.clear()
            return [*earlier, event.moved(onset - event.sample, self._sfreq)]
        if is_shown and is_stimulus:
            is_forgotten = self._start > max(0, event.sample - self._near)
            event = event._replace(problem="late" if is_forgotten else NO_ONSET)
        if self._last and self._last[0] <= event.sample < self._last[1]:
            event = event.moved(self._last[1] - event.sample, self._sfreq)
        self._unmoved.append(event)
        return []

    def _onset_of(self, marker: int) -> int | None:
        """Of the edges that leave the resting state and that no marker has taken, the one that fits the lag best."""
        earliest, latest = marker - self._near, marker + self._after
        start, line = self._stretch(marker - self._context, latest + self._rise)
        edges = [edge._replace(sample=start + edge.sample) for edge in self._edges(line)]
        if start <= earliest:
            self._learn_rest([edge for edge in edges if edge.sample <= latest], start, earliest)
        if self._last and self._last[0] <= marker:
            earliest = max(earliest, self._last[1] + self._flicker)
        if self._lags:
            latest = min(latest, marker + self._near + max(0, statistics.median_low(self._lags)))
        lags = [edge.sample - marker for edge in edges if earliest <= edge.sample <= latest and self._is_onset(edge)]
        if len(lags) == 1:
            self._lags.append(lags[0])
        # Markers that scatter to both sides of their edges show no lag, and nor do just one or two.
        usual = min(max(0, min(self._lags)), max(self._lags)) if len(self._lags) > 2 else 0
        return marker + min(lags, key=lambda lag: abs(lag - usual)) if lags else None

    def _stretch(self, start: int, stop: int) -> tuple[int, Line]:
        """What there is from `start` up to `stop` after the last NaN, and the number of its first sample."""
        start = max(start, self._start)
        line = np.concatenate(self._pieces)[start - self._start : max(start, stop) - self._start]
        broken = np.flatnonzero(~np.isfinite(line))
        skipped = int(broken[-1]) + 1 if len(broken) else 0
        return start + skipped, line[skipped:]

    def _learn_rest(self, edges: list[_Edge], start: int, earliest: int) -> None:
        """The line rests in the state in which it has stayed clearly longest before a marker.

        Nearness to the markers cannot tell onsets from offsets: with 100 ms on and 100 ms off, both are near. The
        unbroken run of edges before the marker counts too, since an unmarked flash may have opened it.
        """
        stays = np.diff([start, *(edge.sample for edge in edges)]).tolist()
        is_in_run = False
        for edge, stay in zip(reversed(edges), reversed(stays), strict=True):
            if edge.sample < earliest and not is_in_run:
                break
            if stay > self._longest[edge.rising][0]:
                self._longest[edge.rising] = stay, edge
            is_in_run = stay <= 2 * self._near
        (shorter, _), (longer, edge) = sorted(self._longest.values(), key=lambda pair: pair[0])
        if longer > 1.5 * shorter:
            self._from_rest = edge

    def _is_onset(self, edge: _Edge) -> bool:
        if self._from_rest and edge.codes and self._from_rest.codes:  # one code may follow another with no rest between
            return edge.codes[1] != self._from_rest.codes[0]
        return self._from_rest is not None and edge.rising == self._from_rest.rising

    def _edges(self, line: Line) -> list[_Edge]:
        """The edges of `line`, in order. Within 50 ms, a line of codes changes at most four times."""
        changes = np.flatnonzero(np.diff(line)) + 1
        is_analogue = np.any(changes[4:] - changes[:-4] < max(2 * self._flicker, 8))
        return self._steps(line) if is_analogue else _code_changes(line, changes)

    def _steps(self, line: Line) -> list[_Edge]:
        """Where an analogue line leaves the range that it has just kept to, which neither flicker nor drift does.

        A step up at t is  line[t] - max(line[t - rise - flicker : t - rise]),  and a step down is the same of -line.
        """
        width = max(2, self._flicker)
        reach = width + self._rise
        if len(line) <= 3 * reach:
            return []
        both = np.stack((line, -line))
        envelope = self._running_maximum(both, width, origin=-(width // 2))  # at t, of `width` samples from t on
        steps = both[:, reach:] - envelope[:, :-reach]
        # Noise moves the envelope and bends the line. Drift does only the first, and flicker only the second.
        movement = max(map(_lower_quartile, (envelope[:, reach:] - envelope[:, :-reach])[:, :: self._rise]))
        bending = _lower_quartile(np.diff(line[::width], 2))
        if steps.max() <= 20 * min(movement, bending):  # 4 to 7 standard deviations of white noise
            return []
        edges = []
        for rising, step in zip((True, False), steps, strict=True):
            beyond = np.flatnonzero(step > 0.4 * steps.max())  # under half, since a slow screen's steps differ
            firsts = beyond[np.diff(beyond, prepend=-reach - 1) > reach]
            edges += [_Edge(reach + int(first), rising) for first in firsts]
        return sorted(edges)


def _code_changes(line: Line, changes: NDArray[np.intp]) -> list[_Edge]:
    """Every change counts, however small. Changes on consecutive samples are one, whose bits did not come together."""
    edges = []
    for group in np.split(changes, np.flatnonzero(np.diff(changes) > 1) + 1) if len(changes) else []:
        before, after = float(line[group[0] - 1]), float(line[group[-1]])
        if after == before:  # a pulse of one sample
            after = float(line[group[0]])
        edges.append(_Edge(int(group[0]), after > before, (before, after)))
    return edges


def _lower_quartile(changes: Line) -> float:
    return float(np.sort(np.abs(changes))[len(changes) // 4])
