"""A methods paragraph, ready to paste. Each sentence is read off what was recorded as the models ran."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib.metadata import version

import numpy as np

from cogstream.decoder.experts.ensemble import Member
from cogstream.decoder.experts.own import OwnExpert
from cogstream.decoder.model import Model
from cogstream.decoder.preprocessing.contract import ALL_CHANNELS, Contract
from cogstream.decoder.preprocessing.whitening import live_channels
from cogstream.stream.timing.retiming import Timing
from cogstream.train.evaluation.metrics import PERMUTATIONS
from cogstream.train.evaluation.results import CrossValidation, Estimate, Evaluation
from cogstream.train.evaluation.trials import Predictions
from cogstream.train.report.figures import Section
from cogstream.train.report.text import counted, decimal, listed, p_is, percent

_EXPERTS = {  # by the first word of their names. The last four are only in the files of earlier releases
    "template": "a matched filter for each class's evoked response, under a stationary noise covariance (Sosulski and "
    "Tangermann, 2022), that allows for each trial's latency and variance",
    "covariance": "a linear model of each epoch's covariance in the tangent space (Barachant and Congedo, 2014)",
    "LDA": "a regularised linear discriminant",
    "linear": "ridge regression on the spatially filtered samples",
    "MLP": "a residual multilayer perceptron",
    "paper": "CognitionCapturer's EEG encoder (Zhang et al., 2025)",
    "ERP": "a linear discriminant on ERP covariances in the tangent space (Barachant and Congedo, 2014)",
    "broadband": "a broadband linear discriminant",
    "power": "a linear discriminant on the covariances of rhythms in the tangent space",
    "normalised": "ridge regression on the spatially filtered samples at unit energy",
}
_ORIGINS = {"earlier": ", from an earlier model", "tuned": ", trained further from an earlier model"}  # begin a name
_VERDICTS = {
    "sound": "showed none",
    "confounded": "were confounded, so the results may reflect drift and not the stimuli",
    "inconclusive": "could not be judged",
}
_FOLDS = {
    "time": "stretches of consecutive trials was held out in turn, and trials close to it were left out of training",
    "concept": "sets of whole concepts was held out in turn",
}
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


def methods_section(result: Evaluation, folds: Sequence[Predictions]) -> Section:
    """The paragraph and its references. What holds for some `folds` only is said of those."""
    names = [fold.name for fold in result.folds] if isinstance(result, CrossValidation) else [""]
    sentences = [f"{'Simulated EEG' if result.simulated else 'EEG'} was decoded with cogstream {version('cogstream')}."]
    for describe in (_preprocessing, _decoder):
        said = {name: list(describe(fold)) for name, fold in zip(names, folds, strict=True)}
        for sentence in sorted(
            {text: None for each in said.values() for text in each}, key=lambda text: _place_of(text, said.values())
        ):
            true_of = [name for name in names if sentence in said[name]]
            sentences.append(sentence if true_of == names else f"With {listed(true_of)} held out: {sentence}")
    sentences += _validation(result, folds)
    paragraph = " ".join([*sentences, *_trials(result, folds), *_results(result, folds)])
    cited = [reference for citation, reference in _REFERENCES.items() if citation in paragraph]
    reminder = "Add the participants, the equipment, and whatever was done to the files before cogstream read them."
    return Section("Methods", [paragraph], notes=[reminder, *cited])


def _place_of(sentence: str, descriptions: Iterable[list[str]]) -> int:
    return max(each.index(sentence) for each in descriptions if sentence in each)


def _preprocessing(fold: Predictions) -> Iterator[str]:
    model, contract = fold.scorer.model, fold.scorer.model.contract
    yield f"Epochs of {counted(len(contract.ch_names), 'channel')} ran from onset to {contract.windows_ms[-1]} ms."
    if contract.preprocessed:
        yield f"The training epochs came already whitened, and were read at {contract.sfreq:g} Hz."
    else:
        yield from _onsets(contract.timing, fold.timings)
        earlier = contract.preparation
        sides = {"high": earlier.highpass, "low": earlier.lowpass} if earlier else {}
        if filters := [f"{side}-pass filtered at {hertz:g} Hz" for side, hertz in sides.items() if hertz]:
            yield f"By their headers, the training recordings had been {listed(filters)}."
        yield f"Each epoch was {listed(list(_steps(contract)))}."
    if model.covariances:
        yield "The noise covariance came from the training trials."
        is_live = np.any([live_channels(covariance) for covariance in model.covariances.values()], axis=0)
        if dead := np.array(contract.ch_names)[~is_live].tolist():
            yield f"Dead in the training recordings, and so not used: {listed(dead)}."
    is_calibrated = any(row.drop_reason == "calibrating" for row in fold.table)
    if is_calibrated:
        yield "The noise covariance came from the first trials of each test session."
    adapts = contract.follows_noise if fold.settings.calibrate is None else fold.settings.calibrate > 0
    is_new = any(each.trial.recorded_in not in model.covariances for each in fold.scored)
    if adapts and contract.learns_new_people and is_new:
        yield "For a new person or session, the noise was estimated anew from the first trials, without labels."
    if adapts and (model.covariances or is_calibrated):
        yield "Where a session's noise changed, the whitening adapted to it, from earlier trials and without labels."
    if len(contract.picks) < len(contract.ch_names):
        read = [contract.ch_names[pick] for pick in contract.picks]
        yield f"The decoder read {len(read)} of the channels ({listed(read, 20)})."


def _steps(contract: Contract) -> Iterator[str]:
    if contract.subtracts:
        yield f"re-referenced to {'the average' if contract.subtracts == ALL_CHANNELS else contract.subtracts}"
    if contract.mains != "kept":
        yield "cleared of line noise by regression" + (" where that was loud" if contract.mains != "removed" else "")
    if contract.drift != "kept":
        yield "cleared of polynomial drift where that was steep"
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


def _decoder(fold: Predictions) -> Iterator[str]:
    """The experts that gave the final answers. Each person of a model may have others."""
    model, training = fold.scorer.model, fold.scorer.model.training
    scorers, has_classes = dict.fromkeys(each.scorer for each in fold.scored), model.has_classes
    experts = sorted({_expert(member, has_classes) for each in scorers for member in each.model.blends[-1].members})
    what = (
        experts[0]
        if len(experts) == 1
        else f"a weighted sum of{' some or all of' * (len(scorers) > 1)}: {'; '.join(experts)}"
    )
    yield f"The decoder (preset “{training['preset']}”, seed {training['seed']}) was {what}."
    if training["cogstream"] != version("cogstream"):
        yield f"It was trained with version {training['cogstream']}."
    if training["preset"] == "paper":
        yield "The loss was cross-entropy." if has_classes else "The loss was contrastive."
    if earlier := training.get("from"):
        yield f"Training started from {counted(len(earlier), 'earlier model')} ({listed(earlier)})."


def _expert(member: Member, has_classes: bool) -> str:
    """By its name, since an expert from another model may be wrapped in one of another kind."""
    first, _, rest = member.name.partition(" ")
    origin, name = (_ORIGINS[first], rest) if first in _ORIGINS else ("", member.name)
    described = _EXPERTS.get("LDA" if has_classes and name == "linear" else name.partition(" ")[0])
    if isinstance(member.expert, OwnExpert) or described is None:
        return f"the expert “{member.name}”"
    return described + origin


def _task(model: Model) -> str:
    if model.attention:
        return "tell attended stimuli from ignored ones"
    if model.has_classes:
        return f"tell apart {len(model.stimuli)} classes ({listed(model.stimuli.ids, 6)})"
    return f"predict the pictures' {listed(list(model.dims))} embeddings"


def _validation(result: Evaluation, folds: Sequence[Predictions]) -> Iterator[str]:
    """What was trained on, and what was tested on."""
    model, training = folds[0].scorer.model, folds[0].scorer.model.training
    if isinstance(result, CrossValidation):
        tasks = dict.fromkeys(_task(fold.scorer.model) for fold in folds)
        yield f"It was trained to {' or, depending on the fold, to '.join(tasks)}."
        scheme = _FOLDS.get(result.by, f"{result.by}s was held out in turn")
        yield f"Each of {len(folds)} {scheme}, with {counted(result.trials, 'test trial')} in all."
        source = "the remaining trials and the earlier models" if training.get("from") else "the remaining trials alone"
        yield f"Each fold's decoder and probabilities came from {source}."
        return
    source = counted(len(training["recordings"]), "recording")
    source += f" of {len(people)} people" if len(people := training.get("people", ())) > 1 else ""
    yield f"It was trained on {counted(training['trials'], 'trial')} from {source} to {_task(model)}."
    yield f"Its settings and probabilities were fitted on held-out {training['held_out']} of the training data."
    if learned := training.get("learned"):
        yield f"It then learned from {learned:,} more trials as it ran, {model.n_trials:,} in all."
    source = counted(len(folds[0].runs), "recording")
    yield f"It was tested on {counted(result.trials, 'other trial')} from {source}, decoded as they would be live."


def _trials(result: Evaluation, folds: Sequence[Predictions]) -> Iterator[str]:
    """What the test trials were ranked against, and which were changed or left out."""
    model = folds[0].scorer.model
    if result.pairwise:
        sizes = sorted({len(fold.scorer.gallery) for fold in folds})
        yield f"Each trial was ranked against a gallery of {' or '.join(f'{size:,}' for size in sizes)} pictures."
        if result.seen_stimuli:
            yield f"Training had shown {result.seen_stimuli:,} of the test pictures too, so the test is not zero-shot."
        elif result.seen_concepts:
            yield f"Training had shown {result.seen_concepts:,} of their concepts, so the test is not zero-shot."
        else:
            yield "Training had shown none of the test pictures or their concepts (zero-shot)."
    if not model.attention and any(each.trial.candidates for fold in folds for each in fold.scored):
        yield "Where the markers named candidates, the answer was chosen among those."
    if not model.contract.preprocessed:
        yield "Trials with gross artefacts were left out of training, but not of testing."
    if result.repaired:
        channels = listed([f"{name} in {counted(count, 'trial')}" for name, count in result.repaired.items()], 6)
        yield f"Dead or noisy channels in test trials were replaced by their regression on the others: {channels}."
    if result.unscored:
        reasons = listed([f"{reason}: {count:,}" for reason, count in result.unscored.items()])
        yield f"In addition, {counted(sum(result.unscored.values()), 'trial')} could not be scored ({reasons})."


def _results(result: Evaluation, folds: Sequence[Predictions]) -> Iterator[str]:
    mean = "Averaged over the folds, the" if len(folds) > 1 else "The"
    yield (
        f"{mean} single-trial accuracy was {_with_ci(result.top1, percent)}, where the best guess without EEG gives "
        f"{result.chance:.1%}; balanced accuracy was {result.balanced_accuracy:.1%}."
    )
    if (pooled := result.row(pooled=True)) and result.pairwise and pooled.pairwise:
        later = f", and {_with_ci(pooled.pairwise)} from all {pooled.repetitions} repetitions" * (
            pooled.repetitions > 1
        )
        yield f"Pairwise accuracy (chance 0.5) was {_with_ci(result.pairwise)} from single trials{later}."
    if result.auc and result.p is not None:
        kind = ", each stimulus against the rest," if result.gallery > 2 else ""
        yield f"{mean} area under the ROC curve{kind} was {_with_ci(result.auc)}."
        moved = dict.fromkeys(
            "the labels rotated within each recording" if fold.ranked_scores.concepts is None else
            "the embeddings exchanged between whole pictures"
            for fold in folds
        )  # fmt: skip
        widened = ", and the null widened by √2 because the folds share training data" if len(folds) > 1 else ""
        yield f"Its {p_is(result.p)} is from {PERMUTATIONS:,} permutations, with {' or '.join(moved)}{widened}."
    if isinstance(result, CrossValidation) and result.lda and result.lda.auc:
        yield f"Shrinkage linear discriminant analysis on the same folds reached {_with_ci(result.lda.auc)}."
    if questions := result.questions:
        rule = questions.when_sure
        yield (
            f"In {counted(questions.n, 'cued question')}, evidence was added up over trials until the best candidate's "
            f"probability reached {questions.confidence:g} or the question ended. That took a mean of "
            f"{rule.seconds:.1f} s, and {rule.right} were right, {rule.wrong} wrong and {rule.undecided} undecided; "
            f"chance was {questions.chance:.1%}."
        )
    training, test = _VERDICTS[result.verdict], _VERDICTS[str(result.test_verdict)]
    found = (
        f"the recordings {test}" if training == test else f"the training recordings {training}; the test ones {test}"
    )
    yield f"The order of the stimuli was checked for confounds with time (Ahmed et al., 2022): {found}."


def _with_ci(estimate: Estimate, form: Callable[[Estimate], str] = decimal) -> str:
    return form(estimate).replace("(", "(95% CI ")
