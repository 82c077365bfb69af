"""The paper's system from stock parts at their best settings: mne-lsl's epochs, MNE's resampling and eager experts.

Run as `python -m cogstream.tools.bench.stock MODEL STREAM ENDPOINT`.
"""

import statistics
import sys
import time
from typing import Any

import mne
import numpy as np
import torch
from mne_lsl.stream import EpochsStream, StreamLSL

from cogstream.decoder.model import Model
from cogstream.decoder.runtime.settings import Settings
from cogstream.stream.messages import Candidate, Concepts
from cogstream.stream.publisher import publishing
from cogstream.tools.bench.stock_experts import StockExperts
from cogstream.tools.bench.timing import interleaved
from cogstream.tools.threads import answering_threads


def _fastest_threads(experts: StockExperts, shape: tuple[int, int]) -> int:
    def time_with(threads: int) -> float:
        with answering_threads(threads):
            return statistics.median(interleaved(lambda: experts(np.zeros(shape)), rounds=15)[0])

    return min({1, min(2, most := torch.get_num_threads()), min(4, most)}, key=time_with)


def _epochs(name: str, tmin: float, tmax: float) -> Any:
    """Polled by hand each millisecond, with the shortest buffers that hold an epoch: its quickest setting."""
    eeg = StreamLSL(1.5, name=name).connect(acquisition_delay=None, timeout=30)
    events = StreamLSL(20, name=f"{name}-markers").connect(acquisition_delay=None, timeout=30)
    tmax += 0.5 / eeg.info["sfreq"]  # so that the sample at the window's end is in it, as in MNE
    epochs = EpochsStream(eeg, 2, None, "event", event_stream=events, tmin=tmin, tmax=tmax, baseline=None, picks="all")
    epochs.connect(acquisition_delay=None)
    while True:
        events.acquire()
        eeg.acquire()
        epochs.acquire()
        if epochs.n_new_epochs:
            yield from ((epoch, eeg.info) for epoch in epochs.get_data(epochs.n_new_epochs))
        else:
            time.sleep(0.001)


def main(path: str, name: str, endpoint: str) -> None:
    mne.set_log_level("ERROR")
    model = Model.load(path)
    experts, stimuli = StockExperts(model, torch.device("cpu")), model.stimuli
    contract, (window_ms,) = model.contract, model.contract.windows_ms
    tmin, n_times = -contract.baseline_ms / 1000, contract.n_times(window_ms)
    threads = _fastest_threads(experts, (len(contract.ch_names), n_times))
    mne.filter.resample(np.zeros(100), 1, 4)  # its imports are not timed
    with answering_threads(threads), publishing(endpoint) as publisher:
        for trial, (microvolts, info) in enumerate(_epochs(name, tmin, window_ms / 1000)):
            epoch = mne.EpochsArray(microvolts[None].astype(float) * 1e-6, info, tmin=tmin, baseline=(None, 0))
            scores = experts(epoch.resample(contract.sfreq).get_data(copy=False)[0, :, -n_times:])
            best = (-scores).argsort()[: Settings.top_k]
            top = [Candidate(stimuli.ids[row], stimuli.concepts[row], float(scores[row]), None) for row in best]
            empty: dict[str, Any] = {"marker": None, "tag": None, "experts": {}, "shortlist": [], "flags": []}
            publisher.publish(
                Concepts(trial=trial, onset=0, window_ms=window_ms, final=True, top=top, latency_ms=0, **empty)
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
