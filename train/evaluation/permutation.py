"""The earlier home of `RankedScores`."""

from cogstream.train.evaluation.metrics import RankedScores

__all__ = ["RankedScores"]
