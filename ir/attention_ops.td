// Attention and its gradients.
#ifndef PLAIT_IR_ATTENTION_OPS_TD
#define PLAIT_IR_ATTENTION_OPS_TD

include "ir/base.td"

defvar AttentionExtras = (ins Optional<Tensor>:$mask, Optional<Tensor>:$query_documents,
                              Optional<Tensor>:$key_documents, Optional<Tensor>:$bias, Optional<Tensor>:$seeds,
                              I64Attr:$head_size, I64Attr:$heads_per_kv, UnitAttr:$causal, ExtentAttr:$first_head,
                              OptionalAttr<I64Attr>:$value_size, OptionalAttr<I64Attr>:$window,
                              OptionalAttr<F64Attr>:$scale, OptionalAttr<F64Attr>:$soft_cap,
                              OptionalAttr<F64Attr>:$dropout, OptionalAttr<ExtentAttr>:$first_query);
defvar AttentionExtrasFormat = [{
  (`,` $mask^)? (`documents` $query_documents^ `,` $key_documents)? (`bias` $bias^)? (`seeds` $seeds^)?
  attr-dict `:` functional-type(operands, results)
}];

def AttentionOp
    : Plait_TensorOp<"attention", [AttrSizedOperandSegments, Gradient, LocatedSharding, Primitive, Arithmetic]> {
  let summary = "Scaled dot-product attention: softmax(scale × q kᵀ + bias) v for each head";
  let description = [{
    | tensor | shape |
    | --- | --- |
    | `q`, `out` | [batch, queries, heads × `head_size`], and the same with `value_size`, which defaults to it |
    | `k`, `v` | [batch, keys, kv heads × `head_size`], and the same with `value_size` |
    | `mask`, `key_documents` | [batch, keys] |
    | `query_documents` | [batch, queries] |
    | `bias` | [batch, heads, queries, keys], with 1 for any axis along which it repeats |
    | `seeds` | [batch, heads, queries]: random integers, from which `dropout` draws each row's mask |
    | `statistics` | f32 [batch, heads, queries], which only `attention_grad` reads |

    Query head h reads key-value head (`first_head` + h) / `heads_per_kv`. Query i sees key j unless the mask is 0 there,
    their documents differ, |i − j| ≥ `window` or, if `causal`, j > i. A query that sees no key gives zeros. `scale`
    defaults to 1 / √`head_size`. With `soft_cap` c, a scaled score s becomes c tanh(s / c) before the bias is added.
    Positions i count from `first_query`, which `localize` sets where a device has only some of the queries.
    Here four query heads share two key-value heads, and documents are packed into each row:

    ```mlir
    !q = !plait.tensor<[2, 16, 32] f32>
    !k = !plait.tensor<[2, 16, 16] f32>
    !v = !k
    !ids = !plait.tensor<[2, 16] i64>
    %out, %statistics = plait.attention %q, %k, %v documents %ids, %ids
        {head_size = 8, heads_per_kv = 2, causal, first_head = #plait.extent<0>}
        : (!q, !k, !v, !ids, !ids) -> (!q, !plait.tensor<[2, 4, 16] f32>)
    ```
  }];
  let arguments = !con((ins Tensor:$q, Tensor:$k, Tensor:$v), AttentionExtras);
  let results = (outs Tensor:$out, Tensor:$statistics);
  let assemblyFormat = !strconcat("$q `,` $k `,` $v", AttentionExtrasFormat);
}

def AttentionGradOp
    : Plait_TensorOp<"attention_grad", [AttrSizedOperandSegments, LocatedSharding, Primitive, Arithmetic]> {
  let summary = "The gradients of `attention`";
  let description = [{
    It takes the operands, results and attributes of the forward op, and `d_out`, the gradient of `out`. Its results
    have the shapes of `q`, `k` and `v`. A key-value head that no query head reads gets zeros. `d_bias` is there only
    if the bias trains, and is all of [batch, heads, queries, keys].

    ```mlir
    !q = !plait.tensor<[2, 16, 32] f32>
    !statistics = !plait.tensor<[2, 4, 16] f32>
    !k = !q
    !v = !q
    !out = !q
    !d_out = !q
    %dq, %dk, %dv = plait.attention_grad %q, %k, %v, %out, %statistics, %d_out
        {head_size = 8, heads_per_kv = 1, first_head = #plait.extent<0>}
        : (!q, !k, !v, !out, !statistics, !d_out) -> (!q, !k, !v)
    ```
  }];
  let arguments = !con((ins Tensor:$q, Tensor:$k, Tensor:$v, Tensor:$out, Tensor:$statistics, Tensor:$d_out),
                       AttentionExtras);
  let results = (outs Tensor:$dq, Tensor:$dk, Tensor:$dv, Optional<Tensor>:$d_bias);
  let assemblyFormat = !strconcat("$q `,` $k `,` $v `,` $out `,` $statistics `,` $d_out", AttentionExtrasFormat);
}

#endif
