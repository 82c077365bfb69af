"""An epoch to an answer: preprocessing, experts, gallery, evidence, prior, generator and the model file."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from cogstream.stream.errors import InputError

if TYPE_CHECKING:
    from cogstream.decoder.decoder import Decoder
    from cogstream.decoder.model import Model
    from cogstream.decoder.stimuli import Stimuli

__all__ = ["load"]


def load(
    model: "str | Path | Model",
    gallery: "str | Path | Stimuli | None" = None,
    device: str | None = None,
    *,
    experts: object = None,
) -> "Decoder":
    """Make a model ready to decode.

    Parameters
    ----------
    model : path or Model
        From `cogstream train` or `fit`.
    gallery : path or Stimuli, optional
        The candidates to rank. By default they are the stimuli of training.
    device : str, optional
        `cpu`, `cuda`, `cuda:N` or `mps`. By default a GPU is used only for the `paper` preset.
    experts : list, optional
        The experts of your own that it was trained with, in the same order, since a file holds no code.

    Returns
    -------
    Decoder
    """
    from cogstream.decoder.decoder import Decoder
    from cogstream.decoder.model import Model
    from cogstream.decoder.runtime.device import device_for_experts
    from cogstream.decoder.stimuli import as_stimuli

    if isinstance(model, str | os.PathLike):
        model = Model.load(model)
    if not isinstance(model, Model):
        raise InputError(f"A model is a path or what `fit` returns, not {type(model).__name__}.")
    model.bind(experts)
    gallery = model.stimuli if gallery is None else as_stimuli(gallery, "gallery")
    return Decoder(model, gallery, device_for_experts(device, large=model.heavy))
