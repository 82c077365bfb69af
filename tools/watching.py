"""`watch`: a server's messages in a terminal, as a live view, plain lines or JSON lines."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

from cogstream.stream.messages import Message
from cogstream.stream.subscriber import poll
from cogstream.stream.terminal import printable
from cogstream.tools.tally import SILENCE, Tally
from cogstream.tools.watch_lines import Describer, json_lines

log = logging.getLogger(__name__)
REFRESH = 0.1  # seconds


def watch(
    endpoint: str,
    tally: Tally,
    *,
    keys: Path | None = None,
    as_json: bool = False,
    until: Callable[[Message | None], bool] = lambda _: False,
) -> None:
    """Show what `endpoint` publishes, and count it in `tally`.

    It ends when `until` says so, which is given each message, and None after each tenth of a second without one.
    """
    feed = _Feed(endpoint, tally, keys, until)
    if as_json:
        _print_lines(feed, json_lines)
    elif sys.stdout.isatty():
        _show_live(feed)
    else:
        _print_lines(feed, Describer(tally))


class _Feed:
    """Tallied messages, and None while there are none."""

    def __init__(self, endpoint: str, tally: Tally, keys: Path | None, until: Callable[[Message | None], bool]) -> None:
        self.endpoint, self.tally = endpoint, tally
        self._keys, self._until = keys, until
        self._heard = time.monotonic()

    def __iter__(self) -> Iterator[Message | None]:
        with closing(poll(self.endpoint, keys=self._keys, timeout=REFRESH)) as messages:
            for message in messages:
                if message is not None:
                    self._heard = time.monotonic()
                    self.tally.add(message)
                yield message
                if self._until(message):
                    return

    @property
    def silence(self) -> str | None:
        """What to say if nothing has come for a while."""
        if time.monotonic() - self._heard < SILENCE:
            return None
        keys = ", with the same --keys" if self._keys else ""
        return f"Nothing is arriving from {self.endpoint}. Is `cogstream serve` running there{keys}?"


def _print_lines(feed: _Feed, lines: Callable[[Message], Iterator[str]]) -> None:
    was_silent = False
    for message in feed:
        silence = feed.silence
        if silence and not was_silent:
            log.warning("%s", silence)
        was_silent = silence is not None
        if message is not None:
            for line in lines(message):
                print(printable(line), flush=True)


def _show_live(feed: _Feed) -> None:
    from rich.console import Console
    from rich.live import Live

    from cogstream.tools.watch_screen import Screen

    screen, drawn = Screen(feed.endpoint, feed.tally), 0.0
    with Live(screen.render(None), console=Console(), auto_refresh=False) as live:
        for message in feed:
            if message is not None:
                screen.add(message)
            if time.monotonic() - drawn >= REFRESH:
                live.update(screen.render(feed.silence), refresh=True)
                drawn = time.monotonic()
