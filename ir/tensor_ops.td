// Arithmetic. Each op's verifier, gradient and sharding rule stand together in ir/ops/.
#ifndef PLAIT_IR_TENSOR_OPS_TD
#define PLAIT_IR_TENSOR_OPS_TD

include "ir/base.td"

def ConstantOp : Plait_SourceOp<"constant"> {
  let summary = "A float scalar";
  let description = [{
    The result has no dimensions. `map` and `broadcast` repeat it.

    ```mlir
    %half = plait.constant {value = 0.5} : !plait.tensor<[] f32>
    ```
  }];
  let arguments = (ins F64Attr:$value);
  let hasVerifier = 1;
}

def ExtentOp : Plait_SourceOp<"extent"> {
  let summary = "An integer scalar: a number, or an expression in sizes and coordinates";
  let description = [{
    The result has no dimensions. It is how arithmetic learns a size, such as the count that a mean divides by.

    ```mlir
    %count = plait.extent {value = #plait.extent<10*rows("batch", 64)>} : !plait.tensor<[] i64>
    ```
  }];
  let arguments = (ins ExtentAttr:$value);
  let hasVerifier = 1;
}

def IndexOp : Plait_SourceOp<"index", [LocatedSharding]> {
  let summary = "Each element's position along `dim`";
  let description = [{
    The result is an integer tensor that has `dim`. Positions count within the result's own shape, so `localize` adds
    where the device's shard starts. Here both rows are 0, 1, 2.

    ```mlir
    %columns = plait.index {dim = 1 : i32} : !plait.tensor<[2, 3] i64>
    ```
  }];
  let arguments = (ins I32Attr:$dim);
  let hasVerifier = 1;
}

def MapOp : Plait_TensorOp<"map", [Gradient, Sharding, Expansion]> {
  let summary = "An elementwise function. Operands broadcast as in NumPy, where their extent is the constant 1";
  let description = [{
    The result has the shape to which the operands broadcast. Floats of different dtypes mix, but floats and integers do
    not.

    | `fn` | operands | result |
    | --- | --- | --- |
    | `exp`, `expm1`, `log`, `log1p`, `sqrt`, `rsqrt`, `tanh`, `sigmoid`, `erf`, `sin`, `cos` | a float | float |
    | `relu`, `silu`, `gelu`, `gelutanh`, `softplus`, until `expand-composites` | a float | float |
    | `div` | two floats | float |
    | `copy` (which changes only the dtype), `neg` | one of either kind | the same kind |
    | `add`, `sub`, `mul`, `min`, `max` | two of one kind | the same kind |
    | `less`, `equal` | two of one kind | integer 1 or 0 |
    | `select` | an integer, and two of one kind | the second where the first is not 0, else the third |
    | `tofloat`, `toint` (towards zero) | an integer, a float | the other kind |
    | `random` | three integers: Philox's key and counter | a float, uniform in [0, 1) |

    Once an entry is fused, it stands only inside `fused` and `multi_tensor`.

    ```mlir
    !x = !plait.tensor<[4, 8] f32>
    !bias = !plait.tensor<[8] f32>
    %y = plait.map add %x, %bias : (!x, !bias) -> !x
    ```
  }];
  let arguments = (ins FnAttr:$fn, Variadic<Tensor>:$inputs);
  let results = (outs Tensor:$result);
  let assemblyFormat = "$fn $inputs attr-dict `:` functional-type(operands, results)";
}

def BroadcastOp : Plait_TensorOp<"broadcast", [Gradient, Sharding]> {
  let summary = "Repeats a tensor to the result's shape, as in NumPy";
  let description = [{
    Dimensions are matched from the last. Each of the input's is the result's, or the constant 1.

    ```mlir
    !x = !plait.tensor<[4, 1] f32>
    %y = plait.broadcast %x : (!x) -> !plait.tensor<[2, 4, 8] f32>
    ```
  }];
  let arguments = (ins Tensor:$input);
  let results = (outs Tensor:$result);
  let hasFolder = 1;
}

def ReduceOp : Plait_TensorOp<"reduce", [Gradient, Sharding]> {
  let summary = "Reduces the ascending `dims`, which stay with extent 1. No gradient flows through a maximum";
  let description = [{
    A `sum` or a `max`. The result has the input's shape, with 1 for each of `dims`. Once an entry is fused, it stands
    only inside `fused`.

    ```mlir
    !x = !plait.tensor<[2, 4, 8] f32>
    %y = plait.reduce sum %x {dims = array<i32: 0, 2>} : (!x) -> !plait.tensor<[1, 4, 1] f32>
    ```
  }];
  let arguments = (ins ReductionAttr:$reduction, Tensor:$input, DenseI32ArrayAttr:$dims);
  let results = (outs Tensor:$result);
  let assemblyFormat = "$reduction $input attr-dict `:` functional-type(operands, results)";
}

def ContractOp : Plait_TensorOp<"contract", [Gradient, Sharding, RegroupedPrimitive, Arithmetic]> {
  let summary = "A matmul, written as an einsum";
  let description = [{
    All three tensors are floats, with one letter for each dimension. A letter stands at most once in a tensor, and in
    at least two of the three, with one extent. Those that the result lacks are summed over. This is a linear layer:

    ```mlir
    !x = !plait.tensor<[2, 16, 8] f32>
    !weight = !plait.tensor<[32, 8] f32>
    %y = plait.contract "btk", "nk" -> "btn" %x, %weight : (!x, !weight) -> !plait.tensor<[2, 16, 32] f32>
    ```
  }];
  let arguments = (ins Tensor:$lhs, Tensor:$rhs, StrAttr:$lhs_labels, StrAttr:$rhs_labels, StrAttr:$result_labels);
  let results = (outs Tensor:$result);
  let assemblyFormat = [{
    $lhs_labels `,` $rhs_labels `->` $result_labels $lhs `,` $rhs attr-dict `:` functional-type(operands, results)
  }];
}

def ScaledMatmulOp : Plait_TensorOp<"scaled_matmul", [Primitive, Arithmetic]> {
  let summary = "A matmul of FP8 matrices, whose elements count times their scales";
  let description = [{
    In a `local` entry, `quantize-matmuls` makes it of a `contract`. `a` is [m, k], `b` [n, k] and the result [m, n],
    where n and k are multiples of 16. Either each row of `a` and `b` has a scale, the result is bf16, and a `bias` may
    be added to its rows; or each matrix has one scale. With `fast_accumulation`, a GPU may sum with fewer bits than
    f32 has.

    ```mlir
    !a = !plait.tensor<[4, 32] f8e4m3>
    !b = !plait.tensor<[16, 32] f8e4m3>
    !of_a = !plait.tensor<[4] f32>
    !of_b = !plait.tensor<[16] f32>
    %c = plait.scaled_matmul %a, %of_a, %b, %of_b : (!a, !of_a, !b, !of_b) -> !plait.tensor<[4, 16] bf16>
    ```
  }];
  let arguments = (ins Tensor:$a, Tensor:$a_scales, Tensor:$b, Tensor:$b_scales, Optional<Tensor>:$bias,
                       UnitAttr:$fast_accumulation);
  let results = (outs Tensor:$c);
}

def ScaledTransposeOp : Plait_TensorOp<"scaled_transpose", [Primitive]> {
  let summary = "Transposes an FP8 matrix that has a scale for each row, and gives it the largest for all";
  let description = [{
    In a `local` entry, for a `scaled_matmul` that sums over the input's rows. The result's rows are filled up with
    zeros to a multiple of 16. Each element of `result_scales`, whatever its shape, is the common scale. Between scales
    that are powers of two, an element keeps its value unless it underflows.

    ```mlir
    !x = !plait.tensor<[4, 32] f8e4m3>
    !scales = !plait.tensor<[4] f32>
    %turned, %scale = plait.scaled_transpose %x, %scales
        : (!x, !scales) -> (!plait.tensor<[32, 16] f8e4m3>, !plait.tensor<[] f32>)
    ```
  }];
  let arguments = (ins Tensor:$input, Tensor:$scales);
  let results = (outs Tensor:$result, Tensor:$result_scales);
}

def ReshapeOp : Plait_TensorOp<"reshape", [Gradient, Sharding]> {
  let summary = "The same elements in the same order. Where the counts differ in form, a `require` makes them equal";
  let description = [{
    The order is row-major. The verifier refuses counts of elements that differ by a constant.

    ```mlir
    !x = !plait.tensor<[rows("batch", 64), 28, 28] f32>
    %y = plait.reshape %x : (!x) -> !plait.tensor<[rows("batch", 64), 784] f32>
    ```
  }];
  let arguments = (ins Tensor:$input);
  let results = (outs Tensor:$result);
  let hasFolder = 1;
}

def TransposeOp : Plait_TensorOp<"transpose", [Gradient, Sharding]> {
  let summary = "The result's dimension i is the input's dimension `permutation[i]`";
  let description = [{
    `permutation` names each of the input's dimensions once.

    ```mlir
    !x = !plait.tensor<[2, 4, 8] f32>
    %y = plait.transpose %x {permutation = array<i32: 2, 0, 1>} : (!x) -> !plait.tensor<[8, 2, 4] f32>
    ```
  }];
  let arguments = (ins Tensor:$input, DenseI32ArrayAttr:$permutation);
  let results = (outs Tensor:$result);
  let hasFolder = 1;
}

def SliceOp : Plait_TensorOp<"slice"> {
  let summary = "A range of `dim`. `merge-slices` turns the model's into `split`s; `localize` makes new ones";
  let description = [{
    The range begins at `start`, and is as long as the result is along `dim`. The other dimensions are the input's. It
    has no gradient or sharding rule of its own. These are the columns 2, 3 and 4:

    ```mlir
    !x = !plait.tensor<[4, 8] f32>
    %y = plait.slice %x {dim = 1 : i32, start = #plait.extent<2>} : (!x) -> !plait.tensor<[4, 3] f32>
    ```
  }];
  let arguments = (ins Tensor:$input, I32Attr:$dim, ExtentAttr:$start);
  let results = (outs Tensor:$result);
}

def SplitOp : Plait_TensorOp<"split", [Gradient, Sharding]> {
  let summary = "Cuts all of `dim` into consecutive pieces";
  let description = [{
    The results differ from the input only along `dim`, where they add up to it.

    ```mlir
    !x = !plait.tensor<[4, 8] f32>
    %left, %right = plait.split %x {dim = 1 : i32} : (!x) -> (!plait.tensor<[4, 2] f32>, !plait.tensor<[4, 6] f32>)
    ```
  }];
  let arguments = (ins Tensor:$input, I32Attr:$dim);
  let results = (outs Variadic<Tensor>:$pieces);
}

def ConcatOp : Plait_TensorOp<"concat", [Gradient, Sharding]> {
  let summary = "Joins tensors along `dim`";
  let description = [{
    The operands differ from the result only along `dim`, where they add up to it.

    ```mlir
    !left = !plait.tensor<[4, 2] f32>
    !right = !plait.tensor<[4, 6] f32>
    %y = plait.concat %left, %right {dim = 1 : i32} : (!left, !right) -> !plait.tensor<[4, 8] f32>
    ```
  }];
  let arguments = (ins Variadic<Tensor>:$pieces, I32Attr:$dim);
  let results = (outs Tensor:$result);
}

def ScanOp : Plait_TensorOp<"scan", [Gradient, Sharding, Primitive]> {
  let summary = "Running sums along `dim`";
  let description = [{
    Each element is the sum of the input's up to and including it; with `reverse`, from it to the end. The result has
    the input's shape. `dim` is never sharded.

    ```mlir
    !x = !plait.tensor<[4, 8] f32>
    %y = plait.scan %x {dim = 1 : i32} : (!x) -> !x
    ```
  }];
  let arguments = (ins Tensor:$input, I32Attr:$dim, UnitAttr:$reverse);
  let results = (outs Tensor:$result);
}

def TopKOp : Plait_TensorOp<"top_k", [Gradient, Sharding, Primitive]> {
  let summary = "The largest elements along `dim`, largest first, and their positions";
  let description = [{
    It picks as many as its results have along `dim`. NaN is larger than any number, and equal elements keep their
    order. The `values` and the integer `indices` have one shape, which differs from the input's only along `dim`.

    ```mlir
    !x = !plait.tensor<[4, 8] f32>
    %values, %indices = plait.top_k %x {dim = 1 : i32} : (!x) -> (!plait.tensor<[4, 2] f32>, !plait.tensor<[4, 2] i64>)
    ```
  }];
  let arguments = (ins Tensor:$input, I32Attr:$dim);
  let results = (outs Tensor:$values, Tensor:$indices);
}

def GatherRowsOp : Plait_TensorOp<"gather_rows", [Gradient, LocatedSharding]> {
  let summary = "`table[ids - first_row]`, and zeros for rows outside the table. `padding_id` gets no gradient";
  let description = [{
    An embedding. `table` is a matrix and `ids` are integers. The result has the shape of `ids`, followed by the table's
    columns. `first_row` is 0 until `localize` gives a device a range of the rows; the devices' results then add up.

    ```mlir
    !table = !plait.tensor<[100, 8] f32>
    !ids = !plait.tensor<[2, 16] i64>
    %y = plait.gather_rows %table, %ids {first_row = #plait.extent<0>} : (!table, !ids) -> !plait.tensor<[2, 16, 8] f32>
    ```
  }];
  let arguments = (ins Tensor:$table, Tensor:$ids, ExtentAttr:$first_row, OptionalAttr<I64Attr>:$padding_id);
  let results = (outs Tensor:$result);
}

def ScatterRowsOp : Plait_TensorOp<"scatter_rows", [Gradient, LocatedSharding, Primitive]> {
  let summary = "The gradient of `gather_rows`: a table of zeros to whose rows the `updates` are added";
  let description = [{
    `updates` has one row for each of the integer `ids`, which is added to row `id - first_row` of the resulting matrix.
    Rows outside the matrix, and those of `padding_id`, are dropped.

    ```mlir
    !updates = !plait.tensor<[2, 16, 8] f32>
    !ids = !plait.tensor<[2, 16] i64>
    %table = plait.scatter_rows %updates, %ids {first_row = #plait.extent<0>}
        : (!updates, !ids) -> !plait.tensor<[100, 8] f32>
    ```
  }];
  let arguments = (ins Tensor:$updates, Tensor:$ids, ExtentAttr:$first_row, OptionalAttr<I64Attr>:$padding_id);
  let results = (outs Tensor:$result);
}

def GatherOp : Plait_TensorOp<"gather", [Gradient, LocatedSharding, Primitive]> {
  let summary = "The input's elements at `indices - first` along `dim`, and zeros for positions outside it";
  let description = [{
    The result differs from the input only along `dim`. The integer `indices` have the result's shape, or are a vector
    along `dim` that all lines share. `first` is 0 until `localize` gives a device a range of `dim`; the devices'
    results then add up.

    ```mlir
    !x = !plait.tensor<[4, 8] f32>
    !indices = !plait.tensor<[4, 2] i64>
    %y = plait.gather %x, %indices {dim = 1 : i32, first = #plait.extent<0>} : (!x, !indices) -> !plait.tensor<[4, 2] f32>
    ```
  }];
  let arguments = (ins Tensor:$input, Tensor:$indices, I32Attr:$dim, ExtentAttr:$first);
  let results = (outs Tensor:$result);
}

def ScatterOp : Plait_TensorOp<"scatter", [Gradient, LocatedSharding, Primitive]> {
  let summary = "The gradient of `gather`: for each position along `dim`, the sum of the `updates` that name it";
  let description = [{
    The result differs from `updates` only along `dim`. `indices` and `first` are as for `gather`, and updates for
    positions outside the result are dropped. With `maximum` it takes their largest instead, through which no gradient
    flows; a position without updates then gets -inf or the lowest integer.

    ```mlir
    !updates = !plait.tensor<[4, 2] f32>
    !indices = !plait.tensor<[2] i64>
    %y = plait.scatter %updates, %indices {dim = 1 : i32, first = #plait.extent<0>}
        : (!updates, !indices) -> !plait.tensor<[4, 8] f32>
    ```
  }];
  let arguments = (ins Tensor:$updates, Tensor:$indices, I32Attr:$dim, ExtentAttr:$first, UnitAttr:$maximum);
  let results = (outs Tensor:$result);
}

def NormalizeOp : Plait_TensorOp<"normalize", [Gradient, Expansion]> {
  let summary = "Layer norm if `centered`, else RMS norm, over the last dimension and times `gain`";
  let description = [{
    x / √(mean(x²) + `eps`) × `gain`, where x is the input, less its mean if `centered`. `gain` is a vector for the last
    dimension, and the result has the input's shape. `expand-composites` spells it out.

    ```mlir
    !x = !plait.tensor<[4, 8] f32>
    !gain = !plait.tensor<[8] f32>
    %y = plait.normalize %x, %gain {eps = 1.0e-5, centered} : (!x, !gain) -> !x
    ```
  }];
  let arguments = (ins Tensor:$input, Tensor:$gain, F64Attr:$eps, UnitAttr:$centered);
  let results = (outs Tensor:$result);
}

def BatchNormOp : Plait_TensorOp<"batch_norm", [Gradient, Expansion]> {
  let summary = "(`input` - `mean`) × `scale` × `gain` + `bias`, where `mean` and `scale` are the input's own statistics";
  let description = [{
    The last four operands broadcast to the input. `mean` is the input's mean over the dimensions along which it
    repeats, and `scale` is 1 / √(variance + ε) over the same. No gradient goes to those two: the input's allows for
    them, and so takes two sums and one elementwise pass. `expand-composites` spells it out.

    ```mlir
    !x = !plait.tensor<[4, 8] f32>
    !mean = !plait.tensor<[1, 8] f32>
    !scale = !mean
    !gain = !plait.tensor<[8] f32>
    !bias = !gain
    %y = plait.batch_norm %x, %mean, %scale, %gain, %bias : (!x, !mean, !scale, !gain, !bias) -> !x
    ```
  }];
  let arguments = (ins Tensor:$input, Tensor:$mean, Tensor:$scale, Tensor:$gain, Tensor:$bias);
  let results = (outs Tensor:$result);
}

def SoftmaxOp : Plait_TensorOp<"softmax", [Gradient, Expansion]> {
  let summary = "Softmax along `dim`";
  let description = [{
    The result has the input's shape. `expand-composites` spells it out, with the maximum subtracted first.

    ```mlir
    !x = !plait.tensor<[4, 8] f32>
    %y = plait.softmax %x {dim = 1 : i32} : (!x) -> !x
    ```
  }];
  let arguments = (ins Tensor:$input, I32Attr:$dim);
  let results = (outs Tensor:$result);
}

def LogSumExpOp : Plait_TensorOp<"logsumexp", [Gradient, Expansion]> {
  let summary = "The logarithm of the sum of exponentials along `dim`, which stays with extent 1";
  let description = [{
    The other dimensions are the input's. `expand-composites` spells it out, with the maximum subtracted first.

    ```mlir
    !x = !plait.tensor<[4, 8] f32>
    %y = plait.logsumexp %x {dim = 1 : i32} : (!x) -> !plait.tensor<[4, 1] f32>
    ```
  }];
  let arguments = (ins Tensor:$input, I32Attr:$dim);
  let results = (outs Tensor:$result);
}

def DetachOp : Plait_TensorOp<"detach", [Expansion]> {
  let summary = "Its input, through which no gradient flows";
  let description = [{
    The result has the input's shape. `expand-composites` drops it, once `differentiate` has run.

    ```mlir
    !x = !plait.tensor<[4, 8] f32>
    %y = plait.detach %x : (!x) -> !x
    ```
  }];
  let arguments = (ins Tensor:$input);
  let results = (outs Tensor:$result);
}

def CotangentOp : Plait_TensorOp<"cotangent"> {
  let summary = "The gradient of `primal`: the sum of its `terms`, to be sharded as `primal` is";
  let description = [{
    `differentiate` makes one for each value that has a gradient, and `partition` replaces it. It has at least one term,
    and all operands have the result's shape. The elements of `primal` are not read.

    ```mlir
    !x = !plait.tensor<[4, 8] f32>
    !first = !x
    !second = !x
    %dx = plait.cotangent %x, %first, %second : (!x, !first, !second) -> !x
    ```
  }];
  let arguments = (ins Tensor:$primal, Variadic<Tensor>:$terms);
  let results = (outs Tensor:$result);
}

def MultiTensorOp : Plait_TensorOp<"multi_tensor", [IsolatedFromAbove, SingleBlock]> {
  let summary = "One elementwise function over a list of tensors, as an optimizer needs it";
  let description = [{
    The operands are `parts` tuples of equally shaped tensors, one tuple after another, and then `scalars` values that
    all parts share. The body takes one scalar for each tensor of a tuple and one for each shared value. The results
    are, part by part, one tensor for each value that it yields; with `sums`, one scalar for each, summed over all
    elements of all parts. This one scales two tensors:

    ```mlir
    !a = !plait.tensor<[4, 8] f32>
    !b = !plait.tensor<[8] f32>
    !scale = !plait.tensor<[] f32>
    %y:2 = plait.multi_tensor %a, %b, %scale {parts = 2 : i32, scalars = 1 : i32} : (!a, !b, !scale) -> (!a, !b) {
    ^bb0(%element: !scale, %factor: !scale):
      %scaled = plait.map mul %element, %factor : (!scale, !scale) -> !scale
      plait.yield %scaled : !scale
    }
    ```
  }];
  let arguments = (ins Variadic<Tensor>:$inputs, I32Attr:$parts, I32Attr:$scalars, UnitAttr:$sums);
  let results = (outs Variadic<Tensor>:$outputs);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$inputs attr-dict `:` functional-type($inputs, results) $region";
}

#endif
