"""Checks of the machine, of LSL streams and of recordings. Each says what it saw, and how to fix it."""

from typing import Literal, NamedTuple

from cogstream.stream.terminal import printable


class Finding(NamedTuple):
    """One line of `doctor`'s output, and the advice under it."""

    level: Literal["ok", "note", "problem"]
    subject: str
    seen: str
    fix: str = ""

    def __str__(self) -> str:
        line = f"{self.level:8}{self.subject:11}{printable(self.seen)}"
        return f"{line}\n{'':19}→ {printable(self.fix)}" if self.fix else line


def judged(good: object, subject: str, seen: str, fix: str) -> Finding:
    """An `ok` if `good`, and otherwise a problem with its `fix`."""
    return Finding("ok", subject, seen) if good else Finding("problem", subject, seen, fix)
