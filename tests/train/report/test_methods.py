"""The methods paragraph says only what happened."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scripted import Participant, altered

from cogstream.decoder import load
from cogstream.decoder.runtime.settings import Settings
from cogstream.stream.readers import read_recordings
from cogstream.train import cross_validate, fit
from cogstream.train.audit.design import check_design
from cogstream.train.evaluation.evaluate import summarise
from cogstream.train.evaluation.trials import examine
from cogstream.train.report import page
from cogstream.train.report.methods import methods_section

RELEASED = Path(__file__).parents[2] / "released"


def methods_of(model, recording, gallery=None):
    predictions = examine(load(model, gallery), read_recordings(recording), Settings())
    return methods_section(summarise([predictions], check_design(predictions.runs)), [predictions]).paragraphs[0]


@pytest.fixture
def methods_of_folds(monkeypatch):
    def methods(*arguments, **options):
        said = []
        monkeypatch.setattr(page, "write_report", lambda _, *found: said.append(methods_section(*found[:2])))
        cross_validate(*arguments, report="report.html", **options)
        return said[0].paragraphs[0]

    return methods


@pytest.fixture(scope="module")
def classes():
    person = Participant(3)
    return person, fit(person.watch(person.classes(100)), delay_ms=0.1, validate=False)


def test_it_states_the_training_the_test_and_the_auc_whose_p_it_gives(classes):
    person, model = classes
    methods = methods_of(model, person.watch(person.classes(60)))
    for expected in (
        "Simulated EEG",
        "Epochs of 8 channels ran from onset to 700 ms",
        r"shifted by \+0.1 ms",
        "trained on 100 trials from 1 recording",
        "drift where that was steep",
        "tested on 60 other trials",
        r"ROC curve was \d.* is from 1,999 permutations, with the labels rotated within each recording",
    ):
        assert re.search(expected, methods)
    assert not re.search("the expert “|gallery|zero-shot|√2|Dead|learned|earlier model|anew", methods)


def test_it_counts_the_trials_that_were_learned_and_names_a_dead_electrode(classes):
    person, model = classes
    learned = replace(model, training={**model.training, "learned": 300})
    methods = methods_of(learned, altered(person.watch(person.classes(40)), lambda x: x * (np.arange(8) != 2)))
    assert "300 more trials as it ran, 400 in all" in methods and "Pz in 40 trials" in methods


def test_folds_that_started_from_a_model_or_were_filtered_differently_are_said_to(classes, methods_of_folds):
    person, model = classes
    plain, filtered = (person.watch(person.classes(50)) for _ in range(2))
    filtered = replace(filtered, header=replace(filtered.header, name="filtered", highpass=0.5))
    methods = methods_of_folds([plain, filtered], start=model)
    assert "With simulated held out: By their headers, the training recordings had been high-pass" in methods
    assert "and the earlier models" in methods and "alone" not in methods
    assert "widened by √2" in methods


def test_folds_that_share_pictures_are_not_zero_shot(methods_of_folds):
    person = Participant(3)
    stimuli, responses = person.pictures(12)
    methods = methods_of_folds([person.watch(person.showing(responses, 4)) for _ in range(2)], stimuli=stimuli)
    assert "not zero-shot" in methods and "each stimulus against the rest, was 0." in methods


@pytest.mark.parametrize(("name", "said"), [("classes", "ridge regression"), ("paper", "The loss was contrastive")])
def test_a_released_model_is_described_by_what_it_does(name, said):
    methods = methods_of(RELEASED / f"0.1.0/{name}.safetensors", RELEASED / "0.1.0/recording.vhdr")
    assert said in methods and not re.search("low-pass|line noise|Sosulski|adapted|the expert “", methods)


@pytest.mark.parametrize("name", ["classes", "from", "pictures"])
def test_every_built_in_expert_of_format_2_is_described(name):
    recording = RELEASED / f"0.2.0/{'pictures' if name == 'pictures' else 'classes'}_raw.fif"
    assert "the expert “" not in methods_of(RELEASED / f"0.2.0/{name}.safetensors", recording)
