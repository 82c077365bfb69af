"""That the benchmark times what it says. No test here depends on a timing."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from scripted import messages

from cogstream.decoder import load
from cogstream.stream.errors import InputError
from cogstream.tools.bench import compute, offline, rig, table
from cogstream.tools.bench.load import Load
from cogstream.tools.bench.models import random_model
from cogstream.tools.bench.table import Row

CPU = torch.device("cpu")


def test_functions_take_turns():
    calls = []
    assert len(table.interleaved(lambda: calls.append("a"), lambda: calls.append("b"), rounds=2)) == 2
    assert "".join(calls) == "ababab"


@pytest.mark.parametrize(
    ("row", "cells"),
    [
        (Row("a", 24.0, 1.0, target=20), ["a", "24 ms", "1 ms", "24×", "≥ 20× met"]),
        (Row("b", 1.0, 3.5, target=1 / 3), ["b", "1 ms", "3.5 ms", "0.286×", "≥ 0.333× MISSED"]),
        (Row("c", None, 2.25, "GB", limit=2), ["c", "", "2.25 GB", "", "≤ 2 GB MISSED"]),
        (Row("d", None, 1034.4), ["d", "", "1034 ms", "", ""]),
    ],
)
def test_a_line_gives_the_target_and_the_verdict(row, cells):
    assert [cell.strip() for cell in row.line().split("|")[1:-1]] == cells
    assert len(row.line()) == len(table.heading().splitlines()[0])


def test_the_stock_pipeline_gives_our_scores_and_answers_after_its_last_sample():
    code = (
        "import sys; from cogstream.tools.bench import latency as l; l.BUFFER_SECONDS = 9; l._run_stock(*sys.argv[1:])"
    )
    signal = Load(0.6, n_channels=8)
    model = random_model("paper", signal)
    (((milliseconds, stock),),) = rig.latencies(signal, [(model, lambda *arguments: ["-c", code, *arguments])])
    *_, ours = messages(load(model), signal.recording())
    assert [each.score for each in stock.top] == pytest.approx([each.score for each in ours.top], rel=0.02)
    assert milliseconds > 0


def test_the_timed_answers_are_pooled_and_checked_against_their_markers_and_raise_no_alarm():
    signal = Load(20, shown=2)
    answers = [m for m in messages(load(random_model("live", signal)), signal.recording()) if m.final]
    assert len(answers) == 100 and sum(m.pooled.repetitions == 1 for m in answers) == 2
    assert all(m.shown.id == m.marker and not m.flags for m in answers)


def test_a_fast_form_that_strays_is_missed():
    scores, noise = np.random.default_rng(0).normal(size=(2, 400, 200))
    assert [row.holds for row in compute.agreement(scores, scores + 0.0005 * noise)] == [True, True]
    assert [row.holds for row in compute.agreement(scores, scores + 0.05 * noise)] == [False, False]


def test_the_small_forms_of_the_other_rows_run():
    rows = [*offline.beside_a_script(8, 80, 40, rounds=1), *compute.training(CPU, 0, batch=2)]
    assert [row.ratio > 0 for row in rows] == [True] * 4


def test_an_unknown_part_is_refused_and_the_large_ones_are_left_out():
    with pytest.raises(InputError, match="no benchmark 'fast'"):
        table.parts_for(["latency", "fast"], CPU, False)
    assert set(table.parts_for([], CPU, True)) - set(table.parts_for([], CPU, False)) == {"subject", "pictures"}


def test_a_command_that_fails_voids_its_timing_and_says_why():
    assert min(rig.cost_of("--help")) > 0
    with pytest.raises(RuntimeError, match="No such command 'größe'"):
        rig.cost_of("größe")


def test_the_gpu_benchmarks_need_no_lsl_zeromq_or_mne():
    code = """
import sys
sys.modules.update(dict.fromkeys(["pylsl", "zmq", "msgspec", "mne", "psutil"]))
from cogstream.tools.bench import compute
from cogstream.tools.cli import main
compute.experts.__defaults__ = (4,)
main()"""
    result = subprocess.run([sys.executable, "-c", code, "bench", "experts", "--json"], capture_output=True, check=True)
    timed, *compared = map(json.loads, result.stdout.splitlines())
    assert timed["ratio"] == timed["baseline"] / timed["ours"] and [row["holds"] for row in compared] == [True, True]
