"""Walks an exported program, and builds the layers that compute its results."""

import operator
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

import sympy
import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node
from torch.utils._sympy.functions import ToFloat

from .builder import Builder
from .eager import named_tensors
from .errors import UnsupportedError
from .ops import CONVERTERS, Call
from .source import source_line
from .tracing import inner_name, scope_of
from .values import Shape, Size, Value, broadcast, fixed, is_integer, known


def substitute(argument: Any, lookup: Callable[[Node], Any]) -> Any:
    """`argument` with each node in it replaced."""
    return torch.fx.node.map_arg(argument, lookup)


class Conversion:
    """`updated` has the identities of the module's tensors that any entry changes."""

    def __init__(
        self, b: Builder, program: torch.export.ExportedProgram, inputs: list[Value], updated: Collection[int]
    ) -> None:
        self.b, self.program = b, program
        self.problems: list[str] = []
        self.values: dict[Node, Any] = {}
        self.symbols: dict[sympy.Expr, Size] = {}
        self.nodes = {node.name: node for node in program.graph.nodes}
        # The module's tensors by their names, and the layers that assign to them by their identities.
        self.states: dict[str, Value] = {}
        self.assigns: dict[int, str] = {}
        self._bind(inputs, updated)

    def _bind(self, inputs: list[Value], updated: Collection[int]) -> None:
        tensors, given = named_tensors(self.b.module), iter(inputs)
        first_names = {id(tensor): name for name, tensor in reversed(tensors.items())}
        for spec in self.program.graph_signature.input_specs:
            node = self.nodes[spec.arg.name]
            if spec.kind == InputKind.USER_INPUT:
                self.values[node] = value = next(given)
                for traced, size in zip(node.meta["val"].shape, value.shape, strict=True):
                    if isinstance(traced, torch.SymInt):
                        self.symbols[traced.node.expr] = size
            elif spec.kind == InputKind.TOKEN:
                self.values[node] = None  # It only orders ops that have side effects.
            elif (tensor := tensors.get(inner_name(spec.target))) is not None:
                state = replace(known(tensor, first_names[id(tensor)]), updated=id(tensor) in updated)
                self.values[node] = self.states[inner_name(spec.target)] = state
            else:
                self.values[node] = known(self.program.constants[spec.target or ""])

    def results(self, updates: Mapping[str, str]) -> list[Value]:
        """Converts what the results and `Entry.updates` need. What cannot be converted is added to `problems`."""
        specs = self.program.graph_signature.output_specs
        outputs = [self.nodes[spec.arg.name] for spec in specs if spec.kind == OutputKind.USER_OUTPUT]
        targets: dict[str, list[str]] = {}
        for name, source in updates.items():
            targets.setdefault(source, []).append(name)
        needed = {*outputs, *(self.nodes[source] for source in targets)}
        for node in reversed(self.program.graph.nodes):
            if node in needed and isinstance(node.meta.get("val"), torch.Tensor | tuple | list):
                needed.update(node.all_input_nodes)
        for node in self.program.graph.nodes:
            if node in needed and node not in self.values:
                self.b.scope = scope_of(node)
                try:
                    self.values[node] = self._convert(node)
                except UnsupportedError as error:
                    self._report(node, str(error))
                    self.values[node] = self._stand_in(node.meta.get("val"))
            for name in targets.get(node.name, []):
                try:
                    self._assign(name, self.values[node])
                except UnsupportedError as error:
                    self._report(node, str(error))
        self.b.scope = ""
        return [self.values[node] for node in outputs]

    def _assign(self, name: str, value: Value) -> None:
        b, state = self.b, self.states.get(name)
        if state is None or state.data is None or state.data.requires_grad:
            raise UnsupportedError(f"changing {name}, which is neither a buffer nor a frozen parameter")
        if value is state:  # A batch norm updates its statistics itself.
            return
        if broadcast(value.shape, state.shape) != state.shape:
            raise UnsupportedError(f"changing the shape of {name} to {list(value.shape)}")
        operands = [b.name_of(state), b.name_of(b.cast(value, state.integer))]
        layer = b.layers.add(b.layers.free_name(f"{state.name}.assign"), {"op": "assign", "in": operands})
        self.assigns[id(state.data)] = layer
        b.updates.append(layer)

    def _report(self, node: Node, reason: str) -> None:
        self.problems.append(f"{source_line(node)}\n    {node.target}: {reason}")

    def _size(self, size: int | torch.SymInt | torch.SymFloat) -> Size:
        expression = size if isinstance(size, int) else size.node.expr.subs(self.symbols)
        if isinstance(size, torch.SymFloat):  # Such as a count of rows that started from 0.0.
            expression = sympy.nsimplify(sympy.sympify(expression).replace(ToFloat, lambda x: x), rational=True)
        return int(expression) if isinstance(expression, int) or expression.is_Integer else expression

    def _shape(self, example: torch.Tensor) -> Shape:
        return tuple(map(self._size, example.shape))

    def _stand_in(self, example: Any) -> Any:
        """Takes the place of a result that could not be converted, so that later ops are still looked at."""
        if isinstance(example, tuple | list):
            return [self._stand_in(part) for part in example]
        if isinstance(example, torch.Tensor):
            return Value(self._shape(example), self._shape(example), is_integer(example.dtype), "?")
        return sympy.Symbol("unknown")

    def _convert(self, node: Node) -> Any:
        example = node.meta.get("val")
        if isinstance(example, int | torch.SymInt | torch.SymFloat):
            size = self._size(example)
            sizes = {*self.b.batch_inputs, *self.b.variable_inputs}
            is_whole = isinstance(size, int) or not isinstance(example, torch.SymFloat) or size.is_integer
            if is_whole and (isinstance(size, int) or size.free_symbols <= sizes):
                return size
        if not isinstance(example, torch.Tensor | tuple | list):
            raise UnsupportedError("a number that depends on the data or on the batch size")
        args = substitute(node.args, self.values.__getitem__)
        if node.target is operator.getitem:
            if args[1] >= len(args[0]) or args[0][args[1]] is None:
                raise UnsupportedError("only the first result of the op before is available")
            return args[0][args[1]]
        if not isinstance(node.target, torch._ops.OpOverload):
            raise UnsupportedError("control flow, or a change of gradient or autocast mode")
        if self._is_constant(node, node.target):
            args, kwargs = substitute((node.args, node.kwargs), self._contents)
            result = node.target(*args, **kwargs)
            return known(result) if isinstance(result, torch.Tensor) else [known(part) for part in result]
        return self._call(node, node.target, example)

    def _is_constant(self, node: Node, op: Any) -> bool:
        def fixed_value(x: Any) -> bool:
            if isinstance(x, Value):
                return x.constant is not None and all(isinstance(size, int) for size in x.shape)
            return isinstance(x, int)

        random = torch.Tag.nondeterministic_seeded in op.tags or "empty" in op.__name__
        return not random and all(fixed_value(self.values[source]) for source in node.all_input_nodes)

    def _contents(self, node: Node) -> Any:
        x = self.values[node]
        if not isinstance(x, Value) or x.data is None:
            return x
        return x.data.expand([fixed(size) for size in x.shape]).to(node.meta["val"].dtype).contiguous()

    def _call(self, node: Node, op: Any, example: Any) -> Any:
        name = op.overloadpacket.__name__
        results = [example] if isinstance(example, torch.Tensor) else example
        if any(x.is_complex() for x in results):
            raise UnsupportedError("complex numbers")
        if all(0 in self._shape(x) for x in results):
            # Joining such a tensor to others needs no layer, and any other use is refused.
            return self._stand_in(example)
        if op.namespace not in ("aten", "plait") or name not in CONVERTERS:
            raise UnsupportedError("Plait has no such op")
        given: dict[str, Any] = {}
        for position, argument in enumerate(op._schema.arguments):
            key = "self" if position == 0 else "second" if argument.name == "self" else argument.name
            given[key] = (
                node.args[position]
                if position < len(node.args)
                else node.kwargs.get(argument.name, argument.default_value)
            )
        examples = {
            key: x.meta["val"] for key, x in given.items() if isinstance(x, Node) and isinstance(self.values[x], Value)
        }
        if any(x.is_complex() for x in examples.values()):
            raise UnsupportedError("complex numbers")
        arguments = {key: substitute(x, self.values.__getitem__) for key, x in given.items()}
        made = CONVERTERS[name](Call(self.b, name, arguments, examples, self._shape(results[0]), results[0].dtype))
        if isinstance(example, torch.Tensor):
            return self._like(made, example)
        return [part and self._like(part, x) for part, x in zip(made, example, strict=False)]

    def _like(self, x: Value, example: torch.Tensor) -> Value:
        return self.b.expand(self.b.cast(x, is_integer(example.dtype)), self._shape(example))
