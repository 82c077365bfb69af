import csv
import itertools
from dataclasses import replace

import mne
import numpy as np
import pytest
from scripted import Participant, altered, as_raw, messages

from cogstream.decoder import load
from cogstream.decoder.stimuli import Stimuli
from cogstream.stream.errors import InputError
from cogstream.stream.signal import Gap
from cogstream.train import evaluate, fit
from cogstream.train.evaluation import trials
from cogstream.train.report import summary


@pytest.fixture(scope="module")
def classes():
    """A person, and a model of their classes A and B."""
    person = Participant(3)
    return person, fit(person.watch(person.classes(200)), validate=False)


@pytest.fixture(scope="module")
def pictures():
    """A person, a model of pictures 001 to 030 in ten concepts, and those pictures with their responses."""
    person = Participant(3)
    stimuli, responses = person.pictures(30)
    stimuli = Stimuli([id_.zfill(3) for id_ in stimuli.ids], [f"c{k % 10}" for k in range(30)], stimuli.targets)
    return person, fit(person.watch(person.showing(responses, 4)), stimuli, prior="none", validate=False), responses


def says(result, text):
    return any(text in line for line in summary.sentences(result))


def read_rows(path, dialect="excel-tab"):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, dialect=dialect))


def test_a_raw_and_its_epochs_give_the_recordings_result(classes):
    person, model = classes
    recording = person.watch(person.classes(60))
    raw = as_raw(recording)
    epochs = mne.Epochs(raw, tmin=-0.2, tmax=0.8, baseline=None, preload=True)
    results = [evaluate(model, given) for given in (recording, raw, [epochs])]
    assert results[0].accuracy == results[1].accuracy == results[2].accuracy
    assert results[0].p < 0.05
    assert sum(row.answered[row.concept] for row in results[0].by_concept) == round(60 * results[0].top1.value)


def test_it_warns_as_a_live_decoder_does(classes):
    person, model = classes
    inverted = altered(person.watch(person.classes(100)), np.negative)
    live = load(model).live(inverted.header.ch_names, inverted.header.sfreq)
    live.push(inverted.read(0, inverted.n_samples).T, [(event.sample, event.text) for event in inverted.events])
    result = evaluate(model, inverted)
    assert live.status().warnings
    assert set(live.status().warnings) <= set(result.warnings)
    assert says(result, "Warning: Answers are unreliable")
    assert says(result, "do not show that decoding is better than chance")


def test_a_test_in_blocks_is_called_confounded(classes):
    person, model = classes
    result = evaluate(model, person.watch(sorted(person.classes(60), key=lambda step: step[0])))
    assert (result.verdict, result.test_verdict) == ("sound", "confounded")
    assert says(result, "The test recordings are confounded")


def test_zero_padded_ids_and_known_concepts_are_not_zero_shot(pictures):
    person, model, responses = pictures
    result = evaluate(model, person.watch(person.showing(responses, 1)))
    assert (result.seen_stimuli, result.seen_concepts) == (30, 10)
    gallery, new = person.pictures(6, first=101)
    recording = person.watch(person.showing(new, 3))
    assert not says(evaluate(model, recording, gallery), "zero-shot")
    result = evaluate(model, recording, replace(gallery, concepts=["c0", "c1", "x"] * 2))
    assert (result.seen_stimuli, result.seen_concepts, says(result, "not zero-shot")) == (0, 2, True)


def test_accuracy_by_concept_is_that_of_the_published_answers(pictures):
    person, model, responses = pictures
    recording = person.watch(person.showing(responses, 2))
    result = evaluate(model, recording)
    finals = [each for each in messages(load(model), recording) if each.final]
    hits = [each.top[0].concept == each.shown.concept for each in finals]
    assert (result.concept_level.top1.value, result.concept_level.chance) == pytest.approx((np.mean(hits), 0.1))
    assert result.concept_level.top1.value >= result.top1.value
    first = result.by_concept[0]
    its_hits = [hit for hit, each in zip(hits, finals, strict=True) if each.shown.concept == "c0"]
    assert (first.concept, first.n, first.right_concept) == ("c0", 6, np.mean(its_hits))


def test_each_trial_has_a_row_that_says_what_serve_would(classes, tmp_path):
    person, model = classes
    recording = person.watch([*person.classes(30), ("C#é", None)])
    recording = replace(recording, gaps=[Gap(85, 85)])
    evaluate(model, recording, trials=tmp_path / "trials.tsv")
    dropped, *rows = read_rows(tmp_path / "trials.tsv")
    assert (dropped["onset"], dropped["drop_reason"], dropped["answer"]) == ("1.0", "gap", "")
    finals = [each for each in messages(load(model), recording) if each.topic == "concepts" and each.final]
    for row, final in zip(rows, finals, strict=True):
        assert (row["marker"], row["answer"], row["flags"].split()) == (final.marker, final.top[0].id, final.flags)
        assert (float(row["onset"]), float(row["p"])) == pytest.approx((final.onset, final.top[0].p), abs=1e-6)
        assert row["rank"] == (str(final.shown.rank) if final.shown else "")
    assert (rows[-1]["tag"], rows[-1]["unscored_reason"]) == ("é", "not in the gallery")


@pytest.mark.parametrize(("name", "dialect"), [("trials.tsv", "excel-tab"), ("trials.csv", "excel")])
def test_no_text_becomes_a_formula_or_a_new_cell(classes, tmp_path, name, dialect):
    person, model = classes
    hostile = ["=1+1", "@SUM(A1)", "a\t=2", 'b\n=3,"x', "A# =4"]
    recording = person.watch([*person.classes(10), *((text, None) for text in hostile)])
    for _ in range(2):  # its own table may be written over
        evaluate(model, replace(recording, header=replace(recording.header, name="+run")), trials=tmp_path / name)
    rows = read_rows(tmp_path / name, dialect)
    assert [row["marker"] for row in rows[10:]] == ["'=1+1", "'@SUM(A1)", "a\ufffd=2", 'b\ufffd=3,"x', "A"]
    assert not any(cell.strip().startswith(tuple("=+-@")) for row in rows for cell in row.values())


def test_the_table_is_never_written_over_other_files(classes, tmp_path):
    for name, cause in (("events.tsv", "not overwritten"), ("run1.fif", "such as trials.tsv")):
        (tmp_path / name).write_text("onset\tduration\n")
        with pytest.raises(InputError, match=cause):
            evaluate(classes[1], [], trials=tmp_path / name)
        assert (tmp_path / name).read_text() == "onset\tduration\n"


def test_pairwise_is_how_often_the_picture_shown_outscores_another_and_all_repetitions_are_pooled(pictures):
    person, model, responses = pictures
    recording = person.watch(person.showing(responses, 3), gain=0.3)
    result = evaluate(model, recording)
    finals = [each for each in messages(load(model), recording, top_k=30) if each.final]
    assert result.pairwise.value == pytest.approx(np.mean([(30 - each.shown.rank) / 29 for each in finals]))
    ranks = [[c.id for c in each.pooled.top].index(each.shown.id) for each in finals if each.pooled.repetitions == 3]
    pooled = result.row(pooled=True)
    assert (pooled.repetitions, pooled.n) == (3, 30)
    assert pooled.pairwise.value == pytest.approx(1 - np.mean(ranks) / 29)


def test_a_results_repr_is_one_line_that_keeps_its_marks(classes):
    person, model = classes
    result = evaluate(model, person.watch(sorted(person.classes(60), key=lambda step: step[0])))
    assert len(repr(result)) < 120
    assert all(part in repr(result) for part in ("60 trials", f"AUC {result.auc.value:.3f}", "simulated", "CONFOUNDED"))


def test_of_two_warnings_on_one_subject_only_the_later_is_kept(classes, monkeypatch):
    person, model = classes
    said = itertools.chain(["Noise is up by 3.1. Check it."] * 5, itertools.repeat("Noise is up by 4.0. It adapts."))
    monkeypatch.setattr(trials, "warnings_of", lambda _: [next(said)])
    assert evaluate(model, person.watch(person.classes(10))).warnings == ["Noise is up by 4.0. It adapts."]
