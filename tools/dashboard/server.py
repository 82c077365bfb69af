"""Runs the dashboard: a subscriber on one side, a web server on the other."""

import asyncio
import importlib
import signal
import socket
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import zmq
from aiohttp import web

from cogstream.stream.channels import positions
from cogstream.stream.errors import InputError
from cogstream.stream.sockets import Socket, connect
from cogstream.tools.dashboard.access import Access
from cogstream.tools.dashboard.board import Board
from cogstream.tools.dashboard.folder import ImageFolder
from cogstream.tools.dashboard.site import Site

TOPICS = ("concepts", "dropped", "decision", "image", "status")


def run(
    endpoint: str,
    *,
    port: int,
    folder: ImageFolder,
    access: Access,
    keys: Path | None = None,
    farewell: str | None = None,
    on_ready: Callable[[str], None] = print,
) -> None:
    """Serve until Ctrl-C or SIGTERM. `on_ready` is given the page's address."""
    # Load MNE and SciPy now, and not while a page waits.
    positions(())
    importlib.import_module("cogstream.train.evaluation.metrics")
    site = Site(Board(endpoint, time.monotonic(), folder, farewell), access)

    async def serve(subscriber: Socket) -> None:
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        assert task
        with suppress(NotImplementedError):  # on Windows
            loop.add_signal_handler(signal.SIGTERM, task.cancel)
        runner = web.AppRunner(site.application(), access_log=None, shutdown_timeout=0.05)
        await runner.setup()
        try:
            on_ready(await _listen(runner, access, port))
            await _relay(subscriber, site)
        finally:
            await runner.cleanup()

    with suppress(KeyboardInterrupt, asyncio.CancelledError), connect(zmq.SUB, endpoint, keys) as subscriber:
        asyncio.run(serve(subscriber))


async def _relay(subscriber: Socket, site: Site) -> None:
    """Hand `site` each message, for ever. The trace costs the server time, so it is named only while a page looks."""
    for topic in TOPICS:
        subscriber.subscribe(topic)
    tracing = False
    with ThreadPoolExecutor(1) as waiter:
        while True:
            if site.wants_trace and not tracing:
                subscriber.subscribe("trace")
                tracing = True
            elif tracing and not site.wants_trace:
                subscriber.unsubscribe("trace")
                tracing = False
            if await asyncio.get_running_loop().run_in_executor(waiter, subscriber.poll, 100):
                site.add(subscriber.recv_multipart())


async def _listen(runner: web.AppRunner, access: Access, port: int) -> str:
    """Open the port, and return the page's address."""
    try:
        await web.TCPSite(runner, access.host, port).start()
    except OSError as error:
        raise InputError(
            f"Cannot listen on {access.host} port {port} ({error.strerror}). Choose another --port or --host."
        ) from error
    host = access.host
    if host in ("0.0.0.0", "::"):
        access.names.append(socket.gethostname().lower())
        host = access.names[0]
    if ":" in host:
        host = f"[{host}]"
    query = f"?token={quote(access.token, safe='')}" if access.token else ""
    return f"http://{host}:{runner.addresses[0][1]}/{query}"
