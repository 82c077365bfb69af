"""The options of training, and the signal and preprocessing that they and the first recording give a new model."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, get_args

from cogstream.decoder.experts.own import as_factories
from cogstream.decoder.experts.paper.encoder import MIN_TIMES
from cogstream.decoder.preprocessing.contract import ALL_CHANNELS, Contract, Preparation, fits
from cogstream.decoder.runtime.settings import Settings, check_number, names_of, refuse_unknown
from cogstream.decoder.stimuli import Labelling
from cogstream.stream import channels
from cogstream.stream.errors import InputError
from cogstream.stream.signal import Header
from cogstream.stream.timing.retiming import Retimer, Timing

log = logging.getLogger(__name__)

Preset = Literal["live", "paper"]
PriorKind = Literal["diffusion", "direct", "none"]


class Windows(NamedTuple):
    """What a preset's experts read."""

    sfreq: float
    early_ms: tuple[int, ...]
    final_ms: int
    shortest_ms: int  # of the final one
    band: tuple[float, float]  # in Hz: a signal's filters must leave this


WINDOWS: dict[Preset, Windows] = {
    "live": Windows(sfreq=100.0, early_ms=(300,), final_ms=700, shortest_ms=200, band=(1.0, 20.0)),
    "paper": Windows(sfreq=250.0, early_ms=(), final_ms=1000, shortest_ms=4 * MIN_TIMES, band=(0.1, 100.0)),
}
BASELINE_MS = 200  # as in THINGS-EEG2
MAX_WINDOW_MS = 2000  # evoked responses are over by then
_STEP_MS = 20  # windows end on a whole sample at both presets' rates
_MIN_POSTERIOR = 8  # channels; a cap with fewer has too little of the back of the head to do without the rest
_LIVE_CUTOFF = 42.0  # Hz, so that the filter has closed before the mains and half of the rate


@dataclass(frozen=True, kw_only=True)
class TrainingSettings:
    """The options of `cogstream.train.fit`, which describes them."""

    preset: Preset = "live"
    epochs: int | None = None
    prior: PriorKind | None = None
    classes: Labelling | None = None
    picks: Sequence[str] | None = None
    window_ms: int | None = None
    experts: object = None
    start: object = None
    events: str | None = None
    delay_ms: float | None = None
    onsets: str | None = None
    allow_confounded: bool = False
    validate: bool = True
    curve: bool = False
    seed: int = 0
    device: str | None = None

    def __post_init__(self) -> None:
        Settings(events=self.events, delay_ms=self.delay_ms, onsets=self.onsets)  # it checks these
        _check_choice("preset", self.preset, get_args(Preset))
        if self.prior is not None:
            _check_choice("prior", self.prior, get_args(PriorKind))
        if self.classes is not None:
            _check_choice("classes", self.classes, get_args(Labelling))
        if self.epochs is not None:
            check_number("epochs", self.epochs, 1, whole=True)
        if self.window_ms is not None:
            check_number("window_ms", self.window_ms, WINDOWS[self.preset].shortest_ms, MAX_WINDOW_MS, whole=True)
        if self.picks is not None and not _are_names(self.picks):
            raise InputError(f'picks must be a list of channel names, such as ["Cz", "Pz"], not {self.picks!r:.60}.')
        if as_factories(self.experts) and self.preset != "live":
            raise InputError("Your own experts are stacked with those of the `live` preset. Leave out --preset.")
        check_number("seed", self.seed, 0, 2**63 - 1, whole=True)

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "TrainingSettings":
        """From a caller's keyword arguments."""
        refuse_unknown(options, names_of(cls))
        return cls(**options)


def _are_names(given: object) -> bool:
    return isinstance(given, list | tuple) and bool(given) and all(isinstance(name, str) for name in given)


def _check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be {', '.join(choices[:-1])} or {choices[-1]}, not {value!r:.60}.")


def first_contract(header: Header, timing: Timing, settings: TrainingSettings, pictures: bool) -> Contract:
    """What a new model asks of every signal. The first training recording sets it."""
    header = replace(header, auxiliary=Retimer(header, timing, bool).header.auxiliary)
    contract = contract_for(header, settings.preset, pictures, settings.picks, settings.window_ms)
    if left_out := {name: why for name, why in header.left_out.items() if name not in contract.ch_names}:
        log.info("Channels left out: %s", ", ".join(f"{name} ({why})" for name, why in left_out.items()))
    return replace(with_preprocessing(contract, header, settings.preset), events=settings.events, timing=timing)


def contract_for(
    header: Header, preset: Preset, pictures: bool, picks: Sequence[str] | None = None, window_ms: int | None = None
) -> Contract:
    """The preset's channels and windows, where `picks` and `window_ms` do not say.

    The final window is shortened if the source's epochs are. For `pictures`, `live` reads the back of the head.
    """
    windows = WINDOWS[preset]
    final = window_ms or next((ms for ms in range(windows.final_ms, 0, -_STEP_MS) if fits(header, 0, ms)), 0)
    if final < windows.shortest_ms:
        raise InputError(
            f"The epochs of {header.name} end {final} ms after onset; `{preset}` needs {windows.shortest_ms} ms."
        )
    ch_names = _picked(picks, header) if picks else tuple(name for name in header.eeg_names if name not in header.bads)
    if not ch_names:
        raise InputError(f"Every EEG channel of {header.name} is marked as bad. Leave the file out.")
    posterior = tuple(row for row, name in enumerate(ch_names) if channels.is_posterior(name))
    reads_posterior = preset == "live" and pictures and not picks and len(posterior) >= _MIN_POSTERIOR
    return Contract(
        ch_names=ch_names,
        picks=posterior if reads_posterior else tuple(range(len(ch_names))),
        sfreq=windows.sfreq,
        baseline_ms=next(ms for ms in range(BASELINE_MS, -1, -_STEP_MS) if fits(header, ms, 0)),
        windows_ms=(*(ms for ms in windows.early_ms if ms < final), final),
        noise_sfreq=header.sfreq if header.preprocessed else windows.sfreq,
        preprocessed=header.preprocessed,
    )


def _picked(picks: Sequence[str], header: Header) -> tuple[str, ...]:
    ch_names = tuple(
        header.ch_names[column] for column in dict.fromkeys(channels.pick(picks, header.ch_names, header.name))
    )
    if unusable := [f"{name} ({header.left_out[name]})" for name in ch_names if name in header.left_out]:
        raise InputError(f"--picks names {channels.some(unusable)} of {header.name}. Pick only good EEG channels.")
    return ch_names


def with_preprocessing(contract: Contract, header: Header, preset: Preset) -> Contract:
    """Add the filters and the reference. On a clean, unfiltered recording, `paper` takes only the paper's steps."""
    contract = replace(contract, fingerprints="tolerant")
    if preset == "paper":
        contract = replace(contract, mains="removed if loud")
    else:
        contract = replace(contract, cutoff=_LIVE_CUTOFF, mains="removed", drift="removed if steep", follows_noise=True)
    if header.preprocessed:
        return contract
    if header.lowpass and header.lowpass < 0.4 * contract.sfreq:  # a higher one leaves the experts' band as it is
        contract = replace(contract, cutoff=1.05 * header.lowpass)  # between an IIR filter's half and MNE's FIR's
    needs_from, needs_to = WINDOWS[preset].band
    preparation = Preparation(
        highpass=header.highpass,
        lowpass=header.lowpass,
        reference=header.reference,
        subtracts=_to_subtract(header.reference, contract.ch_names),
        needs_from=max(needs_from, header.highpass or 0.0),
        needs_to=min(needs_to, header.lowpass or math.inf),
    )
    return replace(contract, preparation=preparation)


def _to_subtract(reference: str | None, ch_names: Sequence[str]) -> str | None:
    """The reference that every signal is given. The average undoes any other, but would leave out a flat electrode."""
    if reference is None or reference in ch_names:
        return reference
    return ALL_CHANNELS if len(ch_names) > 2 else None
