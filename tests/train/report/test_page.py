"""`evaluate --report`, from the command to the page."""

import base64
import hashlib
import html
import json
import re
import shlex
import sys
from dataclasses import replace
from datetime import date
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch
from xml.etree import ElementTree

import mne
import numpy as np
import pytest
import tiny_sdxl
from live import invoke
from planted import MUSE, PLANTED_MS, oddball, planted
from scripted import Participant, as_raw
from tiny_targets import VISION, tiny_dinov2
from wire import browser_page

from cogstream.stream.errors import InputError
from cogstream.train import cross_validate, fit, read_epochs, simulation
from cogstream.train.evaluation.results import read_results
from cogstream.train.report import figures, page
from cogstream.train.report.text import key_to, short_names
from cogstream.train.simulation.drawings import draw_pictures
from cogstream.train.targets import embed_pictures

HOSTILE = ("_$x^$ {{7*7}}", "<img src=x>&é")  # to matplotlib, Jinja and HTML
TOO_FEW_FOR_CONTROLS = 54  # trials; the audit's classifiers would take most of a test's time


class Report:
    def __init__(self, path, *arguments):
        words = ["evaluate", *map(str, arguments), "--json", "--report", str(path)]
        with patch.object(sys, "argv", ["/bin/cogstream", *words]):
            self.result = json.loads(invoke(*words))
        self.path, self.command, self.html = path, shlex.join(["cogstream", *words]), path.read_text("utf-8")
        self.text = self._text(self.html.partition("<body>")[2])

    @staticmethod
    def _text(markup):
        return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())

    def section(self, title):
        return self._text(self.html.partition(f"<h2>{title}</h2>")[2].partition("</section>")[0])

    def figures(self):
        """The texts in each figure, by its title."""
        found = re.findall(r'src="data:image/svg\+xml;base64,([^"]*)" alt="([^"]*)"', self.html)
        drawings = {html.unescape(title): ElementTree.fromstring(base64.b64decode(svg)) for svg, title in found}
        return {title: [text.text for text in svg.iterfind(".//{*}text")] for title, svg in drawings.items()}


def saved(raw, path):
    raw.save(path)
    return path


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """An oddball with hostile labels. A regular `beep` is no stimulus, as only the model's --events says."""
    folder = tmp_path_factory.mktemp("lab")

    def recording(name, n_trials, seed):
        markers = oddball(n_trials, seed, HOSTILE) + ["beep"] * 30
        return saved(planted(MUSE, "TP9", markers, seed, HOSTILE[1]), folder / name)

    model, test = folder / "a&b's model.safetensors", recording("test_raw.fif", 120, 1)
    fit(recording("train_raw.fif", 150, 0), events="[_<].*", delay_ms=0.1, validate=False).save(model)
    return SimpleNamespace(folder=folder, model=model, test=test, report=Report(folder / "report.html", model, test))


def test_it_names_the_model_recordings_classes_date_version_and_command(lab):
    digest = hashlib.sha256(lab.model.read_bytes()).hexdigest()
    for expected in (
        f"Model {lab.model} (preset live, seed 0, SHA-256 {digest[:16]}",
        "Trained on train_raw.fif; 150 trials",
        f"Tested on {lab.test}; 120 trials",
        f"{HOSTILE[0]} (100)",
        f"{HOSTILE[1]} (20)",
        f"Date {date.today().year}-",
        f"Version cogstream {version('cogstream')}",
        f"Command {lab.report.command}",
    ):
        assert expected in lab.report.text


def test_it_finds_the_planted_response_and_every_figure_has_axes_and_a_caption(lab):
    assert f"differ most at TP9, around {PLANTED_MS} ms" in lab.report.section("Where and when")
    labels = {
        "Decoding against time": {"Single-trial AUC", "Signal used (ms after onset)"},
        "Reliability diagram": {"Probability given to the answer", "Answers that are right"},
        "Confusions": {"Shown", "Answer", "Share of the row's trials"},
        "Recall by class": {"Recall"},
        "Evoked response": {"Time after onset (ms)", "Amplitude (µV)"},
        "Responses by label": {"Time after onset (ms)", "Amplitude (µV)"},
        "Differences between the labels": {"Time after onset (ms)", "Channel", "Variance explained (%)"},
        "Differences by channel": {"Variance explained (%)", *MUSE},
        "When the model looks": {"Time after onset (ms)", "Share of the evidence (%)"},
        "Where the model looks": {"Share of the evidence (%)", *MUSE},
        "Labels over time in the test recordings": {"Time (min)", "Label"},
    }
    drawn = lab.report.figures()
    assert list(drawn) == list(labels)
    for number, (title, texts) in enumerate(drawn.items(), 1):
        assert labels[title] <= set(texts)
        assert re.search(rf"<b>Figure {number}\. {title}\.</b> \w", lab.report.html)


def test_the_audit_takes_the_models_events(lab):
    assert "Test recordings: sound (120 trials, 2 labels, 1 run; 30 other markers ignored)" in lab.report.text
    assert 'role="alert"' not in lab.report.html


def test_users_text_stays_text_and_the_page_needs_no_other_file(lab):
    assert HOSTILE[1] not in lab.report.html and "<script" not in lab.report.html
    assert all(link.startswith(("data:image/", "#")) for link in re.findall(r'(?:src|href)="([^"]*)"', lab.report.html))
    drawn = lab.report.figures()
    assert set(HOSTILE) <= set(drawn["Recall by class"])
    assert f"{HOSTILE[0]} (100)" in drawn["Responses by label"]


def test_nothing_is_out_of_sight_on_a_phone_or_in_print(lab):
    hidden = "[...document.querySelectorAll('html, .scroll')].filter(box => box.scrollWidth > box.clientWidth).length"
    with browser_page(360, 800) as tab:
        tab.goto(lab.report.path.as_uri())
        assert tab.evaluate("[...document.images].every(image => image.naturalWidth && image.width > 300)")
        assert tab.evaluate(hidden) == 0
        tab.emulate_media(media="print")
        tab.set_viewport_size({"width": 672, "height": 1000})  # A4 within its margins
        assert tab.evaluate(hidden) == 0


@pytest.mark.parametrize(("name", "fix"), [("", "report.html"), ("run.vhdr", "run.html"), ("no/r.html", "missing")])
def test_a_name_that_is_no_pages_is_refused_before_the_work(tmp_path, name, fix):
    with pytest.raises(InputError, match=fix):
        invoke("evaluate", "absent.safetensors", "absent.vhdr", "--report", tmp_path / name)


def test_a_confound_is_the_first_thing_seen_with_its_reason_and_its_labels_over_time(tmp_path):
    def blocks(n_trials, seed):
        return planted(MUSE, "TP9", ["standard"] * (n_trials // 2) + ["target"] * (n_trials // 2), seed)

    runs = [blocks(40, seed) for seed in range(3)]
    fit(runs, allow_confounded=True, validate=False).save(tmp_path / "model")
    report = Report(
        tmp_path / "r.html", tmp_path / "model", saved(blocks(TOO_FEW_FOR_CONTROLS, 9), tmp_path / "raw.fif")
    )
    top = report.text.partition("Evaluation of")[0]
    assert top.startswith("The test recordings are confounded")
    assert "The model was trained on a confounded design" in top and top.count("instead of showing blocks") == 2
    assert list(report.figures())[:2] == [
        f"Labels over time in the {which} recordings" for which in ("test", "training")
    ]
    assert "Confounded. Single trials" in report.text and "were confounded" in report.section("Methods")
    assert "TP9" not in report.section("Where and when")


def test_saved_results_get_a_page_that_leads_with_a_confound(lab, tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(lab.report.result))
    (tmp_path / "b.json").write_text(json.dumps(lab.report.result | {"test_verdict": "confounded"}))
    report = Report(tmp_path / "r.html", tmp_path / "a.json", tmp_path / "b.json")
    assert report.text.startswith(f"Some of these results come from a confounded design {tmp_path / 'b.json'}.")
    assert f"mean AUC {lab.report.result['auc']['value']:.3f}" in report.text
    assert "top-1" not in report.text and "subjects" not in report.text
    assert {"…a…", "…b…"} <= set(report.figures()["Each result"])


def test_cross_validation_and_questions_have_sections_of_their_own(tmp_path):
    person = Participant()
    runs = [saved(as_raw(person.watch(person.attention(6, 4))), tmp_path / f"run{k}_raw.fif") for k in (1, 2)]
    report = Report(tmp_path / "r.html", *runs, "--cv", "run")
    for fold in report.result["folds"]:
        assert f"{fold['ours']['auc']:.3f}" in report.section("Accuracy")
    assert {"…1…", "…2…", "shrinkage LDA"} <= set(report.figures()["Each fold"])
    assert "12 cued questions" in report.section("Questions") and "Questions against time" in report.figures()
    assert "attended 48 " in report.section("By class")
    assert "Each of 2 runs was held out in turn, with 288 test trials" in report.section("Methods")
    assert "When the model looks" not in report.figures()


def test_things_eeg2_stands_beside_table_2_and_the_audit_takes_the_gallerys_concepts(tmp_path):
    stimuli = simulation.random_stimuli(40, 1, 200, {"image": 16, "text": 16})
    design = simulation.Design(train_repetitions=3, test_repetitions=1, sfreq=100, strength=3, subject=8)
    subject = simulation.simulate(tmp_path, stimuli, design)
    for file in subject.glob("*/*.npy"):  # as the real files are
        content = np.load(file, allow_pickle=True).item()
        del content["simulated"]
        np.save(file, np.array(content))
    fit(subject, tmp_path / "train-stimuli.safetensors", prior="none", validate=False).save(tmp_path / "model")
    gallery = stimuli.take(list(range(40, 240)))
    replace(gallery, concepts=[f"kind {row % 30}" for row in range(200)]).save(tmp_path / "gallery")
    report = Report(tmp_path / "r.html", tmp_path / "model", subject, "--gallery", tmp_path / "gallery")
    (ours,) = (row for row in report.result["accuracy"] if (row["window_ms"], row["expert"]) == (700, "image"))
    row = f"image {100 * ours['top1']['value']:.1f} / {100 * ours['top5']['value']:.1f} 50.5 / 74.0"
    assert row in report.section("Beside the paper")
    assert f"700 ms image {ours['top1']['value']:.1%}" in report.section("Each expert")
    assert "The best 10 and the worst 10 of 30" in report.section("By concept")
    assert "concepts against time in run" in report.section("Confound audit")
    assert "read 17 of the channels" in report.section("Methods") and "gallery of 200 pictures" in report.section(
        "Methods"
    )


@pytest.mark.filterwarnings(f"ignore:{tiny_sdxl.SCHEDULER_WARNING}")
def test_every_stimulus_has_its_generated_picture_and_the_first_have_maps(tmp_path):
    drawn, shown = draw_pictures(tmp_path / "drawn", 12, 1), tmp_path / "shown"
    embedded = embed_pictures(drawn, backbone=str(tiny_dinov2(tmp_path / "backbone")), modalities=("image",))
    stimuli, file_of = simulation.with_test_split(embedded, 2), {picture.concept: picture.path for picture in drawn}
    shown.mkdir()
    for id_, concept in zip(stimuli.ids[-2:], stimuli.concepts[-2:], strict=True):
        file_of[concept].rename(shown / f"{id_}{file_of[concept].suffix}")
    subject = simulation.simulate(tmp_path, stimuli, simulation.Design(train_repetitions=8, sfreq=100))
    fit(subject, tmp_path / "train-stimuli.safetensors", validate=False).save(tmp_path / "model")
    options = "--gallery", tmp_path / "test-stimuli.safetensors", "--images", shown, "--networks", tmp_path
    generator = "--pictures", tmp_path / "made", "--steps", 1, *tiny_sdxl.save(tmp_path, VISION["hidden_size"]).options
    report = Report(tmp_path / "r.html", tmp_path / "model", subject, *options, *generator)
    assert f"PixCorr {report.result['pictures']['PixCorr']:.3f}" in report.section("Generated pictures")
    assert re.findall(r'alt="Generated for ([^"]*)"', report.html) == list(stimuli.concepts[-2:])
    for concept in stimuli.concepts[-2:]:
        assert {"shown", "own embedding", "image expert"} <= set(report.figures()[concept])
    assert report.html.count(" (simulated).</b>") == len(report.figures())


def test_the_confusions_and_each_class_agree_with_the_result(lab):
    rows = {row["concept"]: row for row in lab.report.result["by_concept"]}
    shares = [f"{row['answered'].get(name, 0) / row['n']:.0%}" for row in rows.values() for name in rows]
    assert " ".join(shares) in " ".join(lab.report.figures()["Confusions"])
    for name, row in rows.items():
        precision = row["answered"][name] / sum(each["answered"].get(name, 0) for each in rows.values())
        assert f"{name} {row['n']} {row['top1']:.1%} {precision:.1%}" in lab.report.section("By class")


def test_uneven_classes_lead_with_the_auc_and_have_no_top_1_or_shortlist(lab):
    assert "Single trials: AUC" in lab.report.text
    assert "top-1" not in lab.report.text and "shortlist" not in lab.report.text


@pytest.mark.parametrize(
    ("names", "kept"),
    [
        ([f"data/sub-01_task-oddball_run-{k:02}_eeg.vhdr" for k in (1, 2, 11)], ["…01…", "…02…", "…11…"]),
        (["congruent, left visual field", "incongruent, left visual field"], ["…", "in…"]),
        (["a face of someone whom you know", "the house that you live in", "car"], ["1: a face of so…", "car"]),
        (["顔" * 12, "家" * 12], ["1: 顔顔顔顔顔顔…"]),
    ],
)
def test_long_names_keep_what_differs_and_get_a_key(names, kept):
    labels = short_names(names)
    assert len(set(labels)) == len(names) and set(kept) <= set(labels)
    assert all(
        f"“{label}” is {name}" in key_to(names) for label, name in zip(labels, names, strict=True) if label != name
    )


def test_wide_names_leave_the_confusion_matrix_most_of_its_figure():
    with figures.style():
        figure = figures.confusions([letter * 30 for letter in "顔家車猫犬"], np.eye(5, dtype=int))
        figure.draw_without_rendering()
    assert min(figure.axes[0].get_position().size) > 0.45


def test_a_notebook_goes_from_a_speller_to_a_plot_a_score_and_a_report(data, tmp_path):
    run = data / "speller/sub-09/run2_raw.fif"
    epochs = read_epochs(run).apply_baseline()
    evokeds = {"attended": epochs["attended"].average(), "ignored": epochs["not attended"].average()}
    assert [each.nave for each in evokeds.values()] == [150, 750]
    (figure,) = mne.viz.plot_compare_evokeds(evokeds, picks="Cz", show=False)
    assert {"attended", "ignored"} <= {line.get_label() for line in figure.axes[0].lines}
    result = cross_validate(run, "time", report=tmp_path / "report.html")
    assert result.auc.value > 0.85 and result.questions.n == 5 and "AUC" in repr(result)
    assert f"{result.auc.value:.3f}" in (tmp_path / "report.html").read_text("utf-8")


def test_any_script_and_space_is_kept_and_control_characters_are_not(lab, tmp_path):
    name = "顔\u3000a\u00a0b\u200c"
    (file := tmp_path / "result.json").write_text(json.dumps(lab.report.result))
    page.write_summary(tmp_path / "r.html", read_results([file]), [Path(f"{name}\x1b")])
    text = (tmp_path / "r.html").read_text("utf-8")
    (drawing,) = re.findall(r'svg\+xml;base64,([^"]*)', text)
    assert f"{name}\ufffd" in text and f"{name}\ufffd" in base64.b64decode(drawing).decode()
