"""The model file: everything that training made, in one safetensors file. Opening it runs no code."""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray

from cogstream.decoder.ensemble import Calibrated
from cogstream.decoder.experts.ensemble import Adapters, Ensemble
from cogstream.decoder.experts.own import OwnExpert, as_sources
from cogstream.decoder.mean_response import MeanResponse
from cogstream.decoder.migration import from_format_1
from cogstream.decoder.pictures.prior import Priors
from cogstream.decoder.preprocessing.contract import Contract
from cogstream.decoder.preprocessing.leakage import SeenTrials
from cogstream.decoder.preprocessing.whitening import Matrix
from cogstream.decoder.runtime.tensors import prefixed, read_tensors, under, write_tensors
from cogstream.decoder.scoring.calibration import Accumulation, Fusion
from cogstream.decoder.stimuli import CLASS, Stimuli
from cogstream.stream.errors import InputError

FORMAT = 2
POOLED = "pooled"  # the covariance for data from no training session
UNNAMED = "unnamed"  # the person of recordings that name none

Pooling = Literal["signals", "features"]


def subject_of(session: str | None) -> str:
    """The person in a `Recording.session`: `sub-01/ses-02` is `sub-01`'s."""
    return session.partition("/")[0] if session else UNNAMED


@dataclass(frozen=True, kw_only=True)
class Model:
    contract: Contract
    blends: list[Ensemble]  # one for each window
    adapters: Adapters
    stimuli: Stimuli  # those of training: the default gallery
    covariances: dict[str, Matrix]  # by session; none for a model trained on preprocessed files
    levels: tuple[float, ...]  # a channel's usual whitened energy in each window
    fusions: list[list[Fusion]]  # for each window, one for each subset of the modalities
    pooling: Pooling  # what is averaged over repetitions
    fingerprints: NDArray[np.float32]  # of the training trials, so that none is ever called a test
    training: dict[str, Any]  # how it was trained
    priors: Priors | None = None
    plain_covariances: dict[str, Matrix] = field(default_factory=dict)  # `covariances` without shrinkage
    log_prior: tuple[float, ...] = ()  # the part of each class's score that is only its frequency in training
    accumulation: Accumulation = field(default_factory=Accumulation)
    mean_response: MeanResponse | None = None  # of a `live` class model's training trials
    also_seen: dict[str, str] = field(default_factory=dict)  # id -> concept, of pictures learned from beyond `stimuli`
    inherited: list[SeenTrials] = field(default_factory=list)  # trials whose prints cannot join `fingerprints`
    people: dict[str, Calibrated] = field(default_factory=dict)  # of a class model of several people: each one's own

    @property
    def ensemble(self) -> Calibrated:
        return Calibrated(self.blends, self.fusions, self.log_prior, self.accumulation, self.mean_response)

    def of_person(self, session: str | None) -> "Model":
        """The model for a signal from `session`: with that person's own experts if it has them, or else as it is."""
        own = self.people.get(subject_of(session))
        return self if own is None else replace(self, people={}, **own._asdict())

    @property
    def seen(self) -> dict[str, str]:
        """The concept of every stimulus that the model has learned from, by its id as a parsed marker spells it."""
        return self.also_seen | self.stimuli.concept_of

    @property
    def sources(self) -> Mapping[str, str]:
        return self.stimuli.sources

    @property
    def dims(self) -> dict[str, int]:
        return self.adapters.dims

    @property
    def has_classes(self) -> bool:
        return CLASS in self.dims

    @property
    def attention(self) -> bool:
        return self.contract.labelling == "attention"

    @property
    def heavy(self) -> bool:
        """Whether one trial is enough work to share among cores, or to send to a GPU."""
        return any(member.expert.heavy for member in self.blends[-1].members)

    def bind(self, experts: object) -> None:
        """Give the user's own experts their code: one source for each, in the order of training."""
        own = defaultdict[str, list[OwnExpert]](list)
        for ensemble in (self.ensemble, *self.people.values()):
            for expert, name, _ in (member for blend in ensemble.blends for member in blend.members):
                if isinstance(expert, OwnExpert):
                    own[name].append(expert)
        sources = as_sources(experts)
        if not sources and all(expert.bound for named in own.values() for expert in named):
            return
        if not own:
            raise InputError("The model was trained with no expert of your own. Leave out --expert.")
        if len(sources) != len(own):
            raise InputError(
                f"The model has experts of your own ({', '.join(own)}), and a file holds no code. Name each again, "
                "in that order: --expert MODULE:FACTORY, or experts=[...] in Python."
            )
        for named, source in zip(own.values(), sources, strict=True):
            for expert in named:
                if not expert.bound:
                    expert.bind(source)

    def save(self, path: str | Path) -> None:
        description = {
            "format": FORMAT,
            "contract": asdict(self.contract),
            "dims": list(self.dims.items()),
            "adapters": self.adapters.ranks,
            "priors": self.priors.config if self.priors else None,
            "levels": self.levels,
            "pooling": self.pooling,
            "training": self.training,
            "also_seen": self.also_seen,
            "inherited": [asdict(each.contract) for each in self.inherited],
            "people": {person: ensemble.describe() for person, ensemble in self.people.items()},
            **self.ensemble.describe(),
        }
        weights = self.ensemble.tensors() | prefixed("adapters/", self.adapters.state_dict())
        if self.priors:
            weights |= prefixed("priors/", self.priors.state_dict())
        for person, ensemble in self.people.items():
            weights |= prefixed(f"people/{person}/", ensemble.tensors())
        arrays = {
            **{name: tensor.numpy(force=True) for name, tensor in weights.items()},
            **prefixed("stimuli/", self.stimuli.targets),
            **prefixed("covariances/", self.covariances),
            **prefixed("plain-covariances/", self.plain_covariances),
            "fingerprints": self.fingerprints,
            **{f"inherited/{number}": each.prints for number, each in enumerate(self.inherited)},
        }
        write_tensors(Path(path), arrays, {"model": json.dumps(description), **self.stimuli.metadata()})

    @classmethod
    def load(cls, path: str | Path) -> "Model":
        arrays, metadata = read_tensors(Path(path), "model")
        if "model" not in metadata:
            raise InputError(f"{path} is not a cogstream model. Make one with `cogstream train`.")
        try:
            description, arrays = _in_this_format(json.loads(metadata["model"]), arrays)
            return cls._from(description, arrays, metadata)
        except InputError as error:
            raise InputError(f"{path} cannot be used: {error}.") from error
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{path} is damaged ({error!r:.200}). Copy it or train it again.") from error

    @classmethod
    def _from(cls, description: dict[str, Any], arrays: dict[str, NDArray[Any]], metadata: dict[str, str]) -> "Model":
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise InputError("it holds NaN or infinite values; train it again")
        tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
        dims = dict(description["dims"])
        adapters = Adapters(dims, description["adapters"]).eval().requires_grad_(False)
        adapters.load_state_dict(under("adapters/", tensors))
        priors = None
        if description["priors"]:
            priors = Priors.from_config(description["priors"]).eval().requires_grad_(False)
            priors.load_state_dict(under("priors/", tensors))
        return cls(
            contract=Contract.from_json(description["contract"]),
            adapters=adapters,
            stimuli=Stimuli.from_metadata(under("stimuli/", arrays), metadata),
            covariances=under("covariances/", arrays),
            plain_covariances=under("plain-covariances/", arrays),
            levels=tuple(description["levels"]),
            pooling=description["pooling"],
            fingerprints=arrays["fingerprints"],
            training=description["training"],
            priors=priors,
            also_seen=dict(description["also_seen"]),
            inherited=[
                SeenTrials(Contract.from_json(contract), arrays[f"inherited/{number}"])
                for number, contract in enumerate(description["inherited"])
            ],
            people={
                person: Calibrated.restore(described, dims, under(f"people/{person}/", tensors))
                for person, described in description["people"].items()
            },
            **Calibrated.restore(description, dims, tensors)._asdict(),
        )


def _in_this_format(
    description: dict[str, Any], arrays: dict[str, NDArray[Any]]
) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    if description["format"] == 1:
        return from_format_1(description, arrays)
    if description["format"] != FORMAT:
        raise InputError(f"its format is {description['format']}, and this release reads {FORMAT}; upgrade cogstream")
    return description, arrays
