"""Would a classifier read the stimulus in these recordings, or only the time at which each trial was recorded?"""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from cogstream.decoder.stimuli import Labelling, Stimuli, as_stimuli
from cogstream.stream.errors import InputError
from cogstream.stream.readers import Given, read_recordings
from cogstream.stream.timing.trials import why_no_trials
from cogstream.train.audit.classifiers import ALL, QUICK, Classifier, NetworkSettings, choose
from cogstream.train.audit.controls import Sample, run_controls
from cogstream.train.audit.design import check_design
from cogstream.train.audit.result import Audit

__all__ = ["ALL", "QUICK", "Audit", "Sample", "audit", "audit_sample"]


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

    Parameters
    ----------
    recordings : path, mne.io.Raw, mne.Epochs, or a list of them
        In the order in which they were made. They are read one at a time.
    events : str, optional
        A regular expression for the markers that are stimuli.
    classifiers : str or list of str
        `quick`, `all`, or some of lstm, knn, svm, mlp, cnn, eegnet, syncnet, eegchannelnet and joint.
    stimuli : path or Stimuli, optional
        Gives the pictures' concepts. Markers that are not among its ids are ignored.
    classes : {"markers", "folders", "attention"}
        What a trial's label is, as in `fit`.
    images : path, optional
        The folder of the pictures, for the joint classifier's image encoder.
    image_encoder : str, optional
        The pretrained timm network that it fine-tunes, by name or folder.
    seed : int
        The same seed repeats the result.
    device : str, optional
        Where the networks train: cpu, cuda, cuda:N or mps.

    Returns
    -------
    Audit
        With the fields of `audit --json`.
    """
    stimuli = None if stimuli is None else as_stimuli(stimuli, "stimuli")
    chosen = choose(classifiers, NetworkSettings(device, stimuli, images, image_encoder))
    sample = Sample(events, stimuli, classes, seed)
    for recording in read_recordings(recordings, events=events):
        sample.add(recording)
        del recording  # free its samples before the next is read
    if not any(run.labels for run in sample.runs):
        why = why_no_trials(Counter(), sample.ignored)
        raise InputError(f"{why} Give the --stimuli that has their ids." if stimuli and sample.ignored else why)
    return audit_sample(sample, chosen, seed)


def audit_sample(sample: Sample, classifiers: dict[str, Classifier], seed: int = 0) -> Audit:
    """The audit of the recordings that have been added to `sample`, with `classifiers` from `choose`."""
    design = check_design(sample.runs, seed, sample.concepts)
    return Audit(design.verdict, design, run_controls(sample, classifiers), sample.ignored.total(), sample.simulated)
