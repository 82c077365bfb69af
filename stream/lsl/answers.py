"""Answers, drops and decisions as JSON on an LSL stream, for LabRecorder and closed-loop experiments."""

from cogstream.stream.errors import InputError
from cogstream.stream.lsl import library
from cogstream.stream.messages import Concepts, Decision, Dropped, Message, to_json
from cogstream.stream.readers.sources import ANSWERS_TYPE


class AnswerOutlet:
    """One string channel. A sample is the JSON object that ZeroMQ carries, stamped when it is sent."""

    def __init__(self, name: str) -> None:
        if not name:
            raise InputError("The LSL stream for answers needs a name, such as cogstream-answers.")
        lsl = library()
        # The source id is the same at each start, so that an inlet finds a restarted server by itself.
        info = lsl.StreamInfo(name, ANSWERS_TYPE, 1, lsl.IRREGULAR_RATE, lsl.cf_string, f"{ANSWERS_TYPE}:{name}")
        self._outlet = lsl.StreamOutlet(info)

    def send(self, message: Message) -> None:
        """Send `message` if it is an answer, a drop or a decision. Never blocks."""
        if isinstance(message, Concepts | Dropped | Decision):
            self._outlet.push_sample([to_json(message).decode()])
