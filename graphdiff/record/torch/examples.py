"""Make example inputs from their shapes."""

from collections.abc import Sequence
from typing import Any

import torch

from graphdiff.errors import GraphdiffError
from graphdiff.graph.example import Example

_MOST_TOKENS = 8  # few, so that two revisions with other vocabularies get the same example


def with_examples(model: Any, examples: Sequence[Example]) -> tuple[Any, Any]:
    """Return the model with inputs of the given shapes."""
    model = model[0] if isinstance(model, tuple | list) and model else model
    if not isinstance(model, torch.nn.Module):
        raise GraphdiffError(f"must return a model, not {type(model).__name__}")
    tables = [module.num_embeddings for module in model.modules() if isinstance(module, torch.nn.Embedding)]
    generator = torch.Generator().manual_seed(0)

    def tensor(example: Example) -> torch.Tensor:
        dtype = getattr(torch, example.dtype)
        if dtype.is_floating_point:
            return torch.randn(example.shape, generator=generator).to(dtype)
        if dtype is torch.bool:
            return torch.ones(example.shape, dtype=dtype)
        return torch.randint(min([_MOST_TOKENS, *tables]), example.shape, generator=generator).to(dtype)

    if not any(example.keyword for example in examples):
        return model, tuple(map(tensor, examples))
    if not all(example.keyword for example in examples):
        raise GraphdiffError("give a name to every input, or to none")
    return model, {example.keyword: tensor(example) for example in examples}
