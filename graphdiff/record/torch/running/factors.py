"""A large weight as the product of thin factors, which takes no memory and makes a layer as cheap as its activations.

`Factors` holds the algebra. `factored_weight.py` lets it stand in for a tensor.
"""

import functools
import math
import string
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

from graphdiff.record.torch.running import convolutions, noise
from graphdiff.record.weights import WeightDraw, matrix_shape


class Factors(NamedTuple):
    """The weight `left @ core @ right`. A kernel's further axes lie in the columns, and a stack has one more axis."""

    left: torch.Tensor
    core: torch.Tensor  # it holds the scale, and takes the gradient
    right: torch.Tensor
    shape: tuple[int, ...]
    dtype: torch.dtype  # the weight's; half floats are computed in float32

    @property
    def is_stack(self) -> bool:
        return self.left.dim() == 3

    @property
    def is_kernel(self) -> bool:
        return len(self.shape) != self.left.dim()

    def built(self) -> torch.Tensor:
        with torch.autocast("cpu", enabled=False):
            return (self.left @ self.core @ self.right).view(self.shape).to(self.dtype)

    def core_gradient(self, gradient: torch.Tensor) -> torch.Tensor:
        """Return what a gradient of the whole weight gives the core."""
        matrices = gradient.reshape(*self.left.shape[:-1], -1).to(self.core.dtype)
        return (self.left.mT @ matrices @ self.right.mT).sum_to_size(self.core.shape)

    def cast(self, dtype: torch.dtype) -> "Factors":
        wide = _computed_in(dtype)
        return Factors(self.left.to(wide), self.core.to(wide), self.right.to(wide), self.shape, dtype)

    def transposed(self) -> "Factors":
        return self._of(self.right.mT, self.left.mT)._replace(core=self.core.mT)

    def reshaped(self, shape: tuple[int, ...]) -> "Factors | None":
        """Return the weight in another shape, or None if that does not keep its rows whole."""
        if self.is_stack or len(shape) < 2:
            return None
        if shape[0] == self.shape[0]:
            return self._replace(shape=shape)
        if len(shape) == 3 and shape[2] == self.right.size(1):
            return self._of(self.left.unflatten(0, shape[:2]), self.right.expand(shape[0], -1, -1))
        return None

    def indexed(self, index: Any) -> "Factors | None":
        """Return slices of the weight or some matrices of a stack, and None for any other index."""
        parts = list(index) if isinstance(index, tuple) else [index]
        parts += [slice(None)] * (self.left.dim() - len(parts))
        if len(parts) != self.left.dim() or not all(isinstance(part, slice) for part in parts[-2:]):
            return None
        *stack, rows, columns = parts
        if not all(isinstance(part, slice | int | torch.Tensor) for part in stack):
            return None
        if self.is_kernel and columns != slice(None):
            return None
        left, right = self.left[(*stack, rows)], self.right[(*stack, slice(None), columns)]
        if left.dim() > 3:
            return None
        found = self._of(left, right)
        return found._replace(shape=(len(left), *self.shape[1:])) if self.is_kernel else found

    def rows(self, numbers: torch.Tensor, padding: int | None = None) -> torch.Tensor:
        """Return the rows with these numbers. The row `padding` gets no gradient."""
        thin = F.embedding(numbers, self.left) @ self.core
        if padding is not None:
            thin = torch.where((numbers == padding % len(self.left))[..., None], thin.detach(), thin)
        return thin @ self.right

    def after(self, data: torch.Tensor) -> torch.Tensor:
        """Return `data @ weight`."""
        if data.dim() == 1:
            return self.after(data[None]).squeeze(-2)
        return data @ self.left @ self.core @ self.right

    def before(self, data: torch.Tensor) -> torch.Tensor:
        """Return `weight @ data`."""
        if data.dim() == 1:
            return self.before(data[:, None]).squeeze(-1)
        return self.left @ (self.core @ (self.right @ data))

    def convolved(
        self, convolution: Callable[..., torch.Tensor], data: torch.Tensor, settings: Sequence[Any]
    ) -> torch.Tensor:
        """Return a convolution with few channels, mixed into all of them."""
        thin = convolutions.convolved(convolution, (data, self.right.reshape(-1, *self.shape[1:]), None, *settings))
        return self._mixed(self.left @ self.core, thin)

    def spread_out(
        self, convolution: Callable[..., torch.Tensor], data: torch.Tensor, settings: Sequence[Any]
    ) -> torch.Tensor:
        """Return a transposed convolution, whose weight has the incoming channels as its rows."""
        thin = self._mixed((self.left @ self.core).mT, data)
        return convolution(thin, self.right.reshape(-1, *self.shape[1:]), None, *settings)

    def contracted(self, equation: str, data: torch.Tensor, place: int) -> torch.Tensor | None:
        """Return an einsum in which the weight has this place among two operands, or None if it is of another kind."""
        operands, arrow, result = equation.replace(" ", "").partition("->")
        own, other = operands.split(",")[place], operands.split(",")[1 - place]
        if not arrow or "." in own or len(set(own)) != len(self.shape):
            return None
        rank = next(letter for letter in string.ascii_letters if letter not in equation)
        stack, rows, columns = (own[0], own[1], own[2]) if self.is_stack else ("", own[0], own[1:])
        right = self.right.unflatten(-1, self.shape[-len(columns) :])
        first, second = (stack + rows + rank, self.left @ self.core), (stack + rank + columns, right)
        if rows in result:
            first, second = second, first
        kept = [
            letter for letter in dict.fromkeys(other + first[0]) if letter.isalpha() and letter in result + second[0]
        ]
        between = ("..." if "." in other else "") + "".join(kept)
        thin = torch.einsum(f"{other},{first[0]}->{between}", data, first[1])
        return torch.einsum(f"{between},{second[0]}->{result}", thin, second[1])

    def _of(self, left: torch.Tensor, right: torch.Tensor) -> "Factors":
        return Factors(left, self.core, right, (*left.shape[:-1], right.size(-1)), self.dtype)

    def _mixed(self, matrix: torch.Tensor, data: torch.Tensor) -> torch.Tensor:
        """Return the matrix applied to the channels at each position."""
        axes = len(self.shape) - 2
        return torch.unflatten(matrix @ data.flatten(-axes), -1, data.shape[-axes:])


@functools.lru_cache(maxsize=1 << 14)
def factors_of(draw: WeightDraw, dtype: torch.dtype) -> Factors:
    """Return factors whose product has the variance of the dense draw. They are views of the pool of noise."""
    *stack, rows, columns = matrix_shape(draw.shape)
    wide, scale = _computed_in(dtype), draw.spread * math.sqrt(3 / draw.rank)
    with torch.inference_mode(False), torch._C.DisableTorchFunction():
        left = noise.matrices(f"left {draw.seed}", (*stack, rows, draw.rank), wide)
        right = noise.matrices(f"right {draw.seed}", (*stack, columns, draw.rank), wide).mT
        return Factors(left, torch.eye(draw.rank, dtype=wide, device="cpu") * scale, right, draw.shape, dtype)


def with_leaf(factors: Factors) -> tuple[Factors, torch.Tensor]:
    """Return the same weight, and a small leaf whose gradient is a random projection of the weight's."""
    leaf = torch.zeros_like(factors.core, requires_grad=True)
    return factors._replace(core=factors.core.add(leaf, alpha=_leaf_scale(factors))), leaf


def leaf_gradient(draw: WeightDraw, gradient: torch.Tensor) -> torch.Tensor:
    """Return what the leaf would get of a dense gradient."""
    factors = factors_of(draw, gradient.dtype)
    return factors.core_gradient(gradient) * _leaf_scale(factors)


def drawn(draw: WeightDraw) -> torch.Tensor:
    """Return all the values of a weight, whether it has factors or not."""
    return factors_of(draw, torch.float64).built().add_(draw.centre) if draw.rank else noise.drawn(draw)


def _leaf_scale(factors: Factors) -> float:
    """Return the factor with which the projection's values are as large as the gradient's own."""
    return 3 / math.sqrt(math.prod(factors.shape))


def _computed_in(dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype == torch.float64 else torch.float32
