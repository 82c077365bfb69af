"""A long and faulty stream, and a crowd of subscribers. Each step waits for the last, so no trial is stale."""

import json
import os
import urllib.request
from collections import Counter
from contextlib import ExitStack

import numpy as np
import pylsl
import zmq
from live import stream_name
from wire import ANY_PORT, answer, dashboard_here, eventually, status

from cogstream.decoder import load
from cogstream.decoder.pipeline import Pipeline
from cogstream.decoder.runtime.settings import Settings
from cogstream.stream.lsl.listener import Listener
from cogstream.stream.lsl.replay import Amplifier
from cogstream.stream.lsl.search import Wanted
from cogstream.stream.messages import Concepts, Dropped
from cogstream.stream.publisher import publishing
from cogstream.stream.sockets import connect
from cogstream.tools.bench.load import Load
from cogstream.tools.bench.models import random_model
from cogstream.tools.serving import loop

MINUTES = int(os.environ.get("COGSTREAM_TEST_MINUTES", "1"))  # of signal. Give 120 for a real soak


def test_each_minute_of_a_faulty_stream_drops_just_what_its_faults_touch(monkeypatch):
    """In each minute: 300 ms lost, a sample that is NaN, a stall of 400 ms, and a stamp 50 ms early."""
    monkeypatch.setattr(loop, "OVERLOAD_SECONDS", 1e9)
    signal, name, published = Load(60, n_channels=8), stream_name(), []
    amplifier, microvolts = Amplifier(name, signal.header), 1e6 * signal.recording().read(0, 60_000)
    pipeline = Pipeline(load(random_model("live", signal)), Settings())
    server = loop.Server(pipeline, Listener(Wanted(name)), published.append, lambda _: False, {})
    while not (amplifier.markers.have_consumers() and pipeline.cutter.header):
        server.step()
    origin, sent, markers = pylsl.local_clock(), 0, []
    for start in range(0, 60_000 * MINUTES + 2000, 100):
        ms, stamp = start % 60_000, origin + (start + 99) / 1000
        chunk = microvolts[ms : ms + 100].copy()
        if start % 200 == 0 and 1600 <= start < 60_000 * MINUTES:
            markers.append(str(len(markers) % 20 + 1))
            amplifier.markers.push_sample(markers[-1:], origin + start / 1000)
        if ms == 25_000:
            chunk[3] = np.nan
        stamp += (40_400 - ms) / 1000 if 40_000 <= ms < 40_400 else -0.05 * (ms == 50_000)
        if not 10_000 <= ms < 10_300:
            amplifier.eeg.push_chunk(chunk, stamp)
            sent += len(chunk)
        while start % 2000 == 0 and server.listener.aligner.received < sent:
            server.step()
    while pipeline.session.stimuli < len(markers) or pipeline.cutter.next_end:
        server.step()
    list(server.listener.close())
    outcomes = [m for m in published if isinstance(m, Dropped) or (isinstance(m, Concepts) and m.final)]
    assert sorted((m.trial, m.marker) for m in outcomes) == list(enumerate(markers))
    drops = [m for m in outcomes if isinstance(m, Dropped)]
    assert Counter(m.reason for m in drops).keys() == {"gap", "nan"} and len(drops) <= 12 * MINUTES
    for drop in drops:
        assert -1 < (1.6 + drop.trial / 5) % 60 - {"gap": 10, "nan": 25}[drop.reason] < 0.8


def test_a_subscriber_that_never_reads_costs_the_others_and_the_dashboard_no_trial():
    with publishing(ANY_PORT) as publisher, dashboard_here(publisher.endpoint) as url, ExitStack() as stack:
        _stuck, *readers = sockets = [stack.enter_context(connect(zmq.SUB, publisher.endpoint)) for _ in range(10)]

        def state():
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}state") as response:
                return json.load(response)

        for socket in sockets:
            socket.subscribe("")
        eventually(lambda: publisher.publish(status()) and state()["status"] and all(s.poll(0) for s in sockets))
        for trial in range(1200 * MINUTES):
            publisher.publish(answer(trial))
            for socket in readers:
                while (frames := socket.recv_multipart())[0] == b"status":
                    pass
                assert json.loads(frames[1])["trial"] == trial
            if trial % 400 == 399:
                eventually(lambda trial=trial: state()["score"]["trials"] == trial + 1)
