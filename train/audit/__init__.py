"""Would a classifier read the stimulus in these recordings, or only the time at which each trial was recorded?"""

from collections.abc import Iterable, Sequence

import numpy as np

from cogstream.decoder.stimuli import Stimuli
from cogstream.stream.errors import InputError
from cogstream.stream.signal import Recording
from cogstream.train.audit.classifiers import ALL, QUICK, choose
from cogstream.train.audit.controls import run_controls
from cogstream.train.audit.design import check_design
from cogstream.train.audit.result import Audit, Table
from cogstream.train.audit.windows import Sample

__all__ = ["ALL", "QUICK", "Audit", "Table", "audit"]


def audit(
    recordings: Iterable[Recording],
    *,
    events: str | None = None,
    classifiers: Sequence[str] = QUICK,
    stimuli: Stimuli | None = None,
    seed: int = 0,
) -> Audit:
    """Judge the design from the markers, then show on the signal how much time alone tells a classifier.

    `stimuli` gives the pictures' concepts, and the joint classifier's targets. Recordings are read one at a time.
    """
    chosen = choose(classifiers)
    rng = np.random.default_rng(seed)
    sample = Sample(events, stimuli, rng)
    for recording in recordings:
        sample.add(recording)
        del recording  # free its samples before the next is read
    if not any(run.labels for run in sample.runs):
        found = ", ".join(repr(text[:40]) for text, _ in sample.ignored.most_common(8))
        fix = "Name them with --events" + ("." if stimuli is None else ", and give the --stimuli that has their ids.")
        raise InputError(
            f"No marker is a stimulus; there are {found}. {fix}"
            if found
            else "There are no markers. Record the marker stream or the trigger channel with the EEG."
        )
    design = check_design(sample.runs, seed, sample.concepts)
    controls = run_controls(sample, chosen, rng)
    return Audit(design.verdict, design, controls, sample.ignored.total(), sample.simulated)
