"""What training found, in words: how good the model is, whether to record more, and what to do next."""

from collections.abc import Iterator, Mapping
from typing import Any

from cogstream.decoder.model import Model

_STILL_RISING = 0.02  # of AUC or top-1, from half of the data to all


def summary(model: Model, name: str) -> Iterator[str]:
    """The lines that `cogstream train` prints for the model that it wrote as `name`."""
    training = model.training
    yield f"Wrote {name}."
    for start, share in training.get("shares", {}).items():
        yield _start(start, share, for_everyone=bool(model.people))
    if model.people:
        yield f"It has experts for a new person, and their own for {', '.join(model.people)}."
    validation = training.get("validation")
    if validation:
        label = " (simulated participant)" if training["simulated"] else ""
        yield f"Validation{label} on held-out {training['held_out']}, {validation['trials']} single trials:"
        yield f"  {_figures(validation)}"
        yield from _curve(training)
    if validation and validation["at_chance"]:
        yield _at_chance(training)
    else:
        gallery = "" if model.has_classes else " --gallery STIMULI"
        yield f"Next, test it on other recordings: cogstream evaluate {name} RECORDING...{gallery}"
        yield f"Or decode a live stream: cogstream serve {name}{gallery}"


def _start(name: str, share: float, for_everyone: bool) -> str:
    whose = " for a new person" if for_everyone else ""
    if share:
        return f"{name} has {share:.0%} of the weight{whose}."
    return f"{name} has no weight{whose}: these trials do not show that it helps."


def _figures(validation: Mapping[str, Any]) -> str:
    top1 = f"{validation['top1']:.1%} right among {validation['ways']}, chance {validation['chance']:.1%}"
    if validation["auc"] is None:
        return top1
    return (
        f"AUC {validation['auc']:.2f} (chance 0.50, by luck up to {validation['auc_by_luck']:.2f}); {top1}; "
        f"balanced accuracy {validation['balanced_accuracy']:.1%}, chance {1 / validation['ways']:.1%}"
    )


def _curve(training: Mapping[str, Any]) -> Iterator[str]:
    """Two classes are followed by their AUC, since top-1 says little when one of them is rare."""
    validation, points = training["validation"], training["curve"]
    if not points:
        return
    key, form = ("auc", "AUC {:.2f}") if validation["ways"] == 2 and validation["auc"] else ("top1", "{:.1%}")
    names = {0.25: "a quarter", 0.5: "half"}
    steps = [f"{form.format(point[key])} from {names[point['share']]}" for point in points]
    yield f"  {', '.join(steps)}, {form.format(validation[key])} from all of the {training['trials']} trials"
    if validation["at_chance"]:
        return
    if validation[key] - points[-1][key] >= _STILL_RISING:
        yield "  It is still rising, so recording more should help."
    else:
        yield "  The second half added little, so recording more may not help much."


def _at_chance(training: Mapping[str, Any]) -> str:
    if len(training["people"]) > 1:
        return (
            "WARNING: FOR A NEW PERSON THIS MODEL IS AT CHANCE. What it learned from some people does not hold for the "
            "others. Record a run of the new person, and train on it with --from this model."
        )
    return (
        "WARNING: THIS MODEL IS AT CHANCE. Its held-out trials are no better than luck, so do not rely on its answers. "
        "Check the electrodes and the markers' timing with `cogstream doctor`, check --events, or record more."
    )
