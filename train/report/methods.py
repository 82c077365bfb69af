"""A methods paragraph, ready to paste. Each sentence is read off the models or the result that it describes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from importlib.metadata import version

from cogstream.decoder.experts.ensemble import Member
from cogstream.decoder.experts.own import OwnExpert
from cogstream.decoder.model import Model
from cogstream.decoder.preprocessing.contract import ALL_CHANNELS, Contract, Preparation
from cogstream.decoder.preprocessing.preprocessor import DEFAULT_CALIBRATION
from cogstream.stream.timing.retiming import Timing
from cogstream.train.evaluation.permutation import PERMUTATIONS
from cogstream.train.evaluation.results import CrossValidation, Estimate, Evaluation, QuestionResults
from cogstream.train.evaluation.trials import Predictions
from cogstream.train.report.document import Section
from cogstream.train.report.words import counted, listed, p_is

_BY_NAME = {
    "template": "a match to each class's evoked response that allows for each trial's latency and amplitude",
    "linear": "a linear discriminant with a stationary noise covariance (Sosulski and Tangermann, 2022)",
    "broadband": "a linear discriminant with a stationary noise covariance (Sosulski and Tangermann, 2022)",
    "ERP covariance": "a linear discriminant on ERP covariances in the tangent space (Barachant and Congedo, 2014)",
    "LDA": "shrinkage linear discriminant analysis on the strongest spatial components",
    "power": "a linear discriminant on the covariances of rhythms in the tangent space",
}
_BY_KIND = {  # the first word of any other built-in expert's name
    "linear": "ridge regression on the spatially filtered samples",
    "normalised": "ridge regression on the spatially filtered samples at unit energy",
    "covariance": "ridge regression on covariance matrices in the tangent space (Barachant and Congedo, 2014)",
    "mlp": "a residual multilayer perceptron",
    "paper": "CognitionCapturer's EEG encoder (Zhang et al., 2025)",
}
_ORIGINS = {"earlier": ", from an earlier model", "tuned": ", trained further from an earlier model"}  # begin a name
_VERDICTS = {
    "sound": "showed none",
    "confounded": "were confounded, so the results may reflect drift and not the stimuli",
    "inconclusive": "could not be judged",
}
_AUDIT = "The order of the stimuli was checked for confounds with time (Ahmed et al., 2022):"
_REFERENCES = {
    "Ahmed et al., 2022": "Ahmed, Wilbur, Bharadwaj and Siskind (2022). Confounds in the data: comments on “Decoding "
    "brain representations by multimodal learning of neural activity and visual features”. IEEE TPAMI.",
    "Barachant and Congedo, 2014": "Barachant and Congedo (2014). A plug&play P300 BCI using information geometry. "
    "arXiv:1409.0107.",
    "Guggenmos et al., 2018": "Guggenmos, Sterzer and Cichy (2018). Multivariate pattern analysis for MEG: a "
    "comparison of dissimilarity measures. NeuroImage. doi:10.1016/j.neuroimage.2018.02.044.",
    "Sosulski and Tangermann, 2022": "Sosulski and Tangermann (2022). Introducing block-Toeplitz covariance matrices "
    "to remaster linear discriminant analysis for event-related potential brain–computer interfaces. Journal of Neural "
    "Engineering. doi:10.1088/1741-2552/ac9c98.",
    "Zhang et al., 2025": "Zhang, He, Jiang, Lu, Wang and Gao (2025). CognitionCapturer: decoding visual stimuli from "
    "human EEG signal with multimodal information. AAAI.",
}


def methods_section(result: Evaluation, predictions: Predictions) -> Section:
    model = predictions.scorer.model
    return _section(
        *_software(model, result.simulated),
        *_epochs([predictions]),
        _decoder([predictions]),
        *_training(model),
        *_test(result, predictions),
        *_trials_used([result], [predictions]),
        *_results(result),
        *_permutation_test(result.p),
        *_questions(result.questions),
        _audit(model.training["verdict"], predictions.design.verdict),
    )


def folds_methods_section(result: CrossValidation, folds: Sequence[Predictions]) -> Section:
    model = folds[0].scorer.model
    return _section(
        *_software(model, result.simulated),
        *_epochs(folds),
        _decoder(folds),
        f"It was trained to {_task(model)}.",
        f"Each of {len(folds)} {result.by}s was held out in turn, with {counted(result.trials, 'test trial')} in all. "
        "The whitening, the experts, their weights and the probabilities were fitted anew on the other "
        f"{result.by}s alone.",
        *_trials_used([fold.evaluation for fold in result.folds], folds),
        *_mean_results(result),
        *_permutation_test(result.mean.p),
        *_questions(result.questions),
        f"{_AUDIT} the recordings {_VERDICTS[result.verdict]}.",
    )


def _section(*sentences: str) -> Section:
    paragraph = " ".join(sentences)
    cited = [reference for citation, reference in _REFERENCES.items() if citation in paragraph]
    reminder = "Add the participants, the equipment, and whatever was done to the files before cogstream read them."
    return Section("Methods", [paragraph], notes=[reminder, *cited])


def _software(model: Model, simulated: bool) -> Iterator[str]:
    trained_by, tested_by = model.training["cogstream"], version("cogstream")
    yield f"{'Simulated EEG' if simulated else 'EEG'} was decoded with cogstream {tested_by}."
    if trained_by != tested_by:
        yield f"The model was trained with version {trained_by}."


def _epochs(tests: Sequence[Predictions]) -> Iterator[str]:
    model = tests[0].scorer.model
    contract, sizes = model.contract, sorted({len(each.scorer.model.contract.ch_names) for each in tests})
    channels = counted(sizes[0], "channel") if len(sizes) == 1 else f"{sizes[0]} to {sizes[-1]} channels"
    yield f"Epochs of {channels} ran from stimulus onset to {contract.windows_ms[-1]} ms."
    if contract.preprocessed:
        yield f"The training epochs came already whitened, and were read at {contract.sfreq:g} Hz."
    else:
        yield from _onsets(contract.timing, [timing for each in tests for timing in each.timings])
        yield from _earlier_filters(contract.preparation)
        yield f"Each epoch was {listed(list(_steps(contract)))}."
        yield "A channel that was flat or noisy in an epoch was replaced there by its regression on the others."
    yield from _whitener(tests[0])
    if len(contract.picks) < len(contract.ch_names):
        yield f"The decoder read the {len(contract.picks)} posterior channels."


def _earlier_filters(preparation: Preparation | None) -> Iterator[str]:
    sides = {"high": preparation.highpass, "low": preparation.lowpass} if preparation else {}
    if filters := [f"{side}-pass filtered at {hertz:g} Hz" for side, hertz in sides.items() if hertz]:
        yield f"By their headers, the training recordings had been {listed(filters)}."


def _whitener(predictions: Predictions) -> Iterator[str]:
    model, calibrate = predictions.scorer.model, predictions.settings.calibrate
    if model.covariances:
        source = "the training trials"
    elif any(each.reason == "calibrating" for each in predictions.unscored):
        source = f"the first {calibrate or DEFAULT_CALIBRATION:g} s of each test session"
    else:
        return
    yield f"The noise covariance came from {source}."
    follows = model.contract.follows_noise if calibrate is None else calibrate > 0
    if follows:
        yield "Where a session's noise changed, the whitening followed it, by earlier trials, without their labels."


def _steps(contract: Contract) -> Iterator[str]:
    if contract.subtracts:
        yield f"re-referenced to {'the average' if contract.subtracts == ALL_CHANNELS else contract.subtracts}"
    if contract.mains != "kept":
        yield "cleared of line noise by regression" + (" where that was loud" if contract.mains != "removed" else "")
    if contract.baseline_ms:
        yield f"corrected by the mean of the {contract.baseline_ms} ms before onset"
    if contract.cutoff:
        yield f"low-pass filtered at {contract.cutoff:g} Hz"
    yield f"resampled to {contract.sfreq:g} Hz"
    yield "whitened by multivariate noise normalisation (Guggenmos et al., 2018)"


def _onsets(trained: Timing, tested: Sequence[Timing]) -> Iterator[str]:
    rules = list(dict.fromkeys(map(_onset_rule, tested)))
    if rules != [_onset_rule(trained)]:
        yield f"Onsets were {_onset_rule(trained)} in training, and {' or '.join(rules)} in testing."
    elif trained.onsets or trained.delay_ms:
        yield f"Onsets were {_onset_rule(trained)}."


def _onset_rule(timing: Timing) -> str:
    source = f"the edges on channel {timing.onsets}" if timing.onsets else "the markers' times"
    return f"{source} shifted by {timing.delay_ms:+g} ms" if timing.delay_ms else source


def _decoder(tests: Sequence[Predictions]) -> str:
    """The experts that gave the final answers. Each fold, and each person of a model, may have kept others."""
    scorers = dict.fromkeys(each.scorer for predictions in tests for each in predictions.scored)
    members = [member for scorer in scorers for member in scorer.model.blends[-1].members]
    experts, training = list(dict.fromkeys(map(_expert, members))), tests[0].scorer.model.training
    opening = f"The decoder (preset “{training['preset']}”, seed {training['seed']}) was"
    if len(experts) == 1:
        return f"{opening} {experts[0]}."
    among = " some or all of" if len(scorers) > 1 else ""
    return f"{opening} a weighted sum of{among}: {'; '.join(experts)}."


def _expert(member: Member) -> str:
    """By its name, since an expert from another model may be wrapped in one of another kind."""
    first, _, rest = member.name.partition(" ")
    origin, name = (_ORIGINS[first], rest) if first in _ORIGINS else ("", member.name)
    described = _BY_NAME.get(name) or _BY_KIND.get(name.partition(" ")[0].lower())
    if isinstance(member.expert, OwnExpert) or described is None:
        return f"the expert “{member.name}”"
    return described + origin


def _training(model: Model) -> Iterator[str]:
    training = model.training
    source = counted(len(training["recordings"]), "recording")
    if len(people := training.get("people", ())) > 1:
        source += f" of {len(people)} people"
    yield f"It was trained on {counted(training['trials'], 'trial')} from {source} to {_task(model)}."
    if training["preset"] == "paper":
        yield "The loss was cross-entropy." if model.has_classes else "The loss was contrastive."
    if earlier := training.get("from"):
        yield f"Experts from {counted(len(earlier), 'earlier model')} ({listed(earlier)}) were kept if they helped."
    yield f"Its settings and probabilities were fitted on held-out {training['held_out']} of the training data."


def _task(model: Model) -> str:
    if model.attention:
        return "tell attended stimuli from ignored ones"
    if model.has_classes:
        return f"tell apart {len(model.stimuli)} classes ({listed(model.stimuli.ids, 6)})"
    return f"predict the {listed(list(model.dims))} embeddings of {len(model.stimuli):,} stimuli"


def _test(result: Evaluation, predictions: Predictions) -> Iterator[str]:
    source = counted(len(predictions.runs), "recording")
    yield f"It was tested on {counted(result.trials, 'other trial')} from {source}, decoded as they would be live."
    if predictions.scorer.model.has_classes:
        return
    yield f"Each was ranked against a gallery of {result.gallery:,} stimuli."
    if result.seen_stimuli:
        yield f"Training had shown {result.seen_stimuli:,} of the test stimuli too."
    elif result.seen_concepts:
        yield f"The test stimuli were new, but training had shown {result.seen_concepts:,} of their concepts."
    else:
        yield "Training had shown none of the test stimuli or their concepts."


def _trials_used(results: Sequence[Evaluation], tests: Sequence[Predictions]) -> Iterator[str]:
    model = tests[0].scorer.model
    if not model.attention and any(each.trial.candidates for predictions in tests for each in predictions.scored):
        yield "Where the markers named candidates, the answer was chosen among those."
    if not model.contract.preprocessed:
        yield "Trials with gross artefacts were left out of training, but not of testing."
    if unscored := sum((Counter(result.unscored) for result in results), Counter[str]()):
        reasons = listed([f"{reason}: {count:,}" for reason, count in unscored.items()])
        yield f"In addition, {counted(unscored.total(), 'trial')} could not be scored ({reasons})."


def _results(result: Evaluation) -> Iterator[str]:
    yield (
        f"Single-trial accuracy was {_percent(result.top1)}, where the best guess without EEG gives "
        f"{result.chance:.1%}; balanced accuracy was {result.balanced_accuracy:.1%}."
    )
    if result.auc:
        yield f"The area under the ROC curve was {_area(result.auc)}."


def _mean_results(result: CrossValidation) -> Iterator[str]:
    mean = result.mean
    yield (
        f"Mean single-trial accuracy over the folds was {_percent(mean.top1)}, where the best guess without EEG gives "
        f"{result.chance:.1%}; balanced accuracy was {_percent(mean.balanced_accuracy)}."
    )
    if mean.auc:
        yield f"The mean area under the ROC curve was {_area(mean.auc)}."
    if result.lda and result.lda.auc:
        yield f"Shrinkage linear discriminant analysis on the same folds reached {_area(result.lda.auc)}."


def _permutation_test(p: float | None) -> Iterator[str]:
    if p is not None:
        yield (
            "A permutation test of the decoder's area under the ROC curve, with the labels rotated within each "
            f"recording {PERMUTATIONS:,} times, gave {p_is(p)}."
        )


def _questions(questions: QuestionResults | None) -> Iterator[str]:
    if questions:
        rule = questions.when_sure
        yield (
            f"In {counted(questions.n, 'cued question')}, evidence was added up over trials until the best candidate's "
            f"probability reached {questions.confidence:g} or the question ended. That took a mean of "
            f"{rule.seconds:.1f} s, and the answer was right in {_percent(rule.accuracy)}; chance was "
            f"{questions.chance:.1%}."
        )


def _audit(training: str, test: str) -> str:
    if training == test:
        return f"{_AUDIT} the training and test recordings {_VERDICTS[test]}."
    return f"{_AUDIT} the training recordings {_VERDICTS[training]}; the test recordings {_VERDICTS[test]}."


def _percent(estimate: Estimate) -> str:
    return f"{estimate.value:.1%} (95% CI {100 * estimate.low:.1f}–{100 * estimate.high:.1f})"


def _area(estimate: Estimate) -> str:
    return f"{estimate.value:.3f} (95% CI {estimate.low:.3f}–{estimate.high:.3f})"
