from collections import Counter

import numpy as np
import pytest
from designs import as_runs
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from cogstream.stream.errors import InputError
from cogstream.stream.markers import StimulusFilter
from cogstream.stream.pictures import CATCH, SequenceDesign, list_pictures, open_picture, schedule
from cogstream.train.audit.design import check_design


def make(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return folder


def named(folder):
    return [(picture.id, picture.concept) for picture in list_pictures(folder)]


def test_own_pictures_are_named_by_their_paths(tmp_path):
    make(tmp_path, "sea_life/cod.v2.JPG", "sea_life/.hidden.jpg", ".git/x.png", "cafe\u0301.png", "notes.txt")
    (tmp_path / "sea_life/loop").symlink_to(tmp_path)
    assert named(tmp_path) == [("café", "café"), ("sea_life/cod.v2", "sea_life")]


def test_things_splits_are_numbered_apart_from_any_folder(tmp_path, monkeypatch):
    make(tmp_path / "test_images", "00001_aircraft_carrier/z.jpg", "00002_antelope/a.jpg")
    make(tmp_path / "training_images", "00001_aardvark/02s.jpg", "00001_aardvark/01b.jpg", "00002_abacus/01b.jpg")
    test = [("1", "aircraft carrier"), ("2", "antelope")]
    train = [("train/1", "aardvark"), ("train/2", "aardvark"), ("train/3", "abacus")]
    assert named(tmp_path) == test + train and named(tmp_path / "test_images") == test
    monkeypatch.chdir(tmp_path / "training_images")
    assert named(".") == train and list_pictures(".")[0].path.name == "01b.jpg"


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["00001_a/1.jpg", "00003_c/1.jpg"], "where folder 00002 should"),
        (["00001_a/1.jpg", "00001_a/1 copy.jpg", "00002_b/1.jpg", "00003_c/1.jpg"], "00001_a holds 2 pictures"),
    ],
)
def test_a_things_split_with_shifted_numbers_is_refused(tmp_path, names, message):
    with pytest.raises(InputError, match=message):
        list_pictures(make(tmp_path / "test_images", *names))


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["7.png", "007.png"], "same marker"),
        (["cat.png", "cat.jpg"], "same marker"),
        (["cat#1.png"], "starts a tag"),
        (["0.png", "1.png"], "not taken for a stimulus"),
        (["button/red.png"], "not taken for a stimulus"),
        (["notes.txt"], "holds no pictures"),
    ],
)
def test_pictures_that_no_marker_could_announce_are_refused(tmp_path, names, message):
    with pytest.raises(InputError, match=message):
        list_pictures(make(tmp_path, *names))


@pytest.mark.parametrize(
    "text",
    [
        'file,id,concept\npets/0.png,17,"cat, tabby"\n',
        "\ufeffMy study;;\r\n\r\nConcept; ID ;File;\r\ncat, tabby; 17 ;.\\pets\\0.png;\r\n;;;\r\n",
        "file\tnote\tid\tconcept\npets/0.png\t\t17\tcat, tabby",
    ],
)
def test_a_table_overrides_names(tmp_path, text):
    (make(tmp_path, "pets/0.png", "pets/rex.png") / "Stimuli.csv").write_bytes(text.encode())
    assert named(tmp_path) == [("17", "cat, tabby"), ("pets/rex", "pets")]


def test_an_ignored_id_that_the_table_chose_is_kept_with_a_warning(tmp_path, monkeypatch):
    warnings = []
    monkeypatch.setattr("cogstream.stream.pictures.log.warning", lambda *args: warnings.append(args))
    (make(tmp_path, "a.png") / "stimuli.csv").write_text("file,id\na.png,0")
    assert named(tmp_path) == [("0", "a")] and "--events" in warnings[0][0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a.png,1,cat", "needs a header row"),
        (b"file,id\nc.png,1", "line 2: there is no picture 'c.png'"),
        (b"file,id\na.png,1\na.png,2", "line 3: 'a.png' is listed twice"),
        (b"file,id\na.png,1\nb.png,1.0", "same marker"),
        (b"file,concept\na.png,cat, tabby", "line 2: the row has more cells"),
        (b'file,concept\na.png,"cat\nb.png,dog', "quotation marks"),
        (b"file,concept\na.png,caf\xe9", "not UTF-8"),
    ],
)
def test_a_faulty_table_is_refused(tmp_path, content, message):
    (make(tmp_path, "a.png", "b.png") / "stimuli.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        list_pictures(tmp_path)


def test_pictures_open_as_a_viewer_shows_them(tmp_path):
    turned = Image.Exif()
    turned[0x0112] = 6
    Image.new("RGB", (8, 4)).save(tmp_path / "turned.jpg", exif=turned)
    Image.new("RGBA", (2, 2), (255, 0, 0, 0)).save(tmp_path / "clear.png")
    Image.new("P", (2, 2)).save(tmp_path / "clear.gif", transparency=0)
    Image.fromarray(np.full((2, 2), 257 * 100, np.uint16)).save(tmp_path / "deep.png")
    assert open_picture(tmp_path / "turned.jpg").size == (4, 8)
    for name, level in {"clear.png": 128, "clear.gif": 128, "deep.png": 100}.items():
        assert open_picture(tmp_path / name).getpixel((0, 0)) == (level,) * 3


def test_a_broken_picture_is_named(tmp_path):
    Image.linear_gradient("L").save(path := tmp_path / "cut.jpg")
    path.write_bytes(path.read_bytes()[:600])
    with pytest.raises(InputError, match=r"Cannot open the picture .*cut\.jpg"):
        open_picture(path)


def stimuli(bursts):
    return [marker for burst in bursts for marker in burst.markers if StimulusFilter()(marker)]


@settings(max_examples=30)
@given(st.integers(1, 50), st.integers(1, 5), st.integers(2, 25), st.floats(0, 1), st.integers(0, 4), st.integers())
def test_every_picture_comes_as_often_as_asked_in_full_sequences(n, repetitions, length, catch, every, seed):
    ids = [f"p{number}" for number in range(n)]
    bursts = schedule(ids, SequenceDesign(repetitions, length, catch, every), seed)
    assert Counter(stimuli(bursts)) == dict.fromkeys(ids, repetitions)
    assert all(len(burst.markers) == length for burst in bursts[:-1])
    assert all(burst.markers.count(CATCH) <= 1 for burst in bursts)
    breaks = [number for number, burst in enumerate(bursts, 1) if burst.break_after]
    assert breaks == (list(range(every, len(bursts), every)) if every else [])


def test_catch_trials_come_at_their_rate_and_anywhere():
    bursts = schedule(["a"], SequenceDesign(repetitions=40_000), seed=0)
    places = [burst.markers.index(CATCH) for burst in bursts if CATCH in burst.markers]
    assert len(places) / len(bursts) == pytest.approx(0.12, abs=0.02)
    assert set(places) == set(range(20))


def test_the_order_is_new_for_each_run():
    ids = list(map(str, range(1, 51)))
    assert stimuli(schedule(ids, SequenceDesign())) != stimuli(schedule(ids, SequenceDesign()))


@pytest.mark.parametrize(("concepts", "pictures", "repetitions"), [(2, 1, 60), (10, 5, 4), (100, 1, 4)])
def test_the_audit_finds_the_design_sound(concepts, pictures, repetitions):
    ids = [f"c{concept}/{picture}" for concept in range(concepts) for picture in range(pictures)]
    runs = [stimuli(schedule(ids, SequenceDesign(repetitions), seed)) for seed in range(3)]
    assert check_design(as_runs(runs)).verdict == "sound"
    assert check_design(as_runs([runs[0]] * 3)).verdict == ("confounded" if repetitions < 10 else "sound")


def test_an_endless_run_is_refused():
    with pytest.raises(InputError, match="fewer"):
        schedule(["a", "b"], SequenceDesign(repetitions=10**12))
