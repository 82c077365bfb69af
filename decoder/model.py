"""The model file: everything that training made, in one safetensors file. Opening it runs no code."""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cogstream.decoder.experts.ensemble import Adapters, Dims, Ensemble
from cogstream.decoder.experts.own import OwnExpert, as_factories
from cogstream.decoder.experts.transfer import MeanResponse
from cogstream.decoder.legacy import from_format_1
from cogstream.decoder.pictures.prior import Priors
from cogstream.decoder.preprocessing.contract import Contract
from cogstream.decoder.preprocessing.leakage import SeenTrials
from cogstream.decoder.preprocessing.whitening import Matrix, whitener_for
from cogstream.decoder.runtime.tensors import prefixed, read_tensors, under, write_tensors
from cogstream.decoder.scoring.calibration import Accumulation, Fusion
from cogstream.decoder.stimuli import CLASS, Stimuli
from cogstream.stream.channels import some
from cogstream.stream.errors import InputError

if TYPE_CHECKING:
    import mne

FORMAT = 3  # it only adds to format 2
POOLED = "pooled"  # the covariance for data from no training session
UNNAMED = "unnamed"  # the person of recordings that name none

Pooling = Literal["signals", "features"]


def subject_of(session: str | None) -> str:
    """The person in a `Recording.session`: `sub-01/ses-02` is `sub-01`'s."""
    return session.partition("/")[0] if session else UNNAMED


class CalibratedExperts(NamedTuple):
    """The part of a model that depends on whose trials it was fitted to. The fields are `Model`'s of the same names."""

    blends: list[Ensemble]
    fusions: list[list[Fusion]]
    log_prior: tuple[float, ...]
    accumulation: Accumulation
    mean_response: MeanResponse | None

    def describe(self) -> dict[str, Any]:
        """All but the tensors, as JSON values."""
        return {
            "experts": [ensemble.describe() for ensemble in self.blends],
            "fusions": [[asdict(fusion) for fusion in window] for window in self.fusions],
            "log_prior": self.log_prior,
            "accumulation": asdict(self.accumulation),
            "mean_response_trials": self.mean_response.trials if self.mean_response else None,
        }

    def tensors(self) -> dict[str, Tensor]:
        """The tensors, by their names in a model file."""
        tensors = {"mean-response": self.mean_response.wave} if self.mean_response else {}
        for window, ensemble in enumerate(self.blends):
            tensors |= prefixed(f"experts/{window}/", ensemble.tensors())
        return tensors

    @classmethod
    def restore(cls, described: Mapping[str, Any], dims: Dims, tensors: Mapping[str, Tensor]) -> "CalibratedExperts":
        """The inverse of `describe` and `tensors`."""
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


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Model:
    """Everything that training made. `fit` returns one, and `cogstream.decoder.load` makes it ready to decode."""

    contract: Contract  # what it asks of a signal
    blends: list[Ensemble]  # the experts of each window
    adapters: Adapters  # the stimuli's embeddings as the experts predict them
    stimuli: Stimuli  # those of training: the default gallery
    covariances: dict[str, Matrix]  # by session; none for a model trained on preprocessed files
    levels: tuple[float, ...]  # a whitened channel's median energy in each window
    fusions: list[list[Fusion]]  # for each window, one for each subset of the modalities
    pooling: Pooling  # what is averaged over repetitions
    fingerprints: NDArray[np.float32]  # of the training trials, so that none is ever called a test
    training: dict[str, Any]  # how it was trained
    priors: Priors | None = None  # from the experts' outputs to embeddings for the generator
    plain_covariances: dict[str, Matrix] = field(default_factory=dict)  # `covariances` without shrinkage
    log_prior: tuple[float, ...] = ()  # the part of each class's score that is only its frequency in training
    accumulation: Accumulation = field(default_factory=Accumulation)  # how a question's evidence adds up
    mean_response: MeanResponse | None = None  # of a `live` class model's training trials
    also_seen: dict[str, str] = field(default_factory=dict)  # id -> concept, of pictures learned from beyond `stimuli`
    inherited: list[SeenTrials] = field(default_factory=list)  # source models' trials, if of other channels
    people: dict[str, CalibratedExperts] = field(default_factory=dict)  # each person's own experts
    responses: NDArray[np.float32] | None = None  # whitened means of the final window: each class's, or all pictures'

    def __repr__(self) -> str:
        contract, training = self.contract, self.training
        marks = [", simulated"] * training["simulated"] + [", confounded"] * (training["verdict"] == "confounded")
        return (
            f"<Model | {training['preset']}, {self.task}, {len(contract.ch_names)} channels, "
            f"0-{contract.windows_ms[-1]} ms, {self.n_trials} trials{''.join(marks)}>"
        )

    @property
    def task(self) -> str:
        """What it has learned, in a few words."""
        if self.attention:
            return "attended against ignored"
        return f"{len(self.stimuli)} classes" if self.has_classes else f"embeddings ({', '.join(self.dims)})"

    @property
    def n_trials(self) -> int:
        """How many trials it was trained on, or has learned from since. Its source models' are not counted."""
        return int(self.training.get("trials", 0) + self.training.get("learned", 0))

    @property
    def shared(self) -> CalibratedExperts:
        """The experts for anyone who has none of their own."""
        return CalibratedExperts(self.blends, self.fusions, self.log_prior, self.accumulation, self.mean_response)

    def of_person(self, session: str | None) -> "Model":
        """The model for a signal from `session`: with that person's own experts if it has them, or else as it is."""
        own = self.people.get(subject_of(session))
        return self if own is None else replace(self, people={}, **own._asdict())

    @property
    def seen(self) -> dict[str, str]:
        """The concept of every stimulus that the model has learned from, by its id as a parsed marker spells it."""
        return self.also_seen | self.stimuli.concept_of

    @property
    def seen_trials(self) -> list[SeenTrials]:
        """The fingerprints of every trial that it, or a model that it started from, has learned from."""
        return [SeenTrials(self.contract, self.fingerprints), *self.inherited]

    @property
    def sources(self) -> Mapping[str, str]:
        """The network that made each modality's embeddings."""
        return self.stimuli.sources

    @property
    def dims(self) -> dict[str, int]:
        """Each modality's width."""
        return self.adapters.dims

    @property
    def has_classes(self) -> bool:
        """Whether it tells fixed classes apart, and so cannot rank new stimuli."""
        return CLASS in self.dims

    @property
    def attention(self) -> bool:
        """Whether its classes are attended and ignored flashes."""
        return self.contract.labelling == "attention"

    @property
    def heavy(self) -> bool:
        """Whether one trial is enough work to share among cores, or to send to a GPU."""
        return self.blends[-1].heavy

    def evoked(self, label: str | None = None) -> "mne.Evoked":
        """The mean response to training's trials, from the onset on and as preprocessed.

        Parameters
        ----------
        label : str, optional
            A class, such as "attended". By default it is the mean of all trials.

        Returns
        -------
        mne.Evoked
            In volts, unless the model was trained on whitened files.
        """
        import mne

        contract, labels = self.contract, list(self.stimuli.ids) if self.has_classes else []
        if self.responses is None:
            raise InputError("This model was made by a release that kept no responses. Train it again.")
        if label is not None and label not in labels:
            raise InputError(f"The model has no class {label!r}. Its classes are: {some(labels) or 'none'}.")
        shares = torch.tensor(self.log_prior or [0.0]).softmax(dim=0).numpy()
        mean = np.tensordot(shares, self.responses, 1) if label is None else self.responses[labels.index(label)]
        if self.covariances:
            whitener = whitener_for(self.covariances[POOLED], contract.ch_names, contract.subtracts)
            mean = np.linalg.pinv(whitener, 1e-6)[np.ix_(contract.picks, contract.picks)] @ mean
        info = mne.create_info([contract.ch_names[pick] for pick in contract.picks], contract.sfreq, "eeg")
        n_trials = round(self.training["trials"] * (1 if label is None else float(shares[labels.index(label)])))
        return mne.EvokedArray(mean, info, comment=label or "all trials", nave=n_trials, verbose=False)

    def bind(self, experts: object) -> None:
        """Give the user's own experts their code: one factory for each, in the order of training."""
        own = defaultdict[str, list[OwnExpert]](list)
        for person in (self.shared, *self.people.values()):
            for expert, name, _ in person.blends[-1].members:
                if isinstance(expert, OwnExpert):
                    own[name].append(expert)
        sources = as_factories(experts)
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
        """Write it as one safetensors file, whole or not at all."""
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
            "people": {person: own.describe() for person, own in self.people.items()},
            **self.shared.describe(),
        }
        weights = self.shared.tensors() | prefixed("adapters/", self.adapters.state_dict())
        if self.priors:
            weights |= prefixed("priors/", self.priors.state_dict())
        for person, own in self.people.items():
            weights |= prefixed(f"people/{person}/", own.tensors())
        arrays = {
            **{name: tensor.numpy(force=True) for name, tensor in weights.items()},
            **prefixed("stimuli/", self.stimuli.targets),
            **prefixed("covariances/", self.covariances),
            **prefixed("plain-covariances/", self.plain_covariances),
            "fingerprints": self.fingerprints,
            **({} if self.responses is None else {"responses": self.responses}),
            **{f"inherited/{number}": each.prints for number, each in enumerate(self.inherited)},
        }
        write_tensors(Path(path), arrays, {"model": json.dumps(description), **self.stimuli.metadata()})

    @classmethod
    def load(cls, path: str | Path) -> "Model":
        """Read a model file of this or any earlier release."""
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
            responses=arrays.get("responses"),
            priors=priors,
            also_seen=dict(description["also_seen"]),
            inherited=[
                SeenTrials(Contract.from_json(contract), arrays[f"inherited/{number}"])
                for number, contract in enumerate(description["inherited"])
            ],
            people={
                person: CalibratedExperts.restore(described, dims, under(f"people/{person}/", tensors))
                for person, described in description["people"].items()
            },
            **CalibratedExperts.restore(description, dims, tensors)._asdict(),
        )


def _in_this_format(
    description: dict[str, Any], arrays: dict[str, NDArray[Any]]
) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    if description["format"] == 1:
        return from_format_1(description, arrays)
    if description["format"] not in (2, FORMAT):
        raise InputError(f"its format is {description['format']}, and this release reads {FORMAT}; upgrade cogstream")
    return description, arrays
