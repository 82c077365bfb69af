"""liblsl itself: loading it, and keeping its discovery on this machine."""

import atexit
import functools
import os
import socket
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

from cogstream.stream.errors import InputError

# No [tuning]: a search that asks more often holds more of the ports, and an outlet that finds none free is never found.
_CONFINED = """\
[log]
level = -3
[lab]
KnownPeers = {{127.0.0.1}}
SessionID = {session}
[multicast]
ResolveScope = machine
ListenAddress = 127.0.0.1
MachineAddresses = {{127.0.0.1}}
[ports]
IPv6 = disable
MulticastPort = {first}
BasePort = {second}
PortRange = {others}
"""
_PORTS = 64  # in one block: twice the range that LSL has by default
_BLOCKS = range(17_000, 27_000, _PORTS)  # above LSL's usual ports, and below those that systems hand out at random


def library() -> Any:
    """The pylsl module."""
    try:
        import pylsl
    except (RuntimeError, OSError) as error:
        raise InputError(
            "liblsl is not installed: pylsl bundles it only for Windows x64, macOS and recent Linux x86-64. Run "
            "`conda install -c conda-forge liblsl`, or set PYLSL_LIB to a build from github.com/sccn/liblsl."
        ) from error
    return pylsl


@functools.cache  # liblsl reads its settings once, so later children must get the same ones
def confine_discovery() -> None:
    """Give this process and its children an LSL network of their own, on loopback. Call it before any other use of LSL.

    It has its own ports and session id, so they see no other program's streams, and no other program sees theirs.
    """
    first = _reserve_ports()
    with tempfile.NamedTemporaryFile("w", prefix="cogstream-lsl-", suffix=".cfg", delete=False) as config:
        config.write(_CONFINED.format(session=uuid.uuid4().hex, first=first, second=first + 1, others=_PORTS - 1))
    atexit.register(Path(config.name).unlink, missing_ok=True)
    os.environ["LSLAPICFG"] = config.name


def _reserve_ports() -> int:
    """The first port of a free block. LSL uses that one for UDP only, so holding it for TCP claims the block."""
    claim = socket.socket()
    atexit.register(claim.close)
    for first in _BLOCKS:
        with suppress(OSError):
            claim.bind(("127.0.0.1", first))
            return first
    raise InputError(f"No port from {_BLOCKS.start} to {_BLOCKS.stop} is free for LSL. Close other demos and benches.")
