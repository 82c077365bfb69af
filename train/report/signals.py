"""The report on the EEG itself: the evoked responses, and where and when the stimuli differ.

A place or a time is named only if the design allows it, the model is above chance, and so is the difference there.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from cogstream.decoder.experts.own import EstimatorExpert
from cogstream.decoder.preprocessing.filters import Signal
from cogstream.decoder.preprocessing.repair import UNFAMILIAR
from cogstream.stream.channels import canonical
from cogstream.train.evaluation import attribution, responses
from cogstream.train.evaluation.attribution import Map
from cogstream.train.evaluation.responses import Differences
from cogstream.train.evaluation.trials import Predictions, ScoredTrial
from cogstream.train.report import figures
from cogstream.train.report.accuracy import of_a_sample
from cogstream.train.report.document import Plot, Section
from cogstream.train.report.result_tables import AT_CHANCE_FROM
from cogstream.train.report.words import counted, listed, p_is

_ARTEFACTS = {"blink", UNFAMILIAR}
_USUAL_SITES = ("Oz", "Pz", "Cz", "Fz")
_EXPLAINED = "Variance explained (%)"
_PANELS, _MOST_CURVES = 4, 6
_MAPS_BELOW = 0.025  # the AUC's p: it must lie above the band that holds 95% of what chance gives


class _Epochs:
    """The trials of `tests` before whitening, on the channels that all have: `values` is (trials, channels, times)."""

    def __init__(self, tests: Sequence[Predictions]) -> None:
        contracts = [predictions.scorer.model.contract for predictions in tests]
        self.contract = contracts[0]
        self.came_whitened = _came_whitened(tests[0].scored[0])
        self.unit, scale = ("whitened", 1.0) if self.came_whitened else ("µV", 1e6)
        channels = [_channels_of(predictions) for predictions in tests]
        self.ch_names = tuple(name for name in channels[0] if all(name in names for names in channels))
        n_times = min(contract.n_times(contract.windows_ms[-1]) for contract in contracts)
        self.times = 1000 * np.arange(n_times) / self.contract.sfreq

        trials = [(test, each) for test, predictions in enumerate(tests) for each in predictions.scored]
        trials = [(test, each) for test, each in trials if _came_whitened(each) == self.came_whitened]
        clean = [(test, each) for test, each in trials if not _ARTEFACTS.intersection(each.windows[-1].flags)]
        if 2 * len(clean) >= len(trials):
            self.selection, trials = f"Left out for blinks or other artefacts: {len(trials) - len(clean):,}.", clean
        else:
            self.selection = "Most trials have blinks or other artefacts, so none is left out."
        rows = [[names.index(name) for name in self.ch_names] for names in channels]
        self.values = np.empty((len(trials), len(self.ch_names), n_times), np.float32)
        for epoch, (test, each) in zip(self.values, trials, strict=True):
            epoch[:] = scale * _volts(each)[rows[test], :n_times]
        np.nan_to_num(self.values, copy=False, posinf=0, neginf=0)
        concepts = [tests[test].scorer.gallery.concepts[each.truth] for test, each in trials]
        self.label_names, self.labels = np.unique(concepts, return_inverse=True)
        self.runs = np.unique([(test, each.run) for test, each in trials], axis=0, return_inverse=True)[1].ravel()


def _volts(trial: ScoredTrial) -> Signal:
    assert trial.volts is not None, "the trials must be examined with keep_volts"
    return trial.volts


def _came_whitened(trial: ScoredTrial) -> bool:
    """Then the experts read the very samples that were cut."""
    return np.shares_memory(_volts(trial), trial.windows[-1].signal)


def _channels_of(predictions: Predictions) -> Sequence[str]:
    """Of files that came whitened, only the channels that the model reads are cut."""
    contract = predictions.scorer.model.contract
    if not _came_whitened(predictions.scored[0]):
        return contract.ch_names
    return [contract.ch_names[pick] for pick in contract.picks]


def signal_sections(tests: Sequence[Predictions], p: float | None, verdict: str) -> list[Section]:
    """The evoked responses, then where and when. `p` is the AUC's. Several `tests` are folds, with no one model."""
    epochs = _Epochs(tests)
    if p is None or p >= _MAPS_BELOW or verdict == "confounded":
        return [_evoked(epochs, None), Section("Where and when", [_why_no_place(p, verdict)])]
    differences = responses.differences(epochs.values, epochs.labels, epochs.runs, epochs.contract.sfreq)
    plots, peak_channel = list[Plot](), None
    if differences:
        plots.append(_differences_in_time(epochs, differences))
    if differences and differences.peak.p < AT_CHANCE_FROM:
        plots.append(_differences_at_peak(epochs, differences))
        peak_channel = differences.peak.channel
    if len(tests) == 1:
        plots += _model_plots(tests[0], attribution.eeg_maps(tests[0]), epochs)
    paragraph = f"Decoding is above chance (permutation {p_is(p)}). {_finding(epochs, differences)}"
    return [_evoked(epochs, peak_channel), Section("Where and when", [paragraph], plots)]


def _why_no_place(p: float | None, verdict: str) -> str:
    if verdict == "confounded":
        return "The design is confounded, so a map could show drift. None is drawn, and no place or time is named."
    if p is None:
        return "Only one stimulus was shown, so there is no difference to place."
    return (
        f"Decoding is not clearly above chance (permutation {p_is(p)}). A map would show noise, so none is drawn, and "
        "no place or time is named."
    )


def _finding(epochs: _Epochs, differences: Differences | None) -> str:
    if differences is None:
        return "Too few labels come more than once to compare their responses channel by channel."
    channel, time, p = differences.peak
    corrected = f"{p_is(p)}, corrected for all channels and times"
    if p >= AT_CHANCE_FROM:
        return (
            f"No single channel and time differs between the labels beyond chance ({corrected}), so none is named. "
            "The difference may be spread thinly, or lie in the power of a rhythm."
        )
    return (
        f"The responses differ most at {epochs.ch_names[channel]}, around {differences.times_ms[time]:.0f} ms after "
        f"onset, where the label explains {differences.explained[channel, time]:.1%} of the variance ({corrected})."
    )


def _evoked(epochs: _Epochs, peak_channel: int | None) -> Section:
    contract = epochs.contract
    if epochs.came_whitened:
        state = "already whitened in the files"
    elif contract.baseline_ms:
        state = f"in the files' reference, less the mean of the {contract.baseline_ms} ms before onset"
    else:
        state = "in the files' reference, with no baseline subtracted"
    paragraph = f"Means of {counted(len(epochs.values), 'trial')} at {contract.sfreq:g} Hz, {state}. {epochs.selection}"
    figure = figures.butterfly(epochs.values.mean(axis=0), epochs.ch_names, epochs.times, epochs.unit)
    caption = f"The mean of all trials, with a line for each of {counted(len(epochs.ch_names), 'channel')}."
    plots = [Plot("Evoked response", caption, figure)]
    if 1 < len(epochs.label_names) <= _MOST_CURVES:
        channels = _channels_to_show(epochs.ch_names, peak_channel)
        values, ch_names = epochs.values[:, channels], [epochs.ch_names[channel] for channel in channels]
        curves = [responses.evoked(str(name), values[epochs.labels == k]) for k, name in enumerate(epochs.label_names)]
        caption = "Each label's mean ± its standard error, and its number of trials. Each panel has its own scale."
        if peak_channel is not None and len(epochs.ch_names) > _PANELS:
            caption += f" {ch_names[0]} was picked because the labels differ most there."
        plots.append(Plot("Responses by label", caption, figures.evoked(curves, ch_names, epochs.times, epochs.unit)))
    return Section("Evoked responses", [paragraph], plots)


def _channels_to_show(ch_names: tuple[str, ...], peak_channel: int | None) -> list[int]:
    """All of a few. Of many, the peak's, then the midline's, then some from along the list."""
    if len(ch_names) <= _PANELS:
        return list(range(len(ch_names)))
    row_of = {canonical(name): row for row, name in enumerate(ch_names)}
    wanted = [peak_channel, *(row_of.get(canonical(site)) for site in _USUAL_SITES)]
    wanted += np.linspace(0, len(ch_names) - 1, _PANELS).astype(int).tolist()
    return [row for row in dict.fromkeys(wanted) if row is not None][:_PANELS]


def _differences_in_time(epochs: _Epochs, differences: Differences) -> Plot:
    caption = (
        "The share of the variance that the label explains (η² of a Kruskal–Wallis test), in each channel's mean over "
        f"{responses.WINDOW_MS} ms around each time. It comes from the test trials alone, with no model."
    )
    figure = figures.channels_by_time(100 * differences.explained, epochs.ch_names, differences.times_ms, _EXPLAINED)
    return Plot("Differences between the labels", caption, figure)


def _differences_at_peak(epochs: _Epochs, differences: Differences) -> Plot:
    time = differences.peak.time
    by_channel = dict(zip(epochs.ch_names, (100 * differences.explained[:, time]).clip(0).tolist(), strict=True))
    caption = f"The same, at {differences.times_ms[time]:.0f} ms. {_how_drawn(epochs.ch_names)}"
    return Plot("Differences by channel", caption, figures.by_channel(by_channel, epochs.ch_names, _EXPLAINED))


def _how_drawn(ch_names: tuple[str, ...]) -> str:
    if figures.can_place(ch_names):
        return "The head is seen from above, nose up."
    return "The channels' names do not tell their places, so the strongest are listed."


def _model_plots(predictions: Predictions, maps: Mapping[str, Map], epochs: _Epochs) -> list[Plot]:
    model = predictions.scorer.model
    maps = {modality: values for modality, values in maps.items() if values.sum() > 0}
    if not maps:
        return []
    read, label = [model.contract.ch_names[pick] for pick in model.contract.picks], "Share of the evidence (%)"
    caption = (
        "How much each sample raises the true label's score (expected gradients at the whitened input), over channels. "
        "A decoder also uses samples to cancel noise, so this is not a map of the brain's sources."
    )
    if estimators := [member.name for member in model.blends[-1].members if isinstance(member.expert, EstimatorExpert)]:
        caption += f" It leaves out {listed(estimators)}, which has no gradient."
    caption += of_a_sample(predictions)
    courses = {modality: _percentages(values.sum(axis=0)) for modality, values in maps.items()}
    plots = [Plot("When the model looks", caption, figures.time_courses(courses, epochs.times, label))]
    for modality, values in maps.items():
        title = f"Where the {modality} expert looks" if len(maps) > 1 else "Where the model looks"
        caption = f"The same evidence, summed over time. {_how_drawn(model.contract.ch_names)}"
        if len(read) < len(model.contract.ch_names):
            caption += f" The model reads {len(read)} of the {len(model.contract.ch_names)} channels."
        by_channel = dict(zip(read, _percentages(values.sum(axis=1)).tolist(), strict=True))
        plots.append(Plot(title, caption, figures.by_channel(by_channel, model.contract.ch_names, label)))
    return plots


def _percentages(evidence: Map) -> Map:
    positive = evidence.clip(0)
    return np.asarray(100 * positive / positive.sum())
