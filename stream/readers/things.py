"""THINGS-EEG2 (Gifford et al., 2022) in the forms that people have it.

Both splits number their images from 1, so a test image is `17` and a training image is `train/17`.
"""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cogstream.stream import channels
from cogstream.stream.errors import InputError
from cogstream.stream.markers import parse
from cogstream.stream.readers import columns
from cogstream.stream.readers.arrays import back_to_back, continuous, events_at
from cogstream.stream.readers.pickles import StoredArray, load_dict
from cogstream.stream.signal import Header, Recording
from cogstream.stream.timing.triggers import Triggers

_CAP = """Fp1 F3 F7 FT9 FC5 FC1 C3 T7 TP9 CP5 CP1 Pz P3 P7 O1 Oz O2 P4 P8 TP10 CP6 CP2 Cz C4 T8 FT10 FC6 FC2 F4 F8 Fp2
AF7 AF3 AFz F1 F5 FT7 FC3 FCz C1 C5 TP7 CP3 P1 P5 PO7 PO3 POz PO4 PO8 P6 P2 CPz CP4 TP8 C6 C2 FC4 FT8 F6 F2 AF4 AF8"""
CHANNELS = tuple(_CAP.split())
CATCH = 99999  # the code of a catch trial in the official files
N_TEST_IMAGES = 200
_SOURCE_CATCH = "255"  # and in the runs as the amplifier wrote them
_INTERVAL = 0.2  # seconds from one image to the next

_FORMS = (  # best first
    "raw_eeg_{}*.npy",
    "eeg/*task-{}*_eeg.bdf",
    "preprocessed_eeg_{}*.npy",
    "{}.pt",
    "eeg/*{}*.vhdr",
)


def files_in(folder: Path, split: str) -> list[Path]:
    """The files of one split in a subject's or a session's folder, if it has any."""
    for form in _FORMS:
        pattern = form.format(split)
        files = sorted([*folder.glob(pattern), *folder.glob(f"ses-*/{pattern}")])
        if files := [file for file in files if re.search(f"(?<![a-z]){split}", file.name)]:  # not `pretest`
            return files
    return []


def split_of(path: Path, highest: int) -> str:
    """Which split a file holds, by its name and its `highest` image number."""
    named: set[str] = set(re.findall(r"train|test", path.name.lower()))
    if highest > N_TEST_IMAGES and named != {"test"}:
        return "train"
    if highest > N_TEST_IMAGES:
        raise InputError(f"{path} is named as a test file but shows image {highest}, a training image. Rename it.")
    if len(named) != 1:
        raise InputError(f"Cannot tell if {path} holds training or test images. Put `training` or `test` in its name.")
    return named.pop()


def image_id(number: int, split: str) -> str:
    """The marker of an image, from its `number` within its `split`."""
    return f"train/{number}" if split == "train" else str(number)


def as_source_run(path: Path, session: str | None, recording: Recording) -> Recording:
    """`recording` with THINGS-EEG2's ids, if it is one of the runs as the amplifier wrote them.

    A lab's own study may share their names and their stock cap, so the pace of the images must be theirs too.
    """
    is_named_so = "/ses-" in (session or "") and re.search("train|test", path.name.lower())
    intervals = np.diff([event.time for event in recording.events if parse(event.text).id.isdigit()])
    is_paced_so = len(intervals) > 0 and abs(np.median(intervals) - _INTERVAL) < 0.005
    if not (is_named_so and is_paced_so and set(CHANNELS) == set(recording.header.eeg_names)):
        return recording
    if "test" not in path.name.lower():
        raise InputError(
            f"{path} is a THINGS-EEG2 training run, whose markers hold only the first two digits of each image "
            "number. Put its BIDS _events.tsv beside it, or use raw_eeg_training.npy."
        )
    events = [
        event._replace(text=str(CATCH)) if parse(event.text).id == _SOURCE_CATCH else event
        for event in recording.events
    ]
    return replace(recording, events=events, things=True)


def read_arrays(path: Path, names: str | None) -> Recording:
    """A raw or preprocessed file: the official ones, NICE's and ATM's, or UBP's."""
    content = load_dict(path, lazy=True)
    try:
        ch_names = channels.rename([str(name) for name in content["ch_names"]], names, str(path))
        read = _raw if "raw_eeg_data" in content else _preprocessed
        return replace(read(path, content, ch_names), things=True)
    except KeyError as error:
        raise InputError(f"{path} is not a THINGS-EEG2 file: it has no {error}.") from error


def _array(value: Any) -> StoredArray | NDArray[Any]:
    return value if isinstance(value, StoredArray) else np.asarray(value)


def _raw(path: Path, content: dict[str, Any], ch_names: tuple[str, ...]) -> Recording:
    data = _array(content["raw_eeg_data"])
    if len(data.shape) != 2 or data.shape[0] != len(ch_names) or not channels.is_trigger(ch_names[-1]):
        raise InputError(f"{path} has data of shape {data.shape}, not a row for each channel with `stim` last.")
    header = Header(str(path), ch_names, float(content["sfreq"]), simulated="simulated" in content)
    header = columns.by_label(header, [""] * len(ch_names))
    pulses = [(sample, int(code)) for sample, code in Triggers(header.sfreq).push(data[-1])]
    split = split_of(path, max((number for _, number in pulses if number != CATCH), default=0))
    marks = [(sample, str(number) if number == CATCH else image_id(number, split)) for sample, number in pulses]
    events = events_at(marks, header.sfreq)
    return continuous(header, data.shape[1], lambda start, stop: data[:, start:stop].T, events)


def _preprocessed(path: Path, content: dict[str, Any], ch_names: tuple[str, ...]) -> Recording:
    data = _array(content["eeg" if "eeg" in content else "preprocessed_eeg_data"])
    times = np.asarray(content["times"], float)
    if len(data.shape) != 4 or data.shape[2] != len(ch_names) or not 2 <= data.shape[3] <= len(times):
        raise InputError(f"{path} has data of shape {data.shape}, not (images, repetitions, channels, times).")
    times = times[-data.shape[3] :]  # the 250 Hz files still list the baseline that was cut from their data
    n_images, repetitions = data.shape[:2]
    split = split_of(path, n_images)
    header = Header(
        str(path),
        ch_names,
        round((len(times) - 1) / float(times[-1] - times[0]), 3),
        preprocessed="repetitions" if times[0] < -0.1 else "epochs",  # only the official files keep their baseline
        simulated="simulated" in content,
    )
    order = np.random.default_rng(0).permutation(n_images * repetitions)
    images, showings = np.divmod(order, repetitions)
    labels = [image_id(image + 1, split) for image in images.tolist()]
    recording = back_to_back(
        header, lambda some: data[images[some], showings[some]], labels, float(times[0]), len(times)
    )
    return replace(recording, ordered=False)
