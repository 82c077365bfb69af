"""The live screen of `watch`: the state, the latest trials and question, the accuracy and the channels."""

from collections.abc import Iterator

from rich.console import Group
from rich.table import Column, Table
from rich.text import Text

from cogstream.stream.messages import Concepts, Decision, Dropped, Message, Status
from cogstream.stream.terminal import printable
from cogstream.tools import advice
from cogstream.tools import watch_lines as lines
from cogstream.tools.tally import Tally

_ROWS = 10


class Screen:
    """Shows `tally`, which must have been given each message first."""

    def __init__(self, endpoint: str, tally: Tally) -> None:
        self._endpoint, self._tally = endpoint, tally
        self._start = tally.start
        self._outcomes: dict[int, Concepts | Dropped] = {}  # a trial's final answer or drop takes over its row
        self._decision: Decision | None = None

    def add(self, message: Message) -> None:
        if self._tally.start is not self._start:
            self._start, self._outcomes, self._decision = self._tally.start, {}, None
        if isinstance(message, Decision):
            self._decision = message
        elif isinstance(message, Concepts | Dropped):
            self._outcomes[message.trial] = message
            if len(self._outcomes) > _ROWS:
                del self._outcomes[min(self._outcomes)]

    def render(self, silence: str | None) -> Group:
        """`silence` is what to say if nothing is arriving."""
        if not self._outcomes:
            return Group(*self._above(silence))
        return Group(*self._above(silence), "", self._table(), "", *self._below())

    def _above(self, silence: str | None) -> Iterator[Text]:
        status = self._tally.status
        if status and status.simulated:
            yield _text(f" {lines.SIMULATED} ", "bold black on yellow")
        if silence:
            yield _text(silence, "bold red")
        elif status is None:
            yield _text(f"Listening to {self._endpoint}", "bold")
        else:
            yield _text(lines.state(status), "bold green" if status.state == "running" else "bold yellow")
            yield from (_text(warning, "yellow") for warning in lines.warnings(status))
            for place, line in enumerate(lines.health(status)):
                yield _text(line, "red" if place else "dim")

    def _below(self) -> Iterator[Text]:
        if self._decision:
            yield _text(lines.question(self._decision), "bold cyan" if self._decision.final else "cyan")
        yield _text(str(self._tally), "bold")
        yield _text(lines.since(self._start), "dim")
        if status := self._tally.status:
            yield _text(_totals(status), "dim")
            for reason, count in status.drops.items():
                if reason not in advice.NO_FAULT:
                    yield _text(f"{count} dropped: {advice.for_drop(reason)}", "red")
            if status.learning:
                yield _text(lines.learning(status.learning), "dim")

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
            cells, style = _drop_row(outcome) if isinstance(outcome, Dropped) else _answer_row(outcome)
            table.add_row(str(trial), *map(_text, cells), style=style)
        return table


def _drop_row(drop: Dropped) -> tuple[list[str], str]:
    if drop.reason in advice.NO_FAULT:
        return [drop.marker or "-", advice.NO_FAULT[drop.reason]], "blue"
    return [drop.marker or "-", f"dropped: {drop.reason}"], "red"


def _answer_row(answer: Concepts) -> tuple[list[str], str]:
    shown, best = lines.shown(answer), lines.named(answer.top[0])
    if lines.UNFAMILIAR in answer.flags:
        return [shown, lines.NO_ANSWER, "", "", ", ".join(answer.flags)], "yellow"
    if not answer.final:
        return [shown, best, "", "", ", ".join(["early", *answer.flags])], "dim"
    rank = str(answer.shown.rank) if answer.shown else ""
    pooled = f"{answer.pooled.repetitions}× {lines.named(answer.pooled.top[0])}" if answer.pooled else ""
    return [shown, best, rank, pooled, ", ".join(answer.flags)], "green" if rank == "1" else ""


def _totals(status: Status) -> str:
    if latency := status.latency_ms:
        return f"{advice.totals(status)} · latency {latency.p50:.1f} ms (p99 {latency.p99:.1f})"
    return advice.totals(status)


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style)
