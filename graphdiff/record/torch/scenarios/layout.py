"""Find the batch axis and the length axes of a model's inputs, and draw inputs of other sizes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch

from graphdiff.graph.probe import Flow, Reach
from graphdiff.record.backend import Inputs
from graphdiff.record.inputs import are_lengths, rescaled_lengths
from graphdiff.record.torch.running import noise
from graphdiff.record.torch.running.drawn_inputs import DrawnInput, DrawnInputs

_MOST_CHANNELS = 4  # of an image that has them last
_SHORT_SEQUENCE, _SMALL_IMAGE, _SMALL_VOLUME, _SMALL_LATENT = 32, 64, 32, 16
_SHORT_SIGNAL = 4096  # samples of sound; strides of some hundreds leave a dozen frames


@dataclass(frozen=True)
class InputLayout:
    main: DrawnInput  # the largest input that is drawn
    batch_axis: int
    length_axes: tuple[int, ...]  # one for a sequence, two for an image
    drawn: frozenset[str]  # the inputs that hold data or ids, and not masks, lengths or positions

    @classmethod
    def of(cls, example: DrawnInputs, flows: Sequence[Flow]) -> "InputLayout | None":
        drawn = example.data()
        if not drawn:  # whole numbers can be data too, as the bytes of an image are
            dense = [each for each in example.inputs if each.value.layout == torch.strided and not each.value.is_nested]
            drawn = [each for each in dense if each.value.dim() and each.value.numel()]
            drawn = sorted(drawn, key=lambda each: -each.value.numel())[:1]
        if not drawn:
            return None
        main = max(drawn, key=lambda each: each.value.numel())
        rank = main.value.dim() + bool(main.choices)  # ids become rows of features
        reaches = {flow.axis: flow.reach for flow in flows if flow.input == main.name}
        batch_axis = int(rank == 3 and reaches.get(0, Reach.OWN) is not Reach.OWN and reaches.get(1) is Reach.OWN)
        if rank < 4 or main.choices:
            lengths: tuple[int, ...] = (1 - batch_axis,) if rank > 2 else ()
        else:
            has_channels_last = main.value.size(-1) <= _MOST_CHANNELS < main.value.size(1)
            lengths = (rank - 3, rank - 2) if has_channels_last else (rank - 2, rank - 1)
        names = {each.name for each in drawn}
        return cls(
            main,
            batch_axis,
            lengths,
            frozenset(names | {alias for alias, of in example.aliases.items() if of in names}),
        )

    @property
    def batch(self) -> int:
        return self.main.value.size(self.batch_axis)

    @property
    def lengths(self) -> tuple[int, ...]:
        return tuple(self.main.value.size(axis) for axis in self.length_axes)

    def sizes_in(self, inputs: Inputs) -> tuple[int, tuple[int, ...]]:
        """Return the batch size and the lengths that these inputs have."""
        main = inputs[self.main.name]
        return main.size(self.batch_axis), tuple(main.size(axis) for axis in self.length_axes)

    def shortened(self, inputs: Inputs, batch: int, is_heavy: bool = False) -> Iterator[dict[str, torch.Tensor]]:
        """Yield the inputs with this batch size and short axes, the smallest first.

        An image that is small already and still heavy is a latent, of which each position stands for many pixels.
        """
        shape, axes = self.main.value.shape, self.length_axes
        longest = _SMALL_IMAGE if len(axes) > 1 else _SHORT_SEQUENCE
        cuts = [(axes, longest)]
        if len(axes) > 1 and len(shape) > 4:  # a volume or a video, whose depth lies before its height
            cuts.insert(0, ((axes[0] - 1, *axes), _SMALL_VOLUME))
        elif len(axes) > 1 and is_heavy and max(self.lengths) <= _SMALL_IMAGE:
            cuts.insert(0, (axes, _SMALL_LATENT))
        elif len(shape) > 1 and len(shape) - 1 not in axes and shape[-1] > _SHORT_SIGNAL:
            cuts.insert(0, ((len(shape) - 1,), _SHORT_SIGNAL))
        for cut, most in cuts:
            yield replace(self, length_axes=cut).resized(inputs, batch, [min(shape[axis], most) for axis in cut])

    def resized(self, inputs: Inputs, batch: int, lengths: Sequence[int]) -> dict[str, torch.Tensor]:
        """Return the inputs with another batch size and other lengths. Masks and lengths are stretched to fit."""
        had, (old_batch, old_lengths) = inputs[self.main.name].shape, self.sizes_in(inputs)
        wanted = {self.batch_axis: batch, **dict(zip(self.length_axes, lengths, strict=True))}
        resized = {}
        for name, value in inputs.items():
            if name in self.drawn:
                shape = [
                    wanted[axis] if axis in wanted and had[axis] == size else size
                    for axis, size in enumerate(value.shape)
                ]
                resized[name] = noise.DRAWER.resampled(value, shape)
                continue
            news = dict(zip(old_lengths, lengths, strict=True))
            is_batch_first = value.dim() > 0 and len(value) == old_batch and not _is_square(value, old_lengths)
            shape = [
                batch if is_batch_first and not axis else news.get(size, size) for axis, size in enumerate(value.shape)
            ]
            if value.layout != torch.strided:  # such as the edges of a graph
                resized[name] = _stretched_sparse(value, shape)
                continue
            resized[name] = noise.DRAWER.stretched(value, shape)
            if old_lengths and are_lengths(value, old_batch, old_lengths[0]):
                resized[name] = rescaled_lengths(resized[name], old_lengths[0], lengths[0])
        return resized


def _stretched_sparse(value: torch.Tensor, shape: list[int]) -> torch.Tensor:
    """Return a sparse tensor in another shape, with the pattern kept. It is never made dense."""
    stretched = value.to_sparse_coo()
    for axis, size in enumerate(shape):
        stretched = stretched.index_select(axis, torch.arange(size) * value.size(axis) // size)
    sparse: torch.Tensor = stretched.coalesce().to_sparse(layout=value.layout)
    return sparse


def _is_square(value: torch.Tensor, lengths: Sequence[int]) -> bool:
    """Return True for a mask of positions against positions, such as a causal one."""
    return (
        value.dim() == 2
        and len(value) == value.size(1) in lengths
        and not torch.equal(value[0], value[-1])
        and len(value) > 2
    )
