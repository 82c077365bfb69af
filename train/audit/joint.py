"""The joint training of Palazzo et al. (2021), which Ahmed et al. test: two encoders, both trained, on triplets.

EEGChannelNet gives φ(e) for an EEG window e, and an image encoder θ(v) for a picture v. Their compatibility is
F(e, v) = φ(e) · θ(v). For the picture v⁺ that was shown and a picture v⁻ of another class, the loss is
max(0, margin + F(e, v⁻) − F(e, v⁺)). A test window gets the class whose training pictures have the highest mean F.
"""

import copy
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cogstream.decoder.runtime.weights import Repository
from cogstream.decoder.stimuli import Stimuli
from cogstream.stream.errors import InputError
from cogstream.stream.markers import parse
from cogstream.stream.pictures import list_pictures, open_picture
from cogstream.stream.terminal import brief
from cogstream.train.audit import networks
from cogstream.train.audit.classifiers import Problem
from cogstream.train.audit.patterns import Labels

IMAGE_ENCODER = "resnet18.a1_in1k"
WIDTH = 64  # of the joint embedding
MARGIN = 1.0
SIDE = 96  # pixels
FINE_TUNING_RATE = 1e-4  # the EEG encoder's rate would undo the pretraining


def encoder_download(name: str = IMAGE_ENCODER) -> Repository:
    """The files of a timm model, by its own name or its hub id."""
    return Repository(name if "/" in name else f"timm/{name}", "audit", (("config.json",), ("model.safetensors",)))


class PictureEncoder:
    """A pretrained timm network, and the pictures of a folder as its input."""

    def __init__(self, folder: Path, name: str | None) -> None:
        import timm

        self._files = {parse(picture.id).id: picture.path for picture in list_pictures(folder)}
        self._folder, name = folder, name or IMAGE_ENCODER
        weights = Path(name) if Path(name).is_dir() else encoder_download(name).folder()
        try:
            self._pretrained = timm.create_model(f"local-dir:{weights}", pretrained=True, num_classes=0)
        except Exception as error:  # checkpoint readers share no exception class
            raise InputError(f"Cannot load {name}: {brief(error)}. Name a timm model, or its folder.") from error

    def inputs(self, ids: list[str]) -> Tensor:
        """(len(ids), 3, SIDE, SIDE), standardised as in pretraining."""
        if missing := [id_ for id_ in ids if id_ not in self._files]:
            raise InputError(
                f"{self._folder} has no picture with the id {missing[0]}. Give the pictures that were shown."
            )
        config = self._pretrained.pretrained_cfg
        pixels = np.stack([np.asarray(open_picture(self._files[id_]).resize((SIDE, SIDE))) for id_ in ids]) / 255
        return torch.from_numpy((pixels - config["mean"]) / config["std"]).permute(0, 3, 1, 2).float()

    def body(self) -> nn.Module:
        """A fresh copy, so that no control learns from another."""
        network: nn.Module = copy.deepcopy(self._pretrained)
        return network


@dataclass(frozen=True)
class JointClassifier:
    """Its image side is the best that there is: the pictures, else their `image` embeddings, else class codes."""

    device: torch.device
    pictures: PictureEncoder | None = None
    stimuli: Stimuli | None = None

    def __call__(self, problem: Problem) -> Labels:
        eeg, labels = torch.from_numpy(problem.train).to(self.device), torch.from_numpy(problem.labels).to(self.device)
        with networks.seeded(problem.seed, self.device):
            body, images, image_of = self._image_side(problem)
            body, images, image_of = body.to(self.device), images.to(self.device), image_of.to(self.device)
            head = nn.Linear(networks.outputs_of(body, images[:1]).shape[1], WIDTH).to(self.device)
            image_encoder = nn.Sequential(body, head).train()
            eeg_encoder = networks.EegChannelNet(eeg.shape[1], eeg.shape[2], WIDTH).to(self.device)
            groups = [
                {"params": [*eeg_encoder.parameters(), *head.parameters()], "lr": networks.LEARNING_RATE},
                {"params": list(body.parameters()), "lr": FINE_TUNING_RATE},
            ]

            def loss(rows: Tensor) -> Tensor:
                distinct, places = torch.unique(image_of[rows], return_inverse=True)
                return triplet_loss(eeg_encoder(eeg[rows]), image_encoder(images[distinct])[places], labels[rows])

            networks.optimise(torch.optim.AdamW(groups), len(eeg), loss)
        members = functional.one_hot(labels).float()
        class_means = (members / members.sum(dim=0)).T @ networks.outputs_of(image_encoder, images)[image_of]
        tested = networks.outputs_of(eeg_encoder, torch.from_numpy(problem.test).to(self.device))
        return (tested @ class_means.T).argmax(dim=1).cpu().numpy()

    def _image_side(self, problem: Problem) -> tuple[nn.Module, Tensor, Tensor]:
        """The image encoder up to its last layer, its input for each distinct picture, and each trial's picture."""
        if problem.shown is not None:
            ids, image_of = np.unique(problem.shown, return_inverse=True)
            if self.pictures:
                return self.pictures.body(), self.pictures.inputs(ids.tolist()), torch.from_numpy(image_of)
            if self.stimuli and "image" in self.stimuli.targets:
                embeddings = torch.from_numpy(self.stimuli.targets["image"][[self.stimuli.rows[id_] for id_ in ids]])
                standardised = functional.layer_norm(embeddings - embeddings.mean(dim=0), embeddings.shape[1:])
                return nn.Identity(), standardised, torch.from_numpy(image_of)
        return nn.Identity(), torch.eye(int(problem.labels.max()) + 1), torch.from_numpy(problem.labels)


def triplet_loss(eeg: Tensor, images: Tensor, labels: Tensor) -> Tensor:
    """The mean hinge over a batch's triplets: each window, its own picture, and each picture of another class.

    `eeg` and `images` are (batch, width), row i of each from trial i.
    """
    compatibility = eeg @ images.T
    hinges = functional.relu(MARGIN + compatibility - compatibility.diagonal()[:, None])
    negatives = hinges[labels[:, None] != labels]
    return negatives.sum() / max(1, len(negatives))
