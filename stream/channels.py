"""Channels are known by name, whatever their order, case, padding or age."""

import re
from collections.abc import Sequence

from cogstream.stream.errors import InputError

_OLD_NAMES = {"t3": "t7", "t4": "t8", "t5": "p7", "t6": "p8"}
_DECORATION = re.compile(r"^eeg[ _-]+|-(ref|le)$|\.+$")
_TRIGGER = re.compile(r"stim?( ?\d+)?|status|markers?|trg|trig(ger)?s? ?\d*|triggerstream|events?")
_NOT_EEG = re.compile(
    r"(right |left )?(aux|exg?|[hv]?eog|ecg|ekg|emg|acc(el\w*)?|gyro\w*)([ _-]?(\d+|[xyzlr]))?"
    r"|mkidx|(sample ?)?counter|battery.*|link ?quality|validation.*"
)
_POSTERIOR = re.compile(r"(p|po|o)(z|\d+)")
_OVER_EYES = re.compile(r"fp[z12]|af[78]")


def canonical(name: str) -> str:
    plain = _DECORATION.sub("", name.strip().casefold())
    return _OLD_NAMES.get(plain, plain)


def is_trigger(name: str) -> bool:
    return bool(_TRIGGER.fullmatch(canonical(name)))


def is_eeg(name: str) -> bool:
    """False for the triggers, counters and auxiliary inputs that amplifiers label as EEG."""
    return not is_trigger(name) and not _NOT_EEG.fullmatch(canonical(name))


def is_posterior(name: str) -> bool:
    return bool(_POSTERIOR.fullmatch(canonical(name)))


def is_over_eyes(name: str) -> bool:
    return bool(_OVER_EYES.fullmatch(canonical(name)))


def pick(wanted: Sequence[str], available: Sequence[str], source: str) -> list[int]:
    """The position in `available` of each name in `wanted`."""
    names = [canonical(name) for name in available]
    if missing := [name for name in wanted if canonical(name) not in names]:
        raise InputError(
            f"{source} lacks {len(missing)} of the {len(wanted)} channels needed: {_some(missing)}. It has "
            f"{_some(available)}. Use the montage that the model was trained on; --channels names unlabelled channels."
        )
    if twice := [name for name in wanted if names.count(canonical(name)) > 1]:
        raise InputError(f"{source} has more than one channel named {_some(twice)}. Rename them with --channels.")
    return [names.index(canonical(name)) for name in wanted]


def rename(available: Sequence[str], names: str | None, source: str) -> tuple[str, ...]:
    """Apply `--channels`: names in the source's order, split by commas. Channels past the last keep their own."""
    if names is None:
        return tuple(available)
    given = [name.strip() for name in names.strip().rstrip(",").split(",")]
    if len(given) > len(available):
        raise InputError(f"--channels has {len(given)} names, but {source} has only {len(available)} channels.")
    return (*given, *available[len(given) :])


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")
