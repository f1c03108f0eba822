"""Keras's batch normalization layer."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter, UninitializedBuffer

from .._arguments import FLOATS, LIMIT, choice, dtype_of, flag, integer, real
from ..ops._batch_norm import OP, batch_norm, channels_of, fused_batch_norm
from ..ops._epilogue import NO_ACTIVATION, Activation
from ._keras import Named, initialize, parse_initializer
from ._layer import Layer, keras_arguments
from ._weighted import as_weights, empty_parameter

_WEIGHTS = ("gamma", "beta", "moving_mean", "moving_variance")  # In Keras's order.


class BatchNormalization(Layer):
    """Normalize each channel of a tensor of any rank, as Keras's layer does.

    In training it uses the batch's mean and variance, and after ``eval()`` their moving averages.
    A call may also say which, by ``training=``.

    Args:
        in_channels: The size of ``axis``. Without it, the first input settles it.
        axis: Where the channels are.
        momentum: The share of each moving average that a step keeps. It is one minus torch's.
        epsilon: Added to the variance.
        center: Whether to add ``beta``.
        scale: Whether to multiply by ``gamma``.
        unbiased: Whether the moving variance has Bessel's correction. Keras 3's has none; torch's,
            FusedBatchNorm's and, on images, Keras 2's have.
        statistics: ``"moving"`` or ``"batch"`` uses those whatever the mode, as calling Keras's
            layer with ``training=False`` or ``True`` does. The latter keeps no moving averages.
        trainable: False freezes the weights, and uses the moving averages in training too.

    >>> layer = BatchNormalization(momentum=0.5)
    >>> layer(torch.tensor([[1.0], [5.0]])).detach().flatten()
    tensor([-0.9999,  0.9999])
    >>> layer.moving_mean, layer.moving_variance
    (tensor([1.5000]), tensor([2.5000]))
    """

    gamma: Parameter | None
    beta: Parameter | None
    moving_mean: Tensor | None
    moving_variance: Tensor | None
    statistics: str | None = None  # The first pickles have none.

    @keras_arguments()
    def __init__(
        self,
        in_channels: int | None = None,
        *,
        axis: int = -1,
        momentum: float = 0.99,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Named = "zeros",
        gamma_initializer: Named = "ones",
        moving_mean_initializer: Named = "zeros",
        moving_variance_initializer: Named = "ones",
        unbiased: bool = False,
        statistics: str | None = None,
        trainable: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.in_channels = self.optional_count("in_channels", in_channels)
        self.axis = integer(OP, "axis", axis, -LIMIT)
        self.momentum, self.epsilon = real(OP, "momentum", momentum), real(OP, "epsilon", epsilon)
        if not 0 <= self.momentum <= 1:
            raise ValueError(f"{OP}: momentum must be from 0 to 1, got {momentum}")
        if not self.epsilon >= 0:
            raise ValueError(f"{OP}: epsilon must be at least 0, got {epsilon}")
        self.center, self.scale = flag(OP, "center", center), flag(OP, "scale", scale)
        self.unbiased, self.trainable = flag(OP, "unbiased", unbiased), trainable
        self.statistics = statistics and choice(OP, "statistics", statistics, ("moving", "batch"))
        initializers = (
            gamma_initializer,
            beta_initializer,
            moving_mean_initializer,
            moving_variance_initializer,
        )
        for name, initializer in zip(_WEIGHTS, initializers, strict=True):
            argument = f"{name}_initializer"
            setattr(self, argument, parse_initializer(OP, argument, initializer))

        shape = None if self.in_channels is None else (self.in_channels,)
        dtype = None if dtype is None else dtype_of(OP, "dtype", dtype, FLOATS)
        for name, present in (("gamma", self.scale), ("beta", self.center)):
            weights = empty_parameter(shape, device, dtype) if present else None
            self.register_parameter(name, weights)
        place: dict[str, Any] = {"device": device, "dtype": dtype}
        for name in _WEIGHTS[2:]:
            average = UninitializedBuffer(**place) if shape is None else torch.empty(shape, **place)
            self.register_buffer(name, None if self.statistics == "batch" else average)
        self.reset_parameters()

    def _weights(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _WEIGHTS if getattr(self, name) is not None}

    @torch.inference_mode(False)  # Weights that are made in that mode could never be trained.
    def _build(self, in_channels: int) -> None:
        self.in_channels = integer(OP, "in_channels", in_channels, 1)
        for weights in self._weights().values():
            weights.materialize((in_channels,))
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Set the weights and the moving averages anew from the layer's initializers."""
        for name, weights in self._weights().items() if self.in_channels else ():
            initialize(getattr(self, f"{name}_initializer"), weights, weights)

    @classmethod
    def from_tensorflow(cls, *weights: Any, **arguments: Any) -> "BatchNormalization":
        """Build a layer that holds copies of ``keras_layer.get_weights()``.

        ``arguments`` are the constructor's. ``center`` and ``scale`` say which weights are given.
        """
        tensors = [as_weights(OP, "weights", each, 1) for each in weights]
        if not tensors or any(tensor.shape != tensors[0].shape for tensor in tensors):
            shapes = [list(tensor.shape) for tensor in tensors]
            raise ValueError(f"{OP}: weights must be vectors of one length, got shapes {shapes}")
        layer = cls(len(tensors[0]), **{"dtype": tensors[0].dtype, **arguments})
        names = list(layer._weights())
        if len(names) != len(tensors):
            raise ValueError(f"{OP}: weights must be {names}, got {len(tensors)} arrays")
        layer.load_state_dict(dict(zip(names, tensors, strict=True)))
        return layer

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        vector = next((state[prefix + name] for name in _WEIGHTS if prefix + name in state), None)
        if self.in_channels is None and isinstance(vector, Tensor) and vector.ndim == 1:
            self._build(len(vector))
        super()._load_from_state_dict(state, prefix, *args)

    def _uses_batch(self, training: bool | None) -> bool:
        if self.statistics is not None:
            return self.statistics == "batch"
        return bool(self.trainable and (self.training if training is None else training))

    def frozen(self, rank: int, training: bool | None) -> Sequence[Any] | None:
        """The vectors and the epsilon, if it is just a scale and a shift of the last axis."""
        if self._uses_batch(training) or self.axis not in (-1, rank - 1):
            return None
        gamma, beta, mean, variance = self.weights_named(*_WEIGHTS)
        is_fixed = not (mean.requires_grad or variance.requires_grad)
        return (gamma, beta, mean, variance, self.epsilon) if is_fixed else None

    def fused(
        self,
        input: Tensor,
        training: bool | None,
        activation: Activation = NO_ACTIVATION,
        residual: Tensor | None = None,
    ) -> Tensor | None:
        if not isinstance(input, Tensor) or self.axis not in (-1, input.ndim - 1):
            return None
        settings = self._uses_batch(training), self.momentum, self.epsilon, self.unbiased
        vectors = self.weights_named(*_WEIGHTS)
        return fused_batch_norm(input, vectors, *settings, activation, residual)

    def forward(self, input: Tensor, training: bool | None = None) -> Tensor:
        if self.in_channels is None:
            self._build(int(channels_of(input, self.axis)))
        if (output := self.fused(input, training)) is not None:
            return output
        settings = self._uses_batch(training), self.momentum, self.epsilon, self.unbiased
        weights = self.gamma, self.beta, self.moving_mean, self.moving_variance
        return batch_norm(input, *weights, self.axis, *settings)
