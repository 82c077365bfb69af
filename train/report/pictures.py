"""The report on pictures: what in the stimuli each expert agrees with, and what was generated from the EEG."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path

from cogstream.stream.errors import InputError
from cogstream.train.audit.result import Table
from cogstream.train.evaluation import attribution
from cogstream.train.evaluation.trials import Predictions
from cogstream.train.report import figures
from cogstream.train.report.document import Pair, Plot, Section
from cogstream.train.report.result_tables import AT_CHANCE_FROM
from cogstream.train.report.words import stimulus_names

_MOST_MAPPED = 6


def maps_section(predictions: Predictions, shown: Mapping[int, Path], p: float | None) -> Section:
    """`shown` has the file of each gallery row that was shown. `p` is the AUC's."""
    title, first = "Maps on the stimuli", dict(itertools.islice(shown.items(), _MOST_MAPPED))
    try:
        found = attribution.picture_maps(predictions, first)
    except InputError as error:
        return Section(title, [f"There are none: {error}"])
    paragraph = (
        f"The first {len(first)} test stimuli, by Grad-CAM in the image backbone: which parts agree with the picture's "
        "own embedding, and which with each expert's output from the EEG of all its trials."
    )
    if p is None or p >= AT_CHANCE_FROM:
        paragraph += " Decoding is not shown to be above chance, so the experts' maps may be noise."
    names, caption = stimulus_names(predictions.scorer.gallery), "Brighter parts agree more."
    plots = [Plot(names[row], caption, figures.on_picture(*maps)) for row, maps in zip(first, found, strict=True)]
    return Section(title, [paragraph], plots)


def generated_section(
    predictions: Predictions, shown: Mapping[int, Path], pairs: Sequence[tuple[Path, Path]], tables: Sequence[Table]
) -> Section:
    """`pairs` has the (generated, shown) pictures, in the order of `shown`."""
    names = stimulus_names(predictions.scorer.gallery)
    paragraph = (
        "Every test stimulus is here, and none was picked. Each stands on the left, with what was generated from the "
        "EEG of all its trials on the right."
    )
    thumbnails = [Pair.of(names[row], seen, made) for row, (made, seen) in zip(shown, pairs, strict=True)]
    return Section("Generated pictures", [paragraph], tables=tables, pairs=thumbnails)
