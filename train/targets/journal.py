"""`journal_for` is in `embedder`."""

from cogstream.train.targets.embedder import journal_for as journal_for
