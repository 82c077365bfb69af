"""Grad-CAM on a picture: which patches make the backbone's embedding agree with a given vector."""

from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from PIL.Image import Image
from torch import Tensor, nn

from cogstream.decoder.experts.ensemble import Adapters
from cogstream.decoder.stimuli import Provenance
from cogstream.stream.errors import InputError
from cogstream.train.targets.networks import as_grid, load_backbone, middle_layer, reduce_grid
from cogstream.train.targets.sources import locate


class Saliency:
    """Saliency maps from the backbone that a model's `sources` name.

    Text and depth share the image's space, so their experts' outputs can be shown too.
    """

    def __init__(self, sources: Mapping[str, str], device: torch.device) -> None:
        parsed = {modality: Provenance.parse(text) for modality, text in sources.items()}
        if "image" not in parsed or ":" not in parsed["image"].backbone:
            raise InputError("the model's image embeddings did not come from `cogstream embed`.")
        image = parsed["image"]
        self._modalities = [modality for modality, source in parsed.items() if source.backbone == image.backbone]
        self._backbone = load_backbone(locate(image), device)
        n_layers = self._backbone.n_layers
        self._layer = int(parsed["layout"].details["layer"]) if "layout" in parsed else middle_layer(n_layers)
        self._tokens = torch.empty(0)
        for blocks in self._backbone.network.modules():
            if isinstance(blocks, nn.ModuleList) and len(blocks) == n_layers:
                blocks[self._layer - 1].register_forward_hook(self._keep)

    def _keep(self, _block: nn.Module, _inputs: object, output: Tensor | tuple[Tensor, ...]) -> None:
        self._tokens = (output if isinstance(output, Tensor) else output[0]).requires_grad_()

    @torch.enable_grad()
    def maps(
        self, picture: Image, outputs: Mapping[str, NDArray[np.float32]], adapters: Adapters
    ) -> dict[str, NDArray[np.float32]]:
        """A map for the picture's own embedding, then for each expert's output in `outputs`."""
        embedding, grid = self._backbone.embed_images([picture], self._layer)
        if not self._tokens.numel():
            raise InputError("the backbone is not a stack of transformer layers.")
        shown = {m: reduce_grid(grid) if m == "layout" else embedding.cpu() for m in self._modalities}
        targets = adapters(shown)
        wanted = {"own embedding": (targets["image"], targets["image"].detach()[0])}
        wanted |= {f"{m} expert": (target, torch.from_numpy(outputs[m].copy())) for m, target in targets.items()}
        return {name: self._map(target[0] @ vector) for name, (target, vector) in wanted.items()}

    def _map(self, agreement: Tensor) -> NDArray[np.float32]:
        """The sum over channels of ReLU(gradient × activation), (rows, columns)."""
        (gradient,) = torch.autograd.grad(agreement, self._tokens, retain_graph=True)
        return as_grid(gradient * self._tokens.detach())[0].relu().sum(dim=0).cpu().numpy()
