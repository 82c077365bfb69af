"""`cogstream demo`: drawn pictures, a simulated participant, a model of them, and the real commands at work."""

import csv
import logging
import math
import shutil
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from platformdirs import user_cache_path

from cogstream.stream.errors import InputError
from cogstream.stream.markers import ASK, CANDIDATES, END
from cogstream.stream.messages import Concepts, Image
from cogstream.stream.pictures import TABLE, Picture, list_pictures
from cogstream.stream.recorder import Recorder
from cogstream.stream.signal import Block, Event, Header
from cogstream.tools.dashboard.board import Board
from cogstream.tools.dashboard.site import Access, hosting
from cogstream.tools.watch.tally import Tally
from cogstream.tools.watch.terminal import watch

if TYPE_CHECKING:
    from cogstream.decoder.stimuli import Stimuli

log = logging.getLogger(__name__)

DRAWN, TESTED = 72, 18  # pictures, and those that the model never sees. Embedding them is most of a first run's wait
CHOICES = 4  # of the tested pictures, the candidates of every question
CONFIDENCE = 0.9  # that decides a question. A model of so few pictures is seldom surer of one that it never saw
ROUNDS = REPETITIONS = 12  # rounds of the tested pictures, and trials of the question after each: over a minute in all
MODEL, GALLERY, RECORDING = "model.safetensors", "test-stimuli.safetensors", "session.vhdr"
NEXT_STEP = (
    "Next, with your own amplifier: `cogstream doctor` checks its streams, "
    "and docs/tutorial.md goes from a folder of pictures to live decoding."
)


def show(
    folder: Path, endpoint: str, seconds: float, serve_options: Sequence[object], *, port: int, browser: bool
) -> None:
    """Run the system on the files in `folder` until the time is up or Ctrl-C is pressed, and print its result.

    `seconds` count from the first answer, or with `--generate` from the first picture. The recording is played round
    and round, and the result is over all of that.
    """
    name, opening = f"cogstream-demo-{uuid.uuid4().hex[:6]}", Image if "--generate" in serve_options else Concepts
    serving = [folder / MODEL, "--gallery", folder / GALLERY, "--eeg", name, "--bind", endpoint, *serve_options]
    board = Board(endpoint, time.monotonic(), list_pictures(folder / "pictures"), Tally(cumulative=True))
    with hosting(board, Access(), port, browser=browser) as url:
        print(f"A simulated participant sees {TESTED} pictures that the model never saw.")
        print(f"After each round comes a question: which of the {CHOICES} most distinctive is being repeated, unnamed?")
        print(f"Dashboard: {url}", flush=True)
        with suppress(KeyboardInterrupt), ExitStack() as stack:
            check_replay = stack.enter_context(
                _running("replay", folder / RECORDING, "--name", name, "--wait", "--loop")
            )
            check_server = stack.enter_context(_running("serve", *serving, "--confidence", CONFIDENCE))
            deadline = math.inf
            for message in stack.enter_context(closing(watch(endpoint, Tally(cumulative=True)))):
                check_server()
                check_replay()
                if isinstance(message, opening):
                    deadline = min(deadline, time.monotonic() + seconds)
                if time.monotonic() >= deadline:
                    break
        board.farewell = NEXT_STEP
        time.sleep(1.2)  # for the page to fetch the result: a tab in the background asks once a second
    print("", *board.tally.result(), NEXT_STEP, sep="\n")


@contextmanager
def _running(*arguments: object) -> Iterator[Callable[[], None]]:
    """Run a `cogstream` command. Yields a function that raises, with the end of its log, if the command has stopped."""
    command = [sys.executable, "-m", "cogstream.tools", *map(str, arguments)]
    with (
        tempfile.TemporaryFile("a+", encoding="utf-8", errors="replace") as output,
        subprocess.Popen(command, stdout=output, stderr=output) as process,
    ):

        def check() -> None:
            if process.poll() is not None:
                output.seek(0)
                last = output.read().strip().rpartition("\n")[2].removeprefix("error: ")
                raise InputError(f"`cogstream {arguments[0]}` stopped. {last}")

        try:
            yield check
        finally:
            process.kill()  # it has nothing to save, and a goodbye would tell the page that all had gone well


def prepared(backbone: str | None, cache: Path | None = None) -> Path:
    """The folder of the demo's files. They are made once for each release and backbone, whole or not at all."""
    name = uuid.uuid5(uuid.NAMESPACE_URL, f"{version('cogstream')} {backbone} {MODEL}").hex[:12]
    folder = (cache or user_cache_path("cogstream")) / f"demo-{name}"
    if not folder.is_dir():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            _prepare(Path(scratch, "kept"), Path(scratch), backbone)
            shutil.move(Path(scratch, "kept"), folder)
        log.info("Kept in %s for next time.", folder)
    return folder


def _prepare(folder: Path, scratch: Path, backbone: str | None) -> None:
    log.info("Drawing %d pictures and embedding them. The participant who will see them is simulated.", DRAWN)
    from cogstream.stream.readers.things import CATCH, CHANNELS
    from cogstream.tools.fetching import demo_embedding
    from cogstream.train import fit, simulation
    from cogstream.train.simulation.drawings import draw_pictures
    from cogstream.train.targets import embed_pictures

    drawn = draw_pictures(scratch / "drawn", DRAWN, 1)
    embedded = embed_pictures(drawn, backbone=backbone, modalities=demo_embedding(backbone).modalities)
    stimuli = simulation.with_test_split(embedded, TESTED)
    _copy_tested(drawn, stimuli, folder / "pictures")
    stimuli.take(list(range(DRAWN - TESTED, DRAWN))).save(folder / GALLERY)
    log.info("Training a model on %d of the pictures.", DRAWN - TESTED)
    design = simulation.Design(train_repetitions=8, test_repetitions=1, sfreq=250, strength=1.4, axes=16)
    logging.disable(logging.INFO)  # the lists of channels, and the paths in a folder that is about to go
    try:
        subject = simulation.simulate(scratch / "simulated", stimuli, design)
        fit(subject, scratch / "simulated/train-stimuli.safetensors", validate=False).save(folder / MODEL)
        rng = np.random.default_rng(1)
        rows, markers = zip(*_trials(stimuli, rng), strict=True)
        data = simulation.Participant(stimuli, design).watch(np.array(rows), np.ones(len(rows), np.int64), rng)
        onsets = np.flatnonzero((data[-1] != 0) & (data[-1] != CATCH))  # the last row is the trigger line
        start = onsets[0] - round(design.sfreq / 2)
        events = [
            Event(onset + offset, text, (onset + offset) / design.sfreq)
            for onset, own in zip((onsets - start).tolist(), markers, strict=True)
            for offset, text in own
        ]
        with closing(Recorder(folder / RECORDING)) as recorder:
            recorder.begin(Header("demo", CHANNELS, design.sfreq, simulated=True))
            recorder.write(Block(data[:-1, start:].T, events))
    finally:
        logging.disable(logging.NOTSET)
    if recorder.problem:
        raise OSError(recorder.problem)


def _copy_tested(drawn: Sequence[Picture], stimuli: "Stimuli", folder: Path) -> None:
    """Make `folder` what the gallery would have been embedded from: the same ids and concepts."""
    path_of = {picture.concept: picture.path for picture in drawn}
    folder.mkdir(parents=True)
    rows = [["file", "concept"]]
    for id_, concept in zip(stimuli.ids[-TESTED:], stimuli.concepts[-TESTED:], strict=True):
        rows.append([id_ + path_of[concept].suffix, concept])
        shutil.copy(path_of[concept], folder / rows[-1][0])
    with (folder / TABLE).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)


def _most_distinctive(stimuli: "Stimuli") -> list[int]:
    """The rows of the tested pictures whose embeddings are least like any other tested one's. No EEG is used.

    A question about a picture with a near twin rightly stays undecided, so an experimenter would not offer it.
    """
    centred = [rows - rows.mean(axis=0) for rows in stimuli.targets.values()]
    tested = np.hstack([rows / np.linalg.norm(rows) for rows in centred])[-TESTED:]
    tested /= np.linalg.norm(tested, axis=1, keepdims=True)
    cosines = tested @ tested.T
    np.fill_diagonal(cosines, -1)
    return [DRAWN - TESTED + int(row) for row in np.argsort(cosines.max(axis=1))[:CHOICES]]


def _trials(stimuli: "Stimuli", rng: np.random.Generator) -> Iterator[tuple[int, list[tuple[int, str]]]]:
    """Each trial's row of `stimuli`, and its markers as (samples from its onset, text)."""
    choices, unnamed = _most_distinctive(stimuli), (0, "mystery picture")
    candidates = f"{CANDIDATES}/{'+'.join(stimuli.ids[row] for row in choices)}"
    for asked in np.resize(choices, ROUNDS).tolist():
        yield from ((row, [(0, stimuli.ids[row])]) for row in rng.permutation(range(DRAWN - TESTED, DRAWN)).tolist())
        yield asked, [(-2, candidates), (-1, f"{ASK}/{stimuli.ids[asked]}"), unnamed]
        yield from [(asked, [unnamed])] * (REPETITIONS - 2)
        yield asked, [unnamed, (1, END), (2, CANDIDATES)]
