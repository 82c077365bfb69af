"""What `load` returns: a model and a gallery, ready for epochs or for samples from your own loop."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cogstream.decoder.outputs import Answer
from cogstream.decoder.pipeline import Outcome, Pipeline, status_of
from cogstream.decoder.runtime.scheduler import Scheduler
from cogstream.decoder.runtime.settings import Settings
from cogstream.decoder.scoring.scorer import Floats, Scorer
from cogstream.decoder.stimuli import Stimuli, as_stimuli
from cogstream.stream.errors import InputError
from cogstream.stream.messages import Concepts, Decision, Dropped, Sequencer, Status
from cogstream.stream.signal import Block, Event, Header, Recording, Samples
from cogstream.stream.timing.epocher import Drop

_UNLABELLED = "an unlabelled epoch"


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
        """Take the next samples, and return the messages that they settle.

        Parameters
        ----------
        samples : array, shape (channels, n)
            In volts, with a row for each of `ch_names`.
        markers : list of (int, str)
            Each marker's sample, counted from the first push, and its text. It may come early, or up to 20 s late.
        """
        if self._closed:
            raise InputError("This decoder is closed. Make another with `live(ch_names, sfreq)`.")
        block = Block(self._samples(samples), self._events(markers))
        with self._pipeline.scorer.on_few_threads():
            return self._messages(self._pipeline.push(block))

    def close(self) -> list[Concepts | Dropped | Decision]:
        """The drops of the trials that are still open, and the final decision of an open question."""
        self._closed = True
        messages = self._messages(self._pipeline.end("stopped"))
        if executor := self._pipeline.scheduler.executor:
            executor.shutdown()  # a refit that is under way may still be saved
        return messages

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


@dataclass(frozen=True)
class Decoded:
    """What `Decoder.decode` returns: a row for each epoch, and a column for each entry of the gallery."""

    ids: list[str]
    concepts: list[str]
    scores: Floats
    probabilities: NDArray[np.float64]
    embeddings: dict[str, Floats]  # for each modality, (epochs, width)
    flags: list[list[str]]


class Decoder(Scorer):
    """A model that is ready to rank a gallery. `cogstream.decoder.load` makes one."""

    def __repr__(self) -> str:
        return f"<Decoder | {self.model!r}, ranking {len(self.gallery)} on {self.device}>"

    def live(self, ch_names: Sequence[str], sfreq: float, **options: Any) -> Live:
        """Make a decoder for one running signal. It has no socket or clock, and no thread unless it learns.

        Parameters
        ----------
        ch_names : list of str
            The rows of the samples that will be pushed, in any order. Others may stand among the model's.
        sfreq : float
            Their sampling rate in Hz.
        events : str, optional
            A regular expression for the markers that are stimuli. By default it is the model's.
        delay_ms : float, optional
            The display's lag, which is added to the markers. By default it is the model's.
        onsets : str, optional
            A photodiode or trigger channel, whose edges give the markers their times. By default it is the model's.
        calibrate : float, optional
            With 0 the whitener stays training's. With more, it adapts however far the noise has moved, and a model that
            has no whitener spends so many seconds of trials on one. By default it adapts within limits.
        every_ms : int, optional
            Decode on a timer instead of on markers. Such answers have no probabilities.
        top_k : int, default 5
            How many candidates a message lists.
        pool : int, default 80
            How many repetitions of a picture are pooled. 0 pools none.
        confidence : float, default 0.95
            The probability at which a question is decided.
        learn : bool, default False
            Keep learning from each trial, after it has been answered.
        save_learned : path, optional
            A new file for the model as it learns.

        Returns
        -------
        Live
        """
        settings = Settings.of(options)
        scheduler = Scheduler(ThreadPoolExecutor(1, "learning"), patient=True) if settings.learn else None
        return Live(Pipeline(self, settings, scheduler), ch_names, sfreq)

    def decode(self, epochs: Any, *, calibrate: bool = False) -> Decoded:
        """Give each epoch the final answer that it would get live. Their event names are never read.

        Parameters
        ----------
        epochs : mne.Epochs
            In volts and at any rate, from the start of the model's baseline to the end of its final window.
        calibrate : bool
            Fit the whitener on all of them first, as is always done for a model that has none. By default it adapts
            from epoch to epoch.

        Returns
        -------
        Decoded
        """
        import mne

        from cogstream.stream.readers.mne_objects import from_epochs

        if not isinstance(epochs, mne.BaseEpochs):
            raise InputError(f"decode takes an mne.Epochs, not {type(epochs).__name__}. For samples, use `live`.")
        return self.decode_recording(from_epochs(epochs), calibrate=calibrate)

    def decode_recording(self, epochs: Recording, *, calibrate: bool = False) -> Decoded:
        """As `decode`, for epochs that have been laid back to back."""
        with self.on_few_threads():
            return self._decode(epochs, calibrate)

    def _decode(self, epochs: Recording, calibrate: bool) -> Decoded:
        recording = replace(epochs, events=[event._replace(text=_UNLABELLED) for event in epochs.events])
        pipeline = Pipeline(self, Settings(events=_UNLABELLED, pool=0))
        if calibrate or not self.model.covariances:
            pipeline.calibrate_on(recording)
        shape = (len(recording.events), len(self.gallery))
        scores, probabilities = np.empty(shape, np.float32), np.empty(shape)
        features, flags = [], []
        for row, outcome in enumerate(pipeline.read(recording, batched=True, final_only=True)):
            if isinstance(outcome, Drop):
                raise InputError(f"Epoch {outcome.trial.number} cannot be decoded ({outcome.reason}). Drop it first.")
            assert isinstance(outcome, Answer), "no question is asked"
            scores[row], probabilities[row] = outcome.ranking.scores, outcome.ranking.p
            features.append(outcome.scores.features[0])
            flags.append(outcome.flags)
        embeddings = pipeline.scorer.embeddings(-1, np.array(features))
        return Decoded(list(self.gallery.ids), list(self.gallery.concepts), scores, probabilities, embeddings, flags)
