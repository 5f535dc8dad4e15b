"""The expert layers of `transformers`, for tracing.

Its own ways to run them loop over the experts that were picked, or sort the tokens, and both depend on the data. While
a module is traced they run through three ops instead, which mark the places of the layers of those names.
"""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor

IMPLEMENTATION = "plait"


@torch.library.custom_op("plait::dispatch", mutates_args=())
def dispatch(tokens: Tensor, picks: Tensor, experts: int) -> Tensor:
    """A row for each pick."""
    return tokens.repeat_interleave(picks.shape[1], 0)


@torch.library.custom_op("plait::grouped_linear", mutates_args=())
def grouped_linear(rows: Tensor, picks: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`weight` is [experts, out, in]."""
    result = torch.einsum("roi,ri->ro", weight[picks.flatten()], rows)
    return result if bias is None else result + bias[picks.flatten()]


@torch.library.custom_op("plait::combine", mutates_args=())
def combine(rows: Tensor, weights: Tensor, tokens: Tensor) -> Tensor:
    """Each token's weighted sum of its rows. `tokens` are those that were dispatched."""
    return (rows.view(*weights.shape, -1) * weights[..., None]).sum(1).to(tokens.dtype)


dispatch.register_fake(lambda tokens, picks, experts: tokens.new_empty(picks.numel(), tokens.shape[1]))
grouped_linear.register_fake(lambda rows, picks, weight, bias: rows.new_empty(rows.shape[0], weight.shape[1]))
combine.register_fake(lambda rows, weights, tokens: tokens.new_empty(tokens.shape[0], rows.shape[1]))


def run_experts(layer: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
    """The first releases of version 5 lack some of the attributes that describe a layer."""
    if getattr(layer, "has_post_expert_norm", False):
        raise NotImplementedError(f"{type(layer).__name__} has a norm after each expert, which capture lacks")

    def project(rows: Tensor, name: str) -> Tensor:
        weight, bias = getattr(layer, name), getattr(layer, f"{name}_bias") if layer.has_bias else None
        result: Tensor = grouped_linear(rows, top_k_index, weight.mT if layer.is_transposed else weight, bias)
        return result

    rows = dispatch(hidden_states, top_k_index, layer.down_proj.shape[0])
    if getattr(layer, "has_gate", True):
        rows = layer._apply_gate(project(rows, "gate_up_proj"))
    else:
        rows = layer.act_fn(project(rows, "up_proj"))
    result: Tensor = combine(project(rows, "down_proj"), top_k_weights, hidden_states)
    return result


@contextlib.contextmanager
def traceable_experts(module: torch.nn.Module) -> Iterator[None]:
    """Selects `run_experts` as `transformers` lets any library select its own, and restores the module's choice."""
    with contextlib.ExitStack() as undo:
        # A module can have such layers only if this has been imported.
        if interface := sys.modules.get("transformers.integrations.moe"):
            interface.ALL_EXPERTS_FUNCTIONS[IMPLEMENTATION] = run_experts
            undo.callback(interface.ALL_EXPERTS_FUNCTIONS.pop, IMPLEMENTATION)
            for layer in module.modules():
                if hasattr(layer, "_apply_gate") and hasattr(layer, "is_transposed"):
                    undo.enter_context(
                        mock.patch.object(layer.config, "_experts_implementation_internal", IMPLEMENTATION)
                    )
        yield
