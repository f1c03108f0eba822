"""Keras's embedding layer."""

import torch
from torch import Tensor

from .._arguments import integer
from ._keras import Named
from ._layer import keras_arguments
from ._plain_weights import PlainWeights


class Embedding(PlainWeights):
    """Row ``i`` of ``embeddings``, which is ``[input_dim, output_dim]``, for each index ``i``.

    >>> Embedding(100, 8)(torch.tensor([[3, 1, 4]])).shape
    torch.Size([1, 3, 8])
    """

    embeddings: Tensor

    @keras_arguments()
    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        embeddings_initializer: Named = "uniform",
        *,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.input_dim = integer("Embedding", "input_dim", input_dim, 1)
        self.output_dim = integer("Embedding", "output_dim", output_dim, 1)
        shape = self.input_dim, self.output_dim
        self.add_weight("embeddings", shape, embeddings_initializer, device, dtype)
        self.reset_parameters()

    def forward(self, indices: Tensor) -> Tensor:
        if isinstance(indices, Tensor) and (indices.is_floating_point() or indices.is_complex()):
            raise TypeError(f"Embedding: indices must be integers, got {indices.dtype}")
        return torch.nn.functional.embedding(indices.long(), self.embeddings)
