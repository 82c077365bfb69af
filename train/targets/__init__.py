"""Pictures or words to a stimulus file: the paper's image, text and depth embeddings, and `layout`."""

from cogstream.train.targets.embedder import embed_pictures, embed_words, journal_for
from cogstream.train.targets.recipe import EmbedSettings, read_captions, read_words
from cogstream.train.targets.sources import DEFAULT

__all__ = ["DEFAULT", "EmbedSettings", "embed_pictures", "embed_words", "journal_for", "read_captions", "read_words"]
