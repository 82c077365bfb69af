"""`present --ask`: the candidates flash in turn until `serve` has decided which one the participant attends to."""

import itertools
import logging
import math
import random
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from PIL import Image, ImageOps

from cogstream.stream import markers
from cogstream.stream.errors import InputError
from cogstream.stream.messages import Decision, Message, Status
from cogstream.stream.pictures import BACKGROUND, Picture, open_picture, rounds
from cogstream.stream.subscriber import poll
from cogstream.stream.terminal import printable
from cogstream.tools.present.stage import FIXATION_SECONDS, Stage, StageSettings, staged
from cogstream.tools.watch.tally import SILENCE_SECONDS, Tally

log = logging.getLogger(__name__)

MAX_CANDIDATES = 36  # as in a speller. They must all be legible on one screen


@dataclass(frozen=True)
class QuestionDesign:
    """The options of `present --ask`."""

    questions: int
    repetitions: int  # flashes of each candidate, unless the decision comes first
    free: bool  # the participant chooses, with no cue
    break_every: int
    endpoint: str
    keys: Path | None


def ask(pictures: Sequence[Picture], design: QuestionDesign, settings: StageSettings) -> str:
    """Ask the questions to the end, or until Esc or Ctrl-C, and return a report."""
    with closing(poll(design.endpoint, ("decision", "status"), keys=design.keys, timeout=0)) as messages:
        run = _Run(pictures, design, messages)
        with staged(pictures, settings) as stage:
            run.ask_all(stage)
    outcome = run.tally.decisions() or "Give the recording of cued questions to `cogstream train`, to make a model"
    return f"Asked {run.asked} of {design.questions} questions, in {stage.shown} trials.\n{stage.report()}\n{outcome}."


class _Run:
    """One run of questions, and what `serve` has said of them. Reading its `messages` never blocks."""

    def __init__(self, pictures: Sequence[Picture], design: QuestionDesign, messages: Iterator[Message | None]) -> None:
        if not 2 <= len(pictures) <= MAX_CANDIDATES:
            raise InputError(f"--ask needs a folder of 2 to {MAX_CANDIDATES} pictures, and this has {len(pictures)}.")
        self.asked, self.tally = 0, Tally(cumulative=True)
        self._design, self._messages, self._rng = design, messages, random.Random()
        self._pictures = {markers.parse(picture.id).id: picture for picture in pictures}  # as decisions name them
        self._declaration = markers.declare(self._pictures)
        self._finals: dict[str | None, Decision] = {}  # by tag
        self._running_at = -math.inf
        self._read()  # a wrong endpoint or key shows now, before there is a window

    def ask_all(self, stage: Stage) -> None:
        design, cues = self._design, rounds(list(self._pictures), self._rng)
        self._sprites = {id_: stage.load(picture.path) for id_, picture in self._pictures.items()}
        everything = stage.load(_contact_sheet(list(self._pictures.values()), stage.settings.size))
        opening = "You will choose one picture." if design.free else "You will be shown one picture."
        stage.begin(f"{opening} Then all of them flash: count silently each time that yours appears.")
        try:
            for number in range(design.questions):
                if design.break_every and number and number % design.break_every == 0:
                    stage.wait(f"Take a break. {number} of {design.questions} questions are done.")
                stage.wait_if_unheard()
                cue = None if design.free else next(cues)
                if cue is None:
                    self._wait_for_server(stage)
                    stage.rest(stage.settings.pause, "Choose a picture, and count it.", everything)
                    stage.wait("Choose a picture, and count it.", everything)
                else:
                    stage.rest(stage.settings.pause, "Count this picture.", self._sprites[cue])
                decision = self._ask(stage, cue)
                self.asked += 1
                self._show_result(stage, decision.question if decision else number, cue, decision)
        finally:
            stage.send(markers.CANDIDATES)

    def _wait_for_server(self, stage: Stage) -> None:
        """A free choice that nothing decodes is lost, since no marker holds it."""
        text = f"Waiting for `cogstream serve` to be running at {self._design.endpoint}."
        if not self._is_served():
            log.info("%s", text)
        while not self._is_served():
            stage.rest(0.05, text)

    def _ask(self, stage: Stage, cue: str | None) -> Decision | None:
        ids, tag = list(self._pictures), uuid.uuid4().hex[:8]  # so that no other question's decision passes for this
        order = itertools.islice(rounds(ids, self._rng), self._design.repetitions * len(ids))
        undecided = itertools.takewhile(lambda _: tag not in self._read(), order)
        stage.rest(FIXATION_SECONDS)
        stage.send(self._declaration)  # each time, for a server that has started since
        stage.send(f"{markers.ASK}#{tag}" if cue is None else f"{markers.ASK}/{cue}#{tag}")
        try:
            stage.flash((id_, self._sprites[id_]) for id_ in undecided)
            if tag not in self._read():
                stage.rest(FIXATION_SECONDS)
        finally:
            stage.send(markers.END)
        deadline = time.monotonic() + SILENCE_SECONDS
        while self._is_served() and tag not in self._finals and time.monotonic() < deadline:
            stage.rest(0.05)
        return self._finals.get(tag)

    def _show_result(self, stage: Stage, number: int, cue: str | None, decision: Decision | None) -> None:
        """A picture is shown only for a sure decision: a participant would take any for the answer."""
        outcome, text, card = "", "Blink now.", None  # a calibration, which needs no server
        if decision:
            self.tally.add(decision)
            outcome, text = f": not sure after {decision.trials} trials", "Not sure this time."
        elif self._finals or self._is_served() or self._design.free:
            outcome, text = ": no decision came", "No decision came."
        if decision and decision.sure:
            outcome = f": {decision.top[0].id} (p = {decision.top[0].p:.2f}) after {decision.trials} trials"
            text, card = "Your picture, as decoded.", self._sprites.get(decision.top[0].id)
        log.info("%s", printable(f"Question {number}, {'free' if cue is None else f'cue {cue}'}{outcome}."))
        stage.rest(stage.settings.pause, text, card)

    def _is_served(self) -> bool:
        self._read()
        return time.monotonic() - self._running_at < SILENCE_SECONDS

    def _read(self) -> dict[str | None, Decision]:
        """Take the messages that have come, and return the final decisions."""
        for message in iter(lambda: next(self._messages), None):
            if isinstance(message, Decision) and message.final:
                self._finals[message.tag] = message
            elif isinstance(message, Status):
                self._running_at = time.monotonic() if message.state in ("running", "calibrating") else -math.inf
        return self._finals


def _contact_sheet(pictures: Sequence[Picture], size: int) -> Image.Image:
    """All the pictures in a grid that is about `size` pixels wide."""
    columns = math.ceil(math.sqrt(len(pictures)))
    rows, cell = math.ceil(len(pictures) / columns), max(size // columns, 16)
    sheet, inner = Image.new("RGB", (columns * cell, rows * cell), BACKGROUND), round(0.9 * cell)
    for position, picture in enumerate(pictures):
        row, column = divmod(position, columns)
        tile = ImageOps.contain(open_picture(picture.path, inner), (inner, inner))
        sheet.paste(tile, (column * cell + (cell - tile.width) // 2, row * cell + (cell - tile.height) // 2))
    return sheet
