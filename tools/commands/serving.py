"""The commands that decode and show answers: serve, decode, render, watch, dashboard and demo."""

import sys
import time
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from cogstream.decoder.pictures.settings import PictureSettings
from cogstream.tools.commands import options
from cogstream.tools.threads import answering_threads, in_background, stop_signals


def serve(
    model: options.Model,
    gallery: options.Gallery = None,
    top_k: options.TopK = 5,
    eeg: options.Eeg = None,
    markers: options.Markers = None,
    events: options.Events = None,
    channels: options.Channels = None,
    delay: options.Delay = None,
    onsets: options.Onsets = None,
    confidence: options.Confidence = 0.95,
    expert: options.Experts = None,
    learn: options.Learn = False,
    save_learned: options.SaveLearned = None,
    bind: Annotated[str, Option(metavar="ENDPOINT", help="Where to publish.")] = options.ENDPOINT,
    keys: options.Keys = None,
    lsl_out: Annotated[str | None, Option(metavar="NAME", help="Also send answers and decisions on LSL.")] = None,
    record: Annotated[Path | None, Option(metavar="FILE", help="Keep the samples and markers, as FILE.vhdr.")] = None,
    calibrate: options.Calibrate = None,
    pool: options.Pool = 80,
    every: options.Every = None,
    embeddings: options.Embeddings = False,
    generate: options.Generate = False,
    sdxl: options.Sdxl = None,
    ip_adapter: options.IpAdapter = None,
    steps: options.Steps = None,
    decoder: options.Decoder = None,
    prior_steps: options.PriorSteps = None,
    render_bind: options.RenderBind = None,
    seed: options.Seed = 0,
    device: options.Device = None,
) -> None:
    """Decode a live LSL stream and publish the answers over ZeroMQ."""
    from cogstream.tools.serving.serve import serve

    serve(
        model,
        gallery,
        experts=expert,
        delay_ms=delay,
        every_ms=every,
        top_k=top_k,
        eeg=eeg,
        markers=markers,
        events=events,
        channels=channels,
        onsets=onsets,
        confidence=confidence,
        learn=learn,
        save_learned=save_learned,
        bind=bind,
        keys=keys,
        lsl_out=lsl_out,
        record=record,
        calibrate=calibrate,
        pool=pool,
        embeddings=embeddings,
        generate=generate,
        sdxl=sdxl,
        ip_adapter=ip_adapter,
        steps=steps,
        decoder=decoder,
        prior_steps=prior_steps,
        render_bind=render_bind,
        seed=seed,
        device=device,
    )


def decode(
    model: options.Model,
    recordings: options.Recordings,
    gallery: options.Gallery = None,
    top_k: options.TopK = 5,
    split: options.Split = None,
    events: options.Events = None,
    channels: options.Channels = None,
    eeg: options.Eeg = None,
    markers: options.Markers = None,
    delay: options.Delay = None,
    onsets: options.Onsets = None,
    confidence: options.Confidence = 0.95,
    expert: options.Experts = None,
    learn: options.Learn = False,
    save_learned: options.SaveLearned = None,
    calibrate: options.Calibrate = None,
    pool: options.Pool = 80,
    every: options.Every = None,
    pictures: options.Pictures = None,
    sdxl: options.Sdxl = None,
    ip_adapter: options.IpAdapter = None,
    steps: options.Steps = None,
    decoder: options.Decoder = None,
    prior_steps: options.PriorSteps = None,
    seed: options.Seed = 0,
    device: options.Device = None,
) -> None:
    """Print the messages that `serve` would publish for a recording, as JSON lines."""
    from cogstream.decoder import load
    from cogstream.decoder.pictures.renderer import PictureFolder
    from cogstream.decoder.pipeline import Pipeline
    from cogstream.decoder.preprocessing.filters import Resampler
    from cogstream.decoder.runtime.settings import Settings
    from cogstream.stream.messages import to_json
    from cogstream.stream.readers import read_recordings
    from cogstream.tools.serving.loop import decode_recordings

    settings = Settings(
        events=events,
        delay_ms=delay,
        onsets=onsets,
        calibrate=calibrate,
        every_ms=every,
        top_k=top_k,
        pool=pool,
        confidence=confidence,
        learn=learn,
        save_learned=save_learned,
    )
    loaded = load(model, gallery, device, experts=expert)
    pipeline, fits = Pipeline(loaded, settings), partial(Resampler, loaded.model.contract)
    read = read_recordings(
        recordings, split or "test", channels, eeg=eeg, markers=markers, events=pipeline.events, check=fits
    )
    picture_settings = PictureSettings(
        sdxl=sdxl,
        ip_adapter=ip_adapter,
        steps=steps,
        decoder=decoder,
        prior_steps=prior_steps,
        seed=seed,
        device=device,
    )
    folder = PictureFolder(pictures, loaded.model, picture_settings) if pictures else None
    with nullcontext() if folder else answering_threads(loaded.threads):
        for message in decode_recordings(pipeline, read, folder):
            sys.stdout.buffer.write(to_json(message) + b"\n")
    sys.stdout.flush()


def render(
    model: options.Model,
    connect: Annotated[str, Option(metavar="ENDPOINT", help="The --render-bind of `cogstream serve`.")],
    sdxl: options.Sdxl = None,
    ip_adapter: options.IpAdapter = None,
    steps: options.Steps = None,
    decoder: options.Decoder = None,
    prior_steps: options.PriorSteps = None,
    seed: options.Seed = 0,
    keys: options.Keys = None,
    device: options.Device = None,
) -> None:
    """Make the pictures for a `serve`, on another GPU or machine."""
    from cogstream.decoder.model import Model
    from cogstream.tools.serving.supervisor import Assignment, Supervisor
    from cogstream.tools.serving.worker import pack_priors

    settings = PictureSettings(
        sdxl=sdxl,
        ip_adapter=ip_adapter,
        steps=steps,
        decoder=decoder,
        prior_steps=prior_steps,
        seed=seed,
        device=device,
    )
    assignment = Assignment("pictures", connect, settings, None if keys is None else str(keys))
    supervisor = Supervisor(assignment, pack_priors(Model.load(model)))
    with suppress(KeyboardInterrupt), in_background(supervisor.run, supervisor.stop):
        while supervisor.error is None:
            time.sleep(0.2)
        raise supervisor.error


def watch(connect: options.Connect = options.ENDPOINT, json: options.Json = False, keys: options.Keys = None) -> None:
    """Show a server's answers in the terminal as they arrive."""
    from cogstream.tools.watch.tally import Tally
    from cogstream.tools.watch.terminal import watch

    with suppress(KeyboardInterrupt):
        for _ in watch(connect, Tally(), keys=keys, as_json=json):
            pass


def dashboard(
    connect: options.Connect = options.ENDPOINT,
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="The page's port; 0 for any free one.")] = 8555,
    images: Annotated[
        Path | None, Option(metavar="DIR", help="The folder that the gallery was embedded from, for thumbnails.")
    ] = None,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the page's address.")] = False,
    keys: options.Keys = None,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Where to listen. Off loopback, the page needs a token.")
    ] = "127.0.0.1",
    allow_host: Annotated[
        list[str] | None, Option(metavar="NAME", help="Another name under which browsers reach this machine.")
    ] = None,
    allow_origin: Annotated[
        list[str] | None, Option(metavar="ORIGIN", help="A page of your own that may read the feed.")
    ] = None,
    token: Annotated[
        str | None, Option(envvar="COGSTREAM_TOKEN", metavar="TEXT", help="Default: a new one where one is needed.")
    ] = None,
) -> None:
    """Show a server's answers on a web page."""
    from cogstream.stream.pictures import list_pictures
    from cogstream.tools.dashboard.board import Board
    from cogstream.tools.dashboard.site import Access, hosting

    access = Access(host, allow_host or (), allow_origin or (), token)
    board = Board(connect, time.monotonic(), list_pictures(images) if images else ())
    with stop_signals() as stop, hosting(board, access, port, keys=keys, browser=not no_browser) as url:
        print(url, flush=True)
        while not stop.is_set():
            time.sleep(0.05)


def demo(
    seconds: Annotated[float, Option(min=0, metavar="N", help="How long to run once all has loaded, or inf.")] = 60,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the dashboard's address.")] = False,
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="The dashboard's port. Default: a free one.")] = 0,
    bind: Annotated[str, Option(metavar="ENDPOINT", help="Where to publish.")] = options.ENDPOINT,
    generate: options.Generate = False,
    backbone: Annotated[
        str | None, Option(metavar="SPEC", help="Default: facebook/dinov2-small, or ViT-H/14 with --generate.")
    ] = None,
    sdxl: options.Sdxl = None,
    ip_adapter: options.IpAdapter = None,
) -> None:
    """See the whole system work on a simulated participant. It needs no data set, amplifier or GPU."""
    from cogstream.decoder.pictures.renderer import device_for_pictures
    from cogstream.stream.lsl import confine_discovery
    from cogstream.stream.publisher import publishing
    from cogstream.tools.demo import prepared, show
    from cogstream.tools.fetching import DEMO_BACKBONE, Needs, demo_embedding

    confine_discovery()
    with publishing(bind):
        pass  # an address in use is reported now, and not after training
    backbone = backbone or (None if generate else DEMO_BACKBONE)
    given = {"--sdxl": sdxl, "--ip-adapter": ip_adapter}
    serve_options = [f"{option}={value}" for option, value in given.items() if value]
    with suppress(KeyboardInterrupt):
        if generate:
            pictures, device = PictureSettings(sdxl=sdxl, ip_adapter=ip_adapter), device_for_pictures(sdxl, None)
            Needs(embedding=[demo_embedding(backbone)], pictures=pictures, on_gpu=device.type != "cpu").fetch()
            serve_options.append("--generate")
        show(prepared(backbone), bind, seconds, serve_options, port=port, browser=not no_browser)
