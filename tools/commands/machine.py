"""The commands that prepare and measure a machine: fetch, keys and bench."""

import logging
import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cogstream.decoder.pictures.settings import PictureSettings
from cogstream.decoder.runtime import weights
from cogstream.stream.errors import InputError
from cogstream.stream.terminal import printable
from cogstream.tools.commands import options

Use = StrEnum("Use", ["demo", "embed", "generate", "scores", "audit"])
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
    from cogstream.tools import fetching
    from cogstream.train.targets.recipe import EmbedSettings

    if source:
        print(
            printable(
                f"Took {weights.size_text(weights.size_of(fetching.copy_from(source)))} of weights from {source}."
            )
        )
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
    missing = weights.fetch(downloads, dry_run=True)
    for download in downloads:
        size = weights.size_text(missing.get(download, weights.size_of(download.cached_files())))
        print(f"{size:>10}  {'to fetch' if download in missing else 'here':8}  {download.name}")
    if sizes:
        print(f"{weights.size_text(sum(missing.values())):>10}  to fetch in all")
    elif to:
        fetching.copy_to(to, downloads)
        print(printable(f"Copied to {to}. On the other machine, run `cogstream fetch --from` with that folder."))


def keys(folder: Annotated[Path, Argument(metavar="DIR", help="Where to write the keys.")]) -> None:
    """Make the CURVE keys that let subscribers and render workers connect from other machines."""
    from cogstream.stream.sockets import make_keys

    make_keys(folder)
    print(
        f"Wrote keys to {folder}. Give both ends --keys {folder}.\n"
        "Copy server.key and client.key_secret to each other machine; server.key_secret stays here."
    )


def bench(
    parts: Annotated[
        list[str] | None,
        Argument(
            metavar="[PART]...",
            help="Default: latency experts training priors offline busy, or on CUDA experts training priors pictures. "
            "The large ones are subject and pictures. Or, alone: accuracy FOLDER.",
        ),
    ] = None,
    everything: Annotated[bool, Option("--all", help="The large parts too: they need 14 GB of memory.")] = False,
    seconds: Annotated[float, Option(min=2, max=600, metavar="N", help="Of streaming for each latency.")] = 20,
    device: Annotated[str, Option("--device", metavar="DEVICE", help="cpu, cuda or cuda:N.")] = "cpu",
    as_json: options.Json = False,
) -> None:
    """Time cogstream beside the same pipeline from stock parts. Keep the machine otherwise idle."""
    logging.getLogger("cogstream").setLevel(logging.WARNING)  # notes on progress would break up the table
    if parts and "accuracy" in parts:
        _accuracy(parts, as_json)
        return
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # both sides get torch's huge pages, as `serve` does
    from cogstream.decoder.runtime.device import choose_device
    from cogstream.stream.lsl import confine_discovery
    from cogstream.tools.bench import table

    confine_discovery()
    chosen = choose_device(device)
    parts = list(table.parts_for(parts or [], chosen, everything))
    if not as_json:
        print(table.heading())
    for row in (row for part in parts for row in table.measure(part, chosen, seconds)):
        print(row.json() if as_json else row.line(), flush=True)


def _accuracy(words: list[str], as_json: bool) -> None:
    if len(words) != 2 or words[0] != "accuracy":
        raise InputError("This benchmark runs alone, on one folder of recordings: cogstream bench accuracy FOLDER.")
    try:
        from cogstream.tools.bench.accuracy import compare
    except ModuleNotFoundError as error:
        raise InputError(f"The peers need {error.name}. Install cogstream with its `bench` extra.") from error
    for number, row in enumerate(compare(words[1])):
        if number == 0 and not as_json:
            print(row.heading())
        print(row.json() if as_json else row.line(), flush=True)
