from dataclasses import replace

import pytest
from cohort import Relative
from live import invoke
from scripted import as_raw

from cogstream.decoder.model import Model
from cogstream.stream.errors import InputError
from cogstream.train import evaluate, fit

FOLDERS = {"A": "face", "B": "house"}


def of_pictures(person, n_trials, per_folder=12):
    """Markers as `present` sends them: face/01."""
    recording = person.run(n_trials)
    events = [
        event._replace(text=f"{FOLDERS[event.text]}/{k % per_folder:02}") for k, event in enumerate(recording.events)
    ]
    return replace(recording, events=events)


def test_folders_become_classes_and_the_model_remembers_it(tmp_path):
    person = Relative(1, strength=1)
    as_raw(of_pictures(person, 120)).save(file := tmp_path / "run_raw.fif")
    invoke("train", file, "-o", tmp_path / "model", "--classes", "folders", "--no-validate")
    model = Model.load(tmp_path / "model")
    result = evaluate(model, of_pictures(person, 100, per_folder=30))
    assert model.stimuli.ids == ["face", "house"] and result.trials == 100 and result.auc.value > 0.85


def test_pictures_in_folders_are_not_guessed_at():
    recording = of_pictures(Relative(1), 200, per_folder=4)
    with pytest.raises(InputError, match=r'8 pictures in 2 folders, such as face/00.*classes="folders".*`stimuli`'):
        fit(recording)
    assert len(fit(recording, classes="markers", validate=False, allow_confounded=True).stimuli) == 8
    with pytest.raises(InputError, match="either `classes` or"):
        fit(recording, Relative(1).pictures(5)[0], classes="folders")


def test_conditions_with_a_slash_in_their_names_are_classes():
    recording = of_pictures(Relative(1), 80, per_folder=2)
    assert len(fit(recording, validate=False, allow_confounded=True).stimuli) == 4


def test_folders_are_refused_where_the_markers_name_only_one():
    recording = Relative(1).run(60)
    in_one = replace(recording, events=[event._replace(text=f"face/{event.text}") for event in recording.events])
    with pytest.raises(InputError, match="one folder, face"):
        fit(in_one, classes="folders")
