"""The dashboard's web server: who may read it, and its routes.

Other web sites may not read it, and off loopback nobody may without the token. Of files, it serves only the page's own
and the gallery's pictures. A browser is sent the newest snapshot whenever it can take one, so none has a queue.
"""

import asyncio
import hmac
import io
import math
import re
import secrets
import socket
import threading
import time
import webbrowser
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from urllib.parse import quote

import zmq
from aiohttp import web
from aiohttp.typedefs import Handler

from cogstream.stream.channels import positions
from cogstream.stream.errors import InputError
from cogstream.stream.markers import parse
from cogstream.stream.messages import decode, to_json
from cogstream.stream.pictures import open_picture
from cogstream.stream.sockets import Socket, connect, is_loopback
from cogstream.stream.terminal import brief
from cogstream.tools.dashboard.board import Board
from cogstream.tools.threads import in_background

TRACE_LEASE_SECONDS = 3.0  # for which one request keeps the trace coming. It costs the server time
_AUTHORITY = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d+)?")
_PAGE = Path(__file__).parent
_TYPES = {".css": "text/css", ".js": "text/javascript"}  # stated here, since Windows' registry may have others
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "Vary": "Origin",
    "X-Content-Type-Options": "nosniff",
}


class Access:
    """`host` is the address to listen on. `hosts` and `origins` are the other names and pages that may use it."""

    def __init__(
        self, host: str = "127.0.0.1", hosts: Sequence[str] = (), origins: Sequence[str] = (), token: str | None = None
    ) -> None:
        self.host, self.names = host, [_hostname(name) for name in hosts]
        self.origins = {origin.lower().rstrip("/") for origin in origins}
        if not all(self.names):
            raise InputError("--allow-host takes a host's name, such as lab-pc.example.org.")
        if not all(re.fullmatch(f"https?://{_AUTHORITY.pattern}", origin) for origin in self.origins):
            raise InputError("--allow-origin takes a page's origin, such as http://localhost:3000.")
        if token and len(token) < 16:
            raise InputError("A token of under 16 characters can be guessed. Give a longer one, or none for a new one.")
        # A name that is not loopback's means a proxy in front, and so readers on other machines.
        is_exposed = not all(map(is_loopback, [host, *self.names]))
        self.token = token or (secrets.token_urlsafe(18) if is_exposed else None)
        if host in ("0.0.0.0", "::"):
            self.names.append(socket.gethostname().lower())

    def foreign(self, host: str, origin: str | None, address: str) -> str | None:
        """Why a request with these Host and Origin headers, which came in on our `address`, is refused, if it is."""
        name = _hostname(host)
        if not name or not (is_loopback(name) or name in (address, self.host.lower(), *self.names)):
            return "This host name is not the dashboard's. To use it, start the dashboard with --allow-host NAME."
        own = (f"http://{host.lower()}", f"https://{host.lower()}")
        if origin is not None and origin.lower() not in (*own, *self.origins):
            return "Other pages may not read the dashboard. To let one, start the dashboard with --allow-origin ORIGIN."
        return None

    def admits(self, token: str) -> bool:
        """Whether `token` will do."""
        return self.token is None or hmac.compare_digest(ascii(token), ascii(self.token))

    def url(self, port: int) -> str:
        """The address for a browser."""
        host = self.names[0] if self.host in ("0.0.0.0", "::") else self.host
        query = f"?token={quote(self.token, safe='')}" if self.token else ""
        return f"http://{f'[{host}]' if ':' in host else host}:{port}/{query}"


@contextmanager
def hosting(board: Board, access: Access, port: int, *, keys: Path | None = None, browser: bool) -> Iterator[str]:
    """Feed `board` from its server and serve it, in a background thread. Yields the address, and may open it."""
    positions(())  # load MNE and SciPy now, and not while a page waits
    import_module("cogstream.train.evaluation.metrics")
    site, listening = _Site(board, access), Future[str]()
    with (
        connect(zmq.SUB, board.endpoint, keys) as subscriber,
        in_background(lambda: asyncio.run(site.run(subscriber, port, listening)), site.stop.set),
    ):
        url = listening.result()
        if browser:  # opening can block until the browser exits
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        yield url


class _Site:
    def __init__(self, board: Board, access: Access) -> None:
        self.stop = threading.Event()
        self._board, self._access = board, access
        self._n_messages, self._trace_until = 0, -math.inf

    async def run(self, subscriber: Socket, port: int, listening: Future[str]) -> None:
        """Serve until `stop` is set. `listening` gets the page's address, or the reason why there is none."""
        runner = web.AppRunner(self._application(), access_log=None, shutdown_timeout=0.05)
        await runner.setup()
        try:
            await web.TCPSite(runner, self._access.host, port).start()
        except (OSError, ValueError) as error:
            cause = f"Cannot listen on {self._access.host} port {port} ({brief(error)})."
            listening.set_exception(InputError(f"{cause} Choose another --port or --host."))
        else:
            listening.set_result(self._access.url(runner.addresses[0][1]))
            await self._relay(subscriber)
        finally:
            await runner.cleanup()

    async def _relay(self, subscriber: Socket) -> None:
        """Hand the board each message. One that cannot be read is explained on the page."""
        for topic in ("concepts", "dropped", "decision", "image", "status"):
            subscriber.subscribe(topic)
        is_tracing = False
        while not self.stop.is_set():
            if is_tracing != (time.monotonic() < self._trace_until):
                (subscriber.unsubscribe if is_tracing else subscriber.subscribe)("trace")
                is_tracing, self._board.trace = not is_tracing, None
            if await asyncio.to_thread(subscriber.poll, 100):
                self._n_messages += 1
                try:
                    self._board.add(decode(subscriber.recv_multipart()), time.monotonic())
                except InputError as error:
                    self._board.add_unreadable(str(error), time.monotonic())

    def _application(self) -> web.Application:
        @web.middleware
        async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
            address = request.get_extra_info("sockname", ("",))[0]
            if reason := self._access.foreign(request.headers.get("Host", ""), request.headers.get("Origin"), address):
                raise web.HTTPForbidden(text=reason)
            if request.match_info.handler == self._page or self._access.admits(request.query.get("token", "")):
                return await handler(request)
            raise web.HTTPForbidden(text="Open the address that `cogstream dashboard` printed, with its token.")

        app = web.Application(middlewares=[guard])
        app.on_response_prepare.append(self._add_headers)
        app.add_routes(web.get(f"/{file.name}", self._page) for file in _PAGE.iterdir() if file.suffix in _TYPES)
        routes = {"": self._page, "feed": self._feed, "state": self._state, "trace": self._trace}
        routes |= {"picture": self._picture, "generated": self._generated}
        app.add_routes(web.get(f"/{path}", handler, allow_head=False) for path, handler in routes.items())
        return app

    async def _add_headers(self, request: web.Request, response: web.StreamResponse) -> None:
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)
        if (origin := request.headers.get("Origin")) in self._access.origins:
            response.headers["Access-Control-Allow-Origin"] = origin

    async def _page(self, request: web.Request) -> web.StreamResponse:
        """The page's code holds no data. Without the token it loads too, in order to say so."""
        file = _PAGE / (request.path.lstrip("/") or "index.html")
        is_locked = request.path == "/" and not self._access.admits(request.query.get("token", ""))
        kind = _TYPES.get(file.suffix, "text/html")
        return web.Response(
            body=file.read_bytes(), status=403 if is_locked else 200, content_type=kind, charset="utf-8"
        )

    async def _state(self, request: web.Request) -> web.StreamResponse:
        return web.json_response(body=to_json(self._board.snapshot(time.monotonic())))

    async def _trace(self, request: web.Request) -> web.StreamResponse:
        self._trace_until = time.monotonic() + TRACE_LEASE_SECONDS
        return web.json_response(body=to_json(self._board.trace))

    async def _feed(self, request: web.Request) -> web.StreamResponse:
        """A snapshot after each change, but 20 a second at most, and one a second at least."""
        response, sent = web.StreamResponse(headers={"Content-Type": "text/event-stream"}), None
        with suppress(ConnectionError):
            await response.prepare(request)
            await response.write(b"retry: 500\n\n")
            while not self.stop.is_set():
                if sent != (version := (self._n_messages, int(time.monotonic()))):
                    sent = version
                    await response.write(b"data: %b\n\n" % to_json(self._board.snapshot(time.monotonic())))
                await asyncio.sleep(0.05)
        return response

    async def _picture(self, request: web.Request) -> web.StreamResponse:
        if picture := self._board.pictures.get(parse(request.query.get("id", "")).id):
            with suppress(InputError, OSError):
                jpeg = await asyncio.to_thread(_thumbnail, picture.path)
                cache = {"Cache-Control": "private, max-age=3600"}
                return web.Response(body=jpeg, content_type="image/jpeg", headers=cache)
        raise web.HTTPNotFound(text="The --images folder has no readable picture with this id.")

    async def _generated(self, request: web.Request) -> web.StreamResponse:
        if jpeg := self._board.jpeg(request.query.get("run", ""), request.query.get("seq", "")):
            return web.Response(body=jpeg, content_type="image/jpeg")
        raise web.HTTPNotFound(text="Only the latest generated pictures are kept.")


def _hostname(authority: str) -> str:
    match = _AUTHORITY.fullmatch(authority.lower())
    return (match[1] or match[2]) if match else ""


@lru_cache(maxsize=512)
def _thumbnail(path: Path) -> bytes:
    picture, jpeg = open_picture(path), io.BytesIO()
    picture.thumbnail((512, 512))
    picture.save(jpeg, "JPEG", quality=88)
    return jpeg.getvalue()
