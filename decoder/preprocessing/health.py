"""Each electrode's state, judged from the last seconds of the raw signal, whether or not trials are running.

A channel is judged on its own: the verdict owes nothing to the other channels, or to how many can be repaired.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from cogstream.decoder.preprocessing.filters import MAINS
from cogstream.stream.messages import Channel, Trace
from cogstream.stream.signal import Samples

SECONDS = 2.0  # of signal to judge by: four segments, of which a blink touches two at most
DEAD_VOLTS = 0.85e-6  # RMS. A shorted input has up to 1 µV of the amplifier's noise, and less than this under 45 Hz
DEAD_SHARE = 0.1  # of a channel's usual power; one that was always as quiet, as beside the reference, is not dead
FLAT_SHARE = 1e-4  # of its usual power, under which a channel is flat however many volts that is
_SEGMENT = 0.5  # seconds, which makes the spectrum's lines 2 Hz apart
_BAND = np.arange(2.0, 45.0, 2.0)  # Hz: the EEG, without drift or mains
_TYPICAL = 10e-6  # volts RMS, the usual amplitude where there is no model
_NOISY = 100e-6  # volts RMS; no EEG is as large
_NOISY_LEVEL = 5.0  # times the usual amplitude; real recordings stay under 3.5
_NOISY_MAINS = 500e-6  # volts; dry electrodes that decode well reach half of this
_RAIL = 0.5e-3  # volts; no amplifier's range is smaller
_TRACE_SFREQ = 128.0  # Hz, at most: enough points for a screen

PerChannel = NDArray[np.floating]
ChannelState = Literal["ok", "flat", "railed", "noisy", "nan"]


def channel_health(
    samples: Samples, sfreq: float, ch_names: Sequence[str], usual: PerChannel | None = None
) -> list[Channel]:
    """The health of each channel over the last `SECONDS` of `samples` (n, channels), in volts.

    `usual` is each channel's variance in training, in V². A channel's `level` is its RMS amplitude from 2 to 44 Hz
    over the root of that, or over 10 µV where there is none. Less than half a second of signal gives an empty list.
    """
    length = round(_SEGMENT * sfreq)
    n_segments = min(len(samples) // length, round(SECONDS / _SEGMENT))
    if not n_segments:
        return []
    recent = samples[-n_segments * length :]
    finite = np.asarray(np.isfinite(recent).all(axis=0))
    if not finite.all():
        recent = np.where(finite, recent, 0.0)

    amplitudes, mains = _amplitudes(recent.reshape(n_segments, length, -1), sfreq)
    variances = np.full(len(ch_names), _TYPICAL**2) if usual is None else np.where(usual > 1e-14, usual, _TYPICAL**2)
    levels, is_flat = amplitudes / np.sqrt(variances), amplitudes**2 < flat_below(variances)
    is_railed = railed(recent)

    channels = []
    for k, name in enumerate(ch_names):
        amplitude, level, hum = float(amplitudes[k]), float(levels[k]), float(mains[k])
        state: ChannelState = "ok"
        if not finite[k]:
            state = "nan"
        elif is_railed[k]:
            state = "railed"
        elif amplitude > _NOISY or level > _NOISY_LEVEL or hum > _NOISY_MAINS:
            state = "noisy"
        elif is_flat[k]:
            state = "flat"
        channels.append(Channel(name, state, round(level, 2), round(hum * 1e6, 1)))
    return channels


def flat_below(usual: PerChannel) -> PerChannel:
    """For channels of these `usual` variances in V², the variances under which they carry no EEG."""
    return np.asarray(np.maximum(np.minimum(DEAD_VOLTS**2, DEAD_SHARE * usual), FLAT_SHARE * usual))


def trace(samples: Samples, sfreq: float, ch_names: Sequence[str]) -> Trace:
    """The last `SECONDS` of `samples` (n, channels) for a display: whole µV about each channel's mean.

    Neighbouring samples are averaged, down to 128 Hz or less. A sample that is no number is drawn at 0.
    """
    step = math.ceil(sfreq / _TRACE_SFREQ)
    n_points = min(len(samples), round(SECONDS * sfreq)) // step
    recent = samples[len(samples) - n_points * step :]
    with np.errstate(invalid="ignore", over="ignore"):
        thinned = recent.reshape(n_points, step, len(ch_names)).mean(axis=1).T * 1e6
        finite = np.isfinite(thinned)
        offsets = thinned.sum(axis=1, where=finite, keepdims=True) / finite.sum(axis=1, keepdims=True)
        centred = np.where(finite, thinned - offsets, 0.0)
    microvolts = centred.clip(-9999, 9999).round().astype(int)
    return Trace(sfreq=sfreq / step, channels=list(ch_names), microvolts=microvolts.tolist())


def _amplitudes(segments: Samples, sfreq: float) -> tuple[PerChannel, PerChannel]:
    """Each channel's RMS amplitude in the EEG band, and the peak amplitude of its mains, both in volts.

    `segments` is (segments, samples, channels). Each gets a periodogram under a Hann window (Welch, 1967). The lower
    median over segments stands for the channel, so that a blink, which touches two of four at most, does not count.
    """
    centred = segments - segments.mean(axis=1, keepdims=True)
    cosines, sines = np.split(_fourier_basis(segments.shape[1], sfreq) @ centred, 2, axis=1)
    squared = np.square(cosines, dtype=np.float64) + np.square(sines, dtype=np.float64)  # peak amplitudes, squared
    in_band, at_mains, beside_mains = squared[:, : len(_BAND)], squared[:, len(_BAND) : -1], squared[:, -1]

    band_power = in_band.sum(axis=1) / 3  # a sinusoid has half its squared peak, and a Hann window is 1.5 lines wide
    above_the_noise = np.maximum(at_mains.max(axis=1) - beside_mains, 0.0)
    lower_median = (len(segments) - 1) // 2
    return np.sqrt(np.sort(band_power, axis=0)[lower_median]), np.sqrt(np.sort(above_the_noise, axis=0)[lower_median])


@lru_cache(maxsize=4)
def _fourier_basis(length: int, sfreq: float) -> NDArray[np.float32]:
    """Windowed cosines, then sines, (2 × frequencies, length), scaled so that a sinusoid gives its peak amplitude."""
    frequencies = np.array([*_BAND, *MAINS, np.mean(MAINS)])
    window = np.hanning(length + 1)[:-1]
    waves = np.exp(2j * np.pi * np.outer(frequencies, np.arange(length) / sfreq)) * window * 2 / window.sum()
    waves[frequencies >= sfreq / 2] = 0
    return np.concatenate([waves.real, waves.imag]).astype(np.float32)


def railed(samples: Samples) -> NDArray[np.bool_]:
    """Whether each channel of (n, channels) rests at its extreme value, far from 0, for over a tenth of the time."""
    highest, lowest = samples.max(axis=0), samples.min(axis=0)
    extreme = np.where(highest > -lowest, highest, lowest)
    far = (np.abs(extreme) > _RAIL) & np.isfinite(extreme)
    if not far.any():
        return np.asarray(far)
    return np.asarray(far & ((samples == extreme).mean(axis=0, dtype=np.float32) > 0.1))
