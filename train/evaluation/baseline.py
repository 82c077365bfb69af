"""The earlier home of `shrinkage_lda`."""

from cogstream.train.evaluation.cross_validation import shrinkage_lda

__all__ = ["shrinkage_lda"]
