"""What a check saw, and how to fix it."""

from typing import Literal, NamedTuple

from cogstream.stream.terminal import printable


class Finding(NamedTuple):
    level: Literal["ok", "note", "problem"]
    subject: str
    seen: str
    fix: str = ""

    def __str__(self) -> str:
        line = f"{self.level:8}{self.subject:11}{printable(self.seen)}"
        return f"{line}\n{'':19}→ {printable(self.fix)}" if self.fix else line


def judged(good: object, subject: str, seen: str, fix: str) -> Finding:
    return Finding("ok", subject, seen) if good else Finding("problem", subject, seen, fix)
