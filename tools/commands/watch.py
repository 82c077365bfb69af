from contextlib import suppress

from cogstream.tools.commands import options


def watch(connect: options.Connect = options.ENDPOINT, json: options.Json = False, keys: options.Keys = None) -> None:
    """Show a server's answers in the terminal as they arrive."""
    from cogstream.tools import watching
    from cogstream.tools.tally import Tally

    with suppress(KeyboardInterrupt):
        watching.watch(connect, Tally(), keys=keys, as_json=json)
