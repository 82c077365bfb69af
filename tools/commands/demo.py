from contextlib import suppress
from typing import Annotated

from typer import Option

from cogstream.tools import options, render_options


def demo(
    seconds: Annotated[float, Option(min=0, metavar="N", help="How long to run from the first answer, or inf.")] = 60,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the dashboard's address.")] = False,
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="The dashboard's port. Default: a free one.")] = 0,
    bind: Annotated[str, Option(metavar="ENDPOINT", help="Where to publish.")] = options.ENDPOINT,
    generate: render_options.Generate = False,
    backbone: Annotated[
        str | None, Option(metavar="SPEC", help="Default: facebook/dinov2-small, or ViT-H/14 with --generate.")
    ] = None,
    sdxl: render_options.Sdxl = None,
    ip_adapter: render_options.IpAdapter = None,
) -> None:
    """See the whole system work on a simulated participant. It needs no data set, amplifier or GPU."""
    from cogstream.stream.lsl import confine_discovery
    from cogstream.stream.publisher import publishing
    from cogstream.tools.demo import BACKBONE, prepared, show

    confine_discovery()
    with publishing(bind):
        pass  # an address in use is reported now, and not after training
    generating = (
        ["--generate"] * generate + ["--sdxl", sdxl] * bool(sdxl) + ["--ip-adapter", ip_adapter] * bool(ip_adapter)
    )
    with suppress(KeyboardInterrupt):
        folder = prepared(backbone or (None if generate else BACKBONE))
        print(show(folder, bind, seconds, ["--port", port, *["--no-browser"] * no_browser], generating))
