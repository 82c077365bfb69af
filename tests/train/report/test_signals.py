"""A response is planted at a known time and place, and the report must find it."""

import re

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
from cogstream.train.audit.design import check_design
from cogstream.train.evaluation import attribution
from cogstream.train.evaluation.evaluate import summarise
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
        evoked, placed = signal_sections(summarise([predictions], check_design(predictions.runs)), [predictions])
    return placed.paragraphs[0], {plot.title: plot for plot in [*evoked.plots, *placed.plots]}


def peak_of(line):
    return line.get_xdata()[np.argmax(line.get_ydata())]


def darkest(figure):
    """The centre of the highest part of a scalp map, as (right, front)."""
    (image,) = figure.axes[0].images
    values, (left, right, back, front) = np.ma.masked_invalid(image.get_array()), image.get_extent()
    row, column = np.argwhere(values == values.max()).mean(axis=0) / values.shape
    return left + column * (right - left), back + row * (front - back)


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
        assert right > 0.3 and front < 0
    assert peak_of(plots["When the model looks"].figure.axes[0].lines[0]) == pytest.approx(PLANTED_MS, abs=20)


def test_evoked_responses_are_in_microvolts_and_on_time(of_muse):
    _, plots = of_muse
    assert peak_of(plots["Evoked response"].figure.axes[0].lines[0]) == SHARED_MS
    (panel,) = (axes for axes in plots["Responses by label"].figure.axes if axes.get_title() == "TP10")
    standard, target = (line.get_ydata()[PLANTED_MS // 10] for line in panel.lines)
    assert target - standard == pytest.approx(PLANTED_UV, abs=2)


def test_an_oddballs_time_course_rises_when_the_response_comes(muse):
    course = attribution.auc_over_time(muse)
    auc_at = {ms: auc for ms, (auc, _, _) in course.items()}
    assert auc_at[300] < 0.7 and auc_at[450] > 0.9
    assert auc_at[700] == pytest.approx(muse.ranked_scores.auc(), abs=1e-3)
    assert all(low < 0.5 < high for _, low, high in course.values())


def test_a_biosemi_socket_is_drawn_where_it_is_and_not_at_its_namesake():
    right, front = darkest(figures.by_channel({name: float(name == "C3") for name in BIOSEMI}, BIOSEMI, "µV"))
    assert right > 0 and front > 0  # the C3 of the 10-20 system is on the left


def test_channels_of_unknown_place_are_listed_and_not_drawn_on_a_head():
    values = {"C1": 1.0, "C2": 2.0, "C3": 0.0, "C20": 3.0}  # a part of a BioSemi cap
    axes = figures.by_channel(values, tuple(values), "µV").axes[0]
    assert [label.get_text() for label in axes.get_yticklabels()] == ["C3", "C1", "C2", "C20"]


def test_the_strongest_channel_is_shown_though_its_place_is_unknown():
    values = {"Fz": 1.0, "Cz": 2.0, "Pz": 0.0, "C3": 0.5, "chin": 3.0}
    assert figures.by_channel(values, tuple(values), "µV").axes[0].get_yticklabels()[-1].get_text() == "chin"


def test_no_place_is_named_at_chance():
    finding, plots = read(examined_on(MUSE, None))
    assert "not clearly above chance" in finding and not re.search("|".join(MUSE), finding)
    assert list(plots) == ["Evoked response", "Responses by label"]


def test_an_estimator_without_a_gradient_is_said_to_be_left_out():
    finding, plots = read(examined_on(MUSE, "TP9", experts=[make_pipeline(Vectorizer(), LogisticRegression())]))
    assert "differ most at TP9" in finding
    assert "has no gradient" in plots["When the model looks"].caption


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


def test_the_unit_is_that_of_the_test_files_and_not_of_the_models(simulated, tmp_path):
    whitened = things.write_preprocessed(simulated.subject, tmp_path / "sub-01", "nice")
    predictions = examine(load(simulated.model, simulated.gallery), read_recordings(whitened, "test"), Settings(), True)
    (axes,) = read(predictions)[1]["Evoked response"].figure.axes
    assert axes.get_ylabel() == "Amplitude (whitened)"
    assert len(axes.lines) == len(predictions.scorer.model.contract.picks)
