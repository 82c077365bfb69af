"""A photodiode undoes the scatter of software markers, from a file and live."""

import mne
import numpy as np
import pytest
from live import decoded, invoke, stream_name
from scripted import Participant, as_raw
from wire import replay_here, serving_here

from cogstream.decoder.model import Model
from cogstream.stream.errors import InputError
from cogstream.stream.readers import read_recordings


def scattered(source, path):
    """`source` with every marker 20 to 80 ms early or late, and a photodiode that is typed as EEG."""
    (recording,), rng = read_recordings(source), np.random.default_rng(0)
    sfreq, light = recording.header.sfreq, rng.normal(0, 2e-5, recording.n_samples)
    for event in recording.events:
        light[event.sample : event.sample + round(0.1 * sfreq)] -= 2e-3
    info = mne.create_info([*recording.header.ch_names, "Ch99"], sfreq, "eeg")
    raw = mne.io.RawArray(np.vstack((recording.read(0, recording.n_samples).T, light)), info)
    errors = rng.uniform(0.02, 0.08, len(recording.events)) * rng.choice([-1, 1], len(recording.events))
    times = np.array([event.sample for event in recording.events]) / sfreq + errors
    raw.set_annotations(mne.Annotations(times, 0, [event.text for event in recording.events]))
    folder = path / (recording.session or "")
    folder.mkdir(parents=True, exist_ok=True)
    raw.save(folder / f"{source.stem}_raw.fif", fmt="double")
    return folder / f"{source.stem}_raw.fif"


def finals(answers):
    return [(each["marker"], [round(top["score"], 3) for top in each["top"]]) for each in answers if each.get("final")]


def test_onsets_give_back_the_clean_files_answers(simulated, tmp_path):
    file, gallery, name = scattered(simulated.test, tmp_path), ("--gallery", simulated.gallery), stream_name()
    clean = finals(decoded(simulated.model, simulated.test, *gallery))
    assert len(clean) == 60
    assert finals(decoded(simulated.model, file, *gallery, "--onsets", "Ch99")) == clean
    assert finals(decoded(simulated.model, file, *gallery)) != clean
    with serving_here(simulated.model, name, gallery=simulated.gallery, onsets="Ch99") as inbox:
        replay_here(*read_recordings(file), name, speed=20)
        live = inbox.until_outcomes(60)
    assert [answer.marker for answer in live] == [marker for marker, _ in clean]
    scores = [[top.score for top in answer.top] for answer in live]
    np.testing.assert_allclose(scores, [scores for _, scores in clean], atol=2e-3)


def test_a_model_remembers_its_onset_channel_and_never_reads_it(tmp_path):
    person, model = Participant(2), tmp_path / "model.safetensors"
    training, test = (tmp_path / f"{name}_raw.fif" for name in ("training", "test"))
    as_raw(person.watch(person.classes(60))).save(training, fmt="double")
    as_raw(person.watch(person.classes(20))).save(test, fmt="double")
    invoke("train", scattered(training, tmp_path / "scattered"), "-o", model, "--onsets", "Ch99")
    assert "Ch99" not in Model.load(model).contract.ch_names
    with pytest.raises(InputError, match="no channel Ch99"):
        decoded(model, test)
    remembered = finals(decoded(model, scattered(test, tmp_path / "scattered")))
    assert len(remembered) == 20 and remembered == finals(decoded(model, test, "--onsets", ""))
