"""The result of a PyTorch module, as named arrays."""

from typing import Any

from .default_names import numbered_outputs
from .source_model import Arrays


def named_arrays(result: Any) -> Arrays:
    """Name the tensors by their keys if the result is a flat dict, and by number otherwise."""
    import torch

    leaves = torch.utils._pytree.tree_leaves(result)
    tensors = [leaf for leaf in leaves if torch.is_tensor(leaf)]
    if isinstance(result, dict) and all(torch.is_tensor(value) for value in result.values()):
        names = [str(key) for key in result]
    else:
        names = numbered_outputs(len(tensors))
    return {name: tensor.detach().numpy() for name, tensor in zip(names, tensors, strict=True)}
