"""All that only stored files need: the layout of format 1, its trial fingerprints, and a retired kind of expert."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

from cogstream.decoder.experts.linear import FeatureMap
from cogstream.decoder.runtime.tensors import prefixed, under

Description = dict[str, Any]
Arrays = dict[str, NDArray[Any]]

EXACT_SIZE = 12  # values in a fingerprint of format 1
_SAME = 2e-3  # the distance between two such unit vectors of one trial; rounding a file to 16 bits moves them less


class NormalisedExpert(FeatureMap):
    """A linear head on filtered channels of unit energy."""

    kind = "normalised"

    def features(self, eeg: Tensor) -> Tensor:
        return normalize(self.filtered(eeg), dim=-1).flatten(1)


def exact_fingerprint(resampled: NDArray[np.float32], picks: tuple[int, ...]) -> NDArray[np.float32]:
    """Format 1's fingerprint: a few steps of the signal, at unit length. It is lost by any shift or filter."""
    rows = np.arange(EXACT_SIZE) * 7 % len(picks)
    channels = rows if len(resampled) == len(picks) else np.take(picks, rows)
    times = np.linspace(2, resampled.shape[1] - 4, EXACT_SIZE).astype(int)
    steps = resampled[channels, times + 2] - resampled[channels, times]
    return np.asarray(steps / max(float(np.linalg.norm(steps)), 1e-30), np.float32)


def exactly_known(fingerprints: NDArray[np.float32], known: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Which of these fingerprints of format 1 are among `known`. That of a flat signal matches nothing."""
    from scipy.spatial import KDTree

    has_signal = np.count_nonzero(np.abs(fingerprints) > 10 * _SAME, axis=1) >= EXACT_SIZE // 2
    return np.asarray(has_signal & np.isfinite(KDTree(known).query(fingerprints, distance_upper_bound=_SAME)[0]))


def from_format_1(description: Description, arrays: Arrays) -> tuple[Description, Arrays]:
    """Lay a model of format 1 out as later formats do. The weights are only renamed."""
    contract, training = description["contract"], description["training"]
    moved = {name: array for name, array in arrays.items() if not name.startswith("networks/")}
    moved |= prefixed("adapters/", under("networks/adapters.", arrays))
    moved |= prefixed("priors/", under("networks/priors.", arrays))
    blends = []
    for window, config in enumerate(description["experts"]):
        n_times = round(contract["windows_ms"][window] * contract["sfreq"] / 1000)
        shape = {"n_channels": len(contract["picks"]), "n_times": n_times}
        state = under(f"networks/experts.{window}.", arrays)
        if config:
            members = _live_members(config, shape, state)
        else:
            members = [("paper", {**shape, "widths": [width for _, width in description["dims"]]}, state)]
        blends.append([_described(kind, config) for kind, config, _ in members])
        moved |= prefixed(f"experts/{window}/heads/", under("heads.", state))
        for number, (_, _, own) in enumerate(members):
            moved |= prefixed(f"experts/{window}/{number}/", own)
    changes = {
        "contract": {**contract, "events": training.get("events")},
        "experts": blends,
        "log_prior": _log_prior(description, moved),
        "accumulation": {},
        "also_seen": {},
        "inherited": [],
        "people": {},
    }
    return {**description, **changes}, moved


def _described(kind: str, config: Description) -> Description:
    return {"kind": kind, "config": config, "name": "linear ridge" if kind == "linear" else kind, "gain": 1.0}


def _live_members(config: Description, shape: Description, state: Arrays) -> list[tuple[str, Description, Arrays]]:
    members = []
    if config["width"]:
        members.append(("mlp", {**shape, "width": config["width"]}, prefixed("mlp.", under("mlp.", state))))
    for number, view in enumerate(config["views"]):
        unused = {"kind"} if view["kind"] == "covariance" else {"kind", "prototypes", "reference"}
        own_config = {name: value for name, value in view.items() if name not in unused}
        own_state = {name: array for name, array in under(f"views.{number}.", state).items() if name not in unused}
        members.append((view["kind"], own_config, own_state))
    return members


def _log_prior(description: Description, arrays: Arrays) -> list[float]:
    """Format 1 has the classes' frequencies only as the bias of a `live` model's heads."""
    bias = arrays.get("experts/0/heads/bias")
    if bias is None or "class" not in dict(description["dims"]):
        return []
    return [float(value) for value in bias - bias.mean()]
