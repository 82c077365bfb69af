"""The earlier home of `encoder_download`."""

from cogstream.train.audit.networks import encoder_download

__all__ = ["encoder_download"]
