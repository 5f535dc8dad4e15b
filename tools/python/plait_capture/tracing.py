"""Runs an example under `torch.export`."""

import functools
from collections.abc import Mapping
from typing import Any

import torch
import torch.fx.traceback
from torch.export.graph_signature import OutputKind
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from torch.nn.modules.batchnorm import _BatchNorm

from .decompositions import decompositions
from .example import Example, Tensors
from .experts import traceable_experts
from .gradients import FollowGradients, inlined_checkpoints
from .hooks import without_hooks
from .interceptions import Interceptions, symbolic_lengths
from .python_state import PythonState
from .sizes import TracedSizes
from .source import NoteSourceLines
from .stand_ins import has_values

# In an entry that evaluates, the layers of these ops behave as after `eval()` by themselves.
KNOW_THEIR_MODE = ("dropout", "scaled_dot_product_attention")


def inner_name(target: str | None) -> str:
    """The name that the user's module has for a tensor or submodule of a trace."""
    return (target or "").removeprefix("module.")


def scope_of(node: Node) -> str:
    """The path of the submodule that ran the op."""
    paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
    return paths[-1].removeprefix("module").removeprefix(".") if paths else ""


def _copy_assigned(buffers: Mapping[str, tuple[dict[str, Any], str, torch.Tensor | None]]) -> list[str]:
    """Turns `self.buffer = value`, which the tracer misses, into a copy. Returns the buffers for which it cannot.

    `buffers` has, for each, its owner's dictionary, its key there, and the tensor that it was before the call.
    """
    copies, others = [], []
    for name, (table, key, old) in buffers.items():
        new, table[key] = table.get(key), old
        if new is old:
            continue
        if old is None or new is None or not statically_known_true(sym_eq(new.shape, old.shape)):
            others.append(name)
        else:
            copies.append((old, new.detach().clone()))
    for old, new in copies:
        old.copy_(new)
    return others


class _Wrapper(torch.nn.Module):
    def __init__(self, trace: "Trace") -> None:
        super().__init__()
        self.module = trace.example.module
        self.call = trace.call

    def forward(self, tensors: Tensors) -> Tensors:
        return self.call(tensors)


class Trace:
    """The exported program of one call, and what the call did that the program does not show."""

    def __init__(self, example: Example, gradients: FollowGradients) -> None:
        self.example, self.gradients = example, gradients
        self.drew_random_numbers = False
        self.changed_attributes: list[str] = []
        # The module's buffers, and the names of those on whose contents its Python code has branched.
        self._buffers = {name: x for name, x in example.module.named_buffers(remove_duplicate=False) if has_values(x)}
        self.buffers_read: set[str] = set()
        # The tracer takes an axis of 1 for a constant.
        tensors = {
            name: torch.cat([x, x]) if example.rows.get(name) == 1 else x.clone(memory_format=torch.contiguous_format)
            for name, x in example.tensors.items()
        }
        varying = {name: [0] * (name in example.rows) + list(example.variable[name]) for name in tensors}
        shapes = {name: dict.fromkeys(axes, torch.export.Dim.DYNAMIC) or None for name, axes in varying.items()}
        with (
            torch.fx.traceback.preserve_node_meta(),
            without_hooks(example.module) as self.hooks,
            traceable_experts(example.module),
        ):
            self._exported = torch.export.export(_Wrapper(self), (tensors,), dynamic_shapes=(shapes,), strict=False)
        names = list(self._exported.call_spec.out_spec.context)
        nodes = self._exported.graph.output_node().args[0][-len(names) :]
        results = {name: node.meta["val"] for name, node in zip(names, nodes, strict=False)}
        self.result_ranks = {name: x.dim() for name, x in results.items()}
        self.result_dtypes: dict[str, torch.dtype] = {name: x.dtype for name, x in results.items()}
        placeholders = reversed(self._exported.graph.find_nodes(op="placeholder"))
        inputs = [(name, node.meta["val"]) for name, node in zip(reversed(tensors), placeholders, strict=False)]
        self.sizes = TracedSizes(dict(reversed(inputs)), list(results.values()))

    def call(self, tensors: Tensors) -> Tensors:
        state = PythonState(self.example.module, self.example.method)
        buffers = {
            f"{path}.{key}".removeprefix("."): (part._buffers, key, x)
            for path, part in self.example.module.named_modules()
            for key, x in part._buffers.items()
        }
        interceptions = Interceptions(
            {id(x): (name, self._buffers[name]) for name, (_, _, x) in buffers.items() if name in self._buffers},
            self.example.length_takers,
        )
        self.buffers_read = interceptions.buffers_read
        try:
            with NoteSourceLines(), inlined_checkpoints():
                with self.gradients, interceptions, symbolic_lengths(self.example.length_takers.values()):
                    results = self.example.call(tensors)
                results = {name: self.gradients.with_backward(x).clone() for name, x in results.items()}
                self.changed_attributes = _copy_assigned(buffers) + state.changed_attributes()
            self.drew_random_numbers = state.drew_random_numbers()
        finally:
            state.restore()
        return results

    @functools.cached_property
    def program(self) -> torch.export.ExportedProgram:
        """Without ops that work in place, and with those that have no converter spelled out in Core ATen."""
        functional: torch.export.ExportedProgram = self._exported.run_decompositions(dict(decompositions()))
        return functional

    @property
    def loss(self) -> str | None:
        """The result that an optimizer would train on."""
        name = next(iter(self.result_ranks)) if len(self.result_ranks) == 1 else "loss"
        return name if self.result_ranks.get(name) == 0 else None

    def updates(self) -> dict[str, str]:
        """For each parameter or buffer that the call changes, the name of the node with its new value."""
        return {
            inner_name(spec.target): spec.arg.name
            for spec in self.program.graph_signature.output_specs
            if spec.kind not in (OutputKind.USER_OUTPUT, OutputKind.USER_INPUT_MUTATION, OutputKind.TOKEN)
        }

    def outline(self) -> list[str]:
        """The ops with their settings, but for what the model format turns off in an entry that evaluates."""

        def counts(node: Node) -> bool:
            op = getattr(node.target, "_opname", "").removesuffix("_")
            counter = any(source.name.endswith("num_batches_tracked") for source in node.all_input_nodes)
            if op == "batch_norm":
                return not isinstance(self.example.module.get_submodule(scope_of(node)), _BatchNorm)
            return node.op == "call_function" and op not in KNOW_THEIR_MODE and not counter

        def source(node: Node) -> Any:
            return node.name if node.op == "placeholder" else ...

        graphs = [part.graph for part in self._exported.graph_module.modules()]
        return [
            f"{node.target}{torch.fx.node.map_arg((node.args, node.kwargs), source)}"
            for graph in graphs
            for node in filter(counts, graph.nodes)
        ]
