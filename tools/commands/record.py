"""`cogstream record`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cogstream.tools.commands import options


def record(
    file: Annotated[Path, Argument(metavar="FILE", help="A BrainVision file, NAME.vhdr. Never overwritten.")],
    seconds: Annotated[
        float | None, Option(min=0, metavar="N", help="Stop after this much signal. Default: at Ctrl-C.")
    ] = None,
    eeg: options.Eeg = None,
    markers: options.Markers = None,
    channels: options.Channels = None,
    delay: options.Delay = None,
    onsets: options.Onsets = None,
    events: Annotated[
        str | None, Option(metavar="REGEX", help="Which markers --onsets moves. All are recorded.")
    ] = None,
) -> None:
    """Record a live LSL stream and its markers. It needs no model."""
    from cogstream.stream.lsl.listener import Listener
    from cogstream.stream.lsl.search import Wanted
    from cogstream.stream.markers import StimulusFilter
    from cogstream.stream.timing.retiming import Timing
    from cogstream.tools import recording
    from cogstream.tools.threads import stop_signals

    take = recording.Take(file, Timing(delay, onsets), StimulusFilter(events))
    with stop_signals() as stop:
        recording.record(stop, take, Listener(Wanted(eeg, markers, channels=channels)), seconds)
    print(take)
