"""`serve`: a live LSL stream in, messages out over ZeroMQ. It is what the command runs."""

import logging
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cogstream.decoder.runtime.settings import Settings, names_of, refuse_unknown
from cogstream.stream import lsl
from cogstream.stream.errors import InputError
from cogstream.stream.lsl.answers import AnswerOutlet
from cogstream.stream.lsl.listener import Listener
from cogstream.stream.lsl.search import Wanted, look_ahead
from cogstream.stream.messages import DEFAULT_ENDPOINT, Message
from cogstream.stream.publisher import Publisher, publishing
from cogstream.stream.recorder import Recorder
from cogstream.tools.serving.runtime import loading, stop_signals
from cogstream.tools.threads import answering_threads, tune_torch

if TYPE_CHECKING:
    from cogstream.decoder.decoder import Controls
    from cogstream.decoder.model import Model
    from cogstream.decoder.stimuli import Stimuli

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Connections:
    """Where the signal comes from, and where the messages and samples go."""

    eeg: str | None = None
    markers: str | None = None
    channels: str | None = None
    bind: str = DEFAULT_ENDPOINT
    keys: str | Path | None = None
    lsl_out: str | None = None
    record: str | Path | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            may_be_path = name in ("keys", "record") and isinstance(value, Path)
            may_be_none = name != "bind" and value is None
            if not (isinstance(value, str) or may_be_path or may_be_none):
                raise InputError(f"{name} must be text, as on the command line, not {value!r:.60}.")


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
    """Decode until `stop` is set, or until Ctrl-C. The `options` are the command's, with `delay_ms` and `every_ms`.

    `on_message` gets each message just after it is published, one at a time; the next answer waits until it returns.
    `on_start` gets the `Controls`, with which any thread may swap the gallery.
    """
    _check_hooks(on_message, on_start, stop)
    tune_torch()
    lsl.library()
    connections = Connections(**_among(options, Connections))
    settings = Settings(**_among(options, Settings))
    keys = Path(connections.keys) if connections.keys else None
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        recorder = stack.enter_context(closing(Recorder(Path(connections.record)))) if connections.record else None
        publisher = stack.enter_context(publishing(connections.bind, keys))
        publish = _fan_out(publisher, connections.lsl_out, on_message)
        first_look = look_ahead()
        with loading(publish, publisher.endpoint):
            from cogstream.decoder import load
            from cogstream.decoder.decoder import Controls
            from cogstream.decoder.pipeline import Pipeline
            from cogstream.decoder.preprocessing.filters import Resampler
            from cogstream.decoder.runtime.scheduler import Scheduler
            from cogstream.tools.serving.background import background
            from cogstream.tools.serving.loop import Server
            from cogstream.tools.serving.workers.dispatch import WorkerSettings, running_workers

            refuse_unknown(options, [*names_of(Connections), *names_of(Settings), *names_of(WorkerSettings)])
            decoder = load(model, gallery, options.get("device"), experts=experts)
            worker_settings = WorkerSettings(**{**_among(options, WorkerSettings), "keys": keys})
            workers = stack.enter_context(running_workers(decoder.model, publish, worker_settings))
            pipeline = Pipeline(decoder, settings, Scheduler(stack.enter_context(background())))
            stack.enter_context(answering_threads(decoder.threads))
        wanted = Wanted(
            eeg=connections.eeg,
            markers=connections.markers,
            check=partial(Resampler, decoder.model.contract),
            channels=connections.channels,
            needs_markers=settings.every_ms is None,
        )
        server = Server(pipeline, Listener(wanted, first_look), publish, publisher.wants, workers, recorder)
        if on_start:
            on_start(Controls(pipeline))
        server.run(stack.enter_context(stop_signals(stop)))
        if pipeline.learner:
            log.info("%s", pipeline.learner.summary())


def _among(options: Mapping[str, Any], settings: type) -> dict[str, Any]:
    return {name: options[name] for name in names_of(settings) if name in options}


def _check_hooks(on_message: object, on_start: object, stop: object) -> None:
    for name, hook in (("on_message", on_message), ("on_start", on_start)):
        if hook is not None and not callable(hook):
            raise InputError(f"{name} must be a function of one argument, not {type(hook).__name__}.")
    if not isinstance(stop, threading.Event | None):
        raise InputError(f"stop must be a threading.Event, not {type(stop).__name__}.")


def _fan_out(
    publisher: Publisher, lsl_out: str | None, on_message: Callable[[Message], object] | None
) -> Callable[[Message], None]:
    """One function that sends a message to every output. The workers' threads call it too."""
    outputs = [AnswerOutlet(lsl_out).send] if lsl_out else list[Callable[[Message], object]]()
    if on_message:
        outputs = [*outputs, on_message]
    lock = threading.Lock()

    def publish(message: Message) -> None:
        message = publisher.publish(message)
        with lock:
            for output in outputs:
                output(message)

    return publish
