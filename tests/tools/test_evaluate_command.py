import json

import msgspec
import pytest
from live import invoke
from scripted import Participant, as_raw

from cogstream.stream.errors import InputError
from cogstream.train.evaluation.results import ANY_EXPERT, FUSED, CrossValidation, Evaluation
from cogstream.train.report import summary

RELEASED = (
    "top1", "top5", "auc", "balanced_accuracy", "chance", "trials", "gallery", "unscored", "unfamiliar", "seen_stimuli",
    "preset", "verdict", "simulated", "subject", "things", "accuracy", "calibration", "pictures",
)  # fmt: skip


@pytest.fixture(scope="module")
def printed(simulated):
    """What `evaluate --json` prints for the simulated participant."""
    return invoke("evaluate", simulated.model, simulated.subject, "--gallery", simulated.gallery, "--json")


def test_there_is_a_row_for_each_window_number_of_repetitions_and_expert(simulated, printed):
    rows = {(row["window_ms"], row["repetitions"], row["expert"]): row for row in json.loads(printed)["accuracy"]}
    assert (len(rows), rows[700, 1, FUSED]["n"], rows[700, 2, FUSED]["n"]) == (2 * 3 * 5, 60, 20)
    assert rows[700, 1, ANY_EXPERT]["top1"]["value"] >= rows[700, 1, "image"]["top1"]["value"]


def test_the_result_comes_first_and_fits_a_screen_unless_details_are_asked_for(simulated):
    command = "evaluate", simulated.model, simulated.subject, "--gallery", simulated.gallery
    lines = invoke(*command).splitlines()
    assert lines[0].startswith("Single trials (simulated participant): top-1")
    assert lines[1].startswith("All 3 repetitions")
    assert sum(1 + len(line.rstrip()) // 80 for line in lines) <= 24
    assert "shortlist" not in "".join(lines) and "shortlist" in invoke(*command, "--details")


def test_saved_results_are_averaged_as_any_shell_or_release_wrote_them(printed, tmp_path):
    for encoding in ("utf-16", "utf-8-sig"):
        (tmp_path / f"{encoding}.json").write_text(printed + "\r\n", encoding)
    (tmp_path / "0.1.0.json").write_text(json.dumps({key: json.loads(printed)[key] for key in RELEASED}))
    files = list(tmp_path.iterdir())
    assert "over 3 results" in invoke("evaluate", *files, "--report", tmp_path / "all.html")
    assert "utf-16.json" in (tmp_path / "all.html").read_text("utf-8")
    first = json.loads(invoke("evaluate", *files, "--json"))[0]
    assert first["top1"] == pytest.approx(json.loads(printed)["accuracy"][0]["top1"]["value"])
    (tmp_path / "cut.json").write_bytes(printed.encode("utf-16")[:101])
    with pytest.raises(InputError, match=r"cut\.json is not the output"):
        invoke("evaluate", *files, tmp_path / "cut.json")


def test_table_2_stands_beside_real_things_results_only(printed):
    result = msgspec.json.decode(printed, type=Evaluation)
    assert not any("Table 2" in table.title for table in summary.tables(result))
    real = [msgspec.structs.replace(result, things=True, subject=subject) for subject in ("sub-08", "sub-01")]
    assert {row[0]: row[2] for row in summary.tables(real[0])[-1].rows}["image"] == "50.5 / 74.0"
    assert {row[0]: row[2] for row in summary.spread_tables(real)[-1].rows}["image"] == "40.5 / 67.2"


def test_cross_validation_takes_the_options_of_train(tmp_path):
    person = Participant(3)
    for name in ("sub-01", "sub-02"):
        script = [(f"{class_}/{k % 5}", response) for k, (class_, response) in enumerate(person.classes(60))]
        as_raw(person.watch(script)).save(tmp_path / f"{name}_raw.fif")
    files, table = sorted(tmp_path.iterdir()), tmp_path / "trials.tsv"
    options = "--classes", "folders", "--picks", "Pz,O1,O2", "--window", 500
    text = invoke("evaluate", "--cv", "subject", *files, *options, "--json", "--trials", table)
    result = msgspec.json.decode(text, type=CrossValidation)
    assert ([fold.name for fold in result.folds], result.gallery) == (["sub-01", "sub-02"], 2)
    assert result.mean.p < 0.01 and result.row().window_ms == 500
    with pytest.raises(InputError, match="T9"):
        invoke("evaluate", "--cv", "subject", *files, "--picks", "Pz,T9")
    assert len(table.read_text().splitlines()) == 1 + 120


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("run.fif", "Name a model and then the recordings"),
        ("model.safetensors run.fif --cv run", "Leave out model.safetensors"),
        ("a.fif b.fif --cv run --gallery g", "--gallery is for a model file"),
        ("model run.fif --preset paper", "--preset trains"),
        ("model run.fif --window 500", "--window trains"),
        ("model run.fif --from m", "--from trains"),
        ("a.fif b.fif --cv run --steps 2", "--steps is for a model file"),
        ("a.json b.json --trials t.tsv", "--trials needs recordings"),
        ("a.json b.json --report .", "is a folder"),
        ("model run.fif --report .", "is a folder"),
        ("model . --trials .", "is a folder"),
    ],
)
def test_an_option_that_cannot_apply_is_refused(arguments, cause):
    with pytest.raises(InputError, match=cause):
        invoke("evaluate", *arguments.split())
