import csv
import math
import os
import random
import shutil
import subprocess
import uuid
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from live import COGSTREAM, invoke
from PIL import Image, ImageGrab
from screen import virtual_display
from wire import eventually, need, process

from cogstream.stream.errors import InputError
from cogstream.stream.lsl import library
from cogstream.stream.pictures import Burst, Picture
from cogstream.tools.present.sequences import write_order
from cogstream.tools.present.window import Metronome


class Display:
    """A clock, and a display whose flips take `cost` and then, given `hz`, wait for the next refresh."""

    def __init__(self, hz=None, cost=0.001):
        self.now, self.hz, self.cost, self.random = 0.0, hz, cost, random.Random(0)

    def sleep(self, seconds):
        self.now += seconds

    def flip(self):
        self.now += self.cost
        if self.hz:
            self.now = math.ceil(self.now * self.hz) / self.hz + self.random.uniform(0, 0.0003)
        return self.now

    def metronome(self):
        beat = Metronome(self.flip, lambda: self.now, self.sleep)
        beat.hold(lambda: None, 30)
        beat.late = 0
        return beat


@pytest.mark.parametrize(("hz", "frames"), [(59.94, 6), (120, 12), (144, 14), (240, 24)])
def test_with_vsync_time_is_counted_in_frames(hz, frames):
    beat = Display(hz).metronome()
    onsets = [beat.hold(lambda: None, beat.frames(0.1)) for _ in range(50)]
    assert (beat.vsync, beat.late) == (True, 0)
    assert np.diff(onsets) == pytest.approx(frames / hz, abs=0.0004)


@pytest.mark.parametrize("cost", [0.0001, 0.005, 1 / 60, 0.03])
def test_without_vsync_even_steady_flips_are_found_out_and_time_is_kept(cost):
    beat = Display(cost=cost).metronome()
    onsets = [beat.hold(lambda: None, beat.frames(0.1)) for _ in range(50)]
    assert not beat.vsync
    assert np.diff(onsets) == pytest.approx(0.1)


@pytest.mark.parametrize(("slow", "gaps"), [(2, [6, 6]), (6, [7, 6])])
def test_a_missed_frame_is_counted_and_the_marker_has_the_true_onset(slow, gaps):
    display, draws, onsets = Display(60), iter(range(99)), []
    beat = display.metronome()
    for _ in range(3):
        beat.hold(lambda: display.sleep(0.02 * (next(draws) == slow)), 6, onsets.append)
    assert (beat.late, np.round(np.diff(onsets) * 60).tolist()) == (1, gaps)


@pytest.fixture
def folder(tmp_path):
    for colour in ("red", "blue"):
        (tmp_path / colour).mkdir()
        picture = Image.new("RGB", (60, 60), colour)
        picture.paste("lime", (0, 30, 60, 60))
        picture.save(tmp_path / colour / "é, 1.png")
    return tmp_path


def run(*arguments, **options):
    return subprocess.run([*COGSTREAM, "present", *arguments], capture_output=True, text=True, check=False, **options)


def test_the_order_as_csv(folder):
    for _ in range(2):  # the catch picture that the first writes is no stimulus to the second
        invoke("present", folder, "--csv", folder / "order.csv", "--repetitions", 19, "--catch", 1)
    rows = list(csv.DictReader((folder / "order.csv").read_text("utf-8").splitlines()))
    assert Counter(row["marker"] for row in rows) == {"red/é, 1": 19, "blue/é, 1": 19, "catch": 2}
    assert all(Path(row["image"]).is_file() for row in rows)
    assert [row["position"] for row in rows if row["is_last"] == "1"] == ["20", "20"]


def test_a_spreadsheet_runs_nothing_in_the_order(tmp_path):
    write_order(tmp_path / "order.csv", [Picture(tmp_path, "a", "=1+1")], [Burst(["a"], False)])
    assert ",'=1+1," in (tmp_path / "order.csv").read_text()
    with pytest.raises(InputError, match="formula"):
        write_order(tmp_path / "order.csv", [Picture(tmp_path, "=a", "a")], [Burst(["=a"], False)])


def test_a_broken_picture_is_named_before_a_window_opens(folder):
    (folder / "broken.jpg").write_text("no")
    result = run(folder, env=os.environ | {"DISPLAY": ""})
    assert (result.returncode, "Cannot open the picture" in result.stderr) == (2, True)


def test_the_screen_shows_what_the_marker_says_and_obeys_the_keys(folder):
    lsl, name, xdotool = library(), f"present-{uuid.uuid4().hex}", need(shutil.which("xdotool"), "xdotool")
    options = "--name", name, "--on", 700, "--catch", 0, "--size", 100, "--photodiode"
    with virtual_display() as env, process(*COGSTREAM, "present", folder, *options, env=env) as child:

        def press(key):
            subprocess.run([xdotool, "key", key], env=env, check=True)

        def lit():
            screen = ImageGrab.grab(xdisplay=env["DISPLAY"])
            return screen.getpixel((5, 5)) == (255, 255, 255) and screen

        inlet = lsl.StreamInlet(lsl.resolve_byprop("name", name, timeout=20)[0])
        inlet.open_stream(20)
        eventually(lambda: "SPACE" in child.stderr.readline())
        assert inlet.pull_sample(1.2)[0] is None
        press("space")
        (marker,), _ = inlet.pull_sample(20)
        screen = eventually(lit)
        assert screen.getpixel((200, 120)) == {"red/é, 1": (255, 0, 0), "blue/é, 1": (0, 0, 255)}[marker]
        assert screen.getpixel((200, 180)) == (0, 255, 0)
        press("Escape")
        report = child.communicate(timeout=20)[0]
        inlet.close_stream()
    assert child.returncode == 0
    assert "of 8 trials" in report
    assert "without vsync; 42 frames on (700 ms)" in report
