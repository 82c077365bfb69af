"""A response is planted at a known time and place, and the report must find it."""

import re
from pathlib import Path

import numpy as np
import pytest
import things
from mne.decoding import Vectorizer
from planted import BIOSEMI, MUSE, PLANTED_MS, PLANTED_UV, SHARED_MS, oddball, planted
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from cogstream.decoder import load
from cogstream.decoder.runtime.settings import Settings
from cogstream.stream.readers import read_recordings
from cogstream.train import fit, simulation
from cogstream.train.evaluation import attribution
from cogstream.train.evaluation.permutation import p_value
from cogstream.train.evaluation.trials import examine
from cogstream.train.report import figures
from cogstream.train.report.signals import signal_sections


def examined_on(ch_names, channel, **options):
    model = fit(planted(ch_names, channel, oddball(150, 0), seed=0), validate=False, **options)
    test = read_recordings(planted(ch_names, channel, oddball(150, 1), seed=1))
    return examine(load(model), test, Settings(), keep_volts=True)


def read(predictions):
    """The finding, and each plot by its title."""
    with figures.style():
        evoked, placed = signal_sections(
            [predictions], p_value([predictions.ranked_scores]), predictions.design.verdict
        )
    return placed.paragraphs[0], {plot.title: plot for plot in [*evoked.plots, *placed.plots]}


def peak_of(line):
    return line.get_xdata()[np.argmax(line.get_ydata())]


def darkest(figure):
    discs = figure.axes[0].collections[0]
    return tuple(discs.get_offsets()[discs.get_array().argmax()])


@pytest.fixture(scope="module")
def muse():
    return examined_on(MUSE, "TP10")


@pytest.fixture(scope="module")
def of_muse(muse):
    return read(muse)


def test_the_response_is_found_on_a_symmetric_cap(of_muse):
    finding, plots = of_muse
    assert f"differ most at TP10, around {PLANTED_MS} ms" in finding
    for title in ("Differences by channel", "Where the model looks"):
        right, front = darkest(plots[title].figure)
        assert right > 1 and front < 0
    assert peak_of(plots["When the model looks"].figure.axes[0].lines[0]) == pytest.approx(PLANTED_MS, abs=20)


def test_evoked_responses_are_in_microvolts_and_on_time(of_muse):
    _, plots = of_muse
    assert peak_of(plots["Evoked response"].figure.axes[0].lines[0]) == SHARED_MS
    (panel,) = (axes for axes in plots["Responses by label"].figure.axes if axes.get_title() == "TP10")
    standard, target = (line.get_ydata()[PLANTED_MS // 10] for line in panel.lines[1:])
    assert target - standard == pytest.approx(PLANTED_UV, abs=2)


def test_an_oddballs_time_course_rises_when_the_response_comes(muse):
    course = attribution.auc_over_time(muse)
    auc_at = dict(zip(course.times_ms, course.aucs, strict=True))
    assert auc_at[300] < 0.7 and auc_at[450] > 0.9
    assert auc_at[700] == pytest.approx(muse.ranked_scores.auc(), abs=1e-3)
    assert (course.by_chance[:, 0] < 0.5).all() and (course.by_chance[:, 1] > 0.5).all()


def test_a_biosemi_socket_is_drawn_where_it_is_and_not_at_its_namesake():
    finding, plots = read(examined_on(BIOSEMI, "C3"))
    assert f"differ most at C3, around {PLANTED_MS} ms" in finding
    for title in ("Differences by channel", "Where the model looks"):
        right, front = darkest(plots[title].figure)
        assert right > 0 and front > 0  # the C3 of the 10-20 system is on the left


def test_channels_of_unknown_place_are_listed_and_not_drawn_on_a_head():
    values = {"C1": 1.0, "C2": 2.0, "C3": 0.0, "C20": 3.0}  # a part of a BioSemi cap
    axes = figures.by_channel(values, tuple(values), "µV").axes[0]
    assert [label.get_text() for label in axes.get_yticklabels()] == ["C20", "C2", "C1", "C3"]


def test_one_channel_of_unknown_place_is_drawn_under_the_head():
    values = {"Fz": 1.0, "Cz": 2.0, "Pz": 0.0, "chin": 3.0}
    assert darkest(figures.by_channel(values, tuple(values), "µV"))[1] < -1.1


def test_no_place_is_named_at_chance():
    finding, plots = read(examined_on(MUSE, None))
    assert "not clearly above chance" in finding and not re.search("|".join(MUSE), finding)
    assert list(plots) == ["Evoked response", "Responses by label"]


def test_an_estimator_without_a_gradient_is_said_to_be_left_out():
    finding, plots = read(examined_on(MUSE, "TP9", experts=[make_pipeline(Vectorizer(), LogisticRegression())]))
    assert "differ most at TP9" in finding
    assert "which has no gradient" in plots["When the model looks"].caption


def test_each_modalitys_map_peaks_at_a_simulated_source(simulated):
    decoder = load(simulated.model, simulated.gallery)
    contract = decoder.model.contract
    maps = attribution.eeg_maps(examine(decoder, read_recordings(simulated.test), Settings()))
    assert maps.keys() == {"image", "text", "depth"}
    for values in maps.values():
        assert contract.ch_names[contract.picks[values.sum(axis=1).argmax()]] in simulation.SOURCES
        assert 6 <= values.sum(axis=0).argmax() <= 45


def test_a_map_adds_up_to_the_lead_of_the_true_class(muse):
    scores = muse.pooled(-1, np.arange(len(muse.scored))[:, None]).by_modality[:, 0]
    margins = scores[:, 1] - scores[:, 0]
    lead = (margins[muse.truth == 1].mean() - margins[muse.truth == 0].mean()) / 4
    assert attribution.eeg_maps(muse)["class"].sum() == pytest.approx(lead, rel=0.3)


def test_the_papers_encoders_give_the_same_maps_alone_as_joined(monkeypatch):
    released = Path(__file__).parents[2] / "released/0.1.0"
    predictions = examine(
        load(released / "paper.safetensors"), read_recordings(released / "recording.vhdr"), Settings()
    )
    alone = attribution.eeg_maps(predictions)
    monkeypatch.setattr(attribution, "_embeddings", lambda blend, eeg: blend(eeg))
    for modality, joined in attribution.eeg_maps(predictions).items():
        assert joined.any() and alone[modality] == pytest.approx(joined, abs=1e-6)


def test_the_unit_is_that_of_the_test_files_and_not_of_the_models(simulated, tmp_path):
    whitened = things.write_preprocessed(simulated.subject, tmp_path / "sub-01", "nice")
    predictions = examine(load(simulated.model, simulated.gallery), read_recordings(whitened, "test"), Settings(), True)
    with figures.style():
        evoked, _ = signal_sections([predictions], None, "sound")
    assert evoked.plots[0].figure.axes[0].get_ylabel() == "Amplitude (whitened)"
    assert len(evoked.plots[0].figure.axes[0].lines) == 1 + len(predictions.scorer.model.contract.picks)
