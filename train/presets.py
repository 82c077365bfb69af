"""What each preset asks of its signal: the rate, the windows and the channels."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from cogstream.decoder.experts.feature_map import SFREQ
from cogstream.decoder.experts.paper.encoder import MIN_TIMES
from cogstream.decoder.preprocessing.contract import ALL_CHANNELS, Contract, Preparation, fits
from cogstream.decoder.preprocessing.filters import Signal
from cogstream.decoder.preprocessing.whitening import Matrix, inverse_root, live_channels
from cogstream.decoder.runtime.settings import Settings, check_number, names_of, refuse_unknown
from cogstream.decoder.stimuli import Labelling
from cogstream.stream.channels import is_posterior
from cogstream.stream.errors import InputError
from cogstream.stream.signal import Header

Preset = Literal["live", "paper"]


class Windows(NamedTuple):
    sfreq: float
    early_ms: tuple[int, ...]
    final_ms: int
    shortest_ms: int  # of the final one


WINDOWS: dict[Preset, Windows] = {
    "live": Windows(SFREQ, (300,), 700, 200),
    "paper": Windows(250.0, (), 1000, 4 * MIN_TIMES),
}
BASELINE_MS = 200
_STEP_MS = 20
_MIN_POSTERIOR = 8


def contract_for(header: Header, preset: Preset, pictures: bool) -> Contract:
    """The preset's signal, shortened if the source's epochs are. For `pictures`, `live` reads the back of the head."""
    windows = WINDOWS[preset]
    final = next((ms for ms in range(windows.final_ms, 0, -_STEP_MS) if fits(header, 0, ms)), 0)
    if final < windows.shortest_ms:
        raise InputError(
            f"The epochs of {header.name} end {final} ms after onset; `{preset}` needs {windows.shortest_ms} ms."
        )
    ch_names = tuple(name for name in header.eeg_names if name not in header.bads)
    if not ch_names:
        raise InputError(f"Every EEG channel of {header.name} is marked as bad. Leave the file out.")
    posterior = tuple(row for row, name in enumerate(ch_names) if is_posterior(name))
    reads_posterior = preset == "live" and pictures and len(posterior) >= _MIN_POSTERIOR
    return Contract(
        ch_names=ch_names,
        picks=posterior if reads_posterior else tuple(range(len(ch_names))),
        sfreq=windows.sfreq,
        baseline_ms=next(ms for ms in range(BASELINE_MS, -1, -_STEP_MS) if fits(header, ms, 0)),
        windows_ms=(*(ms for ms in windows.early_ms if ms < final), final),
        noise_sfreq=header.sfreq if header.preprocessed else windows.sfreq,
        preprocessed=header.preprocessed,
    )


# MERGED: Which preprocessing a new model gets, by its preset and by what was done to its first recording.

_LIVE_CUTOFF = 42.0  # Hz
_NEEDED_BAND = {"live": (1.0, 20.0), "paper": (0.1, 100.0)}  # Hz
_FELT_LOWPASS = 0.4  # of the experts' rate; a higher one leaves their band as it is
_FEWEST_TO_AVERAGE = 3  # channels
_MANY_CHANNELS = 16
_NEGLIGIBLE_SHARE = 0.15  # of the response's whitened energy


def with_preprocessing(contract: Contract, header: Header, preset: Preset) -> Contract:
    """On a clean, unfiltered recording `paper` takes the paper's steps and no others."""
    contract = replace(contract, fingerprints="tolerant")
    if preset == "paper":
        contract = replace(contract, mains="removed if loud")
    else:
        contract = replace(contract, cutoff=_LIVE_CUTOFF, mains="removed", follows_noise=True)
    if header.preprocessed:
        return contract
    if header.lowpass and header.lowpass < _FELT_LOWPASS * contract.sfreq:
        contract = replace(contract, cutoff=1.05 * header.lowpass)  # between an IIR filter's half and MNE's FIR's
    needs_from, needs_to = _NEEDED_BAND[preset]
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
    """The average undoes any reference. But a reference electrode is flat in training, so it would be left out."""
    if reference is None or reference in ch_names:
        return reference
    return ALL_CHANNELS if len(ch_names) >= _FEWEST_TO_AVERAGE else None


def without_reference(contract: Contract, covariance: Matrix, epochs: Signal, markers: Sequence[str]) -> Contract:
    """`contract`, indifferent to the reference if these final windows show that this costs nothing.

    A reference adds one time course to every channel. Ignoring it gives up the part of the response that all channels
    have in common, which on a large cap is usually next to nothing beside the noise that they share.
    """
    preparation = contract.preparation
    if preparation is None or preparation.subtracts or live_channels(covariance).sum() < _MANY_CHANNELS:
        return contract
    whitener = inverse_root(covariance)
    common = whitener.sum(axis=1) / np.linalg.norm(whitener.sum(axis=1))
    whitened = whitener.astype(np.float32) @ np.nan_to_num(epochs)
    whitened /= np.maximum(whitened.std(axis=(1, 2), keepdims=True), 1)  # so that no artefact outweighs the rest
    in_common = common[None].astype(np.float32) @ whitened
    if _evoked_energy(in_common, markers) > _NEGLIGIBLE_SHARE * _evoked_energy(whitened, markers):
        return contract
    return replace(contract, preparation=replace(preparation, subtracts=ALL_CHANNELS))


def _evoked_energy(epochs: Signal, markers: Sequence[str]) -> float:
    """The energy of what repeats, among all `epochs` and among those of each marker.

    For a group of n it is (|Σx|² − Σ|x|²) / n: only products of different trials, so noise adds nothing on average.
    """
    rows = defaultdict[str, list[int]](list)
    for row, marker in enumerate(markers):
        rows[marker].append(row)
    groups = [epochs, *(epochs[each] for each in rows.values())]
    return sum(float(np.square(group.sum(axis=0)).sum() - np.square(group).sum()) / len(group) for group in groups)


# MERGED: How to train: the options of `fit` and of `cogstream train`.

PriorKind = Literal["diffusion", "direct", "none"]


@dataclass(frozen=True, kw_only=True)
class TrainingSettings:
    """The model remembers `events`, `delay_ms`, `onsets` and `classes`."""

    preset: Preset = "live"
    epochs: int | None = None
    prior: PriorKind | None = None
    classes: Labelling | None = None
    experts: object = None  # the user's own: see `decoder.experts.own.Source`
    start: object = None  # models or their paths, alone or in a list
    events: str | None = None
    delay_ms: float | None = None
    onsets: str | None = None
    allow_confounded: bool = False
    validate: bool = True  # False leaves out the validation figures, which take further fits; the model is the same
    curve: bool = False  # whether to validate a quarter and a half of the data too, where fitting is quick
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
        check_number("seed", self.seed, 0, 2**63 - 1, whole=True)

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "TrainingSettings":
        """From a caller's keyword arguments."""
        refuse_unknown(options, names_of(cls))
        return cls(**options)


def _check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be {', '.join(choices[:-1])} or {choices[-1]}, not {value!r:.60}.")
