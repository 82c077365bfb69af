"""The `cogstream` command. Results go to stdout and logs to stderr; a user's mistake exits 2 with one message."""

import importlib
import logging
import os
import signal
import sys

import typer

from cogstream.stream.errors import InputError
from cogstream.stream.text import printable

COMMANDS = (
    "demo", "embed", "present", "record", "audit", "train", "evaluate", "decode", "serve", "render", "replay",
    "watch", "dashboard", "doctor", "keys", "simulate", "bench",
)  # fmt: skip

app = typer.Typer(
    help="Decode what a person sees from EEG, in real time. Start with `cogstream demo`.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.callback()(lambda: None)
for name in COMMANDS:
    app.command(name)(getattr(importlib.import_module(f"cogstream.tools.commands.{name}"), name))


class _PlainText(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return "\n".join(map(printable, super().format(record).split("\n")))


def main() -> None:
    log, handler = logging.getLogger("cogstream"), logging.StreamHandler()
    handler.setFormatter(_PlainText())
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    os.environ.setdefault("MNE_LOGGING_LEVEL", "ERROR")  # MNE logs to stdout, which is for results
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # stop as cleanly as on Ctrl-C
    try:
        app(prog_name="cogstream")
    except (InputError, OSError) as error:
        log.error("error: %s", error)
        sys.exit(2)
