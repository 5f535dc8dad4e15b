"""Builds layers from values: what the conversion of each op is written with."""

import functools
import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import sympy
import torch

from .errors import UnsupportedError
from .layers import Layers
from .values import Operand, Origin, Shape, Size, Value, as_number, broadcast, known, spell, with_size

# The largest finite constant. Masks use f32's own limit, which bf16 would round to an infinity.
HUGE = 1e30
KEEP_INTEGERS = {"add", "sub", "mul", "pow", "floor_divide", "trunc_divide", "remainder", "fmod", "maximum", "minimum"}
KEEP_INTEGERS |= {
    "neg",
    "abs",
    "sign",
    "floor",
    "ceil",
    "round",
    "trunc",
    "relu",
    "clamp",
    "clamp_min",
    "clamp_max",
    "where",
}
MAX_RANK = 8
# The layers for sympy's functions of sizes, which the format's expressions lack or may have among their terms.
SIZE_FUNCTIONS = {"Add": "add", "Mul": "mul", "FloorDiv": "floor_divide", "Max": "maximum", "Min": "minimum"}
SIZE_FUNCTIONS |= {"Mod": "remainder", "PythonMod": "remainder"}


class Builder:
    def __init__(self, module: torch.nn.Module, plain: Collection[int]) -> None:
        self.module = module
        # By identity, the tensors that must be layers of their own, and those that have turned out to need that.
        self.plain = plain
        self.wanted_plain: set[int] = set()
        self.layers = Layers(module)
        self.warnings: set[str] = set()
        # The path of the submodule whose ops are being converted, and whether their entry trains.
        self.scope = ""
        self.training = False
        # The entry's layers that change buffers, in the order of the calls.
        self.updates: list[str] = []
        # Its `expert_load` layers.
        self.expert_loads: list[str] = []
        # For each batch axis, an input of the current entry that has it, and the same for the other sizes that vary.
        self.batch_inputs: dict[sympy.Expr, Value] = {}
        self.variable_inputs: dict[sympy.Expr, Value] = {}
        # For each tensor by its identity, the layer that owns it and the end of its name.
        self.owners: dict[int, tuple[str, str]] = {}
        # The attention masks that have been taken apart.
        self.masks: dict[Any, Any] = {}
        self._constants: list[tuple[torch.Tensor, str]] = []

    def name_for(self, op: str) -> str:
        """A module without parts, such as a ReLU, lends its name to its first layer."""
        if not self.scope:
            return self.layers.free_name(op)
        simple = not any(self.module.get_submodule(self.scope).children())
        if simple and op != "parameter" and self.layers.free_name(self.scope) == self.scope:
            return self.scope
        return self.layers.free_name(f"{self.scope}.{op}")

    def layer(
        self, op: str, operands: Sequence[Value], shape: Shape, integer: bool = False, **attributes: Any
    ) -> Value:
        return self._add(op, [self.whole(x) for x in operands], shape, shape, integer, attributes)

    def map(self, op: str, *operands: Operand, **attributes: Any) -> Value:
        """An elementwise layer. What only repeats along an axis stays so."""
        values = [x for x in operands if isinstance(x, Value)]
        numbers = [as_number(x) for x in operands]
        if None not in numbers:
            numbers = [None if isinstance(x, Value) else x for x in operands]
        given = [self.name_of(x) if n is None else self._number(n) for x, n in zip(operands, numbers, strict=True)]
        chosen = operands[1:] if op == "where" else operands
        integers = all(x.integer if isinstance(x, Value) else isinstance(x, int) for x in chosen)
        integer = attributes["dtype"] == "i64" if op == "cast" else integers and op in KEEP_INTEGERS
        shape = broadcast(*(x.shape for x in values))
        stored = broadcast(
            *(x.stored for x, n in zip(operands, numbers, strict=True) if n is None and isinstance(x, Value))
        )
        result = self._add(op, given, stored, stored, integer, attributes)
        return replace(self.expand(result, shape), origin=Origin(op, operands, shape))

    def _number(self, number: float) -> float | str:
        if not math.isfinite(number):  # JSON has no way to write it.
            return self.name_of(self.map("div", 0.0 if math.isnan(number) else math.copysign(1, number), 0.0))
        return max(-HUGE, min(HUGE, number)) if isinstance(number, float) else int(number)

    def _add(
        self,
        op: str,
        operands: Sequence[str | float],
        shape: Shape,
        stored: Shape,
        integer: bool,
        attributes: dict[str, Any],
    ) -> Value:
        if len(shape) > MAX_RANK:
            raise UnsupportedError(f"a tensor of more than {MAX_RANK} axes")
        name = self.layers.add(self.name_for(op), {"op": op, "in": list(operands), **attributes})
        return Value(shape, stored, integer, name)

    def tensor(self, x: Operand) -> Value:
        return x if isinstance(x, Value) else self.map("cast", x, dtype="i64" if isinstance(x, int) else "f32")

    def size(self, size: Size) -> Operand:
        """As a number that each call works out."""
        if isinstance(size, int) or size.is_Integer:
            return int(size)
        op = SIZE_FUNCTIONS.get(type(size).__name__)
        if op is None or size.is_polynomial():
            return self.layer("size", [], (), True, size=spell(size))
        return functools.reduce(functools.partial(self.map, op), map(self.size, size.args))

    def cast(self, x: Value, integer: bool) -> Value:
        return x if x.integer == integer else self.map("cast", x, dtype="i64" if integer else "f32")

    def expand(self, x: Value, shape: Shape) -> Value:
        if x.shape == shape:
            return x
        x = self.reshape(x, (1,) * (len(shape) - x.rank) + x.shape)
        if any(own not in (1, size) for own, size in zip(x.shape, shape, strict=True)):
            raise UnsupportedError(f"cannot show that shape {list(x.shape)} broadcasts to {list(shape)}")
        return x if x.shape == shape else replace(x, shape=shape, view_of=None, counts=False)

    def reshape(self, x: Value, shape: Shape) -> Value:
        if x.shape != shape and x.view_of and x.view_of[1] is None:
            x = x.view_of[0]
        if x.shape == shape:
            return x
        stored, origin = shape, None
        if [size for size in x.shape if size != 1] == [size for size in shape if size != 1]:
            origin = Origin("reshape", (x,), shape)
            kept = iter(own for own, size in zip(x.stored, x.shape, strict=True) if size != 1)
            stored = tuple(1 if size == 1 else next(kept) for size in shape)
            if x.constant is not None and x.name is None:
                return replace(x, shape=shape, stored=stored, data=x.constant.reshape([int(size) for size in stored]))
        source = self.name_of(x) if stored != shape else self.whole(x)
        result = self._add("reshape", [source], shape, stored, x.integer, {"shape": [spell(size) for size in stored]})
        counts = x.counts and sum(size != 1 for size in shape) == 1
        return replace(result, view_of=(x, None), counts=counts, origin=origin)

    def transpose(self, x: Value, first: int, second: int) -> Value:
        """It becomes a layer only when something needs it, since it may be undone or be part of a `linear`."""
        first, second = sorted((first % x.rank, second % x.rank))
        if first == second:
            return x
        if x.view_of and x.view_of[1] == (first, second):
            return x.view_of[0]

        def swapped(shape: Shape) -> Shape:
            return with_size(with_size(shape, first, shape[second]), second, shape[first])

        return Value(swapped(x.shape), swapped(x.stored), x.integer, view_of=(x, (first, second)))

    def permute(self, x: Value, wanted: Sequence[int]) -> Value:
        order = list(range(x.rank))
        for position, axis in enumerate(wanted):
            other = order.index(axis)
            order[position], order[other] = order[other], order[position]
            x = self.transpose(x, position, other)
        return x

    def arange(self, size: Size) -> Value:
        if isinstance(size, int):
            return known(torch.arange(size))
        counted = self.layer("arange", [], (size,), integer=True, size=spell(size))
        return replace(counted, counts=True, origin=Origin("arange", (), (size,)))

    def whole(self, x: Value) -> str:
        """The name of a layer that has all of `x`, repetitions written out."""
        name = self.name_of(x)
        if x.stored == x.shape:
            return name
        return self.name_of(
            self._add("expand", [name], x.shape, x.shape, x.integer, {"shape": list(map(spell, x.shape))})
        )

    def name_of(self, x: Operand) -> str:
        """The name of a layer that has `x` as it is stored."""
        assert isinstance(x, Value)
        if 0 in x.shape:
            raise UnsupportedError("a tensor without elements")
        if x.layer is not None:
            return x.layer
        if x.data is not None:
            return self._parameter(x, x.data)
        assert x.view_of and x.view_of[1]
        source, (first, second) = x.view_of[0], x.view_of[1]
        layer = {"op": "transpose", "in": [self.name_of(source)], "dim0": first, "dim1": second}
        return self.layers.add(self.name_for("transpose"), layer)

    def _parameter(self, x: Value, data: torch.Tensor) -> str:
        if x.name is None:
            for other, name in self._constants:
                if other.dtype == data.dtype and torch.equal(other, data):
                    return name
        elif owner := self.owners.get(id(data)):
            if owner[1]:
                self.wanted_plain.add(id(data))
                raise UnsupportedError(f"{x.name} belongs to the layer {owner[0]}, and cannot also be a plain tensor")
            return owner[0]
        name = self.name_for("constant") if x.name is None else x.name
        if self.layers.taken(name):
            raise UnsupportedError(f"{name} names both an input and a tensor of the module")
        layer: dict[str, Any] = {"op": "buffer" if x.updated else "parameter", "in": [], "shape": list(data.shape)}
        if x.integer:
            layer["dtype"] = "i64"
        elif not data.requires_grad and not x.updated:
            layer["trainable"] = False
        if x.name is None:
            self._constants.append((data, name))
        else:
            self.owners[id(data)] = (name, "")
        if x.constant is not None and not x.integer:
            data = data.float().where(data.isinf(), data.float().clamp(-HUGE, HUGE))
        return self.layers.add(name, layer, {"": data})
