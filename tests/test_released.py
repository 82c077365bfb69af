"""Files that earlier releases wrote, from simulated participants, open and answer as they did then.

The programs of their manuals run too.
"""

import importlib
import json
from pathlib import Path

import mne
import numpy as np
import pytest
from live import decoded, invoke

from cogstream.decoder import load
from cogstream.decoder.model import Model
from cogstream.decoder.stimuli import Stimuli
from cogstream.stream.messages import from_json
from cogstream.train import evaluate
from cogstream.train.audit.design import Run, check_design

FOLDER = Path(__file__).parent / "released/0.1.0"
FORMAT_2 = Path(__file__).parent / "released/0.2.0"
OWN_EXPERTS = ["--expert", "own_experts:estimator", "--expert", "own_experts:network"]


def assert_holds(new, old):
    """`new` has all that `old` has. Fields may have been added."""
    if isinstance(old, dict):
        for field in old.keys() - {"run", "seq", "latency_ms"}:
            assert_holds(new[field], old[field])
    elif isinstance(old, list):
        for ours, theirs in zip(new, old, strict=True):
            assert_holds(ours, theirs)
    else:
        assert new == (pytest.approx(old, abs=2e-4) if isinstance(old, float) else old)


def in_order(messages):
    return sorted(messages, key=lambda message: (message["trial"], message.get("window_ms", 10_000)))


@pytest.mark.parametrize("saved_again", [False, True])
@pytest.mark.parametrize("name", ["classes", "live", "paper"])
def test_a_model_answers_a_recording_as_it_did(name, saved_again, tmp_path):
    model = FOLDER / f"{name}.safetensors"
    if saved_again:
        Model.load(model).save(model := tmp_path / "model")
    then = in_order(map(json.loads, (FOLDER / f"{name}.jsonl").read_text().splitlines()))
    now = in_order(decoded(model, FOLDER / "recording.vhdr", "--top-k", 3))
    assert_holds(now, then)


@pytest.mark.parametrize("saved_again", [False, True])
@pytest.mark.parametrize(
    ("name", "recording", "options"),
    [
        ("classes", "classes", []),  # with every kind of expert
        ("attention", "attention", []),
        ("pictures", "pictures", []),
        ("paper", "pictures", []),
        ("people", "sub-02", []),
        ("from", "classes", []),  # its source model had other channels
        ("learned", "classes", []),
        ("own", "classes", OWN_EXPERTS),
    ],
)
def test_a_model_of_format_2_answers_a_recording_as_it_did(name, recording, options, saved_again, tmp_path):
    model = FORMAT_2 / f"{name}.safetensors"
    if saved_again:
        Model.load(model).save(model := tmp_path / "model")
    then = [json.loads(line) for line in (FORMAT_2 / f"{name}.jsonl").read_text().splitlines()]
    assert_holds(decoded(model, FORMAT_2 / f"{recording}_raw.fif", "--top-k", 2, *options), then)


def test_a_saved_result_is_still_read():
    top1 = json.loads((FORMAT_2 / "result.json").read_text())["top1"]["value"]
    assert json.loads(invoke("evaluate", FORMAT_2 / "result.json", "--json"))[-1]["top1"] == top1


def test_the_stimulus_file_opens_whole():
    stimuli, kept = Stimuli.load(FOLDER / "stimuli.safetensors"), Model.load(FOLDER / "live.safetensors").stimuli
    assert (stimuli.ids[16], stimuli.concepts[16], stimuli.sources["text"]) == ("17", "concept 17", "simulated")
    assert all((stimuli.targets[modality] == kept.targets[modality]).all() for modality in ("image", "text"))


def test_its_messages_are_still_read():
    messages = [from_json.decode(line) for line in (FOLDER / "live.jsonl").read_text().splitlines()]
    assert {message.topic for message in messages} == {"concepts", "dropped"}


@pytest.mark.parametrize(
    "path",
    [
        "decoder.load",
        "decoder.model.Model",
        "stream.subscribe",
        "stream.errors.InputError",
        "stream.messages.Concepts",
        "stream.messages.Dropped",
        "stream.pictures.list_pictures",
        "stream.readers.read_recordings",
        "tools.serve",
        "tools.reproduce.plan.ReproductionSettings",
        "tools.reproduce.run.reproduce",
        "train.arrays.stimuli_from_arrays",
        "train.cross_validate",
        "train.evaluate",
        "train.evaluation.results.Evaluation",
        "train.read_epochs",
        "train.fit",
        "train.audit.audit",
        "train.audit.design.Run",
        "train.audit.design.check_design",
        "train.picture_scores.score_pictures",
        "train.targets.embed_pictures",
    ],
)
def test_the_import_paths_of_its_manual_are_real_modules(path):
    module, _, name = f"cogstream.{path}".rpartition(".")
    imported = importlib.import_module(module)
    assert imported.__name__ == module and callable(getattr(imported, name))


def test_the_programs_of_its_manual_run(simulated):
    result = evaluate(str(simulated.model), str(simulated.subject), gallery=str(simulated.gallery), calibrate=2)
    assert result.top1.value > 5 * result.chance and result.simulated

    decoder = load(str(simulated.model), gallery=str(simulated.gallery))
    info = mne.create_info(list(decoder.model.contract.ch_names), 500, "eeg")
    volts = 1e-5 * np.random.default_rng(0).normal(size=(8, 63, 451))
    answers = decoder.decode(mne.EpochsArray(volts, info, tmin=-0.2))
    assert answers.scores.shape == answers.probabilities.shape == (8, len(answers.concepts)) == (8, len(answers.ids))
    assert answers.embeddings["image"].shape == (8, 32) and len(answers.flags) == 8

    planned = ["face"] * 50 + ["house"] * 50
    assert check_design([Run("plan", times=range(100), labels=planned)]).verdict == "confounded"
