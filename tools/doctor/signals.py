"""Checks of a signal, its markers and the display's lag. What is heard on LSL is checked as a recording is."""

import itertools
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from cogstream.decoder.model import Model
from cogstream.decoder.preprocessing import health
from cogstream.decoder.preprocessing.preprocessor import Prepared, Preprocessor
from cogstream.decoder.preprocessing.repair import UNFAMILIAR
from cogstream.stream import channels
from cogstream.stream.errors import InputError
from cogstream.stream.lsl.inlets import inlets_for
from cogstream.stream.lsl.listener import Listener
from cogstream.stream.lsl.search import Wanted, look_ahead
from cogstream.stream.markers import StimulusFilter, parse
from cogstream.stream.readers.columns import by_content
from cogstream.stream.signal import Block, Recording, Stamps
from cogstream.stream.terminal import listing
from cogstream.stream.timing.clock import LONG_DELIVERY, MAX_DRIFT, TOLERANCE, deliveries, measured_rate
from cogstream.stream.timing.epocher import Drop, Epoch
from cogstream.stream.timing.onsets import FLICKER
from cogstream.stream.timing.retiming import Retimer, Timing
from cogstream.stream.timing.trials import DROP_ADVICE, EpochShape, Trial, TrialCutter
from cogstream.tools.doctor import Finding, judged

_CONNECTING = 6.0  # seconds to find and open a stream, on a busy machine too
_STRETCHES = 9  # of a signal, on which its electrodes are judged: enough to outvote a movement
_EPOCHS = 200  # that are compared with the model's, which gives their share to within 7%
_STEADY_MS = 5.0  # a standard deviation of the lag that blurs no evoked response


@dataclass(frozen=True)
class Expected:
    """What a signal is checked against."""

    model: Model | None
    events: str | None
    onsets: str | None

    @classmethod
    def of(cls, model: Model | None, events: str | None, onsets: str | None) -> "Expected":
        """What is not given is taken from the model."""
        events = model.contract.events if model and events is None else events
        onsets = model.contract.timing.onsets if model and onsets is None else onsets
        return cls(model, events or None, onsets)


def check_streams(wanted: Wanted, expected: Expected, seconds: float) -> Iterator[Finding]:
    """List the streams in sight, then listen for `seconds` to the one that `serve` would take."""
    look = look_ahead()
    in_sight = inlets_for(look.result())
    yield from (Finding("ok", "stream", str(inlet.source)) for inlet in in_sight)
    if not in_sight:
        fix = "Start the amplifier's LSL app, or `cogstream replay`. Across machines, open UDP 16571 and 16572-16604."
        is_needed = expected.model or expected.onsets or wanted.eeg
        yield Finding("problem" if is_needed else "note", "streams", "none in sight", fix)
        return
    listener = Listener(replace(wanted, check=Preprocessor(expected.model).connect if expected.model else None), look)
    try:
        recording, missing = _listen(listener, seconds)
    except InputError as error:
        yield Finding("problem", "EEG", "cannot be used", str(error))
        return
    yield from check_signal(recording, expected)
    if listener.scaler and listener.scaler.finding:
        yield Finding("note", "units", listener.scaler.finding, "It is corrected for; set the app's unit if you can.")
    if recording.events or not missing:
        yield from check_markers(recording, expected)
    else:
        lines = [f"If {line} carries the codes, give --markers {line}." for line in recording.header.triggers]
        yield Finding("problem", "markers", missing, [*lines, "Start the presenter, or decode with --every MS."][0])


def _listen(listener: Listener, seconds: float) -> tuple[Recording, str | None]:
    """What was heard, and what the listener still waited for at the end."""
    blocks, deadline = list[Block](), time.monotonic() + _CONNECTING
    try:
        while time.monotonic() < deadline:
            for item in listener.poll(0):
                if isinstance(item, Block):
                    blocks.append(item)
                else:
                    blocks, deadline = [], time.monotonic() + seconds
    finally:
        missing = listener.waiting_for
        blocks += listener.close()
    header, aligner = listener.header, listener.aligner
    if header is None or aligner is None or aligner.received < header.sfreq / 2:
        raise InputError(f"{missing or 'There are too few samples.'} Start acquisition in the amplifier's app.")
    samples, stamps = np.concatenate([block.samples for block in blocks]), aligner.clock.recent
    header = by_content(header, dict(zip(header.ch_names, samples.T, strict=True)))
    header = replace(header, stamps_late_ms=header.stamps_late_ms + aligner.clock.lateness_ms)
    heard = sorted((event for block in blocks for event in block.events), key=lambda event: event.sample)
    # A marker that is half a minute ahead has not waited long enough to be dropped for it.
    events = [event._replace(problem="clock") if event.time > stamps[-1] + 30 else event for event in heard]
    gaps = [gap for block in blocks for gap in block.gaps]
    return Recording(
        header, len(samples), lambda start, stop: samples[start:stop], events, gaps, stamps=stamps
    ), missing


def check_signal(recording: Recording, expected: Expected) -> Iterator[Finding]:
    """The channels, the electrodes' health, the likeness to a model's signal, the rate and the gaps."""
    header, model = recording.header, expected.model
    names = [name for name in header.eeg_names if channels.canonical(name) != channels.canonical(expected.onsets or "")]
    seen, usual, are_unfamiliar = f"{header.name} has {len(names)} of EEG", None, []
    if model:
        preprocessor = Preprocessor(model)
        try:
            are_unfamiliar = _are_unfamiliar(recording, preprocessor)
        except InputError as error:
            yield Finding("problem", "channels", "do not fit the model", str(error))
            return
        names, noise = model.contract.needed(header), preprocessor.noise(0, recording.session)
        seen += f", with all {len(names)} that the model needs"
        usual = np.diag(noise.whitener.covariance) if noise and noise.whitener else None
    yield Finding("ok", "channels", seen)
    if header.auxiliary:
        yield Finding("ok", "not EEG", ", ".join(header.auxiliary))
    if names and not header.preprocessed:
        yield from _check_electrodes(recording, names, usual, needs_cap=bool(model) or not expected.onsets)
    if are_unfamiliar:
        share, fix = np.mean(are_unfamiliar), "Check the cap, the reference and the gain. Or else use --calibrate 30."
        yield judged(share < 0.5, "signal", f"{share:.0%} of epochs are far from the model's", fix)
    on_stamps = [] if recording.stamps is None else list(_check_stamps(recording.stamps, header.sfreq))
    yield from on_stamps
    if not header.span and not any(finding.level == "problem" for finding in on_stamps):  # a wrong rate makes gaps
        n_gaps = sum(gap.start > 0 and gap.stop < recording.n_samples for gap in recording.gaps)
        fix = "Samples are being lost. Check the cable or radio link, and the sending machine's load."
        yield judged(not n_gaps, "gaps", f"{n_gaps} in {recording.n_samples / header.sfreq:.1f} s", fix)


def _are_unfamiliar(recording: Recording, preprocessor: Preprocessor) -> list[bool]:
    """For each of the first epochs, which are cut on a timer so that no marker is needed."""
    cutter = TrialCutter(every_ms=None if recording.header.span else 250)
    cuts = cutter.read(recording, preprocessor.connect(recording.header), Timing())
    finals = itertools.islice((cut for cut in cuts if isinstance(cut, Epoch) and cut.final), _EPOCHS)
    return [
        UNFAMILIAR in each.whitened.flags for each in map(preprocessor.prepare, finals) if isinstance(each, Prepared)
    ]


def _check_electrodes(
    recording: Recording, names: list[str], usual: health.PerChannel | None, needs_cap: bool
) -> Iterator[Finding]:
    """A channel has the state that it is in for most of the time, by the measure that `status` uses."""
    header = recording.header
    picks = channels.pick(names, header.ch_names, header.name)
    length = min(round(health.SECONDS * header.sfreq), recording.n_samples)
    starts = np.linspace(0, recording.n_samples - length, _STRETCHES).astype(int).tolist()
    stretches = [recording.read(start, start + length)[:, picks] for start in starts]
    verdicts = [health.channel_health(stretch, header.sfreq, names, usual) for stretch in stretches]
    seen = {each[0].name: Counter(channel.state for channel in each) for each in zip(*verdicts, strict=True)}
    states = {name: counts.most_common(1)[0][0] for name, counts in seen.items()}
    if set(states.values()) == {"flat"}:
        fix = "Connect the cap, or check the gain. The display's lag can be measured without."
        yield Finding("problem" if needs_cap else "note", "electrodes", f"all {len(names)} are flat", fix)
    elif states:
        typical = 1e6 * float(np.median([np.nan_to_num(stretch.std(axis=0)) for stretch in stretches]))
        yield judged(0.5 < typical < 2000, "amplitude", f"{typical:.1f} µV", "That is not EEG. Check the cap and gain.")
        if broken := [name for name, counts in seen.items() if counts["nan"]]:
            yield Finding("problem", "values", f"NaN in {', '.join(broken)}", "Fix the link: trials are being spoilt.")
        faults = ", ".join(f"{name} is {state}" for name, state in states.items() if state not in ("ok", "nan"))
        yield judged(not faults, "electrodes", faults or "none is flat, railed or noisy", "Reseat them, or add gel.")


def _check_stamps(stamps: Stamps, sfreq: float) -> Iterator[Finding]:
    rate, (length, jitter) = measured_rate(stamps), deliveries(stamps, sfreq)
    uncertainty = length / 2 * sfreq / len(stamps)  # of a rate from a few seconds of bursts
    fix = "Make the app declare its true rate. Beyond 1% trials may be dropped, and at 5% all are."
    seen = f"{rate:.2f} Hz by its stamps, {sfreq:g} Hz declared"
    yield judged(abs(rate / sfreq - 1) < MAX_DRIFT + uncertainty, "rate", seen, fix)
    seen = f"{1000 * jitter:.1f} ms from chunk to chunk" + (f", which hold {1000 * length:.0f} ms" if length else "")
    if length > LONG_DELIVERY or jitter > TOLERANCE:
        fix = "Answers wait for the chunks. Send smaller ones; for a USB serial port, set its latency timer to 1 ms."
        yield Finding("note", "jitter", seen, fix)
    else:
        yield Finding("ok", "jitter", seen)


def check_markers(recording: Recording, expected: Expected) -> Iterator[Finding]:
    """Which markers are stimuli, whether their times can be used, and with an onset channel the display's lag."""
    model = expected.model
    cutter = TrialCutter(expected.events, model.stimuli.rows if model else ())
    no_channels = replace(recording, read=lambda start, stop: np.empty((stop - start, 0)))
    cuts = [cut for cut in cutter.read(no_channels, EpochShape([], 0, [1]), Timing()) if isinstance(cut, Epoch | Drop)]
    stimuli = Counter(cut.trial.marker.id for cut in cuts if cut.trial.marker)
    seen = f"stimuli: {listing(stimuli)}; ignored: {listing(cutter.experiment.session.ignored)}"
    if not stimuli:
        yield Finding("note", "markers", seen, "Run the presenter meanwhile, or name them with --events or --markers.")
    elif model and not model.attention and stimuli.keys().isdisjoint(model.stimuli.rows):
        yield Finding("note", "markers", seen, "None is a training stimulus. Give `serve` their --gallery.")
    else:
        yield Finding("ok", "markers", seen)
    drops = Counter(cut.reason for cut in cuts if isinstance(cut, Drop))
    for reason, subject in [("clock", "clocks"), ("ambiguous", "times")]:
        if drops[reason]:
            yield Finding("problem", subject, f"{drops[reason]} stimuli are dropped as `{reason}`", DROP_ADVICE[reason])
    if expected.onsets:
        placed = [cut.trial for cut in cuts if isinstance(cut, Epoch)]
        yield from _check_display(recording, placed, expected.onsets, cutter.is_stimulus)


def _check_display(
    recording: Recording, trials: list[Trial], channel: str, is_stimulus: StimulusFilter
) -> Iterator[Finding]:
    """The lag from each marker, as it was sent, to its edge on `channel`."""
    header, margin = recording.header, 0.2 * recording.header.sfreq  # at either end, an edge may lie beyond the signal
    if header.onsets:
        seen = f"the markers were moved to the edges of {header.onsets} before they came here"
        yield Finding("note", "onsets", seen, "To measure the lag, record without --onsets.")
        return
    try:
        retimer = Retimer(header, Timing(header.delay_ms, channel), is_stimulus)
    except InputError as error:
        yield Finding("problem", "onsets", "cannot be read", str(error))
        return
    moved = [event for block in recording.blocks() for event in retimer.push(block).events] + retimer.finish()
    stimuli = {(trial.sample, trial.marker) for trial in trials if margin < trial.sample < recording.n_samples - margin}
    pairs = zip(recording.events, moved, strict=True)
    edges = [(sent, edge) for sent, edge in pairs if (sent.sample, parse(sent.text)) in stimuli]
    lags = [1000 * (edge.sample - sent.sample) / header.sfreq for sent, edge in edges if not edge.problem]
    fix = "Show stimuli meanwhile, with `present --photodiode`. Check that the sensor is on the patch."
    seen = f"{len(lags)} of {len(edges)} stimuli have an edge on {channel}"
    yield judged(len(lags) > 0.95 * len(edges), "onsets", seen, fix)
    if len(lags) < 2:
        return
    delay, jitter, late = float(np.median(lags)), float(np.std(lags, ddof=1)), header.stamps_late_ms
    seen = f"{delay + late:.1f} ms from marker to edge by the stamps; jitter {jitter:.1f} ms (SD)"
    fix = f"Give the other commands --onsets {channel}, or else --delay {delay:.0f}."
    if delay < -1000 * FLICKER:
        fix = "The light comes before its marker, so it may be the last stimulus's. Measure at a slower pace."
    elif jitter > _STEADY_MS:
        fix = f"No one delay will do. Give the other commands --onsets {channel}."
    elif abs(late) >= 1:
        fix += f" The other {late:.0f} ms are the lateness of the EEG's stamps, which is taken off already."
    yield Finding("problem" if delay < -1000 * FLICKER else "note", "lag", seen, fix)
