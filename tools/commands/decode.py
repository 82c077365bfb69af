import sys
from contextlib import nullcontext

from cogstream.tools.commands import options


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
    from functools import partial

    from cogstream.decoder import load
    from cogstream.decoder.pictures.folder import PictureFolder
    from cogstream.decoder.pictures.settings import PictureSettings
    from cogstream.decoder.pipeline import Pipeline
    from cogstream.decoder.preprocessing.filters import Resampler
    from cogstream.decoder.runtime.settings import Settings
    from cogstream.stream.messages import to_json
    from cogstream.stream.readers import read_recordings
    from cogstream.tools.decoding import decode_recordings
    from cogstream.tools.threads import answering_threads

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
