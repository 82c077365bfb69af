"""Signals in, messages out. Nothing here imports torch."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cogstream.stream.subscriber import subscribe

__all__ = ["subscribe"]


def __getattr__(name: str) -> Any:
    # Lazy, so that the decoder can use this package's plain modules where pyzmq is not installed.
    if name == "subscribe":
        from cogstream.stream.subscriber import subscribe

        return subscribe
    raise AttributeError(name)
