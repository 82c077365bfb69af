"""The `cogstream` command. Results go to stdout and logs to stderr; a user's mistake exits 2 with one message."""

import gc
import glob
import importlib
import io
import logging
import os
import pkgutil
import signal
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from cogstream.stream.errors import InputError, naming_flags
from cogstream.stream.terminal import brief, printable
from cogstream.tools import commands
from cogstream.tools.threads import share_the_cores

# In the order of the help. Each is a function of that name in some module of `commands`.
COMMANDS = (
    "demo", "embed", "stimuli", "present", "record", "audit", "train", "info", "evaluate", "reproduce", "decode",
    "serve", "render", "replay", "watch", "dashboard", "doctor", "fetch", "keys", "simulate", "bench",
)  # fmt: skip

app = typer.Typer(
    help="Decode what a person sees from EEG, in real time. Start with `cogstream demo`.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"cogstream {version('cogstream')}")
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_print_version)] = False,
) -> None:
    context.with_resource(naming_flags())


def _add_commands() -> None:
    names = [f"{commands.__name__}.{module.name}" for module in pkgutil.iter_modules(commands.__path__)]
    modules = [importlib.import_module(name) for name in names]
    for command in COMMANDS:
        for module in modules:
            function = getattr(module, command, None)
            if getattr(function, "__module__", None) == module.__name__:  # defined there, not imported
                app.command(command)(getattr(module, command))


_add_commands()


class _PlainText(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return "\n".join(map(printable, super().format(record).split("\n")))


def expand_wildcards(words: Sequence[str]) -> list[str]:
    """Expand `~`, and patterns such as `run*.vhdr`, which Windows' shells leave to the program.

    Typer would do it to every word, and so turn the regular expression in `--events "S[12]"` into files' names. Here
    the value of an option is never a pattern.
    """
    known = getattr(typer.main.get_command(app), "commands", {})
    if not words or words[0] not in known:
        return list(words)
    options = [parameter for parameter in known[words[0]].params if parameter.param_type_name == "option"]
    take_values = {name for option in options if not option.is_flag for name in option.opts}
    expanded = [words[0]]
    for word in map(os.path.expanduser, words[1:]):
        is_option_or_value = word.startswith("-") or expanded[-1] in take_values
        if is_option_or_value or os.path.lexists(word):
            expanded.append(word)
        else:
            expanded += sorted(glob.glob(word, recursive=True)) or [word]  # noqa: PTH207
    return expanded


def _write_any_text() -> None:
    """Files and pipes get UTF-8, where Windows would choose a code page that lacks most characters."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=stream.encoding if stream.isatty() else "utf-8", errors="backslashreplace")


def main() -> None:
    """Run the command in `sys.argv`."""
    share_the_cores()
    gc.set_threshold(50_000)  # at Python's 700, collecting takes a sixth of the time to import torch and its kin
    _write_any_text()
    log, handler = logging.getLogger("cogstream"), logging.StreamHandler()
    handler.setFormatter(_PlainText())
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    os.environ.setdefault("MNE_LOGGING_LEVEL", "ERROR")  # MNE logs to stdout, which is for results
    os.environ.setdefault("PYTORCH_ENABLE_MPS_FALLBACK", "1")  # an operator that Apple's GPU lacks runs on the CPU
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # stop as cleanly as on Ctrl-C
    words = sys.argv[1:]
    if sys.platform == "win32":
        words = expand_wildcards(words)
    try:
        app(words, prog_name="cogstream")  # Typer expands nothing in words that it is handed
    except (InputError, OSError) as error:
        log.error("error: %s", error)
        sys.exit(2)
    except (MemoryError, RuntimeError) as error:
        from cogstream.decoder.runtime.device import is_out_of_memory

        if not is_out_of_memory(error):
            raise
        log.error("error: Out of memory (%s). Close other programs, or on a GPU give --device cpu.", brief(error))
        sys.exit(2)
