import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cogstream.stream.errors import InputError
from cogstream.tools.commands import options


def bench(
    parts: Annotated[
        list[str] | None,
        Argument(
            metavar="[PART]...",
            help="Default: latency python experts training priors whitener startup, or on CUDA experts training "
            "priors pictures. The long ones are sizes lengths gallery learning soak crowd subject. "
            "Or, alone: accuracy FOLDER.",
        ),
    ] = None,
    everything: Annotated[bool, Option("--all", help="Every CPU part: about half an hour and 12 GB of disk.")] = False,
    seconds: Annotated[float, Option(min=2, max=600, metavar="N", help="Of streaming for each latency.")] = 20,
    device: Annotated[str, Option("--device", metavar="DEVICE", help="cpu, cuda or cuda:N.")] = "cpu",
    as_json: options.Json = False,
) -> None:
    """Time cogstream beside the same pipeline from stock parts. Keep the machine otherwise idle."""
    logging.getLogger("cogstream").setLevel(logging.WARNING)  # notes on progress would break up the table
    if parts and "accuracy" in parts:
        _accuracy(parts, as_json)
    else:
        _speed(parts, everything, seconds, device, as_json)


def _accuracy(words: list[str], as_json: bool) -> None:
    if len(words) != 2 or words[0] != "accuracy":
        raise InputError("This benchmark runs alone, on one folder of recordings: cogstream bench accuracy FOLDER.")

    from cogstream.tools.bench.accuracy import comparison

    for number, row in enumerate(comparison.compare(Path(words[1]))):
        if number == 0 and not as_json:
            print(comparison.heading(row))
        print(comparison.json_line(row) if as_json else comparison.line(row), flush=True)


def _speed(parts: list[str] | None, everything: bool, seconds: float, device: str, as_json: bool) -> None:
    from cogstream.tools.threads import tune_torch

    tune_torch()  # the stock pipeline gets whatever `serve` gets

    import torch
    from threadpoolctl import threadpool_limits

    from cogstream.decoder.runtime.device import choose_device
    from cogstream.stream.lsl import confine_discovery
    from cogstream.tools.bench import suite, table

    confine_discovery()
    chosen = choose_device(device)
    rows = suite.run(parts or suite.usual_parts(chosen, everything), chosen, seconds)
    threadpool_limits(1, "blas")
    torch.set_num_threads(1)
    if not as_json:
        print(table.heading())
    for row in rows:
        print(table.json_line(row) if as_json else table.line(row), flush=True)
