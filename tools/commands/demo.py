from contextlib import suppress
from typing import Annotated

from typer import Option

from cogstream.tools.commands import options


def demo(
    seconds: Annotated[float, Option(min=0, metavar="N", help="How long to run once all has loaded, or inf.")] = 60,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the dashboard's address.")] = False,
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="The dashboard's port. Default: a free one.")] = 0,
    bind: Annotated[str, Option(metavar="ENDPOINT", help="Where to publish.")] = options.ENDPOINT,
    generate: options.Generate = False,
    backbone: Annotated[
        str | None, Option(metavar="SPEC", help="Default: facebook/dinov2-small, or ViT-H/14 with --generate.")
    ] = None,
    sdxl: options.Sdxl = None,
    ip_adapter: options.IpAdapter = None,
) -> None:
    """See the whole system work on a simulated participant. It needs no data set, amplifier or GPU."""
    from cogstream.decoder.pictures.settings import PictureSettings
    from cogstream.stream.lsl import confine_discovery
    from cogstream.stream.publisher import publishing
    from cogstream.tools.demo import DemoSettings, show
    from cogstream.tools.demo_data import prepared
    from cogstream.tools.fetching import DEMO_BACKBONE, fetch_for_demo

    confine_discovery()
    with publishing(bind):
        pass  # an address in use is reported now, and not after training
    if backbone is None and not generate:
        backbone = DEMO_BACKBONE
    serve_options = ["--generate"] if generate else []
    if sdxl:
        serve_options += ["--sdxl", sdxl]
    if ip_adapter:
        serve_options += ["--ip-adapter", ip_adapter]
    dashboard_options = ["--port", str(port)]
    if no_browser:
        dashboard_options.append("--no-browser")
    with suppress(KeyboardInterrupt):
        if generate:
            fetch_for_demo(backbone, PictureSettings(sdxl=sdxl, ip_adapter=ip_adapter))
        show(prepared(backbone), DemoSettings(bind, seconds, generate, serve_options, dashboard_options))
