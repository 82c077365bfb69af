"""Checks of a signal and its markers, from a file or as heard on LSL."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cogstream.decoder.model import Model
from cogstream.decoder.preprocessing import health
from cogstream.decoder.preprocessing.preprocessor import Prepared, Preprocessor
from cogstream.decoder.preprocessing.repair import UNFAMILIAR
from cogstream.stream import channels
from cogstream.stream.errors import InputError
from cogstream.stream.markers import StimulusFilter, parse
from cogstream.stream.signal import Recording, Samples
from cogstream.stream.terminal import listing
from cogstream.stream.timing.epocher import Epoch
from cogstream.stream.timing.retiming import Timing
from cogstream.stream.timing.trials import TrialCutter
from cogstream.tools.doctor.display import check_display
from cogstream.tools.doctor.findings import Finding, judged

_STRETCHES = 9  # of a long signal, on which its electrodes are judged
_EPOCHS = 200  # that are compared with the model's
_EVERY_MS = 250


@dataclass(frozen=True)
class Expected:
    """What a signal is checked against."""

    model: Model | None
    is_stimulus: StimulusFilter
    onsets: str | None

    @classmethod
    def of(cls, model: Model | None, events: str | None, onsets: str | None) -> "Expected":
        """What is not given is taken from the model."""
        if model is None:
            return cls(None, StimulusFilter(events), onsets)
        events = model.contract.events if events is None else events
        onsets = model.contract.timing.onsets if onsets is None else onsets
        return cls(model, StimulusFilter(events or None, model.stimuli.rows), onsets)


def check_signal(recording: Recording, expected: Expected) -> Iterator[Finding]:
    header, model = recording.header, expected.model
    sensor = channels.canonical(expected.onsets or "")
    names = [name for name in header.eeg_names if channels.canonical(name) != sensor]
    seen, usual = f"{header.name} has {len(names)} of EEG", None
    if model:
        preprocessor = Preprocessor(model)
        try:
            unfamiliar = _share_unfamiliar(recording, preprocessor)
        except InputError as error:
            yield Finding("problem", "channels", "do not fit the model", str(error))
            return
        names = model.contract.needed(header)
        seen += f", with all {len(names)} that the model needs"
        noise = preprocessor.noise(0, recording.session)
        if noise and noise.whitener:
            usual = np.diag(noise.whitener.covariance)
    yield Finding("ok", "channels", seen)
    if header.auxiliary:
        yield Finding("ok", "not EEG", ", ".join(header.auxiliary))
    if names and not header.preprocessed:
        yield from _check_electrodes(recording, names, usual, needs_cap=bool(model) or not expected.onsets)
    if model and unfamiliar is not None:
        fix = "Check the cap, the reference and the gain. If they are right, use --calibrate 30."
        yield judged(unfamiliar < 0.5, "signal", f"{unfamiliar:.0%} of epochs are far from the model's", fix)
    if not header.span:
        n_gaps = sum(gap.start > 0 and gap.stop < recording.n_samples for gap in recording.gaps)
        fix = "Samples are being lost. Check the cable or radio link, and the sending machine's load."
        yield judged(not n_gaps, "gaps", f"{n_gaps} in {recording.n_samples / header.sfreq:.1f} s", fix)


def check_markers(recording: Recording, expected: Expected) -> Iterator[Finding]:
    is_stimulus, model = expected.is_stimulus, expected.model
    stimuli = Counter(marker.id for event in recording.events if (marker := is_stimulus(event.text)))
    others = Counter(parse(event.text).id[:40] for event in recording.events if not is_stimulus(event.text))
    seen = f"stimuli: {listing(stimuli)}; ignored: {listing(others)}"
    if not stimuli:
        yield Finding("note", "markers", seen, "Run the presenter meanwhile, or name the stimuli with --events.")
    elif model and not model.attention and stimuli.keys().isdisjoint(model.stimuli.rows):
        yield Finding("note", "markers", seen, "None is a training stimulus. Give `serve` their --gallery.")
    else:
        yield Finding("ok", "markers", seen)
    if expected.onsets:
        yield from check_display(recording, expected.onsets, is_stimulus)


def _share_unfamiliar(recording: Recording, preprocessor: Preprocessor) -> float | None:
    """Of the first epochs, cut on a timer so that no marker is needed."""
    shape, header = preprocessor.connect(recording.header), recording.header
    cutter = TrialCutter(every_ms=None if header.span else _EVERY_MS)
    finals = (cut for cut in cutter.read(recording, shape, Timing()) if isinstance(cut, Epoch) and cut.final)
    prepared = map(preprocessor.prepare, itertools.islice(finals, _EPOCHS))
    flagged = [UNFAMILIAR in epoch.whitened.flags for epoch in prepared if isinstance(epoch, Prepared)]
    return float(np.mean(flagged)) if flagged else None


def _check_electrodes(
    recording: Recording, names: list[str], usual: health.PerChannel | None, needs_cap: bool
) -> Iterator[Finding]:
    """A channel has the state that it is in for most of the time, by the measure that `status` uses."""
    header = recording.header
    picks = channels.pick(names, header.ch_names, header.name)
    stretches = [stretch[:, picks] for stretch in _stretches(recording)]
    verdicts = [found for stretch in stretches if (found := health.channel_health(stretch, header.sfreq, names, usual))]
    if not verdicts:
        return
    seen = {name: Counter(verdict[k].state for verdict in verdicts) for k, name in enumerate(names)}
    states = {name: counts.most_common(1)[0][0] for name, counts in seen.items()}
    if set(states.values()) == {"flat"}:
        fix = "Connect the cap, or check the gain. The display's lag can be measured without."
        yield Finding("problem" if needs_cap else "note", "electrodes", f"all {len(names)} are flat", fix)
        return
    typical = 1e6 * float(np.median([np.nan_to_num(stretch.std(axis=0)) for stretch in stretches]))
    yield judged(0.5 < typical < 2000, "amplitude", f"{typical:.1f} µV", "That is not EEG. Check the cap and the gain.")
    if broken := [name for name, counts in seen.items() if counts["nan"]]:
        yield Finding("problem", "values", f"NaN in {', '.join(broken)}", "Fix the link: trials are being spoilt.")
    faults = ", ".join(f"{name} is {state}" for name, state in states.items() if state not in ("ok", "nan"))
    yield judged(not faults, "electrodes", faults or "none is flat, railed or noisy", "Reseat them, or add gel.")


def _stretches(recording: Recording) -> list[Samples]:
    """Stretches of the length that health is judged on, spread evenly over the recording."""
    length = min(round(health.SECONDS * recording.header.sfreq), recording.n_samples)
    count = min(_STRETCHES, math.ceil(recording.n_samples / max(length, 1)))
    starts = np.linspace(0, recording.n_samples - length, count).astype(int).tolist()
    return [recording.read(start, start + length) for start in starts]
