"""A residual MLP on the flattened epoch, for thousands of trials of pictures.

On THINGS-EEG2, published networks of this shape equal or beat the convolutional and transformer encoders.
"""

from torch import Tensor
from torch.nn import functional

from cogstream.decoder.experts.paper.encoder import Projection
from cogstream.decoder.experts.protocol import Expert, Forward


class MlpExpert(Expert):
    """`train.networks` trains it, together with its linear heads."""

    kind = "mlp"
    prior_weight = 1.0

    def __init__(self, n_channels: int, n_times: int, width: int) -> None:
        super().__init__(width, {"n_channels": n_channels, "n_times": n_times, "width": width})
        self.mlp = Projection(n_channels * n_times, width, dropout=0.3)

    def forward(self, eeg: Tensor) -> Tensor:
        features: Tensor = self.mlp(eeg.flatten(1))
        return features

    def fast(self) -> Forward:
        """Without the modules' calls, which cost as much as their arithmetic."""
        first, second, norm = (tuple(layer.parameters()) for layer in (self.mlp.first, self.mlp.second, self.mlp.norm))
        shape = (self.width,)

        def forward(eeg: Tensor) -> Tensor:
            hidden = functional.linear(eeg.flatten(1), *first)
            hidden += functional.linear(functional.gelu(hidden), *second)
            return functional.layer_norm(hidden, shape, norm[0], norm[1])

        return forward
