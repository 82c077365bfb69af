"""What every run has: a window, its frames, and an LSL marker stamped at the flip of each stimulus."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from pathlib import Path

from PIL import Image

from cogstream.stream.errors import InputError
from cogstream.stream.lsl import library
from cogstream.stream.pictures import Picture, open_picture
from cogstream.stream.terminal import track
from cogstream.tools.present.frames import Metronome
from cogstream.tools.present.window import Layout, Sprite, Window

log = logging.getLogger(__name__)

QUIET = 0.8  # seconds of fixation around a sequence, which keep blinks and text out of its first and last epochs
_LINGER = 0.2  # an outlet that closes discards what it has not sent


@dataclass(frozen=True)
class StageSettings:
    name: str = "cogstream-present"
    on_ms: float = 100
    off_ms: float = 100
    pause: float = 1.0  # seconds for blinking and responding, or for a cue or a result
    unattended: bool = False
    layout: Layout = field(default_factory=Layout)


@dataclass
class DisplayReport:
    display: str = "not measured"
    shown: int = 0
    late_frames: int = 0
    mistimed: int = 0  # trials whose picture or blank was off by half a frame or more

    def __str__(self) -> str:
        return (
            f"Display: {self.display}.\nLate frames: {self.late_frames}. Trials with a wrong duration: {self.mistimed}."
        )


@contextmanager
def open_window(pictures: Sequence[Picture], settings: StageSettings) -> Iterator[Window]:
    """A window, which Esc or Ctrl-C closes with no error."""
    if not settings.name:
        raise InputError("The marker stream needs a --name.")
    for picture in track(pictures, "Checking the pictures"):  # now, and not with a participant half way through
        open_picture(picture.path, settings.layout.size)
    with closing(Window(library().local_clock, settings.layout)) as window, suppress(KeyboardInterrupt):
        yield window


class Stage:
    def __init__(self, window: Window, settings: StageSettings, report: DisplayReport) -> None:
        self.window, self.settings, self._report = window, settings, report
        lsl, name = library(), settings.name
        self._outlet = lsl.StreamOutlet(lsl.StreamInfo(name, "Markers", 1, lsl.IRREGULAR_RATE, lsl.cf_string, name))
        self._heard = False  # whether anything received the markers when the run last went on
        self._beat = beat = Metronome(window.flip, lsl.local_clock, time.sleep)
        self._on, self._off = beat.frames(settings.on_ms / 1000), beat.frames(settings.off_ms / 1000)
        report.display = (
            f"{1 / beat.period:.1f} Hz {'with vsync' if beat.vsync else 'by the clock, without vsync'}; "
            f"{self._on} frames on ({1000 * self._on * beat.period:.0f} ms), "
            f"{self._off} off ({1000 * self._off * beat.period:.0f} ms)"
        )
        if not beat.vsync:
            log.warning(
                "This display gives no vsync, so frames are timed by the clock and a picture may appear a frame or "
                "more after its marker. For an experiment, turn vsync on in the graphics driver and run full screen."
            )

    def begin(self, task: str) -> None:
        start = "The first consumer" if self.settings.unattended else "SPACE in the window"
        log.info("Markers go out on the LSL stream %s. %s starts the run; Esc ends it.", self.settings.name, start)
        self.wait(task)

    def wait(self, text: str, card: Sprite = None) -> None:
        """Wait for the space bar or, unattended, for a consumer."""
        self.window.take_press()
        while True:
            self._heard = bool(self._outlet.have_consumers())
            if self.window.take_press() or (self._heard and self.settings.unattended):
                return
            alarm = "" if self._heard else "Nothing is receiving the markers. "
            self.rest(0.05, f"{text}\n\n{alarm}Press SPACE to go on.", card)

    def wait_if_unheard(self) -> None:
        if self._heard and not self._outlet.have_consumers():
            log.warning("Nothing is receiving the markers any more. The run waits.")
            self.wait("The recording has stopped.")

    def load(self, picture: Image.Image | Path) -> Sprite:
        if isinstance(picture, Path):
            picture = open_picture(picture, self.settings.layout.size)
        sprite = self.window.load(picture)
        self.window.draw(sprite)  # never flipped: drivers put off work until a texture is first drawn
        self.rest(0)
        return sprite

    def rest(self, seconds: float, text: str = "", card: Sprite = None) -> None:
        """Show the fixation dot, or a `card` in its place, above `text`."""
        draw = partial(self.window.draw_card, card, text) if card else partial(self.window.draw, text=text)
        self._beat.hold(draw, self._beat.frames(seconds))

    def flash(self, trials: Iterable[tuple[str, Sprite]]) -> None:
        """Show each sprite and then a blank, with its marker. The next is asked for as the blank ends."""
        beat, late_before, changes = self._beat, self._beat.late, []
        try:
            for marker, sprite in trials:
                changes.append(beat.hold(partial(self.window.draw, sprite), self._on, self._announcer(marker)))
                changes.append(beat.hold(self.window.draw, self._off))
        finally:
            self._report.late_frames += beat.late - late_before
            frames = [round((later - earlier) / beat.period) for earlier, later in pairwise(changes)]
            wrong_pictures = {trial for trial, count in enumerate(frames[0::2]) if count != self._on}
            wrong_blanks = {trial for trial, count in enumerate(frames[1::2]) if count != self._off}
            self._report.mistimed += len(wrong_pictures | wrong_blanks)

    def send(self, marker: str) -> None:
        self._outlet.push_sample([marker])

    def close(self) -> None:
        time.sleep(_LINGER)

    def _announcer(self, marker: str) -> Callable[[float], None]:
        def announce(onset: float) -> None:
            self._outlet.push_sample([marker], onset)
            self._report.shown += 1

        return announce
