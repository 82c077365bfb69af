"""What every kind of expert does, and the list of kinds."""

import importlib
import pkgutil
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, ClassVar, Self

from torch import Tensor, nn

from cogstream.decoder import experts
from cogstream.decoder.experts.evoked import LabelledEpochs

Forward = Callable[[Tensor], Tensor]

_KINDS: dict[str, type["Expert"]] = {}


class Expert(nn.Module):
    """A map from whitened epochs (trials, channels, times) to features (trials, `width`).

    A trial's features depend on that trial alone. A subclass names its `kind` and defines `forward`. If it also defines
    `for_classes` or `for_pictures`, then `train` and `--learn` fit it, and held-out trials decide what it weighs.

    Parameters
    ----------
    width : int
        The number of features.
    config : dict
        The subclass's constructor's arguments, as JSON values. A model file stores them with the tensors.
    """

    kind: ClassVar[str]  # its name in a model file
    prior_weight: ClassVar[float] = 0.0  # its expected weight, relative to the other kinds', before any trial is seen
    graphable: ClassVar[bool] = True  # whether it can run in a CUDA graph, which never waits for the CPU
    heavy: ClassVar[bool] = False  # whether one trial is enough work to share among cores, or to send to a GPU

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            _KINDS[cls.kind] = cls

    def __init__(self, width: int, config: dict[str, Any]) -> None:
        super().__init__()
        self.width = width
        self.config = config

    @classmethod
    def for_classes(cls, epochs: LabelledEpochs) -> Self | None:
        """Fit an expert whose features are the classes' log-likelihoods. None if this kind does not do that."""
        return None

    @classmethod
    def for_pictures(cls, epochs: LabelledEpochs, components: Tensor) -> Self | None:
        """Fit an expert that predicts the shown picture's row of `components`. None if this kind does not do that."""
        return None

    def fast(self) -> Forward:
        """The same function as `forward`, in the form that is quickest for one trial at a time."""
        return self.forward

    def tensors(self) -> dict[str, Tensor]:
        """All that training has set."""
        return dict(self.state_dict())

    @classmethod
    def restore(cls, config: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> Self:
        """The expert whose `config` and `tensors` these are."""
        expert = cls(**config)
        expert.load_state_dict(tensors)
        return expert


@cache
def kinds() -> dict[str, type[Expert]]:
    """Every kind of expert by its name. Each file in this folder is imported, so a new kind needs no entry anywhere."""
    for module in pkgutil.iter_modules(experts.__path__):
        importlib.import_module(f"{experts.__name__}.{module.name}")
    return _KINDS
