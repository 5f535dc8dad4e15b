"""The ops through which expert layers are traced."""

from ..builder import Builder
from ..values import Shape, Value
from .registry import Call, converts


def token_axes(tokens: Value) -> Shape:
    """Models join rows and positions into one axis. Apart, as they were before, devices can share out either."""
    if tokens.view_of and tokens.view_of[1] is None and tokens.view_of[0].shape[-1:] == tokens.shape[-1:]:
        tokens = tokens.view_of[0]
    return tokens.shape[:-1]


def per_token(b: Builder, x: Value, tokens: Value) -> Value:
    return b.reshape(x, (*token_axes(tokens), x.shape[-1]))


@converts("dispatch")
def dispatch(call: Call) -> Value:
    b, experts = call.b, call["experts"]
    tokens, picks = (per_token(b, call[name], call["self"]) for name in ("self", "picks"))
    b.expert_loads.append(b.name_of(b.layer("expert_load", [picks], (experts,), experts=experts)))
    return b.layer("dispatch", [tokens, picks], call.shape, experts=experts)


@converts("grouped_linear")
def grouped_linear(call: Call) -> Value:
    bias = [call["bias"]] if call["bias"] else []
    return call.b.layer("grouped_linear", [call["self"], call["weight"], *bias], call.shape)


@converts("combine")
def combine(call: Call) -> Value:
    b = call.b
    weights = per_token(b, call["weights"], call["tokens"])
    return b.reshape(b.layer("combine", [call["self"], weights], (*weights.shape[:-1], call.shape[-1])), call.shape)
