"""The report on the signal: the evoked responses, where and when they differ, and where and when the model looks.

A place or a time is named only where a test shows more than noise.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from cogstream.stream.channels import canonical
from cogstream.train.evaluation import attribution
from cogstream.train.evaluation.attribution import Differences
from cogstream.train.evaluation.results import Evaluation
from cogstream.train.evaluation.trials import Predictions, unwhitened
from cogstream.train.report import figures
from cogstream.train.report.figures import Plot, Section
from cogstream.train.report.summary import AT_CHANCE_FROM
from cogstream.train.report.text import counted, key_to, p_is

_EXPLAINED, _EVIDENCE = "Variance explained (%)", "Share of the evidence (%)"
_HOW_DRAWN = "On a head seen from above, nose up, or as bars if the channels' names do not tell their places."


def signal_sections(result: Evaluation, folds: Sequence[Predictions]) -> list[Section]:
    """The evoked responses of the test trials of all `folds`, then where and when."""
    first, contract = folds[0].scored[0], folds[0].scorer.model.contract
    trials = [(k, each) for k, f in enumerate(folds) for each in f.scored if each.came_whitened == first.came_whitened]
    clean = [(k, each) for k, each in trials if each.windows[-1].familiar and "blink" not in each.flags]
    selection = "Most trials have blinks or other artefacts, so none is left out."
    if 2 * len(clean) >= len(trials):
        selection, trials = f"Left out for blinks or other artefacts: {len(trials) - len(clean):,}.", clean
    ch_names, epochs = unwhitened([each for _, each in trials])
    unit, state = "whitened", "already whitened in the files"
    if not first.came_whitened:
        epochs, unit, state = 1e6 * epochs, "µV", "preprocessed as the methods say, but not whitened"
    times = 1000 * np.arange(epochs.shape[2]) / contract.sfreq
    names, labels = np.unique([each.scorer.gallery.concepts[each.truth] for _, each in trials], return_inverse=True)
    runs = np.unique([(k, each.run) for k, each in trials], axis=0, return_inverse=True)[1].ravel()

    finding, placed, differences = _why_no_place(result), list[Plot](), None
    if not finding:
        differences = attribution.differences(epochs, labels, runs, contract.sfreq)
        finding, placed = _finding(differences, ch_names), list(_difference_plots(differences, ch_names))
        placed += _model_plots(folds[0]) if len(folds) == 1 else []
    figure = figures.time_courses(dict(zip(ch_names, epochs.mean(axis=0), strict=True)), times, f"Amplitude ({unit})")
    plots = [Plot("Evoked response", "The mean of all trials, with a line for each channel.", figure)]
    if 1 < len(names) <= len(figures.COLOURS):
        peak = differences.channel if differences and differences.p < AT_CHANCE_FROM else None
        channels = _four_channels(ch_names, peak)
        by_label = {str(name): epochs[:, channels][labels == k] for k, name in enumerate(names)}
        caption = "Each label's mean ± its standard error, and its number of trials. Each panel has its own scale."
        if peak is not None and len(ch_names) > len(channels):
            caption += f" {ch_names[peak]} was picked because the labels differ most there."
        figure = figures.evoked(by_label, [ch_names[channel] for channel in channels], times, unit)
        plots.append(Plot("Responses by label", caption + key_to(list(by_label)), figure))
    paragraph = f"Means of {counted(len(epochs), 'trial')} at {contract.sfreq:g} Hz, {state}. {selection}"
    return [Section("Evoked responses", [paragraph], plots), Section("Where and when", [finding], placed)]


def _why_no_place(result: Evaluation) -> str:
    """Empty if maps may be drawn: the AUC must lie above the band that holds 95% of what chance gives."""
    if result.test_verdict == "confounded":
        return "The design is confounded, so a map could show drift. None is drawn, and no place or time is named."
    if result.p is None:
        return "Only one stimulus was shown, so there is no difference to place."
    if result.p >= AT_CHANCE_FROM / 2:
        return f"Decoding is not clearly above chance ({p_is(result.p)}). A map would show noise, so none is drawn."
    return ""


def _finding(differences: Differences | None, ch_names: Sequence[str]) -> str:
    if differences is None:
        return "Too few labels come more than once to compare their responses channel by channel."
    explained, times_ms, channel, time, p = differences
    corrected = f"{p_is(p)}, corrected for all channels and times"
    if p >= AT_CHANCE_FROM:
        return (
            f"No single channel and time differs between the labels beyond chance ({corrected}), so none is named. "
            "The difference may be spread thinly, or lie in the power of a rhythm."
        )
    return (
        f"The responses differ most at {ch_names[channel]}, around {times_ms[time]:.0f} ms after onset, where the "
        f"label explains {explained[channel, time]:.1%} of the variance ({corrected})."
    )


def _four_channels(ch_names: Sequence[str], peak: int | None) -> list[int]:
    """The peak's, then the midline's, then some from along the list."""
    row_of = {canonical(name): row for row, name in enumerate(ch_names)}
    wanted = [peak, *(row_of.get(canonical(site)) for site in ("Oz", "Pz", "Cz", "Fz"))]
    wanted += np.linspace(0, len(ch_names) - 1, 4).astype(int).tolist()
    return sorted([row for row in dict.fromkeys(wanted) if row is not None][:4])


def _difference_plots(differences: Differences | None, ch_names: Sequence[str]) -> Iterator[Plot]:
    if differences is None:
        return
    explained, times_ms = 100 * differences.explained.clip(0), differences.times_ms
    caption = (
        "The share of the variance that the label explains (η² of a Kruskal–Wallis test), in each channel's mean over "
        f"{attribution.WINDOW_MS} ms around each time. It comes from the test trials alone, with no model."
    )
    yield Plot(
        "Differences between the labels", caption, figures.channels_by_time(explained, ch_names, times_ms, _EXPLAINED)
    )
    if differences.p < AT_CHANCE_FROM and len(ch_names) > 1:
        figure = figures.by_channel(
            dict(zip(ch_names, explained[:, differences.time], strict=True)), ch_names, _EXPLAINED
        )
        yield Plot("Differences by channel", f"The same, at {times_ms[differences.time]:.0f} ms. {_HOW_DRAWN}", figure)


def _model_plots(predictions: Predictions) -> Iterator[Plot]:
    contract = predictions.scorer.model.contract
    maps = {modality: values for modality, values in attribution.eeg_maps(predictions).items() if values.sum() > 0}
    if not maps:
        return
    caption = (
        "How much each sample raises the true label's score (expected gradients at the whitened input), over channels. "
        "A decoder also uses samples to cancel noise, so this is not a map of the brain's sources. An expert that has "
        f"no gradient, such as a scikit-learn estimator, is left out.{of_a_sample(predictions)}"
    )
    courses = {modality: _percentages(values.sum(axis=0)) for modality, values in maps.items()}
    times = 1000 * np.arange(contract.n_times(contract.windows_ms[-1])) / contract.sfreq
    yield Plot("When the model looks", caption, figures.time_courses(courses, times, _EVIDENCE))
    read = [contract.ch_names[pick] for pick in contract.picks]
    for modality, values in maps.items() if len(read) > 1 else ():
        by_channel = dict(zip(read, _percentages(values.sum(axis=1)), strict=True))
        yield Plot(
            f"Where the {modality} expert looks" if len(maps) > 1 else "Where the model looks",
            f"The same evidence, summed over time, in the {len(read)} channels that the model reads. {_HOW_DRAWN}",
            figures.by_channel(by_channel, contract.ch_names, _EVIDENCE),
        )


def of_a_sample(predictions: Predictions) -> str:
    """The end of a caption, for a figure that takes only some of the trials."""
    n_taken = len(attribution.sample(predictions))
    return f" It takes {n_taken:,} of the trials, drawn at random." if n_taken < len(predictions.scored) else ""


def _percentages(evidence: figures.Floats) -> figures.Floats:
    return np.asarray(100 * evidence.clip(0) / evidence.clip(0).sum())
