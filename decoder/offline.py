"""A recording's messages: those that `serve` would publish for it."""

import time
from collections.abc import Iterable, Iterator

from msgspec import structs

from cogstream.decoder.answers import Answer, Answerer, dropped
from cogstream.decoder.frontend import Frontend, Ready
from cogstream.stream.messages import Dropped
from cogstream.stream.signal import Recording


def answers(recordings: Iterable[Recording], frontend: Frontend, answerer: Answerer) -> Iterator[Answer | Dropped]:
    """`latency_ms` is the time spent on each answer."""
    for recording in recordings:
        began = time.perf_counter()
        for outcome in frontend.read(recording):
            if isinstance(outcome, Ready):
                answer = answerer.answer(outcome)
                latency = 1000 * (time.perf_counter() - began)
                yield answer._replace(message=structs.replace(answer.message, latency_ms=latency))
            else:
                yield dropped(outcome)
            began = time.perf_counter()
        del recording  # a raw session is gigabytes: let go of it before the next is read
