"""`watch`: a server's messages as a live screen in a terminal, as plain lines in a pipe, or as JSON lines."""

import json
import logging
import sys
import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from pathlib import Path

import msgspec
from rich.console import Console, Group
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from cogstream.stream.messages import Concepts, Decision, Dropped, Message, Status
from cogstream.stream.subscriber import poll
from cogstream.stream.terminal import Warnings, printable
from cogstream.tools.watch import wording
from cogstream.tools.watch.tally import SILENCE_SECONDS, Tally

log = logging.getLogger(__name__)

REFRESH_SECONDS = 0.1  # twice for each trial at five a second
_ROWS = 10  # trials on the screen, which then fits 24 lines


def watch(
    endpoint: str, tally: Tally, *, keys: Path | None = None, as_json: bool = False
) -> Generator[Message | None, None, None]:
    """Show what `endpoint` publishes, and count it in `tally`, for as long as this generator is read.

    It yields each message, and None after each tenth of a second without one.
    """
    screen, lines, heard, drawn, was_silent = _Screen(tally), _Lines(tally), time.monotonic(), 0.0, False
    silence = f"Nothing is arriving from {endpoint}. Is `cogstream serve` running there, with the same --keys if any?"
    with ExitStack() as stack:
        is_live = sys.stdout.isatty() and not as_json
        live = stack.enter_context(Live(console=Console(), auto_refresh=False)) if is_live else None
        for message in stack.enter_context(closing(poll(endpoint, keys=keys, timeout=REFRESH_SECONDS))):
            now = time.monotonic()
            if message:
                heard = now
                tally.add(message)
                screen.add(message)
            is_silent = now - heard >= SILENCE_SECONDS
            if live and now - drawn >= REFRESH_SECONDS:
                live.update(screen.render(silence if is_silent else None), refresh=True)
                drawn = now
            elif not live and message:
                for line in [_json(message)] if as_json else lines.describe(message):
                    print(printable(line), flush=True)
            elif not live and is_silent and not was_silent:
                log.warning("%s", silence)
            was_silent = is_silent
            yield message


def _json(message: Message) -> str:
    """The message without its binary frame, in ASCII, so that no terminal obeys a marker."""
    return json.dumps({name: value for name, value in msgspec.to_builtins(message).items() if name != "frame"})


class _Lines:
    """A line for each outcome, each decided question and each change of status, and the accuracy now and then."""

    def __init__(self, tally: Tally) -> None:
        self._tally, self._since, self._refits = tally, tally.since, 0
        self._status_lines: list[tuple[str, str]] = []
        self._warnings = Warnings()
        self._explained: set[str] = set()  # each reason for a drop is explained once

    def describe(self, message: Message) -> Iterator[str]:
        tally = self._tally
        if tally.since is not self._since and tally.since["before"]:
            yield f"Counting afresh, since {tally.since['words']}. Before that: {tally.since['before']}"
        self._since = tally.since
        if isinstance(message, Status):
            before, self._status_lines = self._status_lines, wording.status_lines(message)
            warnings = wording.warnings(message)
            told = set(warnings) - set(self._warnings.news(warnings))
            yield from (text for text, style in self._status_lines if (text, style) not in before and text not in told)
            if message.learning and message.learning.refits != self._refits:
                self._refits = message.learning.refits
                yield wording.learning(message.learning)
        elif isinstance(message, Dropped):
            is_new = message.reason not in self._explained and message.reason not in wording.NO_FAULT
            self._explained.add(message.reason)
            advice = f". {wording.for_drop(message.reason)}" if is_new else ""
            yield f"trial {message.trial}: {message.marker or '-'} {_fate(message)}{advice}"
        elif isinstance(message, Concepts) and message.final:
            flags = f" [{', '.join(message.flags)}]" if message.flags else ""
            rank = f" (rank {message.shown.rank})" if message.shown else ""
            best = f"{rank} -> {', '.join(map(wording.named, message.top[:3]))}"
            outcome = " -> no answer" if "unfamiliar" in message.flags else best
            yield f"trial {message.trial}: {_shown(message)}{outcome}{flags}"
            if message.shown and message.trial % 20 == 19:
                yield tally.accuracy()
        elif isinstance(message, Decision) and message.final:
            yield wording.question(message)


class _Screen:
    """The state, the latest trials and question, the accuracy and the totals."""

    def __init__(self, tally: Tally) -> None:
        self._tally, self._recording = tally, tally.recording
        self._outcomes: dict[int, Concepts | Dropped] = {}  # a trial's final answer or drop takes over its row
        self._decision: Decision | None = None

    def add(self, message: Message) -> None:
        if self._tally.recording != self._recording:
            self._recording, self._outcomes, self._decision = self._tally.recording, {}, None
        if isinstance(message, Decision):
            self._decision = message
        elif isinstance(message, Concepts | Dropped):
            self._outcomes[message.trial] = message
            if len(self._outcomes) > _ROWS:
                del self._outcomes[min(self._outcomes)]

    def render(self, silence: str | None) -> Group:
        lines = wording.status_lines(self._tally.status) if self._tally.status else [("Listening", "bold")]
        above = [_text(*line) for line in ([(silence, "bold red")] if silence else lines)]
        return Group(*above, "", self._table(), "", *self._below()) if self._outcomes else Group(*above)

    def _table(self) -> Table:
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
        for trial, outcome in sorted(self._outcomes.items()):
            cells, style = _row(outcome)
            table.add_row(str(trial), *map(_text, cells), style=style)
        return table

    def _below(self) -> Iterator[Text]:
        tally, status = self._tally, self._tally.status
        if self._decision:
            yield _text(wording.question(self._decision), "bold cyan" if self._decision.final else "cyan")
        yield _text("; ".join(filter(None, [tally.accuracy(), tally.decisions()])), "bold")
        yield _text(
            f"since {tally.since['words']}, at {time.strftime('%X', time.localtime(tally.since['time']))}", "dim"
        )
        ms = status and status.latency_ms
        yield _text(wording.totals(tally) + (f" · latency {ms.p50:.1f} ms (p99 {ms.p99:.1f})" if ms else ""), "dim")
        for reason, count in wording.losses(tally).items():
            yield _text(f"{count} dropped: {wording.for_drop(reason)}", "red")
        if status and status.learning:
            yield _text(wording.learning(status.learning), "dim")


def _row(outcome: Concepts | Dropped) -> tuple[list[str], str]:
    """A trial's cells, and their style."""
    if isinstance(outcome, Dropped):
        return [outcome.marker or "-", _fate(outcome)], "blue" if outcome.reason in wording.NO_FAULT else "red"
    shown, best = _shown(outcome), wording.named(outcome.top[0])
    if "unfamiliar" in outcome.flags:
        return [shown, "no answer", "", "", ", ".join(outcome.flags)], "yellow"
    if not outcome.final:
        return [shown, best, "", "", ", ".join(["early", *outcome.flags])], "dim"
    rank = str(outcome.shown.rank) if outcome.shown else ""
    pooled = f"{outcome.pooled.repetitions}× {wording.named(outcome.pooled.top[0])}" if outcome.pooled else ""
    return [shown, best, rank, pooled, ", ".join(outcome.flags)], "green" if rank == "1" else ""


def _fate(drop: Dropped) -> str:
    return wording.NO_FAULT.get(drop.reason, f"dropped ({drop.reason})")


def _shown(answer: Concepts) -> str:
    return answer.shown.concept if answer.shown else answer.marker or "-"


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style)
