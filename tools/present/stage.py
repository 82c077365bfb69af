"""What every run has: a window, its frames, and an LSL marker stamped at the flip of each stimulus."""

import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

from PIL import Image

from cogstream.stream.errors import InputError
from cogstream.stream.lsl import library
from cogstream.stream.pictures import Picture, open_picture
from cogstream.stream.terminal import track
from cogstream.tools.present.window import Metronome, Sprite, Window

log = logging.getLogger(__name__)

FIXATION_SECONDS = 0.8  # around a sequence, which keeps blinks and text out of its first and last epochs


@dataclass(frozen=True)
class StageSettings:
    """The options of `present` that every run has."""

    name: str
    on_ms: float
    off_ms: float
    pause: float  # seconds for blinking and responding, or for a cue or a result
    unattended: bool
    size: int  # a picture's longer side, in pixels
    screen: int
    windowed: bool
    photodiode: bool


@contextmanager
def staged(pictures: Sequence[Picture], settings: StageSettings) -> Iterator["Stage"]:
    """A stage in a new window. Esc or Ctrl-C ends the block with no error."""
    if not settings.name:
        raise InputError("The marker stream needs a --name.")
    for picture in track(pictures, "Checking the pictures"):  # now, and not with a participant half way through
        open_picture(picture.path, settings.size)
    with closing(Window(settings.size, settings.screen, settings.windowed, settings.photodiode)) as window:
        stage = Stage(window, settings)
        with suppress(KeyboardInterrupt):
            yield stage
        time.sleep(0.2)  # an outlet that closes discards what it has not sent


class Stage:
    """Shows pictures and texts for whole frames, and sends the markers."""

    def __init__(self, window: Window, settings: StageSettings) -> None:
        self.window, self.settings = window, settings
        self.shown = self._late_frames = self._mistimed = 0
        lsl, name = library(), settings.name
        self._outlet = lsl.StreamOutlet(lsl.StreamInfo(name, "Markers", 1, lsl.IRREGULAR_RATE, lsl.cf_string, name))
        self._heard = False  # whether anything received the markers when the run last went on
        self._beat = beat = Metronome(window.flip, lsl.local_clock, time.sleep)
        self._on, self._off = beat.frames(settings.on_ms / 1000), beat.frames(settings.off_ms / 1000)
        if not beat.vsync:
            log.warning(
                "This display gives no vsync, so frames are timed by the clock and a picture may appear a frame or "
                "more after its marker. For an experiment, turn vsync on in the graphics driver and run full screen."
            )

    def begin(self, task: str) -> None:
        """Show the participant's `task`, and wait for the start."""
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
        """Pause if the last receiver of the markers has gone."""
        if self._heard and not self._outlet.have_consumers():
            log.warning("Nothing is receiving the markers any more. The run waits.")
            self.wait("The recording has stopped.")

    def load(self, picture: Image.Image | Path) -> Sprite:
        """Make a picture ready to be shown without delay."""
        if isinstance(picture, Path):
            picture = open_picture(picture, self.settings.size)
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
                changes.append(beat.hold(partial(self.window.draw, sprite), self._on, partial(self._announce, marker)))
                changes.append(beat.hold(self.window.draw, self._off))
        finally:
            self._late_frames += beat.late - late_before
            frames = [round((later - earlier) / beat.period) for earlier, later in pairwise(changes)]
            planned = (self._on, self._off)
            self._mistimed += len({place // 2 for place, count in enumerate(frames) if count != planned[place % 2]})

    def send(self, marker: str) -> None:
        """Send a marker that is no stimulus, stamped now."""
        self._outlet.push_sample([marker])

    def report(self) -> str:
        """The display's timing, and how many pictures or blanks were off by half a frame or more."""
        beat = self._beat
        return (
            f"Display: {1 / beat.period:.1f} Hz {'with vsync' if beat.vsync else 'by the clock, without vsync'}; "
            f"{self._on} frames on ({1000 * self._on * beat.period:.0f} ms), "
            f"{self._off} off ({1000 * self._off * beat.period:.0f} ms).\n"
            f"Late frames: {self._late_frames}. Trials with a wrong duration: {self._mistimed}."
        )

    def _announce(self, marker: str, onset: float) -> None:
        self._outlet.push_sample([marker], onset)
        self.shown += 1
