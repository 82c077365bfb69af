from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cogstream.tools.commands import options


class Use(StrEnum):
    demo = "demo"
    embed = "embed"
    generate = "generate"
    scores = "scores"
    audit = "audit"


_USES = "Any of demo, embed, generate (SDXL-Turbo), scores (of `evaluate --pictures`) and audit (with --images)."


def fetch(
    uses: Annotated[list[Use] | None, Argument(metavar="[USE]...", help=_USES)] = None,
    sizes: Annotated[bool, Option("--sizes", help="Only say how much would be downloaded.")] = False,
    to: Annotated[Path | None, Option(metavar="DIR", help="Also copy the weights here, to carry them over.")] = None,
    source: Annotated[
        Path | None, Option("--from", metavar="DIR", help="Take the weights that --to left here.")
    ] = None,
    backbone: options.Backbone = None,
    like: options.Like = None,
    modalities: options.Modalities = None,
    captioner: options.Captioner = None,
    depth_model: options.DepthModel = None,
    sdxl: options.Sdxl = None,
    ip_adapter: options.IpAdapter = None,
    decoder: options.Decoder = None,
) -> None:
    """Download the pretrained weights for a use ahead of time, or carry them to a machine with no internet.

    `fetch demo generate` is for `demo --generate`.
    """
    from cogstream.decoder.pictures.settings import PictureSettings
    from cogstream.decoder.runtime.weights import look_up_missing, size_of, size_text
    from cogstream.stream.errors import InputError
    from cogstream.stream.terminal import printable
    from cogstream.tools import fetching
    from cogstream.train.targets.recipe import EmbedSettings

    if source:
        print(printable(f"Took {size_text(size_of(fetching.copy_from(source)))} of weights from {source}."))
    if not uses:
        if source is None:
            raise InputError(f"Say what the weights are for, as in `cogstream fetch demo`. {_USES}")
        return
    embedding = []
    if Use.demo in uses:
        usual = None if Use.generate in uses else fetching.DEMO_BACKBONE
        embedding.append(fetching.demo_embedding(backbone or usual))
    if Use.embed in uses:
        names = options.split_modalities(modalities)
        embedding.append(
            EmbedSettings(backbone=backbone, modalities=names, like=like, captioner=captioner, depth_model=depth_model)
        )
    pictures = PictureSettings(sdxl=sdxl, ip_adapter=ip_adapter, decoder=decoder) if Use.generate in uses else None
    needs = fetching.Needs(embedding=embedding, pictures=pictures, scores=Use.scores in uses, audit=Use.audit in uses)
    if not sizes:
        needs.fetch()
    downloads = needs.downloads()
    offers = look_up_missing(downloads)
    for download in downloads:
        if download in offers:
            print(f"{size_text(offers[download].size):>10}  to fetch  {download.name}")
        else:
            print(f"{size_text(size_of(download.cached_files())):>10}  here      {download.name}")
    if sizes:
        print(f"{size_text(sum(offer.size for offer in offers.values())):>10}  to fetch in all")
    elif to:
        fetching.copy_to(to, downloads)
        print(printable(f"Copied to {to}. On the other machine, run `cogstream fetch --from` with that folder."))
