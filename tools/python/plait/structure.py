"""Finds the tensors in a method's arguments and results, and puts others in their place."""

from collections import UserDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from plait_capture.errors import CaptureError
from plait_capture.example import Example, Tensors, name_results
from torch.utils import _pytree as pytree

PLAIN = (type(None), bool, int, float, str)


def flatten_arguments(arguments: Mapping[str, Any]) -> tuple[dict[str, Any], pytree.TreeSpec]:
    """The leaves by their names: `batch["ids"]` is "batch_ids", and `pair[0]` is "pair_0"."""

    def word(key: Any) -> str:
        return str(next(getattr(key, field) for field in ("key", "idx", "name") if hasattr(key, field)))

    # A tokenizer's result is a UserDict, which PyTorch takes for a leaf.
    trees = {name: x.data if isinstance(x, UserDict) else x for name, x in arguments.items()}
    leaves, spec = pytree.tree_flatten_with_path(trees)
    named = {"_".join(map(word, path)): leaf for path, leaf in leaves}
    if len(named) < len(leaves):
        raise CaptureError(f"two parts of the arguments {list(arguments)} have the same name")
    return named, spec


def has_gpu_tensor(tree: Any) -> bool:
    return any(
        has_gpu_tensor(leaf.data) if isinstance(leaf, UserDict) else isinstance(leaf, torch.Tensor) and leaf.is_cuda
        for leaf in pytree.tree_leaves(tree)
    )


@dataclass(frozen=True)
class _Slot:
    name: str


class ResultStructure:
    """What a method returned, without its tensors."""

    def __init__(self, result: Any) -> None:
        # Each place gets a tensor of its own, since one tensor may stand in several.
        leaves, self._spec = pytree.tree_flatten(result)
        marks = [torch.empty(0) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
        names = {id(x): name for name, x in name_results(pytree.tree_unflatten(marks, self._spec)).items()}
        self._leaves = [_Slot(names[id(x)]) if id(x) in names else x if isinstance(x, PLAIN) else None for x in marks]
        # The types of what cannot be returned.
        self.dropped = sorted({type(x).__name__ for x in marks if id(x) not in names and not isinstance(x, PLAIN)})

    def fill(self, tensors: Tensors) -> Any:
        return pytree.tree_unflatten([tensors[x.name] if isinstance(x, _Slot) else x for x in self._leaves], self._spec)


class StructuredExample(Example):
    """Tensors inside lists and dicts are inputs too, and the structure of the results is kept."""

    def __init__(self, module: torch.nn.Module, method: Callable[..., Any], *rest: Any) -> None:
        # By the names of the results, which may differ between training and evaluation.
        self.structures: dict[tuple[str, ...], ResultStructure] = {}
        super().__init__(module, method, *rest)

    def leaves(self) -> dict[str, Any]:
        return flatten_arguments(self.arguments)[0]

    def invoke(self, tensors: Tensors) -> Any:
        leaves, spec = flatten_arguments(self.arguments)
        arguments = pytree.tree_unflatten((leaves | tensors).values(), spec)
        for name, given in self.arguments.items():
            if isinstance(given, UserDict):
                arguments[name] = type(given)(arguments[name])
        result = self.method(**arguments)
        self.structures[tuple(name_results(result))] = ResultStructure(result)
        return result
