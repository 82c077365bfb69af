"""Recordings to a model and a verdict: targets, fitting, evaluation, the audit and the simulator."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cogstream.train.epochs import read_epochs
    from cogstream.train.estimators import EmbeddingRegressor, EvokedClassifier
    from cogstream.train.evaluation.cross_validation import cross_validate
    from cogstream.train.evaluation.evaluate import evaluate
    from cogstream.train.fitting import fit

__all__ = ["EmbeddingRegressor", "EvokedClassifier", "cross_validate", "evaluate", "fit", "read_epochs"]

_MODULES = {
    "EmbeddingRegressor": "estimators",
    "EvokedClassifier": "estimators",
    "cross_validate": "evaluation.cross_validation",
    "evaluate": "evaluation.evaluate",
    "fit": "fitting",
    "read_epochs": "epochs",
}


def __getattr__(name: str) -> Any:
    # Lazy, so that the audit and the simulator start without torch.
    if name not in _MODULES:
        raise AttributeError(name)
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
