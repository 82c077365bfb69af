"""What the messages and their codes mean to an operator, and what to do. The dashboard and `watch` say the same."""

from collections.abc import Sequence

from msgspec import Struct

from cogstream.stream.messages import Candidate, Channel, Choice, Decision, Learning, Status
from cogstream.tools.watch.tally import Tally, is_right

SIMULATED = "SIMULATED PARTICIPANT: this is not real EEG"
# The reasons for a drop that are no fault, and what to call such a trial instead.
NO_FAULT = {"calibrating": "used to calibrate", "stopped": "cut short by the stop"}


class Advice(Struct, frozen=True):
    """A sentence on what happened, and one on what to do."""

    what: str
    fix: str = ""

    def __str__(self) -> str:
        return f"{self.what} {self.fix}".strip()


_REASONS = {
    "gap": Advice("Samples were lost.", "Check the amplifier's cable or radio link."),
    "nan": Advice("Too many samples were not numbers.", "Check the amplifier's link and its app."),
    "incomplete": Advice("The EEG does not cover the trial.", "Start it before the stimuli, and stop it after."),
    "ambiguous": Advice(
        "Different stimuli share a time, or the list of candidates was refused.",
        "Name the stimuli with --events, or rename the candidates.",
    ),
    "late": Advice("The marker came too late.", "Send each marker as its stimulus appears."),
    "clock": Advice("Markers and EEG are on different clocks.", "Stamp both with LSL's local_clock()."),
    "no-onset": Advice("The onset channel had no edge.", "Check the photodiode or the trigger cable."),
    "stalled": Advice("The EEG stopped arriving.", "Check the amplifier and its app."),
    "overload": Advice("Trials came faster than they were decoded.", "Close other programs, or slow the stimuli."),
    "stopped": Advice("The server stopped before the trial ended."),
    "calibrating": Advice("The trial went into measuring the noise.", "Answers follow."),
}
_STATES = {
    "flat": Advice("No EEG in it.", "Check the lead and its plug, and that it is not shorted to the reference."),
    "railed": Advice("At the amplifier's limit.", "Reseat the electrode, and check the ground."),
    "noisy": Advice("Far too loud.", "Reseat the electrode, or add gel."),
    "nan": Advice("Sends no numbers.", "Check the lead, and the amplifier's app."),
}


def for_drop(reason: str) -> Advice:
    """Why a trial was dropped. A newer server may have reasons that are not known here."""
    return _REASONS.get(reason, Advice(f"The server's reason is {reason!r}."))


def faults(channels: Sequence[Channel]) -> list[tuple[str, list[str], Advice]]:
    """For each state other than `ok` that some channels are in: the state, their names and the advice."""
    states = sorted({channel.state for channel in channels} - {"ok"})
    return [(state, [each.name for each in channels if each.state == state], _STATES[state]) for state in states]


def losses(tally: Tally) -> dict[str, int]:
    """How many trials were dropped for each reason that is a fault."""
    return {reason: count for reason, count in tally.drops.items() if reason not in NO_FAULT}


def totals(tally: Tally) -> str:
    """What has become of the markers."""
    parts = [f"{tally.markers['answered']:,} answered", f"{sum(losses(tally).values()):,} dropped"]
    parts += [f"{count:,} {NO_FAULT[reason]}" for reason, count in tally.drops.items() if reason in NO_FAULT]
    if tally.markers["ignored"]:
        parts.append(f"{tally.markers['ignored']:,} other markers")
    return " · ".join(parts)


def warnings(status: Status) -> list[str]:
    """The server's warnings, each once. That answers are unreliable comes first."""
    return list(dict.fromkeys(filter(None, [status.unreliable, *status.warnings])))


def status_lines(status: Status) -> list[tuple[str, str]]:
    """The state, the warnings and the channels' health, each line with its style for a terminal."""
    state = f"{status.state}: {status.detail}" if status.detail else status.state
    lines = [(SIMULATED, "bold black on yellow")] if status.simulated else []
    lines.append((state, "bold green" if status.state == "running" else "bold yellow"))
    lines += [(warning, "yellow") for warning in warnings(status)]
    if status.channels:
        good = sum(channel.state == "ok" for channel in status.channels)
        lines.append((f"{good} of {len(status.channels)} channels good", "dim"))
    return lines + [(f"{', '.join(names)}: {kind}. {advice}", "red") for kind, names, advice in faults(status.channels)]


def named(candidate: Candidate | Choice) -> str:
    """A candidate, with its probability if it has one. That is never rounded up to certainty."""
    if candidate.p is None:
        return candidate.concept
    return f">99% {candidate.concept}" if candidate.p > 0.99 else f"{candidate.p:.0%} {candidate.concept}"


def learning(progress: Learning) -> str:
    """The progress of `--learn`."""
    return f"learning: {progress.trials} trials, {progress.kept} of {progress.refits} refits put to use"


def question(decision: Decision) -> str:
    """Where a question stands. Its number is the message's, from 0, as everywhere."""
    opening = f"question {decision.question}, after {decision.trials} trial{'' if decision.trials == 1 else 's'}"
    choices = ", ".join(map(named, decision.top[:3]))
    if not decision.final:
        return f"{opening}: {choices}"
    if not decision.sure:
        return f"{opening}: closed undecided. {choices}".rstrip()
    verdict = {None: "", True: ", which is right", False: f", but the cue was {decision.cue}"}[is_right(decision)]
    return f"{opening}: decided on {named(decision.top[0])}{verdict}"
