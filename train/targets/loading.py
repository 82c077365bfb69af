"""`load_open_clip` is in `networks`."""

from cogstream.train.targets.networks import load_open_clip as load_open_clip
