"""How the ops without a converter are spelled out in simpler ones.

PyTorch's own rules do most of that. They are meant to run after autograd, whereas Plait differentiates their result, so
the rules here also replace those whose derivative would be NaN or would differ at a kink.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._decomp import get_decompositions

from .ops import CONVERTERS

aten = torch.ops.aten
Rule = Callable[..., Any]
RULES: dict[Any, Rule] = {}
# Ops of Core ATen, or that PyTorch leaves whole, for which it has a rule all the same.
BORROWED = "addmv addr col2im dist frac grid_sampler_2d hardshrink logaddexp multi_margin_loss nansum softshrink trace"


@functools.cache
def decompositions() -> Mapping[Any, Rule]:
    """An op that has a converter stays whole, in all its overloads."""
    table = dict(torch.export.default_decompositions().items())
    table |= get_decompositions([getattr(aten, name) for name in BORROWED.split()]) | RULES
    # The rule for this kernel gives other results than the kernel does.
    table.pop(aten._scaled_dot_product_flash_attention_for_cpu.default, None)
    return {op: rule for op, rule in table.items() if op.overloadpacket.__name__ not in CONVERTERS}


def replaces(*ops: Any) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops, rule))
        return rule

    return register


@replaces(aten.leaky_relu.default)
def leaky_relu(x: Tensor, negative_slope: float = 0.01) -> Tensor:
    return torch.where(x > 0, x, x * negative_slope)


@replaces(aten.elu.default)
def elu(x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Tensor:
    return torch.where(x > 0, x * scale, torch.expm1(x.clamp(max=0) * input_scale) * (alpha * scale))


@replaces(aten.celu.default)
def celu(x: Tensor, alpha: float = 1) -> Tensor:
    result: Tensor = elu(x, alpha, 1, 1 / alpha)
    return result


@replaces(aten.hardtanh.default)
def hardtanh(x: Tensor, min_val: float = -1, max_val: float = 1) -> Tensor:
    return torch.where((x <= min_val) | (x >= max_val), x.detach().clamp(min_val, max_val).to(x.dtype), x)


@replaces(aten.hardsigmoid.default)
def hardsigmoid(x: Tensor) -> Tensor:
    return F.hardtanh(x + 3, 0, 6) / 6


@replaces(aten.hardswish.default)
def hardswish(x: Tensor) -> Tensor:
    return x * F.hardtanh(x + 3, 0, 6) / 6


@replaces(aten.exp2.default)
def exp2(x: Tensor) -> Tensor:
    return torch.pow(2.0, x)


@replaces(aten.hypot.default)
def hypot(x: Tensor, y: Tensor) -> Tensor:
    unit = torch.maximum(x.abs(), y.abs()).detach().clamp(torch.finfo(x.dtype).tiny, torch.finfo(x.dtype).max)
    return _root((x / unit) ** 2 + (y / unit) ** 2, 2) * unit


@replaces(aten.copysign.Tensor)
def copysign(x: Tensor, y: Tensor) -> Tensor:
    return torch.where(1 / y.detach() + y.detach() < 0, -x.abs(), x.abs())


@replaces(aten.addbmm.default)
def addbmm(x: Tensor, first: Tensor, second: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    return torch.addmm(x, first.transpose(0, 1).flatten(1), second.flatten(0, 1), beta=beta, alpha=alpha)


@replaces(aten.fmax.default)
def fmax(x: Tensor, y: Tensor) -> Tensor:
    return torch.where((x >= y) | y.isnan(), x, y)


@replaces(aten.fmin.default)
def fmin(x: Tensor, y: Tensor) -> Tensor:
    return torch.where((x <= y) | y.isnan(), x, y)


@replaces(aten.xlogy.Tensor)
def xlogy(x: Tensor, y: Tensor) -> Tensor:
    return x * torch.where((x == 0) & (y <= 0), 1, y).log()


def _root(x: Tensor, order: float) -> Tensor:
    """With a gradient of 0 at 0, as PyTorch's norms have."""
    return torch.where(x == 0, 0, torch.where(x == 0, 1, x) ** (1 / order))


@replaces(aten.linalg_vector_norm.default)
def vector_norm(
    x: Tensor, order: float = 2, dim: Sequence[int] | None = None, keepdim: bool = False, dtype: Any = None
) -> Tensor:
    x, axes = x.to(dtype or x.dtype), list(dim or range(x.dim()))
    if order == 0:
        return (x != 0).to(x.dtype).sum(axes, keepdim)
    if math.isinf(order):
        return (torch.amax if order > 0 else torch.amin)(x.abs(), axes, keepdim)
    powers = x * x if order == 2 else _root(x.abs(), 1 / order) if 0 < order < 1 else x.abs() ** order
    return _root(powers.sum(axes, keepdim), order)


@replaces(aten._cdist_forward.default, aten.cdist.default)
def cdist(x: Tensor, y: Tensor, p: float = 2, compute_mode: int | None = None) -> Tensor:
    result: Tensor = vector_norm(x.unsqueeze(-2) - y.unsqueeze(-3), p, [-1])
    return result


@replaces(aten._pdist_forward.default)
def pdist(x: Tensor, p: float = 2) -> Tensor:
    first, second = torch.triu_indices(len(x), len(x), 1)
    result: Tensor = vector_norm(x[first] - x[second], p, [-1])
    return result


@replaces(aten.var_mean.correction)
def var_mean(
    x: Tensor, dim: Sequence[int] | None = None, *, correction: float | None = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    axes = list(dim or range(x.dim()))
    count = x.new_full((), math.prod(x.shape[axis] for axis in axes) if x.dim() else 1)
    squares = ((x - x.mean(axes, True)) ** 2).sum(axes, keepdim)
    return squares / (count - (1 if correction is None else correction)).clamp(min=0), x.mean(axes, keepdim)


@replaces(aten.std_mean.correction)
def std_mean(*args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
    variance, mean = var_mean(*args, **kwargs)
    return _root(variance, 2), mean


RULES[aten.var.correction] = lambda *args, **kwargs: var_mean(*args, **kwargs)[0]
RULES[aten.std.correction] = lambda *args, **kwargs: std_mean(*args, **kwargs)[0]


@replaces(aten.native_layer_norm.default)
def native_layer_norm(
    x: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    variance, mean = var_mean(x.detach(), range(-len(shape), 0), correction=0, keepdim=True)
    return F.layer_norm(x, list(shape), weight, bias, eps), mean, (variance + eps).rsqrt()


@replaces(aten.native_group_norm.default)
def native_group_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, rows: int, channels: int, size: int, groups: int, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    variance, mean = var_mean(x.reshape(rows, groups, -1), [2], correction=0)
    return torch.group_norm(x, groups, weight, bias, eps), mean, (variance + eps).rsqrt()


@replaces(aten.instance_norm.default)
def instance_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Tensor:
    """PyTorch's rule folds the rows into the channels, where devices cannot share them out."""
    if not use_input_stats:
        return F.batch_norm(x, running_mean, running_var, weight, bias, False, momentum, eps)
    if running_mean is not None and running_var is not None:
        for running, each in zip((running_var, running_mean), var_mean(x.detach(), range(2, x.dim())), strict=True):
            running.copy_(running * (1 - momentum) + each.mean(0) * momentum)
    return torch.group_norm(x, x.shape[1], weight, bias, eps)


@replaces(aten.max_pool2d_with_indices_backward.default)
def max_pool_backward(gradient: Tensor, x: Tensor, *window_and_indices: Any) -> Tensor:
    indices = window_and_indices[-1].flatten(-2)
    return torch.zeros_like(x).flatten(-2).scatter_add(-1, indices, gradient.flatten(-2)).reshape(x.shape)


@replaces(aten.cumprod.default)
def cumprod(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    """Each round doubles how many factors an element has."""
    x, reach = x.to(dtype or (x.dtype if x.is_floating_point() else torch.int64), copy=True), 1
    while x.dim() and reach < x.shape[dim]:
        rest = x.shape[dim] - reach
        x = torch.cat([x.narrow(dim, 0, reach), x.narrow(dim, reach, rest) * x.narrow(dim, 0, rest)], dim)
        reach *= 2
    return x


@replaces(aten.repeat.default)
def repeat(x: Tensor, repeats: Sequence[int]) -> Tensor:
    x = x[(None,) * (len(repeats) - x.dim())]
    for axis, count in enumerate(repeats):
        if not isinstance(count, int) or count != 1:
            x = x.unsqueeze(axis).expand(*x.shape[:axis], count, *x.shape[axis:]).flatten(axis, axis + 1)
    return x.clone()


@replaces(aten.unfold.default)
def unfold(x: Tensor, dim: int, size: int, step: int) -> Tensor:
    if x.dim() == 0:
        return x.expand(size)
    axis = dim % x.dim()
    positions = torch.arange(0, x.shape[axis] - size + 1, step)[:, None] + torch.arange(size)
    windows: Tensor = aten.index(x, [*[None] * axis, positions])
    return windows.movedim(axis + 1, -1)


def _diagonal_positions(x: Tensor, offset: int) -> tuple[Tensor, Tensor]:
    """In the last two axes."""
    row, column = max(-offset, 0), max(offset, 0)
    steps = torch.arange(torch.sym_max(torch.sym_min(x.shape[-2] - row, x.shape[-1] - column), 0))
    return steps + row if row else steps, steps + column if column else steps


@replaces(aten.diagonal.default)
def diagonal(x: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    x = x.movedim((dim1, dim2), (-2, -1))
    return x[(..., *_diagonal_positions(x, offset))]


@replaces(aten.diagonal_scatter.default)
def diagonal_scatter(x: Tensor, values: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    x = x.movedim((dim1, dim2), (-2, -1))
    result: Tensor = aten.index_put(x, [*[None] * (x.dim() - 2), *_diagonal_positions(x, offset)], values)
    return result.movedim((-2, -1), (dim1, dim2))


@replaces(aten.index_fill.int_Tensor)
def index_fill(x: Tensor, dim: int, index: Tensor, value: Tensor) -> Tensor:
    """An index that is listed twice counts once in the gradient of `value`."""
    return torch.where(torch.zeros_like(x, dtype=torch.bool).index_fill(dim, index, True), value, x)


@replaces(aten._safe_softmax.default)
def safe_softmax(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    hidden = (x == -math.inf).all(dim, keepdim=True)
    return torch.where(hidden, 0, torch.where(hidden, 0, x).softmax(dim, dtype))


@replaces(aten.masked_scatter.default)
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    positions = (mask.flatten().cumsum(0) - 1).clamp(min=0)
    return torch.where(mask, source.flatten().index_select(0, positions).view(x.shape), x)


@replaces(aten.histc.default)
def histc(x: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    values = x.detach().flatten()
    low, high = (values.amin(), values.amax()) if min == max else (values.new_full((), end) for end in (min, max))
    low, high = torch.where(low == high, low - 1, low), torch.where(low == high, high + 1, high)
    inside = (values >= low) & (values <= high)
    places = torch.where(inside, (values - low) * bins / (high - low), 0).long().clamp(max=bins - 1)
    return x.new_zeros(bins).scatter_add(0, places, inside.to(x.dtype))


@replaces(aten.embedding_bag.padding_idx)
def embedding_bag(
    table: Tensor,
    ids: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    weights: Tensor | None,
    include_last_offset: bool,
    padding_idx: int | None,
) -> tuple[Tensor, ...]:
    """Bags of any sizes. Only the first result is the op's own; the others serve PyTorch's backward."""
    rows = F.embedding(ids, table, scale_grad_by_freq=scale_grad_by_freq)
    rows = rows if weights is None else rows * weights[:, None]
    starts = offsets.new_zeros(ids.shape[0] + 1).index_add(0, offsets, torch.ones_like(offsets))
    bags = (starts.cumsum(0) - 1)[: ids.shape[0]]
    # One more bag takes the padding, and all ids after a last offset.
    count = offsets.shape[0] - include_last_offset
    bags = bags if padding_idx is None else bags.masked_fill(ids == padding_idx % table.shape[0], count)
    result = rows.new_zeros(count + 1, table.shape[1]).scatter_reduce(
        0, bags[:, None].expand_as(rows), rows, ("sum", "mean", "amax")[mode], include_self=False
    )
    return result[:count], bags, offsets.clone(), offsets.clone()
