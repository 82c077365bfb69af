"""Where the networks run."""

import torch

from cogstream.stream.errors import InputError


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The device called `name`; by default CUDA where there is one, else the CPU."""
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise InputError(f"{name!r} is not a device. Use cpu, cuda or cuda:N.") from error
    if device.type not in ("cpu", "cuda"):
        raise InputError(f"cogstream does not run on {name}. Use cpu, cuda or cuda:N.")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"torch sees no GPU {name} here. Use --device cpu, or run `cogstream doctor`.")
    return device
