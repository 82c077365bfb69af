"""Every method's single-trial AUC, for each setting and training size."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cogstream.decoder import load
from cogstream.decoder.model import Model
from cogstream.decoder.runtime.settings import Settings
from cogstream.stream.errors import InputError
from cogstream.stream.terminal import track
from cogstream.tools.bench.accuracy.runs import CutRun, read_sessions
from cogstream.tools.bench.accuracy.splits import SIZES, WITHIN_A_DAY, TrainAndTest, splits_of
from cogstream.train.evaluation.permutation import RankedScores
from cogstream.train.evaluation.trials import Predictions, examine
from cogstream.train.fitting import fit

OURS = "live"


@dataclass(frozen=True)
class Comparison:
    setting: str
    trials: int  # of the tested session, that were learned from
    sessions: list[str]  # for each split, the one that was tested
    aucs: dict[str, list[float]]  # for each method, one for each split
    simulated: bool

    @property
    def means(self) -> dict[str, float]:
        return {method: float(np.mean(aucs)) for method, aucs in self.aucs.items()}

    @property
    def lead(self) -> float:
        """How far `live` is ahead of the best peer."""
        return float(self._leads().mean())

    @property
    def lead_error(self) -> float | None:
        """Its standard error, from the spread between sessions, since one session's splits share their trials."""
        leads, sessions = self._leads(), np.array(self.sessions)
        of_sessions = [leads[sessions == session].mean() for session in np.unique(sessions)]
        if len(of_sessions) < 2:
            return None
        return float(np.std(of_sessions, ddof=1) / np.sqrt(len(of_sessions)))

    def _leads(self) -> NDArray[np.float64]:
        """In each split, over the peer with the best mean."""
        means = self.means
        best = max((method for method in means if method != OURS), key=lambda peer: means[peer])
        return np.subtract(self.aucs[OURS], self.aucs[best], dtype=np.float64)


def compare(folder: str | Path) -> Iterator[Comparison]:
    """A row for each setting and size that the recordings in `folder` allow, as soon as it is done."""
    if missing := [package for package in ("pyriemann", "braindecode") if find_spec(package) is None]:
        raise InputError(f'The peers need {" and ".join(missing)}. In the project\'s folder: `pip install ".[bench]"`.')
    sessions = read_sessions(folder)
    cells = {(setting, n): list(splits_of(sessions, setting, n)) for setting, sizes in SIZES.items() for n in sizes}
    if not any(cells.values()):
        raise InputError(
            f"No session in {folder} has {SIZES[WITHIN_A_DAY][0]} trials to learn from and another run to test on, "
            "with several trials of each class in both. Give longer recordings of a few classes."
        )
    earlier_models: dict[tuple[str, str], Model] = {}
    return (measure(setting, size, splits, earlier_models) for (setting, size), splits in cells.items() if splits)


def measure(
    setting: str, size: int, splits: Sequence[TrainAndTest], earlier_models: dict[tuple[str, str], Model]
) -> Comparison:
    """`earlier_models` keeps the model of each setting and session's earlier runs, for the other sizes."""
    results, simulated = [], False
    for split in track(splits, f"{setting}, {size} trials"):
        if split.earlier and (setting, split.session) not in earlier_models:
            earlier_models[setting, split.session] = _fit(split.earlier)
        predictions = _test_live(split, earlier_models.get((setting, split.session)))
        results.append({OURS: predictions.ranked_scores.auc(), **_test_peers(split, predictions)})
        simulated |= predictions.simulated
    aucs = {method: [result[method] for result in results] for method in results[0]}
    return Comparison(setting, size, [split.session for split in splits], aucs, simulated)


def _fit(runs: Sequence[CutRun], start: Model | None = None) -> Model:
    return fit([run.recording for run in runs], start=start, validate=False, device="cpu")


def _test_live(split: TrainAndTest, earlier: Model | None) -> Predictions:
    """As `train --from` and `evaluate` would, with every default."""
    model = _fit(split.own, earlier) if split.own or earlier is None else earlier
    return examine(load(model, device="cpu"), [run.recording for run in split.test], Settings())


def _test_peers(split: TrainAndTest, predictions: Predictions) -> dict[str, float]:
    """On the trials that `live` answered, artefacts and all."""
    from cogstream.tools.bench.accuracy.peers import PEERS, PeerEpochs

    answered = {(each.run, each.trial.sample) for each in predictions.scored}
    trials = [(number, sample) for number, run in enumerate(split.test) for sample in run.samples.tolist()]
    is_tested = np.array([trial in answered for trial in trials])
    problem = PeerEpochs.of(split)
    truth = np.searchsorted(problem.classes, np.concatenate([run.labels for run in split.test])[is_tested])
    runs = np.array(trials)[is_tested, 0]
    return {name: RankedScores(peer(problem)[is_tested], truth, runs).auc() for name, peer in PEERS.items()}


def heading(row: Comparison) -> str:
    """The head of a Markdown table, whose first line is to be `row`."""
    titles = _cells("setting", "trials", "sessions", *row.aucs, "lead", "error")
    return f"{titles}\n{''.join(letter if letter == '|' else '-' for letter in titles)}"


def line(row: Comparison) -> str:
    aucs = (f"{auc:.3f}" for auc in row.means.values())
    error = "" if row.lead_error is None else f"{row.lead_error:.3f}"
    cells = _cells(row.setting, str(row.trials), str(len(set(row.sessions))), *aucs, f"{row.lead:+.3f}", error)
    return f"{cells} simulated" if row.simulated else cells


def json_line(row: Comparison) -> str:
    return json.dumps(asdict(row) | {"means": row.means, "lead": row.lead, "lead_error": row.lead_error})


def _cells(setting: str, *figures: str) -> str:
    return f"| {setting:13} | {' | '.join(f'{figure:>8}' for figure in figures)} |"
