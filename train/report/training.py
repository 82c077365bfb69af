"""A model in words: what `train` found, whether to record more and what to do next; and what `info` tells."""

from collections.abc import Iterator, Mapping
from typing import Any

from cogstream.decoder.experts.own import OwnExpert
from cogstream.decoder.model import Model
from cogstream.stream.channels import some

_STILL_RISING = 0.02  # of AUC, from half of the data to all: about its standard error


def summary(model: Model, name: str) -> Iterator[str]:
    """The lines that `cogstream train` prints for the model that it wrote as `name`."""
    training = model.training
    yield f"Wrote {name}."
    for start, share in training.get("shares", {}).items():
        yield _start(start, share, for_everyone=bool(model.people))
    for expert, share in training.get("own", {}).items():
        yield f"Your expert {expert} has {share:.0%} of the weight."
    if model.people:
        yield f"It has experts for a new person, and their own for {', '.join(model.people)}."
    yield from _validation(model)
    if training.get("validation", {}).get("at_chance"):
        yield _at_chance(training)
    else:
        gallery = "" if model.has_classes else " --gallery STIMULI"
        yield f"Next, test it on other recordings: cogstream evaluate {name} RECORDING...{gallery}"
        yield f"Or decode a live stream: cogstream serve {name}{gallery}"


def description(model: Model) -> Iterator[str]:
    """The lines that `cogstream info` prints: what a model is, needs and has seen."""
    contract, training = model.contract, model.training
    experts = dict.fromkeys(member.name for member in model.blends[-1].members)
    own = [member.name for member in model.blends[-1].members if isinstance(member.expert, OwnExpert)]
    options = {"--events": contract.events, "--delay": contract.timing.delay_ms, "--onsets": contract.timing.onsets}
    facts = {
        "Learned": f"{model.task}: {some(list(model.stimuli.ids))}",
        "Embeddings": "; ".join(f"{modality} from {source}" for modality, source in model.sources.items()),
        "Preset": f"{training['preset']}, with the experts {', '.join(experts)}",
        "Answers at": " and ".join(f"{ms} ms" for ms in contract.windows_ms),
        "Channels": f"{len(contract.ch_names)}: {', '.join(contract.ch_names)}",
        "Markers": " ".join(f"{option} {value}" for option, value in options.items() if value),
        "Needs": " ".join(f"--expert {name}" for name in own),
        "Trained on": f"{training['trials']} trials of {some(training['recordings'])}",
        "Learned since": f"{training['learned']} trials" if training.get("learned") else "",
        "Started from": ", ".join(training.get("from", [])),
        "Own experts for": ", ".join(model.people),
        "Design": " ".join([f"{training['verdict']}.", *training.get("advice", [])]),
        "Simulated": "yes, so its accuracy says nothing about brains" if training["simulated"] else "",
        "Made by": f"cogstream {training['cogstream']}, seed {training['seed']}",
    }
    yield from (f"{name + ':':17}{fact}" for name, fact in facts.items() if fact)
    yield from _validation(model)


def _validation(model: Model) -> Iterator[str]:
    training, validation = model.training, model.training.get("validation")
    if not validation:
        return
    label = " (simulated participant)" if training["simulated"] else ""
    tested = f"{validation['trials']} of the {training['trials']} single trials"
    yield f"Validation{label} on held-out {training['held_out']}, {tested}:"
    top1 = f"{validation['top1']:.1%} right among {validation['ways']}, chance {validation['chance']:.1%}"
    if validation.get("auc") is None:
        yield f"  {top1}"
        return
    auc = f"AUC {validation['auc']:.2f} (chance 0.50, by luck up to {validation['auc_by_luck']:.2f})"
    balanced = f"balanced accuracy {validation['balanced_accuracy']:.1%}, chance {1 / validation['ways']:.1%}"
    yield f"  {auc}; {balanced if model.has_classes else top1}"
    yield from _curve(training)


def _start(name: str, share: float, for_everyone: bool) -> str:
    whose = " for a new person" if for_everyone else ""
    if share:
        return f"{name} has {share:.0%} of the weight{whose}."
    return f"{name} has no weight{whose}: these trials do not show that it helps."


def _curve(training: Mapping[str, Any]) -> Iterator[str]:
    validation, points = training["validation"], training["curve"]
    if not points:
        return
    names = {0.25: "a quarter", 0.5: "half"}
    steps = [f"AUC {point['auc']:.2f} from {names[point['share']]}" for point in points]
    yield f"  {', '.join(steps)}, AUC {validation['auc']:.2f} from all of the trials"
    if validation["at_chance"]:
        return
    if validation["auc"] - points[-1]["auc"] >= _STILL_RISING:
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
