"""`cogstream replay`."""

import itertools
from contextlib import suppress
from typing import Annotated

from typer import Option

from cogstream.tools.commands import options


def replay(
    recordings: options.Recordings,
    name: Annotated[str, Option("--name", metavar="NAME", help="Streams NAME and NAME-markers.")] = "cogstream-replay",
    speed: Annotated[float, Option(metavar="X", help="Times real time. The stamps do not change.")] = 1.0,
    wait: Annotated[bool, Option("--wait", help="Start once a consumer has both streams.")] = False,
    loop: Annotated[bool, Option("--loop", help="Start again at the end, as a new session.")] = False,
    chunk: Annotated[int | None, Option(min=1, metavar="N", help="Samples in a chunk. Default: 10 ms' worth.")] = None,
    split: options.Split = None,
    events: Annotated[str | None, Option(metavar="REGEX", help="Send only these markers. Default: all.")] = None,
    channels: options.Channels = None,
    eeg: options.Eeg = None,
    markers: options.Markers = None,
    delay: options.Delay = None,
    onsets: options.Onsets = None,
) -> None:
    """Stream recordings over LSL as an amplifier would."""
    from cogstream.stream.lsl import replay as replaying
    from cogstream.stream.readers import read_recordings

    passes = (
        read_recordings(
            recordings,
            split or "test",
            channels,
            eeg=eeg,
            markers=markers,
            delay_ms=delay,
            onsets=onsets,
            events=events,
        )
        for _ in (itertools.count() if loop else range(1))
    )
    with suppress(KeyboardInterrupt):
        replaying.replay(passes, name, speed=speed, wait=wait, chunk=chunk, events=events)
