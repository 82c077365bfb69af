from pathlib import Path
from typing import Annotated

from typer import Option

from cogstream.tools.commands import options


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
