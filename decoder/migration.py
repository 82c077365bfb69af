"""Model files of format 1, as format 2 lays them out. The weights are only renamed."""

from typing import Any

from numpy.typing import NDArray

from cogstream.decoder.runtime.tensors import prefixed, under

Description = dict[str, Any]
Arrays = dict[str, NDArray[Any]]


def from_format_1(description: Description, arrays: Arrays) -> tuple[Description, Arrays]:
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
