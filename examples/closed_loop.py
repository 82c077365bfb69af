"""An experiment's frame loop that sends markers and reads their answers without ever blocking. Needs only pylsl.

cogstream serve MODEL --markers answers-cues --lsl-out answers
python closed_loop.py answers 17 4 126
"""

import json
import sys
import time
import uuid

import pylsl

FRAME, FRAMES_PER_TRIAL, PATIENCE = 1 / 60, 12, 5.0
name, *stimuli = sys.argv[1:]

markers = pylsl.StreamOutlet(pylsl.StreamInfo(f"{name}-cues", "Markers", 1, 0, "string", f"{name}-cues"))
print(f"Waiting for `cogstream serve --markers {name}-cues --lsl-out {name}`", file=sys.stderr)
answers = pylsl.StreamInlet(pylsl.resolve_byprop("name", name)[0])
answers.open_stream()
markers.wait_for_consumers(pylsl.FOREVER)

waiting = {}  # by tag: the stimulus, and when it was shown
frame = 0
while stimuli or waiting:
    time.sleep(FRAME)  # draw and flip here
    frame, now = frame + 1, pylsl.local_clock()
    if stimuli and frame % FRAMES_PER_TRIAL == 0:
        stimulus, tag = stimuli.pop(0), uuid.uuid4().hex
        markers.push_sample([f"{stimulus}#{tag}"], now)
        waiting[tag] = stimulus, now

    for (text,) in answers.pull_chunk(timeout=0.0)[0]:
        message = json.loads(text)
        if message["tag"] in waiting and message["topic"] == "dropped":
            print(f"{waiting.pop(message['tag'])[0]}: dropped ({message['reason']})")
        elif message["tag"] in waiting and message["final"]:
            print(f"{waiting.pop(message['tag'])[0]}: {message['top'][0]['concept']!r}")

    for tag in [tag for tag, (_, shown) in waiting.items() if now - shown > PATIENCE]:
        print(f"{waiting.pop(tag)[0]}: no answer, so the server has gone")
