"""Print each trial's outcome.

python subscribe.py tcp://127.0.0.1:5555 [KEYS_DIR]
"""

import sys

from cogstream.stream import subscribe
from cogstream.stream.messages import Concepts, Dropped

endpoint, *keys = sys.argv[1:]
for message in subscribe(endpoint, ["concepts", "dropped"], keys=keys[0] if keys else None):
    if isinstance(message, Concepts) and message.final:
        print(f"trial {message.trial}: {message.top[0].concept!r}, p = {message.top[0].p}", flush=True)
    elif isinstance(message, Dropped):
        print(f"trial {message.trial}: dropped ({message.reason})", flush=True)
