from pathlib import Path
from typing import Annotated

from typer import Option

from cogstream.tools.commands import options


def dashboard(
    connect: options.Connect = options.ENDPOINT,
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="The page's port; 0 for any free one.")] = 8555,
    images: Annotated[
        Path | None, Option(metavar="DIR", help="The folder that the gallery was embedded from, for thumbnails.")
    ] = None,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the page's address.")] = False,
    keys: options.Keys = None,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Where to listen. Off loopback, the page needs a token.")
    ] = "127.0.0.1",
    allow_host: Annotated[
        list[str] | None, Option(metavar="NAME", help="Another name under which browsers reach this machine.")
    ] = None,
    allow_origin: Annotated[
        list[str] | None, Option(metavar="ORIGIN", help="A page of your own that may read the feed.")
    ] = None,
    token: Annotated[
        str | None, Option(envvar="COGSTREAM_TOKEN", metavar="TEXT", help="Default: a new one where one is needed.")
    ] = None,
    farewell: Annotated[str | None, Option(hidden=True, help="The next step, which the page ends on.")] = None,
) -> None:
    """Show a server's answers on a web page."""
    import threading
    import webbrowser

    from cogstream.stream.pictures import list_pictures
    from cogstream.tools.dashboard.access import Access
    from cogstream.tools.dashboard.folder import ImageFolder
    from cogstream.tools.dashboard.server import run

    def announce(url: str) -> None:
        print(url, flush=True)
        if not no_browser:  # opening can block until the browser exits
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()

    access = Access(host, allow_host or (), allow_origin or (), token)
    folder = ImageFolder(list_pictures(images) if images else ())
    run(connect, port=port, folder=folder, access=access, keys=keys, farewell=farewell, on_ready=announce)
