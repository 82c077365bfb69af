"""Moved to `readers.bids`."""

from cogstream.stream.readers.bids import read_events as read_table

__all__ = ["read_table"]
