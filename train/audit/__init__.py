"""Would a classifier read the stimulus in these recordings, or only the time at which each trial was recorded?"""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from cogstream.decoder.stimuli import Labelling, Stimuli, as_stimuli
from cogstream.stream.errors import InputError
from cogstream.stream.readers import Given, read_recordings
from cogstream.stream.timing.trials import why_no_trials
from cogstream.train.audit.classifiers import ALL, QUICK, NetworkSettings, choose
from cogstream.train.audit.controls import run_controls
from cogstream.train.audit.design import check_design
from cogstream.train.audit.result import Audit, Table
from cogstream.train.audit.windows import Sample

__all__ = ["ALL", "QUICK", "Audit", "Table", "audit"]


def audit(
    recordings: Given | Iterable[Given],
    *,
    events: str | None = None,
    classifiers: str | Sequence[str] = QUICK,
    stimuli: str | Path | Stimuli | None = None,
    classes: Labelling = "markers",
    images: str | Path | None = None,
    image_encoder: str | None = None,
    seed: int = 0,
    device: str | None = None,
) -> Audit:
    """Judge the design from the markers, then show on the signal how much time alone tells a classifier.

    `recordings` are paths, `mne.io.Raw`s or `mne.Epochs`, and are read one at a time. `stimuli` gives the pictures'
    concepts, and `classes` says what a trial's label is, as in `fit`. The joint classifier trains `image_encoder` on
    the pictures in `images`, or else a layer on `stimuli`.
    """
    stimuli = None if stimuli is None else as_stimuli(stimuli, "stimuli")
    chosen = choose(classifiers, NetworkSettings(device, stimuli, images, image_encoder))
    rng = np.random.default_rng(seed)
    sample = Sample(events, stimuli, classes, rng)
    for recording in read_recordings(recordings, events=events):
        sample.add(recording)
        del recording  # free its samples before the next is read
    if not any(run.labels for run in sample.runs):
        why = why_no_trials(Counter(), sample.ignored)
        raise InputError(f"{why} Give the --stimuli that has their ids." if stimuli and sample.ignored else why)
    design = check_design(sample.runs, seed, sample.concepts)
    controls = run_controls(sample, chosen, rng)
    return Audit(design.verdict, design, controls, sample.ignored.total(), sample.simulated)
