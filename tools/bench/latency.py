"""From the last sample pushed to the answer received, over real LSL and ZeroMQ: `serve` beside the stock pipeline.

The stock pipeline is the paper's system from ordinary parts at their best settings: mne-lsl's epochs, MNE's resampling
and the eager experts. It runs as `python -m cogstream.tools.bench.latency MODEL STREAM ENDPOINT`.
"""

import math
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import mne
import numpy as np
import torch
from mne_lsl.stream import EpochsStream, StreamLSL

from cogstream.decoder.model import Model
from cogstream.stream.messages import Candidate, Concepts
from cogstream.stream.publisher import publishing
from cogstream.tools.bench.compute import StockExperts
from cogstream.tools.bench.load import GALLERY, Load
from cogstream.tools.bench.models import random_model
from cogstream.tools.bench.rig import COGSTREAM, Command, latencies
from cogstream.tools.bench.table import Row, interleaved
from cogstream.tools.threads import answering_threads

LARGE_GALLERY = 16_540  # THINGS-EEG2's training pictures
BUFFER_SECONDS = 1.5  # the shortest that holds an epoch, which is mne-lsl's quickest setting


def latency(device: torch.device, seconds: float) -> Iterator[Row]:
    """Two stimuli come over and over, in turns of 10 s, so `live` pools every answer. The stock pipeline cannot."""
    turns = math.ceil(seconds / 10)
    load = Load(seconds / turns, turns, shown=2)
    for_paper, pooling = random_model("paper", load), _serve("--device", device)
    servers = [
        (for_paper, stock_command),
        (for_paper, _serve("--device", device, "--pool", 0)),
        (random_model("live", load), pooling),
        (random_model("live", load, LARGE_GALLERY), pooling),
    ]
    stock, paper, live, large = (statistics.median(ms for ms, _ in each) for each in latencies(load, servers))
    yield Row("last sample → answer, `live`", stock, live, target=25)
    yield Row("last sample → answer, `paper`", stock, paper, target=3.9)
    yield Row(f"`live`, a gallery of {LARGE_GALLERY:,} against one of {GALLERY}", live, large, target=1 / 3)


def _serve(*options: object) -> Command:
    return lambda model, name, endpoint: [*COGSTREAM, "serve", model, "--eeg", name, "--bind", endpoint, *options]


def stock_command(model: Path, name: str, endpoint: str) -> list[object]:
    """Python's arguments for the stock pipeline."""
    return ["-m", "cogstream.tools.bench.latency", model, name, endpoint]


def _run_stock(path: str, name: str, endpoint: str) -> None:
    mne.set_log_level("ERROR")
    model = Model.load(path)
    experts, stimuli, contract = StockExperts(model, torch.device("cpu")), model.stimuli, model.contract
    (window_ms,), tmin = contract.windows_ms, -contract.baseline_ms / 1000
    blank = np.zeros((len(contract.ch_names), contract.n_times(window_ms)))

    def time_with(threads: int) -> float:
        with answering_threads(threads):
            return interleaved(lambda: experts(blank), rounds=15)[0]

    fastest = min({min(threads, torch.get_num_threads()) for threads in (1, 2, 4)}, key=time_with)
    mne.filter.resample(np.zeros(100), 1, 4)  # its imports are not timed
    with answering_threads(fastest), publishing(endpoint) as publisher:
        for trial, (microvolts, info) in enumerate(_epochs(name, tmin, window_ms / 1000)):
            epoch = mne.EpochsArray(microvolts[None].astype(float) * 1e-6, info, tmin=tmin, baseline=(None, 0))
            scores = experts(epoch.resample(contract.sfreq).get_data(copy=False)[0, :, -blank.shape[1] :])
            top = [
                Candidate(stimuli.ids[k], stimuli.concepts[k], float(scores[k]), None) for k in np.argsort(-scores)[:5]
            ]
            empty: dict[str, Any] = {"marker": None, "tag": None, "experts": {}, "shortlist": [], "flags": []}
            publisher.publish(
                Concepts(trial=trial, onset=0, window_ms=window_ms, final=True, top=top, latency_ms=0, **empty)
            )


def _epochs(name: str, tmin: float, tmax: float) -> Any:
    """Polled by hand each millisecond, which is quicker than mne-lsl's own thread."""
    eeg = StreamLSL(BUFFER_SECONDS, name=name).connect(acquisition_delay=None, timeout=30)
    events = StreamLSL(20, name=f"{name}-markers").connect(acquisition_delay=None, timeout=30)
    tmax += 0.5 / eeg.info["sfreq"]  # so that the sample at the window's end is in it, as in MNE
    epochs = EpochsStream(
        eeg, round(BUFFER_SECONDS), None, "event", event_stream=events, tmin=tmin, tmax=tmax, baseline=None, picks="all"
    )
    epochs.connect(acquisition_delay=None)
    while True:
        for stream in (events, eeg, epochs):
            stream.acquire()
        if epochs.n_new_epochs:
            yield from ((epoch, eeg.info) for epoch in epochs.get_data(epochs.n_new_epochs))
        else:
            time.sleep(0.001)


if __name__ == "__main__":
    _run_stock(*sys.argv[1:])
