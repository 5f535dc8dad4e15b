// What `fuse` makes of the arithmetic: each op here is one instruction of a plan, or part of one.
#ifndef PLAIT_IR_KERNEL_OPS_TD
#define PLAIT_IR_KERNEL_OPS_TD

include "ir/base.td"

def FusedOp : Plait_TensorOp<"fused", [IsolatedFromAbove, SingleBlock]> {
  let summary = "One generated kernel, which runs its body at every point of `domain`";
  let description = [{
    Only in a `fused` entry. The body's arguments and what it yields are the operands and the results, with extents of 1
    added or left out so that they broadcast to the iteration domain; only a table that `lookup` reads keeps its shape.
    A `reduce` along `column_axis` is a row reduction. Any other is a sum over all rows or all points, which is only
    yielded. `label` names the layers that the kernel serves. With the attribute `idle_rows`, as in `sort_by_expert`, the
    last operand holds the number of rows at which the kernel stops.

    ```mlir
    !x = !plait.tensor<[4, 8] f32>
    !row = !plait.tensor<[4, 1] f32>
    %y = plait.fused "head" %x {domain = !x, column_axis = 1 : i32} : (!x) -> !row {
    ^bb0(%element: !x):
      %grown = plait.map exp %element : (!x) -> !x
      %sum = plait.reduce sum %grown {dims = array<i32: 1>} : (!x) -> !row
      plait.yield %sum : !row
    }
    ```
  }];
  let arguments = (ins Variadic<Tensor>:$inputs, TensorTypeAttr:$domain, OptionalAttr<I32Attr>:$column_axis,
      StrAttr:$label);
  let results = (outs Variadic<Tensor>:$outputs);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$label $inputs attr-dict `:` functional-type($inputs, results) $region";
}

def LookupOp : Plait_TensorOp<"lookup"> {
  let summary = "Inside `fused`: `table[row]`, and zeros outside the table, whose columns run along the iteration domain's `axis`";
  let description = [{
    What `gather_rows` becomes in a `fused` entry. `table` is a matrix and an argument of the kernel, and `row` is an
    integer.

    ```mlir
    !table = !plait.tensor<[100, 8] f32>
    !ids = !plait.tensor<[4, 1] i64>
    !y = !plait.tensor<[4, 8] f32>
    %y = plait.fused "embed" %table, %ids {domain = !y} : (!table, !ids) -> !y {
    ^bb0(%matrix: !table, %row: !ids):
      %found = plait.lookup %matrix, %row {axis = 1 : i32} : (!table, !ids) -> !y
      plait.yield %found : !y
    }
    ```
  }];
  let arguments = (ins Tensor:$table, Tensor:$row, OptionalAttr<I32Attr>:$axis);
  let results = (outs Tensor:$result);
}

def EpilogueOp : Plait_TensorOp<"epilogue"> {
  let summary = "Adds `bias` to each row of a matmul and applies `relu`, as part of the `contract` just before it";
  let description = [{
    Only in a `fused` entry, as the one user of that `contract`. The bias is for the last dimension, and has the
    result's dtype.

    ```mlir
    !x = !plait.tensor<[4, 8] f32>
    !w = !plait.tensor<[8, 8] f32>
    !bias = !plait.tensor<[8] f32>
    %term = plait.contract "bk", "nk" -> "bn" %x, %w : (!x, !w) -> !x
    %y = plait.epilogue %term, %bias {relu} : (!x, !bias) -> !x
    ```
  }];
  let arguments = (ins Tensor:$term, Optional<Tensor>:$bias, UnitAttr:$relu);
  let results = (outs Tensor:$result);
}

def AddOntoOp : Plait_TensorOp<"add_onto"> {
  let summary = "`term` + `base`, where the matmul or `scatter_rows` just before it adds to the memory of `base`";
  let description = [{
    Only in a `fused` entry, as the one user of `term`. `base` has the result's type.

    ```mlir
    !x = !plait.tensor<[4, 8] f32>
    !w = !plait.tensor<[8, 8] f32>
    !base = !x
    %term = plait.contract "bk", "nk" -> "bn" %x, %w : (!x, !w) -> !x
    %y = plait.add_onto %term, %base : (!x, !base) -> !x
    ```
  }];
  let arguments = (ins Tensor:$term, Tensor:$base);
  let results = (outs Tensor:$result);
}

#endif
