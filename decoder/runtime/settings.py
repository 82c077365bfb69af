"""How to decode: the options that `serve`, `decode`, `evaluate` and `live` share. Imports nothing heavy."""

import difflib
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from cogstream.stream.errors import InputError

MAX_DELAY_MS = 1000


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Where `events`, `delay_ms` or `onsets` is None, the recording's own holds, or else the model's."""

    events: str | None = None  # a regular expression for the markers that are stimuli
    delay_ms: float | None = None  # the display's lag
    onsets: str | None = None  # the channel whose edges give the markers their times
    calibrate: float | None = None  # how the whitener follows the noise: see `Preprocessor`
    every_ms: int | None = None  # decode on a timer instead of on markers
    top_k: int = 5
    pool: int = 80  # how many repetitions of a stimulus are pooled
    confidence: float = 0.95  # the p at which a question is decided
    learn: bool = False  # keep learning from each trial, after it has been answered
    save_learned: str | Path | None = None  # a new file for the model as it learns

    def __post_init__(self) -> None:
        for name in ("events", "onsets"):
            if not isinstance(getattr(self, name), str | None):
                raise InputError(f"{name} must be text, not {getattr(self, name)!r}.")
        check_number("top_k", self.top_k, 1, whole=True)
        check_number("pool", self.pool, 0, whole=True)
        if not isinstance(self.confidence, Real) or not 0.5 <= float(self.confidence) < 1:
            raise InputError(f"confidence must be from 0.5 to under 1, such as 0.95, not {self.confidence!r}.")
        if self.delay_ms is not None:
            check_number("delay_ms", self.delay_ms, -MAX_DELAY_MS, MAX_DELAY_MS)
        if self.calibrate is not None:
            check_number("calibrate", self.calibrate, 0)
        if self.every_ms is not None:
            check_number("every_ms", self.every_ms, 20, whole=True)
        self._check_learning()

    def _check_learning(self) -> None:
        if not isinstance(self.learn, bool):
            raise InputError(f"learn must be True or False, not {self.learn!r}.")
        if not isinstance(self.save_learned, str | Path | None):
            raise InputError(f"save_learned must be the path of a new file, not {self.save_learned!r}.")
        if self.save_learned is not None and not self.learn:
            raise InputError("--save-learned saves what --learn has learned. Give --learn too.")
        if self.learn and self.every_ms is not None:
            raise InputError("--learn needs markers, and --every decodes without them. Leave out one of the two.")

    def events_for(self, trained: str | None) -> str | None:
        """Which markers are stimuli, for a model that was `trained` on those. Empty text restores the convention."""
        return (trained if self.events is None else self.events) or None

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Settings":
        """From a caller's keyword arguments."""
        refuse_unknown(options, names_of(cls))
        return cls(**options)


def names_of(settings: Any) -> list[str]:
    """The options that a dataclass stands for."""
    return [field.name for field in fields(settings)]


def refuse_unknown(options: Collection[str], known: Collection[str]) -> None:
    for name in options:
        if name not in known:
            near = difflib.get_close_matches(name, known, 1)
            fix = f"Did you mean {near[0]}?" if near else f"The options are {', '.join(known)}."
            raise InputError(f"There is no option {name!r}. {fix}")


def check_number(name: str, value: Any, least: float, most: float = math.inf, *, whole: bool = False) -> None:
    is_number = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
    if not is_number or not least <= value <= most:
        span = f"from {least:g} up" if most == math.inf else f"from {least:g} to {most:g}"
        raise InputError(f"{name} must be a {'whole ' if whole else ''}number {span}, not {value!r}.")
