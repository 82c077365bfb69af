"""Who may read the dashboard. Other web sites may not, and off loopback nobody may without the token."""

import hmac
import re
import secrets
from collections.abc import Sequence

from cogstream.stream.errors import InputError
from cogstream.stream.sockets import is_loopback

_AUTHORITY = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d+)?")


def _hostname(authority: str) -> str:
    match = _AUTHORITY.fullmatch(authority.lower())
    return (match[1] or match[2]) if match else ""


class Access:
    """`host` is the address to listen on. `hosts` and `origins` are the other names and pages that may use it."""

    def __init__(
        self, host: str = "127.0.0.1", hosts: Sequence[str] = (), origins: Sequence[str] = (), token: str | None = None
    ) -> None:
        self.host = host
        self.names = [_hostname(name) for name in hosts]
        self.origins = {origin.lower().rstrip("/") for origin in origins}
        if not all(self.names):
            raise InputError("--allow-host takes a host's name, such as lab-pc.example.org.")
        if not all(re.fullmatch(f"https?://{_AUTHORITY.pattern}", origin) for origin in self.origins):
            raise InputError("--allow-origin takes a page's origin, such as http://localhost:3000.")
        if token and len(token) < 16:
            raise InputError("A token of under 16 characters can be guessed. Give a longer one, or none for a new one.")
        # A name that is not loopback's means a proxy in front, and so readers on other machines.
        exposed = not all(map(is_loopback, [host, *self.names]))
        self.token = token or (secrets.token_urlsafe(18) if exposed else None)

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
        return self.token is None or hmac.compare_digest(ascii(token), ascii(self.token))
