from typing import Annotated

from typer import Argument, Option

from cogstream.tools import options


def bench(
    parts: Annotated[
        list[str] | None,
        Argument(
            metavar="[PART]...",
            help="Default: latency experts priors whitener startup, or on CUDA experts priors pictures. "
            "The long ones are sizes lengths soak crowd subject.",
        ),
    ] = None,
    everything: Annotated[bool, Option("--all", help="Every CPU part: 20 minutes and 12 GB of disk.")] = False,
    seconds: Annotated[float, Option(min=2, max=600, metavar="N", help="Of streaming for each latency.")] = 40,
    device: Annotated[str, Option("--device", metavar="DEVICE", help="cpu, cuda or cuda:N.")] = "cpu",
    as_json: options.Json = False,
) -> None:
    """Time cogstream beside the same pipeline from stock parts. Keep the machine otherwise idle."""
    import json
    from dataclasses import asdict

    from cogstream.tools.threads import tune_torch

    tune_torch()  # the stock pipeline gets whatever `serve` gets

    import torch
    from threadpoolctl import threadpool_limits

    from cogstream.decoder.device import choose_device
    from cogstream.stream.lsl import confine_discovery
    from cogstream.tools.bench import suite

    confine_discovery()
    chosen = choose_device(device)
    usual = suite.ON_GPU if chosen.type == "cuda" else suite.QUICK + suite.LONG * everything
    threadpool_limits(1, "blas")
    torch.set_num_threads(1)
    for number, row in enumerate(suite.run(parts or usual, chosen, seconds)):
        if as_json:
            print(json.dumps(asdict(row) | {"ratio": row.ratio, "ratio_p99": row.ratio_p99, "holds": row.holds}))
        else:
            print(f"{suite.HEADING}\n" * (number == 0) + suite.line(row), flush=True)
