"""`serve`: a live LSL stream in, messages out over ZeroMQ."""

import logging
import os
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cogstream.decoder.pictures.settings import PictureSettings
from cogstream.decoder.runtime.settings import Settings, names_of, refuse_unknown
from cogstream.stream import lsl
from cogstream.stream.errors import InputError
from cogstream.stream.lsl.answers import AnswerOutlet
from cogstream.stream.lsl.listener import Listener
from cogstream.stream.lsl.search import Wanted, look_ahead
from cogstream.stream.messages import DEFAULT_ENDPOINT, Message, Status
from cogstream.stream.publisher import Publisher, publishing
from cogstream.stream.recorder import Recorder
from cogstream.tools.threads import answering_threads, in_background, share_the_cores, stop_signals

if TYPE_CHECKING:
    from cogstream.decoder.decoder import Controls
    from cogstream.decoder.model import Model
    from cogstream.decoder.stimuli import Stimuli

log = logging.getLogger(__name__)

_TEXTS, _PATHS = ("eeg", "markers", "channels", "bind", "lsl_out", "render_bind"), ("keys", "record")


def serve(
    model: "str | Path | Model",
    gallery: "str | Path | Stimuli | None" = None,
    *,
    on_message: Callable[[Message], object] | None = None,
    on_start: "Callable[[Controls], object] | None" = None,
    stop: threading.Event | None = None,
    experts: object = None,
    **options: Any,
) -> None:
    """Decode a live LSL stream and publish the answers, until `stop` is set or until Ctrl-C.

    Parameters
    ----------
    model : path or Model
        From `fit` or `cogstream train`.
    gallery : path or Stimuli, optional
        The candidates. Default: the model's training stimuli.
    on_message : callable, optional
        Gets each message just after it is published, one at a time. The next answer waits until it returns.
    on_start : callable, optional
        Gets an object whose `set_gallery` any thread may call.
    stop : threading.Event, optional
        Set it to end the call.
    experts : list, optional
        Your own experts, as for `load`.
    **options
        Those of `cogstream serve`. The input: `eeg`, `markers`, `channels`. The outputs: `bind`, `keys`, `lsl_out`,
        `record`. Decoding: the options of `Decoder.live`, and `device`. Pictures: `embeddings`, `generate`,
        `render_bind`, `sdxl`, `ip_adapter`, `steps`, `decoder`, `prior_steps`, `seed`.
    """
    _check(options, on_message, on_start, stop)
    share_the_cores()
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # torch's huge pages: every answer reads all of the weights
    lsl.library()
    settings, keys = Settings(**_among(options, Settings)), Path(options["keys"]) if options.get("keys") else None
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        recorder = stack.enter_context(closing(Recorder(Path(options["record"])))) if options.get("record") else None
        publisher = stack.enter_context(publishing(options.get("bind") or DEFAULT_ENDPOINT, keys))
        publish = _fan_out(publisher, options.get("lsl_out"), on_message)
        first_look, loaded = look_ahead(), threading.Event()
        log.info("Loading. Publishing on %s", publisher.endpoint)
        with in_background(partial(_announce_loading, publish, loaded), loaded.set):
            from cogstream.decoder import load
            from cogstream.decoder.decoder import Controls
            from cogstream.decoder.pipeline import Pipeline
            from cogstream.decoder.preprocessing.filters import Resampler
            from cogstream.decoder.runtime.scheduler import Scheduler
            from cogstream.tools.serving.loop import Server
            from cogstream.tools.serving.queues import start_queues

            decoder = load(model, gallery, options.get("device"), experts=experts)
            workers = {name: options[name] for name in ("embeddings", "generate", "render_bind") if name in options}
            pictures = PictureSettings(**_among(options, PictureSettings))
            queues = start_queues(stack, decoder.model, publish, pictures, keys=keys, **workers)
            background = ThreadPoolExecutor(1, "background")
            stack.callback(background.shutdown, cancel_futures=True)
            pipeline = Pipeline(decoder, settings, Scheduler(background))
            stack.enter_context(answering_threads(decoder.threads))
        wanted = Wanted(
            eeg=options.get("eeg"),
            markers=options.get("markers"),
            check=partial(Resampler, decoder.model.contract),
            channels=options.get("channels"),
            needs_markers=settings.every_ms is None,
        )
        server = Server(pipeline, Listener(wanted, first_look), publish, publisher.wants, queues, recorder)
        if on_start:
            on_start(Controls(pipeline))
        server.run(stack.enter_context(stop_signals(stop)))
        if pipeline.learner:
            log.info("%s", pipeline.learner.summary())


def _among(options: Mapping[str, Any], settings: type) -> dict[str, Any]:
    return {name: options[name] for name in names_of(settings) if name in options}


def _check(options: Mapping[str, Any], on_message: object, on_start: object, stop: object) -> None:
    known = [*_TEXTS, *_PATHS, "embeddings", "generate", *names_of(Settings), *names_of(PictureSettings)]
    refuse_unknown(options, known)
    for name in (*_TEXTS, *_PATHS):
        if not isinstance(options.get(name), (str | Path | None) if name in _PATHS else (str | None)):
            raise InputError(f"{name} must be text, as on the command line, not {options[name]!r:.60}.")
    for name, hook in (("on_message", on_message), ("on_start", on_start)):
        if hook is not None and not callable(hook):
            raise InputError(f"{name} must be a function of one argument, not {type(hook).__name__}.")
    if not isinstance(stop, threading.Event | None):
        raise InputError(f"stop must be a threading.Event, not {type(stop).__name__}.")


def _announce_loading(publish: Callable[[Message], object], loaded: threading.Event) -> None:
    while not loaded.is_set():
        publish(Status(state="loading", detail="Loading the model."))
        loaded.wait(1)


def _fan_out(
    publisher: Publisher, lsl_out: str | None, on_message: Callable[[Message], object] | None
) -> Callable[[Message], None]:
    """One function that sends a message to every output. The queues' threads call it too."""
    outputs = [output for output in (lsl_out and AnswerOutlet(lsl_out).send, on_message) if callable(output)]
    lock = threading.Lock()

    def publish(message: Message) -> None:
        message = publisher.publish(message)
        with lock:
            for output in outputs:
                output(message)

    return publish
