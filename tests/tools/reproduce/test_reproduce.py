import json
import os
import pickle
import re
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from unittest.mock import Mock

import msgspec
import psutil
import pytest
from live import invoke

from cogstream.decoder.stimuli import Stimuli
from cogstream.stream.errors import InputError
from cogstream.tools.reproduce import jobs, run
from cogstream.tools.reproduce.plan import ReproductionSettings, make_plan
from cogstream.tools.reproduce.run import reproduce
from cogstream.tools.reproduce.tables import make_tables
from cogstream.train import simulation
from cogstream.train.evaluation.results import Evaluation
from cogstream.train.picture_scores import PAPER

SETTINGS = ReproductionSettings(epochs=1, device="cpu")


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """Two tiny subjects, with their features beside them."""
    folder = tmp_path_factory.mktemp("things")
    simulation.random_stimuli(26, 2, 2, {"image": 16}).save(folder / "shown.safetensors")
    sizes = "--test-images", 6, "--repetitions", 1, "--test-repetitions", 2, "--sfreq", 250, "--strength", 4
    invoke("simulate", folder / "data", "--subjects", 2, "--stimuli", folder / "shown.safetensors", *sizes)
    return folder / "data"


@pytest.fixture
def copy(dataset, tmp_path):
    return shutil.copytree(dataset, tmp_path / "data")


@pytest.fixture
def in_process(monkeypatch):
    """Jobs that spare the imports of a new process."""

    def run_jobs(work, logs, settings):
        for name, job in work.items():
            yield name, job(settings.device)

    monkeypatch.setattr(jobs, "run_jobs", run_jobs)


def test_stopped_and_resumed_it_keeps_what_was_finished_and_only_for_the_same_data(
    dataset, tmp_path, in_process, monkeypatch
):
    out = tmp_path / "out"
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(run, "evaluate", Mock(side_effect=KeyboardInterrupt))
        reproduce(dataset, out, SETTINGS)
    written = (out / "sub-01/paper.safetensors").stat().st_mtime_ns
    assert "sub-02" in invoke("reproduce", dataset, "-o", out, "--epochs", 1, "--device", "cpu")
    assert (out / "sub-01/paper.safetensors").stat().st_mtime_ns == written
    summary, top1, _ = reproduce(dataset, out, SETTINGS).tables
    assert f"| {' | '.join(top1.rows[0])} |" in (out / "tables.md").read_text("utf-8")
    assert "simulated" in summary.title and "over 2 repetitions" in summary.caption
    assert top1.columns == ("method", "sub-01", "sub-02", "mean")
    assert top1.rows[1] == ("  published", "30.5", "30.5", "30.5")
    result = json.loads((out / "sub-02/live.json").read_bytes())
    assert top1.rows[-1][2] == f"{100 * result['accuracy'][-1]['top1']['value']:.1f}"
    assert len({(out / f"sub-0{k}/live.json").read_text().replace(f"sub-0{k}", "") for k in (1, 2)}) == 2

    rows = {row[0]: row[1:] for row in summary.rows}
    assert rows["chance"][:2] == ("0.5 / 2.5", "16.7") and rows["ATM (Li et al., 2024)"][0] == "26.1 / 58.1"
    assert "33.3 / 60.6" in summary.caption

    moved = shutil.copytree(dataset, tmp_path / "moved")
    assert reproduce(moved, out, SETTINGS).tables[0] == summary
    file = moved / "sub-02/ses-01/raw_eeg_test.npy"
    stat, content = file.stat(), bytearray(file.read_bytes())
    content[len(content) // 3] ^= 1
    file.write_bytes(content)
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    with pytest.raises(InputError, match="results of sub-02 with data"):
        reproduce(moved, out, SETTINGS)
    with pytest.raises(InputError, match="seed = 0, and now it is 1"):
        reproduce(dataset, out, replace(SETTINGS, seed=1))

    plan = replace(make_plan(dataset, out, SETTINGS), no_pictures=None)
    for number in (1, 2):
        plan.file(f"sub-0{number}", "paper", "-pictures.json").write_text(json.dumps(dict.fromkeys(PAPER, number / 10)))
    real = msgspec.structs.replace(msgspec.convert(result, Evaluation), simulated=False, things=True)
    for path in [*out.glob("*/paper.json"), *out.glob("*/live.json")]:
        path.write_bytes(msgspec.json.encode(real))
    table_3 = make_tables(plan)[-1]
    assert table_3.title == "Table 3: the generated pictures"
    assert (table_3.rows[0][:4], table_3.rows[-1][1:3]) == (
        ("published", "sub-08", "0.150", "0.347"),
        ("mean of 2", "0.150"),
    )


def test_a_job_that_fails_or_crashes_ends_no_other(tmp_path):
    crash = partial(os.execlp, "false")
    work = {"crashes": crash, "fails": int, "works": partial(print, "on")}
    outcomes = dict(jobs.run_jobs(work, tmp_path, SETTINGS))
    assert "ended" in outcomes["crashes"]
    assert outcomes["fails"].startswith("ValueError: invalid literal")
    assert outcomes["works"] is None
    assert (tmp_path / "works.log").read_text().startswith("on cpu\n")


@pytest.mark.skipif(sys.platform == "win32", reason="the stand-in for sbatch is a shell script")
@pytest.mark.parametrize(
    ("limit", "minutes"),
    [(None, 480), ("90", 90), ("90:30", 91), ("2:00:00", 120), ("1-12", 2160), ("1-0:30", 1470), ("", None)],
)
def test_slurm_and_submitit_get_the_same_time_limit_and_a_job_can_be_requeued(tmp_path, monkeypatch, limit, minutes):
    for command, output in {"srun": "", "squeue": "8", "sbatch": "Submitted batch job 7"}.items():
        (tmp_path / command).write_text(f"#!/bin/sh\necho {output}")
        (tmp_path / command).chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(jobs, "POLL_SECONDS", 0)
    settings = replace(SETTINGS, slurm=True, sbatch={} if limit is None else {"time": limit})
    assert "job 7 ended early" in dict(jobs.run_jobs({"job": print}, tmp_path, settings))["job"]
    script = (tmp_path / "slurm/7_submission.sh").read_text()
    submitted = pickle.loads((tmp_path / "slurm/7_submitted.pkl").read_bytes())
    assert re.findall(r"--time=(.*)", script) == ([str(minutes)] if minutes else [])
    assert submitted._timeout_min == minutes
    assert submitted.function.checkpoint(*submitted.args).function == submitted.function


def test_a_job_never_writes_to_the_streams_of_a_console(tmp_path, monkeypatch):
    """On Windows they write through a handle that redirecting the descriptors has closed."""
    console = SimpleNamespace(write=None, flush=None)
    with monkeypatch.context() as patched:
        for name, value in {
            "sys.stdout": console,
            "sys.stderr": console,
            "os.dup2": max,
            "logging.root.handlers": [],
        }.items():
            patched.setattr(name, value)
        jobs._Job(partial(print, "顔"), "job", tmp_path)("cpu")
        print("later", file=sys.stderr)
        sys.stdout.close()
    assert (tmp_path / "job.log").read_text("utf-8") == "顔 cpu\nlater\n"


def test_subjects_are_spread_over_the_gpus(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    assert jobs.devices(ReproductionSettings()) == ["cuda:0", "cuda:1"]
    assert jobs.devices(ReproductionSettings(jobs=3)) == ["cuda:0", "cuda:1", "cuda:0"]
    assert jobs.devices(ReproductionSettings(device="cuda:1")) == ["cuda:1"]


def swap_splits(data):
    shutil.copy(data / "test-stimuli.safetensors", data / "train-stimuli.safetensors")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: os.truncate(data / "sub-02/ses-01/raw_eeg_test.npy", 9999), "raw_eeg_test.npy is cut short"),
        (lambda data: (data / "sub-02/ses-01/raw_eeg_test.npy").unlink(), "sub-02 needs a training and a test file"),
        (lambda data: (data / "test-stimuli.safetensors").unlink(), "needs the folders training_images"),
        (swap_splits, "needs the ids train/1"),
    ],
)
def test_faults_in_the_files_are_found_before_any_work(copy, tmp_path, damage, message):
    damage(copy)
    with pytest.raises(InputError, match=message):
        reproduce(copy, tmp_path / "out", SETTINGS)
    assert not (tmp_path / "out").exists()


def test_a_full_disk_and_a_folder_of_other_files_are_refused(dataset, tmp_path, monkeypatch):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(InputError, match="holds other files"):
        reproduce(dataset, tmp_path, SETTINGS)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1e8))
    with pytest.raises(InputError, match=r"0\.1 GB free"):
        reproduce(dataset, tmp_path / "out", SETTINGS)


def test_the_parts_are_found_as_archives_unpack_them(tmp_path):
    for folder in ("eeg/sub-01/sub-01", "eeg/sub-08", "set/training_images/training_images", "set/test_images"):
        (tmp_path / folder).mkdir(parents=True)
    plan = make_plan(tmp_path, tmp_path / "out", SETTINGS)
    assert plan.subjects == {"sub-01": tmp_path / "eeg/sub-01/sub-01", "sub-08": tmp_path / "eeg/sub-08"}
    assert (plan.images["train"], plan.no_pictures) == (tmp_path / "set/training_images/training_images", None)
    assert list(make_plan(tmp_path, tmp_path / "out", replace(SETTINGS, subjects=["8"])).subjects) == ["sub-08"]
    (tmp_path / "250Hz/sub-01").mkdir(parents=True)
    with pytest.raises(InputError, match="Name one of these"):
        make_plan(tmp_path, tmp_path / "out", SETTINGS)


def test_unit_length_features_rule_table_3_out_at_the_start(copy):
    (copy / "test_images").mkdir()
    assert make_plan(copy, copy / "out", SETTINGS).no_pictures is None
    stimuli = Stimuli.load(copy / "train-stimuli.safetensors")
    rows = stimuli.targets["image"]
    replace(stimuli, targets={"image": rows / (rows**2).sum(1, keepdims=True) ** 0.5}).save(
        copy / "train-stimuli.safetensors"
    )
    assert "unit length" in make_plan(copy, copy / "out", SETTINGS).no_pictures


def test_a_job_ends_with_a_command_that_is_killed(tmp_path):
    program = "list(jobs._here([jobs._Job(time.sleep, 'job', pathlib.Path(sys.argv[1]))], [60]))"  # 60 as its device
    imports = "import pathlib, sys, time; from cogstream.tools.reproduce import jobs"
    with subprocess.Popen([sys.executable, "-c", f"{imports}; {program}", tmp_path]) as process:
        while not (tmp_path / "job.log").exists():
            assert process.poll() is None
            time.sleep(0.01)
        children = psutil.Process(process.pid).children()
        process.kill()
    deadline = time.monotonic() + 20
    while any(child.is_running() and child.status() != "zombie" for child in children):
        assert time.monotonic() < deadline
        time.sleep(0.01)
