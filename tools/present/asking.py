"""`present --ask`: the candidates flash in turn until `serve` has decided which one the participant attends to."""

import itertools
import logging
import math
import random
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from PIL import Image, ImageOps

from cogstream.stream import markers
from cogstream.stream.errors import InputError
from cogstream.stream.messages import DEFAULT_ENDPOINT, Decision, Message, Status
from cogstream.stream.pictures import BACKGROUND, TABLE, Picture, open_picture, rounds
from cogstream.stream.subscriber import poll
from cogstream.stream.terminal import printable
from cogstream.tools.present.stage import QUIET, DisplayReport, Stage, StageSettings, open_window

log = logging.getLogger(__name__)

MAX_CANDIDATES = 36
_CUED_TASK = "You will be shown one picture. Then all of them flash: count silently each time that yours appears."
_FREE_TASK = "You will choose one picture. Then all of them flash: count silently each time that yours appears."
_PATIENCE = 3.0  # seconds: for a status, which comes each second, and for the decision on a closed question


@dataclass(frozen=True)
class QuestionDesign:
    questions: int = 20
    repetitions: int = 10  # flashes of each candidate, unless the decision comes first
    free: bool = False  # the participant chooses, with no cue
    break_every: int = 50
    endpoint: str = DEFAULT_ENDPOINT
    keys: Path | None = None


@dataclass
class QuestionsReport:
    planned: int
    display: DisplayReport = field(default_factory=DisplayReport)
    asked: int = 0
    decisions: list[Decision] = field(default_factory=list)

    def __str__(self) -> str:
        lines = [f"Asked {self.asked} of {self.planned} questions, in {self.display.shown} trials.", str(self.display)]
        sure = [decision for decision in self.decisions if decision.sure]
        cued = [decision for decision in sure if decision.cue is not None]
        if self.decisions:
            lines.append(f"Sure decisions: {len(sure)} of {self.asked}.")
        else:
            lines.append("No server decided. To make a model, give a recording of cued questions to `cogstream train`.")
        if cued:
            n_right = sum(decision.top[0].id == decision.cue for decision in cued)
            lines[-1] += f" Right: {n_right} of {len(cued)}."
        return "\n".join(lines)


def ask(pictures: Sequence[Picture], design: QuestionDesign, settings: StageSettings) -> QuestionsReport:
    """Ask the questions to the end, or until Esc or Ctrl-C."""
    candidates = _candidates(pictures)
    report = QuestionsReport(design.questions)
    with closing(poll(design.endpoint, ("decision", "status"), keys=design.keys, timeout=0)) as messages:
        server = _Server(messages)
        with open_window(pictures, settings) as window, closing(Stage(window, settings, report.display)) as stage:
            _Questions(stage, server, candidates, design).run(report)
    return report


def _candidates(pictures: Sequence[Picture]) -> dict[str, Picture]:
    """The pictures by the ids that decisions give them."""
    if not 2 <= len(pictures) <= MAX_CANDIDATES:
        raise InputError(f"--ask needs a folder of 2 to {MAX_CANDIDATES} pictures, and this one has {len(pictures)}.")
    candidates = {markers.parse(picture.id).id: picture for picture in pictures}
    for id_, picture in candidates.items():
        if "+" in id_:
            raise InputError(f"In a question '+' joins candidates. Rename {picture.path}, or give it an id in {TABLE}.")
    if len(_declaration(list(candidates))) > markers.MAX_LENGTH:
        raise InputError(
            f"Together the pictures' ids exceed a marker's {markers.MAX_LENGTH} characters. Shorten their names, or "
            f"give them ids in {TABLE}."
        )
    return candidates


def _declaration(ids: Sequence[str]) -> str:
    return f"{markers.CANDIDATES}/{'+'.join(ids)}"


class _Server:
    """What `serve` has said so far. Nothing here blocks."""

    def __init__(self, messages: Iterator[Message | None]) -> None:
        self._messages = messages
        self._finals: dict[str | None, Decision] = {}
        self._running_at = -math.inf
        self._read()  # a wrong endpoint or key shows now, before there is a window

    @property
    def is_running(self) -> bool:
        self._read()
        return time.monotonic() - self._running_at < _PATIENCE

    def final(self, tag: str) -> Decision | None:
        self._read()
        return self._finals.get(tag)

    def _read(self) -> None:
        for message in iter(lambda: next(self._messages), None):
            if isinstance(message, Decision) and message.final:
                self._finals[message.tag] = message
            elif isinstance(message, Status):
                self._running_at = time.monotonic() if message.state in ("running", "calibrating") else -math.inf


class _Questions:
    def __init__(self, stage: Stage, server: _Server, candidates: dict[str, Picture], design: QuestionDesign) -> None:
        self._stage, self._server, self._candidates, self._design = stage, server, candidates, design
        self._ids, self._rng = list(candidates), random.Random()
        self._sprites = {id_: stage.load(picture.path) for id_, picture in candidates.items()}
        self._all = stage.load(_contact_sheet(list(candidates.values()), stage.settings.layout.size))

    def run(self, report: QuestionsReport) -> None:
        stage, design = self._stage, self._design
        cues, run = rounds(self._ids, self._rng), uuid.uuid4().hex[:6]
        stage.begin(_FREE_TASK if design.free else _CUED_TASK)
        try:
            for number in range(1, design.questions + 1):
                cue = None if design.free else next(cues)
                self._prepare(cue)
                decision = self._ask(cue, tag=f"{run}-{number}")  # no other run's decision can pass for this one's
                report.asked += 1
                if decision:
                    report.decisions.append(decision)
                self._show_result(number, cue, decision)
                if number == design.questions:
                    break
                if design.break_every and number % design.break_every == 0:
                    stage.wait(f"Take a break. {number} of {design.questions} questions are done.")
                stage.wait_if_unheard()
        finally:
            stage.send(markers.CANDIDATES)

    def _prepare(self, cue: str | None) -> None:
        stage = self._stage
        if cue is not None:
            stage.rest(stage.settings.pause, "Count this picture.", self._sprites[cue])
        else:
            self._wait_for_server()
            stage.rest(stage.settings.pause, "Choose a picture, and count it.", self._all)
            stage.wait("Choose a picture, and count it.", self._all)
        stage.rest(QUIET)

    def _wait_for_server(self) -> None:
        """A free choice that nothing decodes is lost, since no marker holds it."""
        text = f"Waiting for `cogstream serve` to be running at {self._design.endpoint}."
        if not self._server.is_running:
            log.info("%s", text)
        while not self._server.is_running:
            self._stage.rest(0.05, text)

    def _ask(self, cue: str | None, tag: str) -> Decision | None:
        stage, server = self._stage, self._server
        order = itertools.islice(rounds(self._ids, self._rng), self._design.repetitions * len(self._ids))
        undecided = itertools.takewhile(lambda _: server.final(tag) is None, order)
        stage.send(_declaration(self._ids))  # each time, for a server that has started since
        stage.send(f"{markers.ASK}#{tag}" if cue is None else f"{markers.ASK}/{cue}#{tag}")
        try:
            stage.flash((id_, self._sprites[id_]) for id_ in undecided)
            if server.final(tag) is None:
                stage.rest(QUIET)
        finally:
            stage.send(markers.END)
        deadline = time.monotonic() + _PATIENCE
        while server.final(tag) is None and server.is_running and time.monotonic() < deadline:
            stage.rest(0.05)
        return server.final(tag)

    def _show_result(self, number: int, cue: str | None, decision: Decision | None) -> None:
        """A picture is shown only for a sure decision: a participant would take any for the answer."""
        stage, card = self._stage, None
        if decision is None:
            outcome = "no decision came" if self._server.is_running else "no server is running"
            text = "No decision came." if self._design.free else "Blink now."
        elif decision.sure:
            best = decision.top[0]
            outcome = f"{best.id} (p = {best.p:.2f}) after {decision.trials} trials"
            text, card = "Your picture, as decoded.", self._sprites.get(best.id)
        else:
            outcome, text = f"not sure after {decision.trials} trials", "Not sure this time."
        log.info("%s", printable(f"Question {number}, {'free' if cue is None else f'cue {cue}'}: {outcome}."))
        stage.rest(stage.settings.pause, text, card)


def _contact_sheet(pictures: Sequence[Picture], size: int) -> Image.Image:
    """All the pictures in a grid that is about `size` pixels wide."""
    columns = math.ceil(math.sqrt(len(pictures)))
    rows, cell = math.ceil(len(pictures) / columns), max(size // columns, 16)
    sheet = Image.new("RGB", (columns * cell, rows * cell), BACKGROUND)
    inner = round(0.9 * cell)
    for position, picture in enumerate(pictures):
        row, column = divmod(position, columns)
        tile = ImageOps.contain(open_picture(picture.path, inner), (inner, inner))
        sheet.paste(tile, (column * cell + (cell - tile.width) // 2, row * cell + (cell - tile.height) // 2))
    return sheet
