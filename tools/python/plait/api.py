"""From a module to a running plan."""

import json
import re
import warnings
from collections.abc import Collection
from typing import Unpack

import torch
from plait_capture.api import Methods, convert_module, methods_of
from plait_capture.entry import Entry
from plait_capture.errors import CaptureError
from plait_capture.example import Inputs, Variable
from plait_capture.model import Model
from plait_capture.optimizer_state import OptimizerState
from plait_capture.optimizers import Optimizer, hooks_left_behind, torch_optimizers
from plait_capture.stand_ins import on_cpu

from . import _native
from .devices import Devices, Worker, launchers_job
from .options import Options, Settings
from .parallel_module import Method, ParallelModule
from .parameter_groups import ParameterGroups
from .signature import Signature
from .structure import StructuredExample, has_gpu_tensor
from .weights import Weights


def parallelize(
    module: torch.nn.Module,
    example_inputs: Inputs | None,
    *,
    entries: Methods | None = None,
    optimizer: Optimizer | None = None,
    unbatched: Collection[str] = (),
    variable: Variable | None = None,
    check: bool | None = None,
    clip_grad_norm: float | None = None,
    **options: Unpack[Options],
) -> ParallelModule:
    """Captures `module`, compiles it for a strategy, and puts its weights on the devices.

    The arguments up to `check` are those of `capture`, and `options` are the command's compile and run options. In
    training mode, each entry that returns a loss takes a step of `optimizer`, whose parameter groups are read anew each
    time, and from whose state it goes on. `clip_grad_norm` first scales the gradients, as
    `torch.nn.utils.clip_grad_norm_` does.

    The module itself stays as it is: `module.load_state_dict(model.state_dict())` brings it up to date.
    """
    settings = Settings(options)
    job = settings.run.job = launchers_job()
    methods = methods_of(example_inputs, entries)
    if taken := [name for name in methods if hasattr(ParallelModule, name) or name.startswith("_")]:
        raise CaptureError(f"an entry cannot be named {taken[0]!r}, since the model needs that name itself")
    if clip_grad_norm is not None and optimizer is None:
        raise CaptureError("clip_grad_norm needs an optimizer")
    if settings.weights is None and any(x.is_meta for x in module.state_dict().values() if isinstance(x, torch.Tensor)):
        raise CaptureError("the module is on the meta device, so it needs weights=PATH")
    check = check if job.rank == 0 else False
    with on_cpu(module, optimizer) as stand_in:
        model, traced = convert_module(
            module, methods, stand_in, unbatched, variable or {}, check, StructuredExample, for_calls=True
        )
        weights = Weights(model)
    document = model.document()
    for keys in document["entries"].values():
        if clip_grad_norm is not None and "optimizer" in keys:
            keys["optimizer"] = keys["optimizer"] | {"clip_grad_norm": clip_grad_norm}
    settings.compile.check_indices_on_devices = has_gpu_tensor([example for _, example in methods.values()])
    plan = _compile(_native.Source(document["name"], json.dumps(document)), settings)
    callable_methods = _methods(model, traced)
    notes = hooks_left_behind(optimizer) + _warnings_of(plan)
    for name, method in callable_methods.items():
        if dropped := method.evaluating.structure.dropped:
            notes.append(f"{name!r} returns None in place of its {', '.join(dropped)}: only tensors can be returned")
    for text in notes:
        warnings.warn(text, stacklevel=2)

    devices = Devices(plan, settings.run)
    if devices.on_gpu and job.rank == 0:
        training_first = sorted(document["entries"], key=lambda name: "optimizer" not in document["entries"][name])
        if advice := plan.advise_on_precision(training_first[0]):
            warnings.warn(advice, stacklevel=2)
    devices.settled(lambda executor: weights.start(executor, settings.weights, settings.init, devices.alone))
    if (steps := settings.steps) is not None:
        devices.settled(lambda executor: executor.set_total_steps(steps))
    groups = None
    if optimizers := torch_optimizers(optimizer):
        groups = ParameterGroups(optimizers, OptimizerState(model, optimizer, stand_in), plan, devices)
        groups.follow_state(stacklevel=2)
    left_in_eval = [path or "the module" for path, part in module.named_modules() if not part.training]
    return ParallelModule(plan, devices, callable_methods, weights, groups, left_in_eval)


def _compile(model: _native.Source, settings: Settings) -> _native.Plan:
    if (devices := settings.devices) is not None:
        return Worker().run(lambda: _native.compile_best(model, settings.compile, devices))
    return Worker().run(lambda: _native.compile(model, settings.compile))


def _warnings_of(plan: _native.Plan) -> list[str]:
    """Without their places in a file that the user never sees, and without those about the command's metrics."""
    texts = (re.sub(r"\A.*?warning: ", "", text) for text in plan.warnings)
    return [text for text in texts if "so as a metric" not in text]


def _methods(model: Model, entries: list[Entry]) -> dict[str, Method]:
    def signature(entry: Entry) -> Signature:
        return Signature(entry, model.entries[entry.name]["outputs"])

    methods = {}
    for entry in entries:
        if entry.twin:
            methods[entry.name] = Method(signature(entry.twin), signature(entry))
        elif all(entry is not other.twin for other in entries):
            methods[entry.name] = Method(signature(entry), depends_on_mode=model.depends_on_mode(entry))
    return methods
