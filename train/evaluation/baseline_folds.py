"""The baseline on the very trials that a cross-validation's models were tested on."""

from collections.abc import Sequence

import numpy as np

from cogstream.decoder.scoring.scorer import Floats
from cogstream.stream.channels import canonical
from cogstream.stream.markers import parse
from cogstream.train.dataset import MAX_CLASSES
from cogstream.train.evaluation.baseline import shrinkage_lda
from cogstream.train.evaluation.trials import Predictions

_LEAST_TRIALS = 2  # of a class, for its covariance


def lda_scores(others: Sequence[Predictions], fold: Predictions) -> Floats | None:
    """Train on the `others`, and score the trials of `fold`: (n, its gallery).

    LDA reads the final window before whitening, on the channels that the experts read. As in `fit`, artefacts are left
    out of training. It has a class for each stimulus, so there is no result if `fold` shows one that it never learned.
    """
    gallery, everyone = fold.scorer.gallery, [*others, fold]
    labels = np.concatenate([_rows_in(gallery.rows, other) for other in others])
    is_familiar = [each.windows[-1].familiar for other in others for each in other.scored]
    usable = np.flatnonzero((labels >= 0) & is_familiar)
    usable = usable[np.bincount(labels[usable])[labels[usable]] >= _LEAST_TRIALS]
    classes = np.unique(labels[usable])
    channels = sorted(set.intersection(*(set(_rows_of_picks(each)) for each in everyone)))
    if not channels or not 2 <= len(classes) <= MAX_CLASSES or not np.isin(fold.truth, classes).all():
        return None
    contract = min((each.scorer.model.contract for each in everyone), key=lambda each: each.windows_ms[-1])
    n_times = contract.n_times(contract.windows_ms[-1])
    epochs = np.concatenate([_epochs(other, channels, n_times) for other in others])
    lda = shrinkage_lda(contract.sfreq).fit(epochs[usable], labels[usable])
    decisions = lda.decision_function(_epochs(fold, channels, n_times))
    if len(classes) == 2:
        decisions = np.stack([-decisions, decisions], axis=1)
    scores = np.repeat(decisions.min(axis=1, keepdims=True) - 1, len(gallery), axis=1)  # what it never learned is last
    scores[:, classes] = decisions
    return np.asarray(scores, np.float32)


def _rows_in(rows: dict[str, int], predictions: Predictions) -> list[int]:
    """Each trial's stimulus as a row of another gallery, or -1."""
    ids = predictions.scorer.gallery.ids
    translated = {row: rows.get(parse(ids[row]).id, -1) for row in set(predictions.truth.tolist())}
    return [translated[each.truth] for each in predictions.scored]


def _rows_of_picks(predictions: Predictions) -> dict[str, int]:
    """Where each channel that the experts read stands in a trial's `volts`."""
    contract, volts = predictions.scorer.model.contract, predictions.scored[0].volts
    assert volts is not None
    rows = (
        contract.picks if len(volts) == len(contract.ch_names) else range(len(volts))
    )  # whitened files have no others
    return {canonical(contract.ch_names[pick]): row for pick, row in zip(contract.picks, rows, strict=True)}


def _epochs(predictions: Predictions, channels: Sequence[str], n_times: int) -> Floats:
    rows = _rows_of_picks(predictions)
    wanted = [rows[name] for name in channels]
    epochs = np.stack([each.volts[wanted, :n_times] for each in predictions.scored if each.volts is not None])
    return np.nan_to_num(epochs, posinf=0, neginf=0)
