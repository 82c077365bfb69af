"""The part of a model that depends on whose trials it was fitted to."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, NamedTuple

from torch import Tensor

from cogstream.decoder.experts.ensemble import Dims, Ensemble
from cogstream.decoder.mean_response import MeanResponse
from cogstream.decoder.runtime.tensors import prefixed, under
from cogstream.decoder.scoring.calibration import Accumulation, Fusion


class Calibrated(NamedTuple):
    """Each window's experts, and what makes their scores probabilities. The fields are `Model`'s of the same names."""

    blends: list[Ensemble]
    fusions: list[list[Fusion]]
    log_prior: tuple[float, ...]
    accumulation: Accumulation
    mean_response: MeanResponse | None

    def describe(self) -> dict[str, Any]:
        """All but the weights, as JSON values."""
        return {
            "experts": [blend.describe() for blend in self.blends],
            "fusions": [[asdict(fusion) for fusion in window] for window in self.fusions],
            "log_prior": self.log_prior,
            "accumulation": asdict(self.accumulation),
            "mean_response_trials": self.mean_response.trials if self.mean_response else None,
        }

    def tensors(self) -> dict[str, Tensor]:
        tensors: dict[str, Tensor] = {}
        for window, blend in enumerate(self.blends):
            tensors |= prefixed(f"experts/{window}/", blend.tensors())
        if self.mean_response:
            tensors["mean-response"] = self.mean_response.wave
        return tensors

    @classmethod
    def restore(cls, described: Mapping[str, Any], dims: Dims, tensors: Mapping[str, Tensor]) -> "Calibrated":
        wave = tensors.get("mean-response")
        return cls(
            blends=[
                Ensemble.restore(members, dims, under(f"experts/{window}/", tensors))
                for window, members in enumerate(described["experts"])
            ],
            fusions=[[Fusion(**fusion) for fusion in window] for window in described["fusions"]],
            log_prior=tuple(described["log_prior"]),
            accumulation=Accumulation(**described["accumulation"]),
            mean_response=None if wave is None else MeanResponse(wave, described["mean_response_trials"]),
        )
