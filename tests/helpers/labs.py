"""One made-up session, and writers that wrap it as labs' software does."""

import re
import struct
from pathlib import Path

import mne
import numpy as np

from cogstream.stream.markers import StimulusFilter
from cogstream.stream.readers import read_recordings

SFREQ = 100
NAMES = ["Fz", "Cz", "Pz", "Oz"]
N_SAMPLES = 30 * SFREQ
TIMES = np.arange(N_SAMPLES) / SFREQ
MICROVOLTS = np.random.default_rng(0).normal(0, 10, (N_SAMPLES, len(NAMES)))
TRIALS = [(150 + 130 * k + k % 7, code) for k, code in enumerate("123132312321213123231")]
BOOT = 900.0  # the LSL clock at the first sample


def read(given, **options):
    (recording,) = read_recordings(given, **options)
    return recording


def run_example(words):
    """Run the one program in the manual that has these `words`."""
    manual = "".join(page.read_text("utf-8") for page in (Path(__file__).parents[2] / "docs").glob("*.md"))
    (program,) = [code for code in re.findall(r"```python\n(.*?)```", manual, re.DOTALL) if words in code]
    exec(program, {})


def trials(recording, events=None):
    """The sample and the id of each stimulus that has its sample."""
    is_stimulus = StimulusFilter(events)
    return [(e.sample, marker.id) for e in recording.events if not e.problem and (marker := is_stimulus(e.text))]


def microvolts(recording):
    picks = [recording.header.ch_names.index(name) for name in NAMES]
    return recording.read(0, recording.n_samples)[:, picks] * 1e6


def line(width=3):
    values = np.zeros(N_SAMPLES, int)
    for sample, code in TRIALS:
        values[sample : sample + width] = int(code)
    return values


def as_raw(extra=None, kind="stim", annotated=False):
    extra = extra or {}
    info = mne.create_info([*NAMES, *extra], SFREQ, ["eeg"] * len(NAMES) + [kind] * len(extra))
    raw = mne.io.RawArray(np.vstack([MICROVOLTS.T * 1e-6, *extra.values()]), info)
    for sample, code in TRIALS if annotated else []:
        raw.annotations.append(sample / SFREQ, 0, code)
    return raw


def write_brainvision(path, marks=(), extra=None, comment=""):
    """`marks` are (type, description, sample). Every channel is in µV."""
    extra = extra or {}
    path.parent.mkdir(parents=True, exist_ok=True)
    np.column_stack([MICROVOLTS, *extra.values()]).astype("<f4").tofile(path.with_suffix(".eeg"))
    markers = [f"Mk{k}={kind},{text},{sample + 1},1,0" for k, (kind, text, sample) in enumerate(marks, 1)]
    opening = "Brain Vision Data Exchange Marker File, Version 1.0\n[Marker Infos]"
    path.with_suffix(".vmrk").write_text("\n".join([opening, *markers]), "utf-8")
    listed = "\n".join(f"Ch{k}={name},,1,µV" for k, name in enumerate([*NAMES, *extra], 1))
    path.write_text(
        "Brain Vision Data Exchange Header File Version 1.0\n[Common Infos]\nCodepage=UTF-8\n"
        f"DataFile={path.stem}.eeg\nMarkerFile={path.stem}.vmrk\nDataFormat=BINARY\nDataOrientation=MULTIPLEXED\n"
        f"NumberOfChannels={len(NAMES) + len(extra)}\nSamplingInterval={1e6 / SFREQ}\n"
        f"[Binary Infos]\nBinaryFormat=IEEE_FLOAT_32\n[Channel Infos]\n{listed}\n[Comment]\n{comment}\n",
        "utf-8",
    )
    return path


def stream_xml(name, kind, sfreq, form, labels, host="lab", channel="<label>{}</label>"):
    listed = "".join(f"<channel>{channel.format(label)}</channel>" for label in labels)
    return (
        f"<info><name>{name}</name><type>{kind}</type><channel_count>{len(labels)}</channel_count>"
        f"<nominal_srate>{sfreq}</nominal_srate><channel_format>{form}</channel_format><hostname>{host}</hostname>"
        f"<desc><channels>{listed}</channels></desc></info>"
    )


def amplifier(extra=None, part=slice(None), stamps=BOOT + TIMES, name="amp", kind="EEG", **described):
    """A stream for `write_xdf`: its XML, rows and stamps."""
    extra = extra or {}
    rows = np.column_stack([MICROVOLTS, *extra.values()])
    return stream_xml(name, kind, SFREQ, "double64", [*NAMES, *extra], **described), rows[part], stamps[part]


def task(part=slice(None), stamps=BOOT + TIMES):
    rows = [[code] for _, code in TRIALS[part]]
    return stream_xml("task", "Markers", 0, "string", [""]), rows, stamps[[sample for sample, _ in TRIALS[part]]]


def write_xdf(path, *streams, footers=True):
    """The streams' samples come in chunks of 50, the first stream's last."""

    def chunk(tag, number, content):
        return struct.pack("<BIHI", 4, len(content) + 6, tag, number) + content

    def sample(row, stamp):
        if isinstance(row[0], str):
            return struct.pack("<Bd", 8, stamp) + b"".join(bytes([1, len(text)]) + text.encode() for text in row)
        return struct.pack(f"<Bd{len(row)}d", 8, stamp, *row)

    chunks = [chunk(2, number, xml.encode()) for number, (xml, _, _) in enumerate(streams)]
    for number, (_, rows, stamps) in reversed(list(enumerate(streams))):
        samples = list(map(sample, rows, stamps))
        for start in range(0, len(samples), 50):
            some = samples[start : start + 50]
            chunks.append(chunk(3, number, bytes([1, len(some)]) + b"".join(some)))
    if footers:
        chunks += [chunk(6, number, b"<info><writer>test</writer></info>") for number in range(len(streams))]
    path.write_bytes(b"XDF:" + b"".join(chunks))
    return path
