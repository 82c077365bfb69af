"""`watch`: a server's messages in a terminal, as a live view, plain lines or JSON lines."""

import json
import logging
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

import msgspec
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from cogstream.stream.messages import Candidate, Concepts, Dropped, Embeddings, Image, Message, Status
from cogstream.stream.subscriber import poll
from cogstream.stream.text import printable
from cogstream.tools.tally import SILENCE, Tally

log = logging.getLogger(__name__)
REFRESH = 0.1  # seconds
SIMULATED = "SIMULATED PARTICIPANT: this is not real EEG"
Outcome = Concepts | Dropped


def watch(
    endpoint: str, *, keys: Path | None = None, as_json: bool = False, until: Callable[[], bool] | None = None
) -> Tally:
    """Show what `endpoint` publishes until `until()`, which is asked ten times a second or more. Return the tally."""
    feed = _Feed(endpoint, keys, until)
    if as_json:
        _print_lines(feed, _json_lines)
    elif sys.stdout.isatty():
        _show_live(feed)
    else:
        _print_lines(feed, _Describer(feed.tally))
    return feed.tally


class _Feed:
    """Tallied messages, and None while there are none."""

    def __init__(self, endpoint: str, keys: Path | None, until: Callable[[], bool] | None) -> None:
        self.endpoint, self._keys, self._until = endpoint, keys, until or (lambda: False)
        self.tally = Tally()
        self._heard = time.monotonic()

    def __iter__(self) -> Iterator[Message | None]:
        with closing(poll(self.endpoint, keys=self._keys, timeout=REFRESH)) as messages:
            for message in messages:
                if message is not None:
                    self._heard = time.monotonic()
                    self.tally.add(message)
                yield message
                if self._until():
                    return

    @property
    def silence(self) -> str | None:
        if time.monotonic() - self._heard < SILENCE:
            return None
        keys = ", with the same --keys" if self._keys else ""
        return f"Nothing is arriving from {self.endpoint}. Is `cogstream serve` running there{keys}?"


def _print_lines(feed: _Feed, lines: Callable[[Message], Iterator[str]]) -> None:
    said = None
    for message in feed:
        if (silence := feed.silence) and not said:
            log.warning("%s", silence)
        said = silence
        for line in lines(message) if message else ():
            print(printable(line), flush=True)


def _json_lines(message: Message) -> Iterator[str]:
    if isinstance(message, Embeddings | Image):
        message = msgspec.structs.replace(message, frame=msgspec.UNSET)
    yield json.dumps(msgspec.to_builtins(message))  # in ASCII, so that no terminal obeys a marker


class _Describer:
    """A line for each outcome and each change of status, and the accuracy now and then."""

    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self._said: list[str] = []

    def __call__(self, message: Message) -> Iterator[str]:
        if isinstance(message, Status):
            lines = [*([SIMULATED] if message.simulated else []), _state(message), *message.warnings]
            yield from (line for line in lines if line not in self._said)
            self._said = lines
        elif isinstance(message, Dropped):
            yield f"trial {message.trial}: {message.marker or '-'} dropped ({message.reason})"
        elif isinstance(message, Concepts) and message.final:
            rank = f" (rank {message.shown.rank})" if message.shown else ""
            flags = f" [{', '.join(message.flags)}]" if message.flags else ""
            yield f"trial {message.trial}: {_shown(message)}{rank} -> {', '.join(map(_name, message.top[:3]))}{flags}"
            if message.shown and self._tally.score.trials % 20 == 0:
                yield str(self._tally)


def _show_live(feed: _Feed) -> None:
    recent: deque[Outcome] = deque(maxlen=12)
    with Live(_view(feed, recent), console=Console(), auto_refresh=False) as live:
        drawn, session = 0.0, feed.tally.session
        for message in feed:
            if session != feed.tally.session:
                session = feed.tally.session
                recent.clear()
            if isinstance(message, Outcome):
                _remember(recent, message)
            if time.monotonic() - drawn >= REFRESH:
                live.update(_view(feed, recent), refresh=True)
                drawn = time.monotonic()


def _remember(recent: deque[Outcome], outcome: Outcome) -> None:
    """A trial has one row, which its final answer or its drop takes over."""
    for index, earlier in enumerate(recent):
        if earlier.trial == outcome.trial:
            recent[index] = outcome
            return
    recent.append(outcome)


def _view(feed: _Feed, recent: deque[Outcome]) -> RenderableType:
    status = feed.tally.status
    above = [_text(f" {SIMULATED} ", "bold black on yellow")] if status and status.simulated else []
    if feed.silence:
        above.append(_text(feed.silence, "bold red"))
    elif status:
        above.append(_text(_state(status), "bold green" if status.state == "running" else "bold yellow"))
        above += [_text(warning, "yellow") for warning in status.warnings]
    else:
        above.append(_text(f"Listening to {feed.endpoint}", "bold"))
    if not recent:
        return Group(*above)
    below = [_text(str(feed.tally), "bold"), *([_text(_health(status), "dim")] if status else [])]
    return Group(*above, "", _table(recent), "", *below)


def _table(recent: deque[Outcome]) -> Table:
    table = Table(
        Column("trial", justify="right", width=5, no_wrap=True),
        Column("shown", ratio=3, no_wrap=True),
        Column("decoded", ratio=4, no_wrap=True),
        Column("rank", justify="right", width=4, no_wrap=True),
        Column("pooled", ratio=4, no_wrap=True),
        Column("notes", ratio=3, no_wrap=True),
        box=None,
        expand=True,
    )
    for outcome in recent:
        if isinstance(outcome, Dropped):
            cells, style = [outcome.marker or "-", f"dropped: {outcome.reason}"], "red"
        else:
            pooled, shown = outcome.pooled, outcome.shown if outcome.final else None
            cells = [
                _shown(outcome),
                _name(outcome.top[0]),
                str(shown.rank) if shown else "",
                f"{pooled.repetitions}× {_name(pooled.top[0])}" if pooled else "",
                ", ".join(outcome.flags if outcome.final else ["early", *outcome.flags]),
            ]
            style = "dim" if not outcome.final else "green" if shown and shown.rank == 1 else ""
        table.add_row(str(outcome.trial), *map(_text, cells), style=style)
    return table


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def _shown(answer: Concepts) -> str:
    return answer.shown.concept if answer.shown else answer.marker or "-"


def _name(candidate: Candidate) -> str:
    return candidate.concept if candidate.p is None else f"{candidate.p:.0%} {candidate.concept}"


def _state(status: Status) -> str:
    return f"{status.state}: {status.detail}" if status.detail else status.state


def _health(status: Status) -> str:
    parts = [f"{status.counts.answered} answered", f"{status.counts.dropped} dropped"]
    if status.drops:
        parts[-1] += f" ({', '.join(f'{count} {reason}' for reason, count in status.drops.items())})"
    if status.counts.ignored:
        parts.append(f"{status.counts.ignored} markers ignored")
    if status.latency_ms:
        parts.append(f"latency {status.latency_ms.p50:.1f} ms (p99 {status.latency_ms.p99:.1f})")
    parts += [f"{channel.name} {channel.state}" for channel in status.channels if channel.state != "ok"]
    return " · ".join(parts)
