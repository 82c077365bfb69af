"""What a model asks of its signal, and whether a source can give it.

A live stream never tells of its amplifier's filters, so a header's None means either "no filter" or "not known". What
is done here for a signal that seems unfiltered must therefore do no harm to one that is filtered after all.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from cogstream.decoder.stimuli import Labelling
from cogstream.stream.errors import InputError
from cogstream.stream.signal import Header, Whitening
from cogstream.stream.timing.retiming import Timing

ALL_CHANNELS = "average"

_MILD_HIGHPASS = 0.1  # Hz; such a filter changes next to nothing within an epoch
_STEEPEST_HIGHPASS = 2.0  # Hz; removing an epoch's drift stands in for no more than this


@dataclass(frozen=True)
class Preparation:
    """The filters and the reference of a model's first training recording, as in its `Header`."""

    highpass: float | None = None
    lowpass: float | None = None
    reference: str | None = None
    subtracts: str | None = None  # `ALL_CHANNELS` or an electrode, after which a signal's own reference is immaterial
    needs_from: float = 1.0  # Hz: the band that a signal's filters must leave
    needs_to: float = 0.0

    def lacks_highpass(self, header: Header) -> bool:
        """Whether the signal may have drift that the training recordings had lost."""
        trained = self.highpass or 0.0
        return trained > _MILD_HIGHPASS and (header.highpass or 0.0) < trained / 2

    def check(self, header: Header) -> None:
        """Refuse a signal that cannot be made as good as the training recordings."""
        alike = "Give it as it was recorded, or train on recordings that were prepared like it."
        if header.highpass and header.highpass > self.needs_from:
            raise _differs(header, _filtered("high", header.highpass), _filtered("high", self.highpass), alike)
        if header.lowpass and header.lowpass < self.needs_to:
            raise _differs(header, _filtered("low", header.lowpass), _filtered("low", self.lowpass), alike)
        if self.highpass and self.highpass > _STEEPEST_HIGHPASS and self.lacks_highpass(header):
            fix = f"Over {_STEEPEST_HIGHPASS:g} Hz that cannot be repeated live. Train on the unfiltered recordings."
            raise _differs(header, _filtered("high", header.highpass), _filtered("high", self.highpass), fix)
        if self.subtracts is None and header.reference != self.reference:
            raise _differs(header, _referenced(header.reference), _referenced(self.reference), alike)


def _differs(header: Header, own: str, trained: str, fix: str) -> InputError:
    return InputError(f"{header.name} has {own}, and the first training recording had {trained}. {fix}")


def _filtered(side: str, hertz: float | None) -> str:
    return f"a {side}-pass filter at {hertz:g} Hz" if hertz else f"no known {side}-pass filter"


def _referenced(reference: str | None) -> str:
    if reference is None:
        return "the amplifier's reference"
    described = {"average": "the average reference", "unknown": "a new reference"}
    return described.get(reference, f"the reference {reference}")


@dataclass(frozen=True)
class Contract:
    """The channels, rate, windows and preprocessing of a model, and how its markers are read."""

    ch_names: tuple[str, ...]  # whitened together
    picks: tuple[int, ...]  # those of them that the experts then read
    sfreq: float  # the rate that the experts read
    baseline_ms: int
    windows_ms: tuple[int, ...]  # an answer at each; the last is final
    noise_sfreq: float  # the rate at which the noise covariance is taken
    preprocessed: Whitening | None = None  # how the training files were whitened, if they came so
    events: str | None = None  # which markers were stimuli
    timing: Timing = Timing()  # noqa: RUF009 (it is frozen)
    labelling: Labelling = "markers"
    # The defaults from here on are what a model of format 1 does.
    cutoff: float | None = None  # Hz, of the low-pass that resamples; None resamples as MNE does
    mains: Literal["kept", "removed", "removed if loud"] = "kept"
    drift: Literal["kept", "removed if steep"] = "kept"
    follows_noise: bool = False  # whether the whitener adapts by default
    learns_new_people: bool = False  # whether a signal from no training session gets a whitener of its own
    fingerprints: Literal["exact", "tolerant"] = "exact"
    preparation: Preparation | None = None  # None if it is not known

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Contract":
        """As a model file stores it."""
        fields: dict[str, Any] = {name: tuple(v) if isinstance(v, list) else v for name, v in stored.items()}
        fields["timing"] = Timing(**stored.get("timing", {}))
        if stored.get("preparation"):
            fields["preparation"] = Preparation(**stored["preparation"])
        return cls(**fields)

    @property
    def subtracts(self) -> str | None:
        """The reference that the model gives every signal, if it gives one: `average` or an electrode."""
        return self.preparation.subtracts if self.preparation else None

    def n_times(self, window_ms: int) -> int:
        """How many samples the experts read of a window."""
        return round(window_ms * self.sfreq / 1000)

    def needed(self, header: Header) -> list[str]:
        """The channels that `header`'s source must have."""
        return [self.ch_names[k] for k in self.picks] if header.preprocessed else list(self.ch_names)

    def check(self, header: Header) -> None:
        """Refuse a source that cannot give this signal."""
        trained_on_official = self.preprocessed == "repetitions"
        if trained_on_official != (header.preprocessed == "repetitions"):
            training = "The model's training data"
            official, other = (training, header.name) if trained_on_official else (header.name, training)
            raise InputError(
                f"{official} had THINGS-EEG2's official 17-channel preprocessing, whose whitening cannot be repeated "
                f"on anything else, and {other} did not. Train and decode on the same form, such as the raw files."
            )
        if self.preparation and not header.preprocessed:
            self.preparation.check(header)
        if not fits(header, self.baseline_ms, self.windows_ms[-1]):
            before, after = (1000 * n / header.sfreq for n in header.span or (0, 0))
            raise InputError(
                f"The epochs of {header.name} run from -{before:.0f} to {after:.0f} ms, and the model needs "
                f"-{self.baseline_ms} to {self.windows_ms[-1]} ms. Cut them longer, or give the continuous recording."
            )


def samples_before(header: Header, baseline_ms: int) -> int:
    """How many samples are cut before the onset. A whitened file has had its baseline subtracted already."""
    return 0 if header.preprocessed else round(baseline_ms * header.sfreq / 1000)


def samples_from_onset(header: Header, window_ms: int) -> int:
    """How many samples are cut from the onset on. As in MNE, a window of volts includes the sample at its end."""
    length = round(window_ms * header.sfreq / 1000)
    return length if header.preprocessed else length + 1


def fits(header: Header, baseline_ms: int, window_ms: int) -> bool:
    """Whether a source of ready-cut epochs holds such a window. A continuous one always does."""
    before, after = samples_before(header, baseline_ms), samples_from_onset(header, window_ms)
    return header.span is None or (before <= header.span[0] and after <= header.span[1])


def timing_for(header: Header, given: Timing, trained: Timing) -> Timing:
    """The timing that the user has `given`, or else the recording's own, or else that which a model `trained` with."""
    if header.span:  # epochs were cut at their onsets
        return given
    if trained.onsets and not header.onsets:  # edges replace whatever delay the markers were given
        return given.otherwise(trained)
    return given.otherwise(Timing.of(header)).otherwise(trained)
