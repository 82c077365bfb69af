"""The networks that Ahmed et al. test, narrowed to train in seconds on a CPU. Each takes (batch, channels, times).

=============  ==================================================  =================================================
network        here                                                its source
=============  ==================================================  =================================================
lstm           one layer of 128, then a ReLU layer of 128          the same
eegnet         temporal kernel 33, batch norm momentum 0.1         64 and 0.01
syncnet        16 filters; filter and pool 10 samples wide         1 filter; both 40 wide
eegchannelnet  4 × 4 temporal maps (kernel 9, stride 4), 4 × 8     4 × 10 (kernel 33, stride 2), 4 × 50, 4 blocks,
               spatial maps, 2 residual blocks, 128 hidden         1000 hidden
joint          ResNet-18 on 96 pixels; a joint space of 64; a      Inception v3, ResNet-101, DenseNet-161 and AlexNet;
               margin of 1                                         no formula is given
=============  ==================================================  =================================================

The LSTM and EEGChannelNet were compared with their authors' code, and EEGNet and SyncNet are braindecode's. The paper
trains in full; here each network takes a fixed number of steps, and nothing is chosen on the test trials.
"""

import copy
import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from cogstream.decoder.runtime.device import choose_device
from cogstream.decoder.runtime.weights import Repository
from cogstream.decoder.stimuli import Stimuli
from cogstream.stream.errors import InputError
from cogstream.stream.markers import parse
from cogstream.stream.pictures import list_pictures, open_picture
from cogstream.stream.terminal import brief
from cogstream.train.audit.design import Labels
from cogstream.train.networks import train_network

Windows = NDArray[np.float32]
Ids = NDArray[np.str_] | None
ImageSide = Callable[[list[str]], tuple[nn.Module, Tensor]]  # for pictures' ids: a fresh encoder, and its inputs

STEPS, BATCH, LEARNING_RATE = 300, 32, 2e-3  # enough for each network to learn the drift in 2,000 trials
IMAGE_ENCODER = "resnet18.a1_in1k"


class Lstm(nn.Module):
    """Spampinato et al. (2017): the last state of one LSTM of 128, through a hidden layer of 128."""

    def __init__(self, n_channels: int, n_times: int, n_classes: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(n_channels, 128, batch_first=True)
        self.head = nn.Sequential(nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, n_classes))

    def forward(self, x: Tensor) -> Tensor:
        """The classes' scores."""
        scores: Tensor = self.head(self.lstm(x.mT)[0][:, -1])
        return scores


def cnn(n_channels: int, n_times: int, n_classes: int) -> nn.Module:
    """After Li et al. (2021): eight temporal kernels shared by all channels, pooled over about five stretches."""
    stretch = max(1, n_times // 5)  # Apple's GPU refuses an adaptive pool whose size does not divide the input's
    return nn.Sequential(
        nn.Unflatten(1, (1, n_channels)),
        nn.Conv2d(1, 8, (1, 9), padding="same"),
        nn.ELU(),
        nn.AvgPool2d((1, stretch)),
        nn.Flatten(),
        nn.Dropout(0.5),
        nn.Linear(8 * n_channels * (n_times // stretch), n_classes),
    )


class EegChannelNet(nn.Module):
    """Palazzo et al. (2021), with the blocks of their released code.

    Temporal kernels at four dilations, side by side; spatial kernels over all, a half, a third and a quarter of the
    channels, side by side; residual blocks, each followed by a convolution that halves both axes; one more
    convolution; and a classifier with one hidden layer.
    """

    def __init__(self, n_channels: int, n_times: int, n_outputs: int) -> None:
        super().__init__()
        heights = [2 * (n_channels // part // 2) + 1 for part in (1, 2, 3, 4)]  # odd, so that the outputs line up
        self.temporal = nn.ModuleList(_layer(1, 4, (1, 9), (1, 4), dilation) for dilation in (1, 2, 4, 8))
        self.spatial = nn.ModuleList(_layer(16, 8, (height, 1), (2, 1)) for height in heights)
        self.residual = nn.ModuleList(_residual_branch(32) for _ in range(2))
        self.halve = nn.ModuleList(_layer(32, 32, (3, 3), (2, 2)) for _ in range(2))
        self.last = _layer(32, 16, (3, 3), (1, 1))
        width = 16 * math.ceil(n_channels / 8) * math.ceil(n_times / 16)
        self.head = nn.Sequential(nn.Flatten(), nn.Linear(width, 128), nn.ReLU(), nn.Linear(128, n_outputs))

    def forward(self, x: Tensor) -> Tensor:
        """The classes' scores, or the joint embedding."""
        x = torch.cat([layer(x[:, None]) for layer in self.temporal], dim=1)
        x = torch.cat([layer(x) for layer in self.spatial], dim=1)
        for residual, halve in zip(self.residual, self.halve, strict=True):
            x = halve(functional.relu(x + residual(x)))
        outputs: Tensor = self.head(self.last(x))
        return outputs


def _layer(n_in: int, n_out: int, kernel: tuple[int, int], stride: tuple[int, int], dilation: int = 1) -> nn.Module:
    """Convolution, batch norm and ReLU. With the ReLU first and dropout last, as released, so few steps teach nothing.

    It pads by itself: with Conv2d's own padding, oneDNN gives a tall, strided kernel garbage gradients (torch 2.14).
    """
    high, wide = kernel[0] // 2, kernel[1] // 2 * dilation
    return nn.Sequential(
        nn.ZeroPad2d((wide, wide, high, high)),
        nn.Conv2d(n_in, n_out, kernel, stride, dilation=(1, dilation)),
        nn.BatchNorm2d(n_out),
        nn.ReLU(),
    )


def _residual_branch(width: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(width, width, 3, padding=1, bias=False),
        nn.BatchNorm2d(width),
        nn.ReLU(),
        nn.Conv2d(width, width, 3, padding=1, bias=False),
        nn.BatchNorm2d(width),
    )


def _braindecode(name: str, n_channels: int, n_times: int, n_classes: int, **settings: float) -> nn.Module:
    padded = max(n_times, 40)  # EEGNet's pooling needs about this many samples
    with warnings.catch_warnings(action="ignore"):  # it makes deprecated calls on import, and warns of its own defaults
        from braindecode import models

        network = getattr(models, name)(n_chans=n_channels, n_times=padded, n_outputs=n_classes, **settings)
    return nn.Sequential(nn.ZeroPad1d((0, padded - n_times)), network)


NETWORKS: dict[str, Callable[[int, int, int], nn.Module]] = {  # from the numbers of channels, times and outputs
    "lstm": Lstm,
    "cnn": cnn,
    "eegnet": partial(_braindecode, "EEGNet", kernel_length=33, batch_norm_momentum=0.1),
    # SyncNet gets its output size wrong unless the filter and the pool are of one even width.
    "syncnet": partial(_braindecode, "SyncNet", num_filters=16, filter_width=10, pool_size=10),
    "eegchannelnet": EegChannelNet,
}


def classifier(
    name: str, device: str | None, stimuli: Stimuli | None, images: str | Path | None, image_encoder: str | None
) -> Callable[[Windows, Labels, Windows, int, Ids], Labels]:
    """The network of this `name`, as a function of the fields of a `Problem`. The rest is as in `audit`."""
    if name != "joint":
        return partial(_supervised, NETWORKS[name], choose_device(device))
    image_side = None
    if images:
        image_side = _pretrained(Path(images), image_encoder or IMAGE_ENCODER)
    elif stimuli and "image" in stimuli.targets:
        image_side = partial(_embeddings, stimuli)
    return partial(_joint, image_side, choose_device(device))


def _supervised(
    build: Callable[[int, int, int], nn.Module],
    device: torch.device,
    train: Windows,
    labels: Labels,
    test: Windows,
    seed: int,
    _: Ids,
) -> Labels:
    """Train a new network by cross-entropy, and name the class of each test window."""
    eeg, classes = torch.from_numpy(train).to(device), torch.from_numpy(labels).to(device)
    with seeded(seed, device):
        network = build(eeg.shape[1], eeg.shape[2], int(labels.max()) + 1).to(device)
        optimiser = torch.optim.AdamW(network.parameters(), LEARNING_RATE)
        optimise(optimiser, len(eeg), lambda rows: functional.cross_entropy(network(eeg[rows]), classes[rows]))
    return outputs_of(network, torch.from_numpy(test).to(device)).argmax(dim=1).cpu().numpy()


def _joint(
    image_side: ImageSide | None,
    device: torch.device,
    train: Windows,
    labels: Labels,
    test: Windows,
    seed: int,
    shown: Ids,
) -> Labels:
    """The joint training of Palazzo et al. (2021): EEGChannelNet and an image encoder, both trained, on triplets.

    A test window gets the class whose training pictures fit it best on average. Without pictures, each class has a
    trained vector.
    """
    eeg, classes = torch.from_numpy(train).to(device), torch.from_numpy(labels).to(device)
    with seeded(seed, device):
        if image_side and shown is not None:
            ids, places = np.unique(shown, return_inverse=True)
            body, images = image_side(ids.tolist())
        else:
            body, images, places = nn.Identity(), torch.eye(int(labels.max()) + 1), labels
        body, images, image_of = body.to(device), images.to(device), torch.from_numpy(places).to(device)
        head = nn.Linear(outputs_of(body, images[:1]).shape[1], 64).to(device)
        image_encoder = nn.Sequential(body, head).train()
        eeg_encoder = EegChannelNet(eeg.shape[1], eeg.shape[2], head.out_features).to(device)
        groups = [
            {"params": [*eeg_encoder.parameters(), *head.parameters()], "lr": LEARNING_RATE},
            {"params": list(body.parameters()), "lr": LEARNING_RATE / 20},  # the full rate would undo the pretraining
        ]

        def loss(rows: Tensor) -> Tensor:
            distinct, place_of = torch.unique(image_of[rows], return_inverse=True)
            return triplet_loss(eeg_encoder(eeg[rows]), image_encoder(images[distinct])[place_of], classes[rows])

        optimise(torch.optim.AdamW(groups), len(eeg), loss)
    members = functional.one_hot(classes).float()
    class_means = (members / members.sum(dim=0)).T @ outputs_of(image_encoder, images)[image_of]
    return (outputs_of(eeg_encoder, torch.from_numpy(test).to(device)) @ class_means.T).argmax(dim=1).cpu().numpy()


def triplet_loss(eeg: Tensor, images: Tensor, labels: Tensor) -> Tensor:
    """The mean over a batch of max(0, 1 + F(window, another class's picture) − F(window, its own picture)).

    F is the dot product. `eeg` and `images` are (batch, width), and row i of each is from trial i.
    """
    compatibility = eeg @ images.T
    hinges = functional.relu(1 + compatibility - compatibility.diagonal()[:, None])[labels[:, None] != labels]
    return hinges.sum() / max(1, len(hinges))


def encoder_download(name: str = IMAGE_ENCODER) -> Repository:
    """The files of a timm model, by its own name or its hub id."""
    return Repository(name if "/" in name else f"timm/{name}", "audit", (("config.json",), ("model.safetensors",)))


def _pretrained(folder: Path, name: str) -> ImageSide:
    """A pretrained timm network, with the pictures of `folder` as its input."""
    import timm

    files = {parse(picture.id).id: picture.path for picture in list_pictures(folder)}
    weights = Path(name) if Path(name).is_dir() else encoder_download(name).folder()
    try:
        network = timm.create_model(f"local-dir:{weights}", pretrained=True, num_classes=0)
    except Exception as error:  # checkpoint readers share no exception class
        raise InputError(f"Cannot load {name}: {brief(error)}. Name a timm model, or its folder.") from error

    def image_side(ids: list[str]) -> tuple[nn.Module, Tensor]:
        if missing := [id_ for id_ in ids if id_ not in files]:
            raise InputError(f"{folder} has no picture with the id {missing[0]}. Give the pictures that were shown.")
        pixels = np.stack([np.asarray(open_picture(files[id_]).resize((96, 96))) for id_ in ids]) / 255
        standardised = (pixels - network.pretrained_cfg["mean"]) / network.pretrained_cfg["std"]
        return copy.deepcopy(network), torch.from_numpy(standardised).permute(0, 3, 1, 2).float()

    return image_side


def _embeddings(stimuli: Stimuli, ids: list[str]) -> tuple[nn.Module, Tensor]:
    rows = torch.from_numpy(stimuli.targets["image"][[stimuli.rows[id_] for id_ in ids]])
    return nn.Identity(), functional.layer_norm(rows - rows.mean(dim=0), rows.shape[1:])


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch for the block, and leave the caller's random numbers as they were."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        yield


def optimise(optimiser: torch.optim.Optimizer, n_trials: int, loss: Callable[[Tensor], Tensor]) -> None:
    """Train the parameters of `optimiser` for `STEPS` steps. `loss` is given the rows of a random batch."""
    parameters = nn.ParameterList(each for group in optimiser.param_groups for each in group["params"])
    train_network(parameters, optimiser, lambda: [torch.randperm(n_trials)[:BATCH]], lambda rows: [loss(rows)], STEPS)


def outputs_of(network: nn.Module, inputs: Tensor) -> Tensor:
    """The outputs of `network` in evaluation mode."""
    with torch.no_grad():
        return torch.cat([network.eval()(batch) for batch in torch.split(inputs, 128)])
