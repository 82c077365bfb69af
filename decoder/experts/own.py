"""A lab's own experts: a scikit-learn estimator or a torch module on (trials, channels, times).

A model file holds their state and never their code, which the user names again. Their code is not ours, so a failure
or a hang in it costs an answer that expert, and nothing else.
"""

import copy
import importlib
import inspect
import logging
import sys
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from cogstream.decoder.experts.protocol import Expert, Forward
from cogstream.stream.errors import InputError

log = logging.getLogger(__name__)

Factory = object  # a scikit-learn estimator, a torch module, a function or class that makes one, or "MODULE:FACTORY"
IN_ORDER = "Name the factories that the model was trained with, in the same order."
_NETWORK = "network."
_LEAST_P = 1e-6  # a probability of 0 would be infinite evidence
_PATIENCE_SECONDS = 2.0  # for a trial; an answer that is later than this is no longer live


class OwnExpert(Expert):
    """When it comes from a file it is only stored state, until `bind` gives it its code."""

    graphable = False

    @property
    def bound(self) -> bool:
        """Whether it has its code."""
        raise NotImplementedError

    def bind(self, source: Factory) -> None:
        """Put the stored state into what `source` makes."""
        raise NotImplementedError

    def fast(self) -> Forward:
        """`forward`, with NaN features for a trial on which it raises, hangs or gives values that are not finite."""
        return _Guarded(self)


class _Guarded:
    """Runs an expert in a thread that can be abandoned. While an abandoned one still runs, no other is started.

    The thread that answers and the one that diagnoses may call it at once.
    """

    def __init__(self, expert: Expert) -> None:
        self._expert = expert
        self._abandoned: threading.Thread | None = None
        self._has_warned = False

    def __call__(self, eeg: Tensor) -> Tensor:
        features = eeg.new_full((len(eeg), self._expert.width), torch.nan)
        if self._abandoned is None or not self._abandoned.is_alive():
            thread = threading.Thread(target=self._fill, args=(features, eeg), daemon=True)
            thread.start()
            thread.join(_PATIENCE_SECONDS * len(eeg))
            if thread.is_alive():
                self._abandoned = thread
        return features.where(features.isfinite().all(dim=1, keepdim=True), torch.nan)

    @torch.inference_mode()
    def _fill(self, features: Tensor, eeg: Tensor) -> None:
        try:
            features[:] = self._expert(eeg)
        except Exception as error:  # it is the user's code
            if len(eeg) > 1:  # the fault may lie with one trial
                for row, epoch in zip(torch.split(features, 1), torch.split(eeg, 1), strict=True):
                    self._fill(row, epoch)
            elif not self._has_warned:
                self._has_warned = True
                log.warning("An expert of your own raised %.200r.", error)


def as_factories(given: object) -> list[Factory]:
    """The argument `experts` as a list. It may be one expert without a list."""
    if given is None:
        return []
    return list(given) if isinstance(given, list | tuple) else [given]


def name_of(source: Factory) -> str:
    """What an expert is called in messages and tables."""
    if isinstance(source, str):
        return source
    return str(getattr(source, "__name__", type(source).__name__))


def build(source: Factory, shape: Mapping[str, float]) -> Any:
    """A new estimator or module. A factory is given those of `shape` that it names, as braindecode's models do.

    `shape` has `n_chans`, `n_times`, `n_outputs` and `sfreq`.
    """
    made = _imported(source) if isinstance(source, str) else source
    if callable(made) and not _is_ready(made):
        parameters = inspect.signature(made).parameters
        arguments = {name: value for name, value in shape.items() if name in parameters}
        try:
            made = made(**arguments)
        except Exception as error:  # it is the user's code
            raise InputError(f"The expert {name_of(source)} cannot be made from {arguments}: {error!r}") from error
    if not _is_ready(made):
        raise InputError(
            f"{name_of(source)} is not an expert. Give a scikit-learn estimator, a torch module, "
            "a function that returns one, or its name as MODULE:FACTORY."
        )
    return copy.deepcopy(made)


def _is_ready(made: object) -> bool:
    is_estimator = hasattr(made, "fit") and hasattr(made, "get_params") and not isinstance(made, type)
    return is_estimator or isinstance(made, nn.Module)


def _imported(name: str) -> object:
    """`MODULE:FACTORY`, where MODULE is installed or lies in the working folder."""
    module, _, factory = name.partition(":")
    if not module or not factory:
        raise InputError(f"Name an expert as MODULE:FACTORY, such as my_models:make. {name!r} is not that.")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return getattr(importlib.import_module(module.removesuffix(".py")), factory)
    except Exception as error:  # it is the user's code
        raise InputError(f"The expert {name} cannot be imported: {error!r}. Run from its folder.") from error


class EstimatorExpert(OwnExpert):
    """A scikit-learn estimator, such as a pyRiemann pipeline. skops stores it.

    Its features are a classifier's log-odds for each class, or a regressor's predictions, less their `centre`.
    """

    kind = "estimator"
    centre: Tensor

    def __init__(self, width: int, shape: dict[str, float]) -> None:
        super().__init__(width, {"width": width, "shape": shape})
        self.register_buffer("centre", torch.zeros(width))
        self.estimator: Any = None
        self._stored = b""

    @property
    def bound(self) -> bool:
        return self.estimator is not None

    def forward(self, eeg: Tensor) -> Tensor:
        outputs = self._predict(eeg.numpy(force=True).astype(np.float64))
        return torch.from_numpy(outputs).to(eeg) - self.centre

    def _predict(self, epochs: NDArray[np.float64]) -> NDArray[np.float64]:
        estimator = self.estimator
        if not hasattr(estimator, "classes_"):
            return np.reshape(estimator.predict(epochs), (len(epochs), self.width))
        if hasattr(estimator, "decision_function"):
            log_odds = np.reshape(estimator.decision_function(epochs), (len(epochs), -1))
        else:
            log_odds = np.log(np.maximum(estimator.predict_proba(epochs), _LEAST_P))
        if log_odds.shape[1] == 1:  # of two classes, only the second's
            log_odds = log_odds * [-0.5, 0.5]
        every_class = np.zeros((len(epochs), self.width))
        every_class[:, estimator.classes_] = log_odds - log_odds.mean(axis=1, keepdims=True)
        return every_class

    def tensors(self) -> dict[str, Tensor]:
        stored = self._stored or _dumped(self.estimator)
        return {"centre": self.centre, "skops": torch.frombuffer(bytearray(stored), dtype=torch.uint8)}

    @classmethod
    def restore(cls, config: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> Self:
        expert = super().restore(config, {"centre": tensors["centre"]})
        expert._stored = tensors["skops"].numpy().tobytes()
        return expert

    def bind(self, source: Factory) -> None:
        import skops.io

        named = build(source, self.config["shape"])
        if isinstance(named, torch.nn.Module):
            raise InputError(f"The model holds an estimator, and {name_of(source)} makes a torch module. {IN_ORDER}")
        needed = skops.io.get_untrusted_types(data=self._stored)
        vouched = skops.io.get_untrusted_types(data=_dumped(named))
        packages = {"sklearn", *(name.partition(".")[0] for name in vouched)}
        if foreign := [name for name in needed if name not in vouched and not _is_admitted(name, packages)]:
            raise InputError(
                f"The model's estimator needs {', '.join(foreign)}, which {name_of(source)} does not use. "
                "Name the factory that the model was trained with."
            )
        estimator = skops.io.loads(self._stored, trusted=needed)
        if type(estimator) is not type(named):
            raise InputError(
                f"The model holds a {type(estimator).__name__}, and {name_of(source)} makes a {type(named).__name__}. "
                f"{IN_ORDER}"
            )
        self.estimator = estimator


def _dumped(estimator: Any) -> bytes:
    import skops.io

    try:
        return bytes(skops.io.dumps(estimator))
    except Exception as error:  # skops raises many kinds, and the estimator is the user's
        raise InputError(f"skops cannot store this {type(estimator).__name__}: {error}") from error


def _is_admitted(name: str, packages: set[str]) -> bool:
    """Whether a file may name this, because fitting adds such things: a score function, or a class of `packages`.

    Nothing is imported to find out.
    """
    module, _, attribute = name.rpartition(".")
    if module.partition(".")[0] not in packages or module not in sys.modules:
        return False
    found = vars(sys.modules[module]).get(attribute)
    is_harmless = isinstance(found, type) or module.startswith("sklearn.metrics.")
    return is_harmless and getattr(found, "__module__", None) == module


class ModuleExpert(OwnExpert):
    """A torch module, such as a braindecode network, under a linear head."""

    kind = "module"

    def __init__(self, n_features: int, width: int, shape: dict[str, float]) -> None:
        super().__init__(width, {"n_features": n_features, "width": width, "shape": shape})
        self.readout = nn.Linear(n_features, width)
        self.network: nn.Module | None = None
        self._stored: dict[str, Tensor] = {}

    @property
    def bound(self) -> bool:
        return self.network is not None

    def forward(self, eeg: Tensor) -> Tensor:
        assert self.network is not None, "bind comes first"
        features: Tensor = self.readout(self.network(eeg).flatten(1))
        return features

    def tensors(self) -> dict[str, Tensor]:
        # Cloned, since safetensors refuses weights that share their memory.
        return {name: tensor.clone() for name, tensor in {**self._stored, **self.state_dict()}.items()}

    @classmethod
    def restore(cls, config: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> Self:
        expert = super().restore(config, {name: t for name, t in tensors.items() if not name.startswith(_NETWORK)})
        expert._stored = {name: t for name, t in tensors.items() if name.startswith(_NETWORK)}
        return expert

    def bind(self, source: Factory) -> None:
        network = build(source, self.config["shape"])
        if not isinstance(network, nn.Module):
            raise InputError(f"The model holds a torch module, and {name_of(source)} makes none. {IN_ORDER}")
        try:
            network.load_state_dict({name.removeprefix(_NETWORK): t for name, t in self._stored.items()})
        except RuntimeError as error:
            raise InputError(
                f"The model's weights do not fit {name_of(source)} ({error!s:.200}). {IN_ORDER}"
            ) from error
        self.network = network.eval().requires_grad_(False)
