from pathlib import Path
from typing import Annotated

from typer import Argument


def keys(folder: Annotated[Path, Argument(metavar="DIR", help="Where to write the keys.")]) -> None:
    """Make the CURVE keys that let subscribers and render workers connect from other machines."""
    from cogstream.stream.sockets import make_keys

    make_keys(folder)
    print(
        f"Wrote keys to {folder}. Give both ends --keys {folder}.\n"
        "Copy server.key and client.key_secret to each other machine; server.key_secret stays here."
    )
