"""Gathers a module's entries into one model."""

import itertools
from collections.abc import Collection, Sequence

import sympy
import torch

from .builder import Builder
from .convert import Conversion
from .eager import named_tensors
from .entry import Entry
from .errors import CaptureError, UnsupportedError
from .example import Example, Tensors
from .layers import Json, dropout_of, written
from .optimizers import Optimizer, torch_optimizers, training_keys
from .repeats import fold_repeats
from .stand_ins import has_values
from .values import Value, is_integer


def build_model(module: torch.nn.Module, entries: Sequence[Entry], all_results: bool = False) -> "Model":
    """A weight that is also read as a plain tensor cannot belong to a `linear`, which a first attempt finds out.

    With `all_results`, an entry that trains returns what its method does, and not only its loss.
    """
    model = Model(module, entries, all_results)
    return Model(module, entries, all_results, model.b.wanted_plain) if model.b.wanted_plain else model


def _layers_of(entry: Json) -> list[str]:
    return [*entry.get("outputs", []), *([entry["loss"]] if "loss" in entry else []), *entry.get("updates", [])]


class Model:
    def __init__(
        self, module: torch.nn.Module, entries: Sequence[Entry], all_results: bool, plain: Collection[int] = ()
    ) -> None:
        self.b = Builder(module, plain)
        self._all_results = all_results
        # The bounds of the batch axes, and of the other sizes that vary.
        self.sizes: dict[str, int] = {}
        self.variable: dict[str, int] = {}
        self.entries: dict[str, Json] = {}
        # For each entry, the layers that assign to the module's tensors, by the identity of those.
        self.assigns: dict[str, dict[int, str]] = {}
        self.problems: list[str] = []
        tensors = named_tensors(module)
        self._updated = {id(tensors[name]) for entry in entries for name in entry.updates() if name in tensors}
        for entry in entries:
            for name in sorted(name for name in entry.trace.buffers_read if id(tensors[name]) in self._updated):
                self.problems.append(f"{entry.name!r} reads {name} as a Python number, but that buffer changes")
            self._add_entry(entry)

    def _add_entry(self, entry: Entry) -> None:
        b, name = self.b, entry.name
        b.training, b.updates, b.expert_loads = entry.loss is not None, [], []
        b.layers.start_entry()
        inputs = self._declare_inputs(entry.example)
        conversion = Conversion(b, entry.trace.program, inputs, self._updated)
        values = dict(zip(entry.trace.result_ranks, conversion.results(entry.updates()), strict=True))
        self.problems += conversion.problems
        self.assigns[name] = conversion.assigns
        try:
            if entry.loss and self._all_results:
                outputs = {key: self._name_result(name, key, x) for key, x in values.items()}
                self.entries[name] = {"loss": outputs[entry.loss], "outputs": list(outputs.values())}
            elif entry.loss:
                self.entries[name] = {"loss": self._name_result(name, "loss", values[entry.loss])}
                self.entries[name] |= {"outputs": list(dict.fromkeys(b.expert_loads))} if b.expert_loads else {}
            else:
                self.entries[name] = {"outputs": [self._name_result(name, key, x) for key, x in values.items()]}
            self.entries[name] |= {"updates": b.updates} if b.updates else {}
        except UnsupportedError as error:
            self.problems.append(f"the result of {name!r}: {error}")

    def _declare_inputs(self, example: Example) -> list[Value]:
        tensors, rows, declared = example.tensors, example.rows, self.b.layers.inputs
        for word, bound in example.variable_sizes().items():
            self.variable[word] = max(self.variable.get(word, 0), bound)
        axes = {count: declared[key]["shape"][0] for key, count in rows.items() if key in declared}
        self.b.batch_inputs, self.b.variable_inputs = {}, {}
        values = []
        for key, x in tensors.items():
            about: Json = {"shape": list(x.shape)} | ({} if x.is_floating_point() else {"dtype": "i64"})
            if key in rows:
                free = (n for i in itertools.count(1) if (n := "batch" if i == 1 else f"batch{i}") not in axes.values())
                about["shape"][0] = axis = axes.setdefault(rows[key], next(free))
                self.sizes[axis] = max(self.sizes.get(axis, 0), rows[key])
            for position, word in example.variable[key].items():
                about["shape"][position] = word
            if key in self.b.layers.items or declared.setdefault(key, about) != about:
                raise CaptureError(f"the input {key!r} is {about} here, but an earlier entry uses that name otherwise")
            shape = tuple(
                sympy.Symbol(size, positive=True, integer=True) if isinstance(size, str) else size
                for size in about["shape"]
            )
            value = Value(shape, shape, not x.is_floating_point(), key)
            if key in rows:
                self.b.batch_inputs.setdefault(shape[0], value)
            for position in example.variable[key]:
                self.b.variable_inputs.setdefault(shape[position], value)
            values.append(self.b.cast(value, is_integer(x.dtype)))
        return values

    def _name_result(self, entry: str, wanted: str, x: Value) -> str:
        layers = self.b.layers
        source = self.b.whole(x)
        name = wanted if layers.free_name(wanted) == wanted else layers.free_name(f"{entry}.{wanted}")
        # A cross entropy is averaged by its labels, so the output must be that layer and no copy of its value.
        same = layers.items.get(source, {}).get("op") == "cross_entropy"
        layers.items[name] = (
            layers.items[source] if same else {"op": "cast", "in": [source], "dtype": "i64" if x.integer else "f32"}
        )
        return name

    def _needed_layers(self) -> list[str]:
        return self.b.layers.needed_for(name for entry in self.entries.values() for name in _layers_of(entry))

    def weights(self) -> Tensors:
        owned = self.b.layers.weights
        return {name + end: tensor for name in self._needed_layers() for end, tensor in owned.get(name, {}).items()}

    def is_constant(self, x: torch.Tensor) -> bool:
        """Whether the conversion may have computed with the present values of this tensor of the module."""
        return not isinstance(x, torch.nn.Parameter) and id(x) not in self._updated and has_values(x)

    def depends_on_mode(self, entry: Entry) -> bool:
        """Whether PyTorch computes something else for an entry that evaluates, while the module trains."""
        layers = [self.b.layers.items[name] for name in self.b.layers.needed_for(self.entries[entry.name]["outputs"])]
        modal = any(x["op"] == "batch_norm" or dropout_of(x) > 0 for x in layers)
        return bool(entry.example.evaluating) and (entry.switched or modal)

    def set_optimizer(self, optimizer: Optimizer) -> None:
        keys = training_keys(optimizer, {id(x): name for name, x in self.weights().items() if x.requires_grad})
        first, *others = (name for name, entry in self.entries.items() if "loss" in entry)
        self.entries[first] |= keys
        # One optimizer of PyTorch's has one state, whichever loss it steps on.
        shared = {"share": first} if torch_optimizers(optimizer) else {}
        for name in others:
            self.entries[name] |= keys | {"optimizer": keys["optimizer"] | shared}

    def document(self) -> Json:
        layers = self.b.layers
        items = {name: layers.items[name] for name in self._needed_layers()}
        pinned = {name for name in items if layers.weights.get(name)}
        pinned.update(name for entry in self.entries.values() for name in _layers_of(entry))
        items, modules = fold_repeats(self.b.module, items, pinned)
        return {
            "plait": 1,
            "name": type(self.b.module).__name__,
            "sizes": self.sizes | self.variable,
            "batch_axes": list(self.sizes),
            **({"variable": list(self.variable)} if self.variable else {}),
            "inputs": self.b.layers.inputs,
            **({"modules": modules} if modules else {}),
            "layers": written(items),
            "entries": self.entries,
        }
