"""The participant's screen, on pyglet, and the counting of its frames."""

import statistics
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from PIL import Image, ImageOps

from cogstream.stream.errors import InputError
from cogstream.stream.lsl import library
from cogstream.stream.pictures import BACKGROUND

PATCH_PIXELS = 80  # the side of the photodiode's patch: about 2 cm, which is larger than the sensor
Sprite = Any


class Window:
    """A window for pictures of `size` pixels. Esc or closing it raises KeyboardInterrupt from `flip`."""

    def __init__(self, size: int, screen: int, windowed: bool, photodiode: bool) -> None:
        self._pyglet, self._window = pyglet, window = _open(size, screen, windowed)
        width, height = window.get_size()
        self._clock = library().local_clock
        self._centre, self._size = (width // 2, height // 2), min(size, width, height)
        self._pressed = False
        self._mark = [
            pyglet.shapes.Circle(*self._centre, radius, color=colour)
            for radius, colour in ((7, (0, 0, 0)), (4, (230, 30, 30)))
        ]
        self._patch = (
            pyglet.shapes.Rectangle(0, height - PATCH_PIXELS, PATCH_PIXELS, PATCH_PIXELS) if photodiode else None
        )
        centred = {"anchor_x": "center", "anchor_y": "top", "multiline": True, "align": "center", "width": width - 40}
        self._label = pyglet.text.Label("", width // 2, 0, font_size=16, color=(0, 0, 0), **centred)
        pyglet.gl.glClearColor(*(level / 255 for level in BACKGROUND), 1)
        window.set_mouse_visible(windowed)
        window.push_handlers(on_key_press=self._on_key)

    def _on_key(self, symbol: int, modifiers: int) -> None:
        self._pressed |= symbol == self._pyglet.window.key.SPACE

    def take_press(self) -> bool:
        """Whether the space bar was pressed since the last call."""
        self._window.dispatch_events()
        pressed, self._pressed = self._pressed, False
        return pressed

    def load(self, picture: Image.Image) -> Sprite:
        """Put the whole of `picture` on the graphics card, so that showing it later costs no frame."""
        fitted = ImageOps.contain(picture, (self._size, self._size), Image.Resampling.LANCZOS).convert("RGBA")
        data = self._pyglet.image.ImageData(*fitted.size, "RGBA", ImageOps.flip(fitted).tobytes())
        return self._pyglet.sprite.Sprite(
            data, self._centre[0] - fitted.width // 2, self._centre[1] - fitted.height // 2
        )

    def unload(self, sprite: Sprite) -> None:
        """Free the sprite's memory on the graphics card."""
        texture = sprite.image
        sprite.delete()
        texture.delete()

    def draw(self, sprite: Sprite = None, text: str = "") -> None:
        """The fixation dot, over a stimulus or above some text."""
        self._window.clear()
        if sprite:
            sprite.draw()
        for shape in self._mark:
            shape.draw()
        self._draw_patch(lit=sprite is not None)
        self._draw_text(text, top=self._centre[1] - 40)

    def draw_card(self, sprite: Sprite, text: str) -> None:
        """A picture with a caption. It is no stimulus, so the photodiode's patch stays dark."""
        x, y = sprite.x, sprite.y
        sprite.scale = min(1, 0.6 * self._window.height / sprite.height)  # which leaves room for the caption
        bottom = round(0.6 * self._window.height - sprite.height / 2)
        sprite.update(x=self._centre[0] - sprite.width // 2, y=bottom)
        self._window.clear()
        sprite.draw()
        sprite.update(x=x, y=y, scale=1)
        self._draw_patch(lit=False)
        self._draw_text(text, top=bottom - 12)

    def _draw_patch(self, lit: bool) -> None:
        if self._patch:
            self._patch.color = (255, 255, 255) if lit else (0, 0, 0)
            self._patch.draw()

    def _draw_text(self, text: str, top: int) -> None:
        if not text:
            return
        if (self._label.text, self._label.y) != (text, top):
            self._label.text, self._label.y = text, top
        self._label.draw()

    def flip(self) -> float:
        """Show what was drawn, and return the LSL time at which the display took it."""
        self._window.dispatch_events()
        if self._window.has_exit:
            raise KeyboardInterrupt
        self._window.flip()
        # A swap is only queued. Touching the new back buffer and waiting for that blocks until it has happened.
        self._window.clear()
        self._pyglet.gl.glFinish()
        return float(self._clock())

    def close(self) -> None:
        """Close the window."""
        self._window.close()


def _open(size: int, screen: int, windowed: bool) -> tuple[Any, Any]:
    try:
        import pyglet
    except ImportError as error:
        raise InputError('`present` needs pyglet. In the project\'s folder, run `pip install ".[present]"`.') from error
    pyglet.options.debug_gl = False  # else every OpenGL call is followed by a check
    try:
        screens = pyglet.display.get_display().get_screens()
        if screen >= len(screens):
            raise InputError(f"There is no --screen {screen}: the screens are numbered 0 to {len(screens) - 1}.")
        shape = {"width": size + 300, "height": size + 200} if windowed else {"fullscreen": True}
        return pyglet, pyglet.window.Window(caption="cogstream", screen=screens[screen], vsync=True, **shape)
    except InputError:
        raise
    except Exception as error:  # pyglet's errors have no common base, and differ by platform
        raise InputError(f"Cannot open a window ({error}). `present` needs a display with OpenGL 3.3.") from error


FALLBACK_HZ = 60  # the rate of most displays, for counting frames where there is no vsync


def measure_refresh(flip: Callable[[], float], sleep: Callable[[float], None]) -> float | None:
    """The display's frame period in seconds, or None if flips do not wait for the display.

    Drivers ignore a request for vsync without a word, and a slow one can flip as evenly as a real one. But only with
    vsync does sleeping for a part of each frame leave the period as it was.
    """

    def intervals(pause: float) -> list[float]:
        stamps = []
        for _ in range(31):
            sleep(pause)
            stamps.append(flip())
        return [later - earlier for earlier, later in pairwise(stamps)]

    eager = intervals(0)
    period = statistics.median(eager)
    if not 1 / 600 < period < 1 / 20:
        return None
    slowed = intervals(0.4 * period)
    low, middle, high = statistics.quantiles(eager + slowed)
    is_unchanged = abs(statistics.median(slowed) / period - 1) < 0.1
    is_steady = high - low < 0.25 * period
    return middle if is_unchanged and is_steady else None


class Metronome:
    """Counts frames. With vsync the display sets the pace; without it, absolute deadlines do.

    `flip` shows what was drawn and returns the time at which it did, on `clock`.
    """

    def __init__(self, flip: Callable[[], float], clock: Callable[[], float], sleep: Callable[[float], None]) -> None:
        self._flip, self._clock, self._sleep = flip, clock, sleep
        period = measure_refresh(flip, sleep)
        self.vsync, self.period = period is not None, period or 1 / FALLBACK_HZ
        self.late = 0  # flips that missed their frame
        self._due = clock()

    def frames(self, seconds: float) -> int:
        """The nearest number of frames, and at least one."""
        return max(1, round(seconds / self.period))

    def hold(self, draw: Callable[[], None], frames: int, at_onset: Callable[[float], None] | None = None) -> float:
        """Show `draw` for `frames` frames, and return the time of its first flip as the last frame begins."""
        onset, _ = self._show(draw)
        if at_onset:
            at_onset(onset)
        if self.vsync:
            shown = 1
            while shown < frames:  # a frame missed on the way counts as shown, since the picture stayed up
                shown += 1 + self._show(draw)[1]
        else:  # one flip is enough. A late one is made up for, but by no more than half of the picture's time
            self._due = max(self._due + frames * self.period, onset + frames * self.period / 2)
            self._sleep_until(self._due - self.period)
        return onset

    def _show(self, draw: Callable[[], None]) -> tuple[float, int]:
        """The time of the flip, and how many frames it came late."""
        draw()
        if not self.vsync:
            self._sleep_until(self._due)
        stamp = self._flip()
        missed = max(0, round((stamp - self._due) / self.period))
        if missed:
            self.late += 1
        if self.vsync:
            self._due = stamp + self.period
        return stamp, missed

    def _sleep_until(self, deadline: float) -> None:
        self._sleep(max(0, deadline - self._clock()))
