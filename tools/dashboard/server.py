"""Runs the dashboard: a subscriber on one side, a web server on the other."""

import asyncio
import signal
import socket
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import quote

from aiohttp import web

from cogstream.stream.errors import InputError
from cogstream.stream.subscriber import poll
from cogstream.tools.dashboard.access import Access
from cogstream.tools.dashboard.site import Site

TOPICS = ("concepts", "dropped", "image", "status")


def run(
    endpoint: str,
    *,
    port: int,
    pictures: Mapping[str, Path],
    access: Access,
    keys: Path | None = None,
    on_ready: Callable[[str], None] = print,
) -> None:
    """Serve until Ctrl-C or SIGTERM. `on_ready` is given the page's address."""
    site = Site(endpoint, pictures, access)

    async def serve() -> None:
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        with suppress(NotImplementedError):  # on Windows
            loop.add_signal_handler(signal.SIGTERM, lambda: task and task.cancel())
        runner = web.AppRunner(site.application(), access_log=None, shutdown_timeout=0.05)
        await runner.setup()
        try:
            with closing(poll(endpoint, TOPICS, keys=keys, timeout=0.1)) as messages, ThreadPoolExecutor(1) as reader:
                message = await loop.run_in_executor(reader, next, messages)  # a bad endpoint or key fails here
                on_ready(await _listen(runner, access, port))
                while True:
                    if message:
                        site.add(message)
                    message = await loop.run_in_executor(reader, next, messages)
        finally:
            await runner.cleanup()

    with suppress(KeyboardInterrupt, asyncio.CancelledError):
        asyncio.run(serve())


async def _listen(runner: web.AppRunner, access: Access, port: int) -> str:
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
    query = f"?token={quote(access.token, safe='')}" if access.token else ""
    return f"http://{f'[{host}]' if ':' in host else host}:{runner.addresses[0][1]}/{query}"
