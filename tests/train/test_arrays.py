import logging
import pickle

import numpy as np
import pytest
import torch
from live import invoke
from PIL import Image

from cogstream.decoder import load
from cogstream.decoder.stimuli import Stimuli
from cogstream.stream.errors import InputError
from cogstream.train.arrays import stimuli_from_arrays, unit_length
from cogstream.train.simulation import random_stimuli

FEATURES = np.arange(12, dtype=np.float32).reshape(3, 4)
IDS = ["a", "b", "c"]


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return type(self.path).touch, (self.path,)


@pytest.fixture(scope="module")
def things():
    """Made-up features in the size of THINGS-EEG2's training split."""
    return {m: rows[:16540] for m, rows in random_stimuli(1654, 10, 2, {"image": 24, "text": 24}).targets.items()}


@pytest.mark.parametrize(
    ("place", "save"),
    [
        ("f.npy", lambda path: np.save(path, FEATURES.astype(np.float16))),
        ("f.npy", lambda path: np.save(path, np.asfortranarray(FEATURES[:, None], float))),
        ("f.npy:x", lambda path: np.save(path, {"x": FEATURES, "y": -FEATURES})),
        ("f.npz", lambda path: np.savez(path, FEATURES)),
        ("f.pt", lambda path: torch.save(torch.tensor(FEATURES, requires_grad=True).bfloat16(), path)),
        ("f.pt", lambda path: torch.save(list(torch.tensor(FEATURES)), path)),
        ("f.pt:x", lambda path: torch.save({"y": torch.zeros(2, 2), "x": torch.tensor(FEATURES)}, path)),
        ("f.pt:x", lambda path: torch.save({"x": FEATURES, "y": 1}, path)),
        ("f.pt", lambda path: torch.save({IDS[k]: torch.tensor(FEATURES[k]) for k in (2, 0, 1)}, path)),
    ],
)
def test_each_way_of_saving_gives_the_same_rows(tmp_path, place, save):
    save(tmp_path / place.partition(":")[0])
    np.testing.assert_array_equal(stimuli_from_arrays({"image": tmp_path / place}, IDS).targets["image"], FEATURES)


@pytest.mark.parametrize("name", ["f.npy", "f.pt", "bare.npy"])
def test_a_pickles_code_is_not_run(tmp_path, name):
    content = {"x": Touches(tmp_path / "ran")}
    np.save(tmp_path / "f.npy", content)
    torch.save(content, tmp_path / "f.pt")
    (tmp_path / "bare.npy").write_bytes(pickle.dumps(content))
    with pytest.raises(InputError, match="never run"):
        stimuli_from_arrays({"image": tmp_path / name}, IDS)
    assert not (tmp_path / "ran").exists()


def test_a_row_for_each_concept_is_shared_by_its_pictures(things):
    made = stimuli_from_arrays({"image": things["image"], "text": things["text"][::10]}, "things-train")
    assert (made.ids[0], made.ids[-1], len(set(made.concepts))) == ("train/1", "train/16540", 1654)
    np.testing.assert_array_equal(made.targets["text"][made.rows["train/20"]], things["text"][10])


def test_shuffled_rows_and_shuffled_concepts_are_refused(things):
    rng = np.random.default_rng(0)
    shuffled = {"image": rng.permutation(things["image"])}
    with pytest.raises(InputError, match="no more alike"):
        stimuli_from_arrays(shuffled, "things-train")
    assert len(stimuli_from_arrays(shuffled, "things-train", check=False)) == 16540
    folders_unsorted = rng.permutation(things["text"].reshape(1654, 10, -1)).reshape(16540, -1)
    with pytest.raises(InputError, match="not alike in the text"):
        stimuli_from_arrays({"image": things["image"], "text": folders_unsorted}, "things-train")


def test_real_features_pass_unless_they_are_one_row_off(data, caplog):
    real = Stimuli.load(data / "things-eeg2/test-stimuli.safetensors").targets
    assert unit_length(stimuli_from_arrays(real, "things-test")) == list(real)
    assert "cannot drive the picture generator" in caplog.text
    with pytest.raises(InputError, match="not in the order"):
        stimuli_from_arrays({**real, "text": np.roll(real["text"], 1, axis=0)}, "things-test")


def test_a_folder_gives_the_order_and_its_colours_check_it(tmp_path, caplog):
    colours = np.random.default_rng(0).permutation(np.repeat(np.eye(3, dtype=int) * 200, 10, axis=0))
    for k, colour in enumerate(colours):
        Image.new("RGB", (4, 4), tuple(colour)).save(tmp_path / f"p{k:02}.png")
    caplog.set_level(logging.INFO, "cogstream")
    by_file = {f"C:\\images\\p{k:02}.png": colours[k] for k in reversed(range(30))}
    np.testing.assert_array_equal(stimuli_from_arrays({"image": by_file}, tmp_path).targets["image"], colours)
    assert "agrees with the pictures' colours" in caplog.text
    assert "Make sure" not in caplog.text
    stimuli_from_arrays({"image": colours[::-1]}, tmp_path)
    assert "Make sure of the order" in caplog.text


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (FEATURES.T, "4 rows.*3 stimuli"),
        (np.ones((3, 2, 2)), "Reshape"),
        (FEATURES * np.nan, "NaN"),
        ([["x", "y"]] * 3, "not numbers"),
        ({"a": FEATURES[0]}, "no entry for b"),
        ("missing.pt", "no file"),
    ],
)
def test_mistakes_are_named(features, message):
    with pytest.raises(InputError, match=message):
        stimuli_from_arrays({"image": features}, IDS)


def test_the_command_makes_a_gallery_that_a_model_takes(simulated, tmp_path):
    gallery = Stimuli.load(simulated.gallery)
    torch.save({m: torch.tensor(rows) for m, rows in gallery.targets.items()}, tmp_path / "f.pt")
    lines = [f"{concept};{id_}" for id_, concept in zip(gallery.ids, gallery.concepts, strict=True)]
    (tmp_path / "rows.csv").write_text("\r\n".join(["Concept;ID", *lines]), "utf-8-sig")
    rest = "--rows", tmp_path / "rows.csv", "-o", tmp_path / "g.safetensors"
    with pytest.raises(InputError, match=r"holds .*depth.* Choose one"):
        invoke("stimuli", f"image={tmp_path}/f.pt", *rest)
    out = invoke("stimuli", *(f"{m}={tmp_path}/f.pt:{m}" for m in gallery.targets), *rest)
    assert f"row 19 is 20 ({gallery.concepts[19]})" in out
    made = load(simulated.model, tmp_path / "g.safetensors").gallery
    np.testing.assert_array_equal(made.targets["depth"], gallery.targets["depth"])


def test_ids_keep_their_concepts_as_they_do_from_embed(tmp_path):
    ids = ["cat/1", "animals/cat/2", "dog"]
    (tmp_path / "rows.csv").write_text("\n".join(["id", *ids]))
    for rows in (ids, tmp_path / "rows.csv"):
        assert stimuli_from_arrays({"image": FEATURES}, rows).concepts == ["cat", "cat", "dog"]
    first, tenth, eleventh = stimuli_from_arrays({"image": FEATURES}, ["train/1", "train/10", "train/11"]).concepts
    assert first == tenth != eleventh


@pytest.mark.parametrize("name", ["f.pt", "f.npy", "f.npz"])
def test_a_damaged_file_is_refused_by_name(tmp_path, name):
    torch.save({"x": torch.tensor(FEATURES)}, tmp_path / "f.pt")
    np.save(tmp_path / "f.npy", FEATURES)
    np.savez_compressed(tmp_path / "f.npz", FEATURES)
    whole = (tmp_path / name).read_bytes()
    for content in (b"", b"hello", b"<html>Not found", whole[:-10], whole[:60], whole[:64] + bytes(40) + whole[104:]):
        (tmp_path / name).write_bytes(content)
        with pytest.raises(InputError, match=f"{name} is damaged"):
            stimuli_from_arrays({"image": tmp_path / name}, IDS)
