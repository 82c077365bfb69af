"""Samples in, messages out, inside your own loop. No socket, thread or clock."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cogstream.decoder.model import Model
from cogstream.decoder.pipeline import Outcome, Pipeline, status_of
from cogstream.decoder.preprocessing.preprocessor import Prepared, Preprocessor
from cogstream.decoder.preprocessing.repair import UNFAMILIAR, Whitened
from cogstream.decoder.runtime.scheduler import AT_ONCE, Scheduler
from cogstream.decoder.runtime.settings import Settings
from cogstream.decoder.scoring.scorer import Floats, Scorer
from cogstream.decoder.stimuli import Stimuli, as_stimuli
from cogstream.stream.errors import InputError
from cogstream.stream.messages import Concepts, Decision, Dropped, Sequencer, Status
from cogstream.stream.signal import Block, Event, Header, Recording, Samples
from cogstream.stream.timing.epocher import Drop, Epoch
from cogstream.stream.timing.retiming import Timing
from cogstream.stream.timing.trials import EpochShape, Trial, TrialCutter


class Controls:
    """What can be asked of a decoder while it runs, in `live` and in `serve`."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline

    def set_gallery(self, gallery: str | Path | Stimuli) -> None:
        """Rank `gallery` from the next answer on. Pooled trials and open questions keep their evidence."""
        scorer = self._pipeline.scorer
        self._pipeline.use(Scorer(scorer.model, as_stimuli(gallery, "gallery"), scorer.device))


class Live(Controls):
    """Made by `Decoder.live`. The messages do not depend on how the samples are chunked; their `latency_ms` is 0."""

    def __init__(self, pipeline: Pipeline, ch_names: Sequence[str], sfreq: float) -> None:
        super().__init__(pipeline)
        self._header = _header(ch_names, sfreq)
        self._sequencer, self._closed = Sequencer(), False
        pipeline.connect(self._header)

    def push(
        self, samples: ArrayLike, markers: Iterable[tuple[int, str | int]] = ()
    ) -> list[Concepts | Dropped | Decision]:
        """Take the next `samples`, (channels, n) in volts, and return the messages that they settle.

        Each marker is (sample, text), where samples count from the first push. It may come early, or up to 20 s late.
        """
        if self._closed:
            raise InputError("This decoder is closed. Make another with `live(ch_names, sfreq)`.")
        return self._messages(self._pipeline.push(Block(self._samples(samples), self._events(markers))))

    def close(self) -> list[Concepts | Dropped | Decision]:
        """The drops of the trials that are still open, and the final decision of an open question."""
        self._closed = True
        return self._messages(self._pipeline.end("stopped"))

    def status(self) -> Status:
        """The counts, the channels' health and the warnings, as `serve` publishes them."""
        return self._sequencer.stamp(status_of(self._pipeline))

    def _messages(self, outcomes: Iterable[Outcome]) -> list[Concepts | Dropped | Decision]:
        return [self._sequencer.stamp(self._pipeline.message(outcome)) for outcome in outcomes]

    def _samples(self, given: ArrayLike) -> Samples:
        n_channels = len(self._header.ch_names)
        try:
            samples = np.asarray(given, np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(f"The samples must be numbers, as an array of ({n_channels}, n): {error}.") from error
        if samples.ndim != 2 or len(samples) != n_channels:
            is_transposed = samples.ndim == 2 and samples.shape[1] == n_channels
            fix = "Give samples.T." if is_transposed else "Give a row for each of ch_names."
            raise InputError(f"The samples have the shape {samples.shape}, not ({n_channels}, n). {fix}")
        return samples.T

    def _events(self, markers: Any) -> list[Event]:
        form = 'The markers must be a list of (sample, text), such as [(1200, "17")]'
        try:
            pairs = [(sample, text) for sample, text in (() if markers is None else markers)]
        except (TypeError, ValueError) as error:
            raise InputError(f"{form}, not {markers!r:.60}.") from error
        for sample, text in pairs:
            if not isinstance(sample, Integral) or not isinstance(text, str | Integral):
                raise InputError(f"{form}, with whole sample numbers. {(sample, text)!r:.60} is not that.")
        return [Event(int(sample), str(text), int(sample) / self._header.sfreq) for sample, text in pairs]


def _header(ch_names: Any, sfreq: Any) -> Header:
    names = tuple(ch_names) if isinstance(ch_names, Iterable) and not isinstance(ch_names, str) else None
    if names is None or not all(isinstance(name, str) for name in names):
        raise InputError(f'ch_names must be a list of names, such as ["Fp1", "Cz"], not {ch_names!r:.60}.')
    if not isinstance(sfreq, Real):
        raise InputError(f"sfreq must be the sampling rate in Hz, not {sfreq!r:.60}.")
    return Header("The signal", tuple(map(str, names)), float(sfreq))


# MERGED: What `load` returns: a model and a gallery, ready for epochs or for a running signal.

if TYPE_CHECKING:
    from cogstream.decoder.decoder import Live

_BATCH = 64  # epochs that are scored at once


@dataclass(frozen=True)
class Decoded:
    """A row for each epoch, and a column for each entry of the gallery."""

    ids: list[str]
    concepts: list[str]
    scores: Floats
    probabilities: NDArray[np.float64]
    embeddings: dict[str, Floats]  # each expert's output
    flags: list[list[str]]


class Decoder(Scorer):
    def live(self, ch_names: Sequence[str], sfreq: float, **options: Any) -> "Live":
        """A decoder for one running signal, whose rows are `ch_names`. The `options` are those of `Settings`."""
        from cogstream.decoder.decoder import Live
        from cogstream.decoder.pipeline import Pipeline

        settings = Settings.of(options)
        scheduler = Scheduler(ThreadPoolExecutor(1, "learning"), patient=True) if settings.learn else AT_ONCE
        return Live(Pipeline(self, settings, scheduler), ch_names, sfreq)

    def decode(self, epochs: Any, *, calibrate: bool = False) -> Decoded:
        """The final answer to each of `epochs`, an `mne.Epochs` in volts that holds the model's baseline and window.

        The whitener follows their noise as it would live. With `calibrate`, or for a model that has none, it is fitted
        on all of them first. Their event names are never read.
        """
        import mne

        from cogstream.stream.readers.mne_objects import from_epochs

        if not isinstance(epochs, mne.BaseEpochs):
            raise InputError(f"decode takes an mne.Epochs, not {type(epochs).__name__}. For samples, use `live`.")
        recording = _unlabelled(from_epochs(epochs))
        whitened = _cleaned(self.model, recording, calibrate or not self.model.covariances)
        shape = (len(recording.events), len(self.gallery))
        scores, probabilities = np.empty(shape, np.float32), np.empty(shape)
        features, flags = [], list[list[str]]()
        while batch := list(itertools.islice(whitened, _BATCH)):
            scored = self.score(-1, np.stack([each.signal for each in batch]))
            features.append(scored.features)
            for each, fused in zip(batch, scored.fused, strict=True):
                ranking = self.rank(-1, fused, inverse_temperature=0.0 if UNFAMILIAR in each.flags else 1.0)
                scores[len(flags)], probabilities[len(flags)] = ranking.scores, ranking.p
                flags.append(each.flags + ranking.flags)
        ids, concepts = list(self.gallery.ids), list(self.gallery.concepts)
        return Decoded(ids, concepts, scores, probabilities, self.embeddings(-1, np.concatenate(features)), flags)


def _unlabelled(recording: Recording) -> Recording:
    """Each epoch is a stimulus, whatever its event is called."""
    return replace(recording, events=[event._replace(text="?") for event in recording.events])


def _cleaned(model: Model, recording: Recording, calibrate: bool) -> Iterator[Whitened]:
    """The final window of each epoch, whitened. With `calibrate`, by a whitener that is fitted on them all."""
    preprocessor = Preprocessor(model)
    shape = preprocessor.connect(recording.header)
    if calibrate:
        preprocessor.calibrate_on(_final_windows(recording, shape))
    for epoch in _final_windows(recording, shape):
        prepared = preprocessor.prepare(epoch)
        assert isinstance(prepared, Prepared), "there is a whitener"
        preprocessor.observe(epoch.trial, prepared)
        yield prepared.whitened


def _final_windows(recording: Recording, shape: EpochShape) -> Iterator[Epoch[Trial]]:
    for cut in TrialCutter(".*").read(recording, shape, Timing()):
        if isinstance(cut, Drop):
            raise InputError(f"Epoch {cut.trial.number} cannot be decoded ({cut.reason}). Drop it first.")
        if isinstance(cut, Epoch) and cut.final:
            yield cut
