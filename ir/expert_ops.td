// Mixtures of experts. Their verifiers, gradients and factors are in ir/ops/dispatch.cpp and grouped_matmul.cpp.
#ifndef PLAIT_IR_EXPERT_OPS_TD
#define PLAIT_IR_EXPERT_OPS_TD

include "ir/base.td"

def SortByExpertOp : Plait_TensorOp<"sort_by_expert", [LocatedSharding, Primitive]> {
  let summary = "Gives each token's picks of experts a row, so that each expert's rows are consecutive";
  let description = [{
    `picks` are integers [tokens..., k]. The sort is stable. `positions` has each pick's row, and `offsets` the end of
    each expert's rows. `capacity` is a `routed` extent, which is dimension 0 of all tensors in this order: *routed
    rows*. `distinct` promises that no token picks an expert twice.

    `localize` gives a device the experts from `first` on, and a capacity for the worst routing. Picks of other experts
    then have the position -1. The rows after the last offset are *idle*: they hold anything, and no result depends on
    them. The ops that take routed rows say in `idle_rows` how many those are if the routing is even.

    ```mlir
    !picks = !plait.tensor<[16, 2] i64>
    %positions, %offsets = plait.sort_by_expert %picks
        {capacity = #plait.extent<routed("moe", 32)>, first = #plait.extent<0>}
        : (!picks) -> (!picks, !plait.tensor<[4] i64>)
    ```
  }];
  let arguments = (ins Tensor:$picks, ExtentAttr:$capacity, ExtentAttr:$first, UnitAttr:$distinct);
  let results = (outs Tensor:$positions, Tensor:$offsets);
}

defvar RenamedPrimitive = DeclareOpInterfaceMethods<Primitive, ["callName"]>;

def DispatchOp : Plait_TensorOp<"dispatch", [Gradient, RenamedPrimitive]> {
  let summary = "Copies each token to the rows of its picks";
  let description = [{
    `tokens` is [tokens..., features], and `positions` comes from `sort_by_expert`. With `per_pick`, `tokens` instead
    has one number for each pick, such as its weight, and the result has one column.

    ```mlir
    !x = !plait.tensor<[16, 8] f32>
    !positions = !plait.tensor<[16, 2] i64>
    %rows = plait.dispatch %x, %positions : (!x, !positions) -> !plait.tensor<[routed("moe", 32), 8] f32>
    ```
  }];
  let arguments = (ins Tensor:$tokens, Tensor:$positions, UnitAttr:$per_pick, OptionalAttr<ExtentAttr>:$idle_rows);
  let results = (outs Tensor:$rows);
}

def CombineOp : Plait_TensorOp<"combine", [Gradient, RenamedPrimitive]> {
  let summary = "The gradient of `dispatch`: for each token, the sum of its picks' rows";
  let description = [{
    The three tensors and `per_pick` are those of `dispatch`. A device gives zeros for the picks that it lacks, so the
    results of expert shards add up.

    ```mlir
    !rows = !plait.tensor<[routed("moe", 32), 8] f32>
    !positions = !plait.tensor<[16, 2] i64>
    %y = plait.combine %rows, %positions : (!rows, !positions) -> !plait.tensor<[16, 8] f32>
    ```
  }];
  let arguments = (ins Tensor:$rows, Tensor:$positions, UnitAttr:$per_pick, OptionalAttr<ExtentAttr>:$idle_rows);
  let results = (outs Tensor:$tokens);
  let hasCanonicalizeMethod = 1;
}

def GroupedMatmulOp : Plait_TensorOp<"grouped_matmul", [Gradient, Sharding, Primitive, Arithmetic]> {
  let summary = "Multiplies each routed row by the matrix of its expert";
  let description = [{
    `a` is [rows, k], and `b` is [experts, k, n] or, if `transposed`, [experts, n, k] as in a linear layer. `offsets`
    comes from `sort_by_expert`.

    ```mlir
    !a = !plait.tensor<[routed("moe", 32), 8] f32>
    !b = !plait.tensor<[4, 6, 8] f32>
    !offsets = !plait.tensor<[4] i64>
    %c = plait.grouped_matmul %a, %b, %offsets {transposed}
        : (!a, !b, !offsets) -> !plait.tensor<[routed("moe", 32), 6] f32>
    ```
  }];
  let arguments = (ins Tensor:$a, Tensor:$b, Tensor:$offsets, UnitAttr:$transposed, OptionalAttr<ExtentAttr>:$idle_rows);
  let results = (outs Tensor:$c);
}

def GroupedWeightGradOp : Plait_TensorOp<"grouped_weight_grad", [Sharding, Primitive, Arithmetic]> {
  let summary = "The gradient of the matrices of `grouped_matmul`: aᵀ b over each expert's rows";
  let description = [{
    `a` is [rows, m], `b` is [rows, n], and the result is [experts, m, n]. An expert without rows gets zeros.

    ```mlir
    !a = !plait.tensor<[routed("moe", 32), 6] f32>
    !b = !plait.tensor<[routed("moe", 32), 8] f32>
    !offsets = !plait.tensor<[4] i64>
    %c = plait.grouped_weight_grad %a, %b, %offsets : (!a, !b, !offsets) -> !plait.tensor<[4, 6, 8] f32>
    ```
  }];
  let arguments = (ins Tensor:$a, Tensor:$b, Tensor:$offsets, OptionalAttr<ExtentAttr>:$idle_rows);
  let results = (outs Tensor:$c);
}

#endif
