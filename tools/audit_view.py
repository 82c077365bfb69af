"""An audit in the terminal."""

import msgspec

from cogstream.train.audit import Audit
from cogstream.train.report.terminal import plain_console, print_tables

_COLOURS = {"sound": "green", "confounded": "red", "inconclusive": "yellow"}


def show(result: Audit, as_json: bool = False) -> None:
    if as_json:
        print(msgspec.json.encode(result).decode())
        return
    print_tables(result.tables(), (*result.controls.notes, "") if result.controls.notes else ())
    verdict = f"Verdict: {result.verdict} ({result.summary})"
    plain_console().print(verdict, style=f"bold {_COLOURS[result.verdict]}", soft_wrap=True)
    print_tables((), result.design.advice)
