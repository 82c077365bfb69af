"""Channels by name, whatever their order, case, padding or age: what they are, and where they lie on the head."""

import math
import re
from collections.abc import Sequence
from functools import lru_cache

from cogstream.stream.errors import InputError

_OLD_NAMES = {"t3": "t7", "t4": "t8", "t5": "p7", "t6": "p8"}
_DECORATION = re.compile(r"^eeg[ ._-]+|-(ref|le)$|\.+$")
_ELECTRODE = re.compile(r"(fp|af[pf]?|f[fct]?[ct]?|c[cp]?p?|t[tp]?p?|p[po]?o?|oi?|i|n)(z|\d\d?h?)")
_TRIGGER = re.compile(
    r"""(stim?|stimulus|trg|trig(ger)?s?|ttl|markers?|events?)[ _-]?(\d*|channel|stream|value(int)?|code)
    |status|hardware[ _]?marker|marker[ _]?hardware""",
    re.VERBOSE,
)
_NOT_EEG = re.compile(
    r"""((right|left)[ _]?|[lrhviu]_?)?(aux|eog|ecg|ekg|emg).*  # other parts of the body
    |(acc|gyr|mag|gsr|eda|ppg|pleth|resp|spo2|erg|bip).*|temp(erature)?\d*  # other sensors
    |.*(photo|diode|audio|microphone).*  # what times the stimuli
    |.*(time|stamp|count|packet|sample|index|marker).*|mkidx  # the stream's own bookkeeping
    |.*(battery|quality|impedance|interpolat|validation).*|rawcq|cq[ ._].*  # the amplifier's state
    |not[ _]?used|unused|other|(digital|analog)[ _]channel.*  # idle pins
    |(eq|pow|mot|pm|fe|mc)\..*|fwbuffersize|fwclocktime  # what EmotivPRO derives""",
    re.VERBOSE,
)
_EXG = re.compile(r"exg?([ _-]?(channel ?)?\d+)?")
_POSTERIOR = re.compile(r"(p|po|o)(z|\d+)")
_OVER_EYES = re.compile(r"fp[z12]|af[78]")
_STANDARD = ("easycap-M1", "spherical_1005")  # the 10-10 and the 10-05 system on a sphere; older MNE lacks the second
_BIOSEMI = ("biosemi256", "biosemi160", "biosemi128")
_SOCKET = re.compile(r"[a-h]\d+", re.IGNORECASE)  # BioSemi's names: a bank and a number
_BIOSEMI_RIM = math.radians(92)  # from the vertex down to its Oz

Layout = dict[str, tuple[float, float]]


@lru_cache(maxsize=4096)
def canonical(name: str) -> str:
    """One spelling for each electrode: `EEG T3-REF` and `t7` are both `t7`."""
    plain = _DECORATION.sub("", name.strip().casefold())
    return _OLD_NAMES.get(plain, plain)


def is_trigger(name: str) -> bool:
    """Whether `name` is one that amplifiers give to a line of codes."""
    return bool(_TRIGGER.fullmatch(canonical(name)))


def is_eeg(name: str) -> bool:
    """False for the triggers, counters and auxiliary inputs that amplifiers label as EEG."""
    return not is_trigger(name) and not _NOT_EEG.fullmatch(canonical(name))


def is_electrode(name: str) -> bool:
    """Whether `name` is a site of the 10-20, 10-10 or 10-5 system."""
    return bool(_ELECTRODE.fullmatch(canonical(name)))


def is_exg(name: str) -> bool:
    """Whether `name` is that of an input that may be wired to any part of the body."""
    return bool(_EXG.fullmatch(canonical(name)))


def is_posterior(name: str) -> bool:
    """Whether `name` is a parietal or occipital site."""
    return bool(_POSTERIOR.fullmatch(canonical(name)))


def is_over_eyes(name: str) -> bool:
    """Whether `name` is a site that sees blinks most strongly."""
    return bool(_OVER_EYES.fullmatch(canonical(name)))


def pick(wanted: Sequence[str], available: Sequence[str], source: str) -> list[int]:
    """The position in `available` of each name in `wanted`."""
    names = [canonical(name) for name in available]
    if missing := [name for name in wanted if canonical(name) not in names]:
        raise InputError(
            f"{source} lacks {len(missing)} of the {len(wanted)} channels needed: {some(missing)}. It has "
            f"{some(available)}. Use the montage that the model was trained on; --channels names unlabelled channels."
        )
    if twice := [name for name in wanted if names.count(canonical(name)) > 1]:
        raise InputError(f"{source} has more than one channel named {some(twice)}. Rename them with --channels.")
    return [names.index(canonical(name)) for name in wanted]


def rename(available: Sequence[str], names: str | None, source: str) -> tuple[str, ...]:
    """Apply `--channels`: names in the source's order, split by commas. Channels past the last keep their own."""
    given = [name.strip() for name in names.strip().rstrip(",").split(",")] if names else []
    if len(given) > len(available):
        raise InputError(f"--channels has {len(given)} names, but {source} has only {len(available)} channels.")
    return (*given, *available[len(given) :])


def some(names: Sequence[str]) -> str:
    """The first few, for a message."""
    return ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")


@lru_cache(maxsize=8)
def positions(names: tuple[str, ...]) -> Layout:
    """Where the channels lie on a head seen from above, nose up: (right, front) of those `names` that are known.

    Fpz, T7, Oz and T8 lie on the unit circle. Unless at least half are known, none is placed: a name such as C3 may
    then mean something else. It does on a BioSemi cap, which is placed by its own layout if all its channels are there.
    """
    import mne

    available = mne.channels.get_builtin_montages()
    placed = max((_placed(names, _layout(montage)) for montage in _STANDARD if montage in available), key=len)
    sockets = [name for name in names if _SOCKET.fullmatch(canonical(name))]
    if 2 * len(sockets) > len(names) and any(name not in placed for name in sockets):
        caps = (layout for layout in map(_layout, _BIOSEMI) if layout.keys() == set(map(canonical, sockets)))
        return _placed(names, next(caps, {}))
    return placed if 2 * len(placed) >= len(names) else {}


def _placed(names: tuple[str, ...], layout: Layout) -> Layout:
    return {name: layout[canonical(name)] for name in names if canonical(name) in layout}


def _layout(montage: str) -> Layout:
    """The azimuthal equidistant projection around the vertex."""
    import mne

    points = mne.channels.make_standard_montage(montage).get_positions()["ch_pos"]
    polar = {name: (math.atan2(math.hypot(x, y), z), math.atan2(y, x)) for name, (x, y, z) in points.items()}
    rim = _BIOSEMI_RIM if montage in _BIOSEMI else polar["Oz"][0]
    return {
        canonical(name): (round(down / rim * math.cos(around), 3), round(down / rim * math.sin(around), 3))
        for name, (down, around) in polar.items()
    }
