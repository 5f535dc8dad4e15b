// Traffic between devices and micro-batches, and the units that a schedule orders.
#ifndef PLAIT_IR_PARALLEL_OPS_TD
#define PLAIT_IR_PARALLEL_OPS_TD

include "ir/base.td"

def ReshardOp : Plait_TensorOp<"reshard"> {
  let summary = "The same tensor in the result's sharding, in the group of this op's placement";
  let description = [{
    All traffic of a `sharded` entry, and the only op there whose operand may be of another group. The shape stays the
    same. `localize` lowers this one to an all-reduce:

    ```mlir
    !terms = !plait.tensor<[4, 8] f32, tp = sum>
    %y = plait.reshard %terms : (!terms) -> !plait.tensor<[4, 8] f32>
    ```
  }];
  let arguments = (ins Tensor:$input);
  let results = (outs Tensor:$result);
  let hasFolder = 1;
}

def SumSquaresOp : Plait_TensorOp<"sum_squares"> {
  let summary = "The sum of the squares of all elements of a list of tensors, as a gradient norm needs it";
  let description = [{
    It takes each tensor as it lies, and gives all members the whole sum. `expand-sum-squares` spells it out once ZeRO
    has settled the gradients' shardings. It has at least one operand, and gives a float scalar.

    ```mlir
    !dw = !plait.tensor<[8, 8] f32>
    !db = !plait.tensor<[8] f32>
    %squares = plait.sum_squares %dw, %db : (!dw, !db) -> !plait.tensor<[] f32>
    ```
  }];
  let arguments = (ins Variadic<Tensor>:$inputs);
  let results = (outs Tensor:$result);
}

def OrthogonalizeOp : Plait_TensorOp<"orthogonalize"> {
  let summary = "Brings the singular values of each of a list of matrices close to 1, as Muon does";
  let description = [{
    Each matrix X is divided by its Frobenius norm, or by `eps` if that is larger. With A = X Xᵀ, it then becomes
    a X + (b A + c A A) X, `steps` times: the Newton-Schulz iteration with the `coefficients` a, b and c. The matmuls
    take the matrices' dtype.

    The matrices have one shape. The op takes each as it lies, and its result lies alike. `localize` deals them out whole
    to all devices of the group, so that the iteration itself sends nothing. An operand of three dimensions is a stack of
    matrices, such as those of a layer's experts.

    ```mlir
    !m = !plait.tensor<[4, 8] f32>
    !eps = !plait.tensor<[] f32>
    %x, %y = plait.orthogonalize %m, %m, %eps {steps = 5, coefficients = array<f64: 3.4445, -4.775, 2.0315>}
        : (!m, !m, !eps) -> (!m, !m)
    ```
  }];
  let arguments = (ins Variadic<Tensor>:$inputs, Tensor:$eps, I64Attr:$steps, DenseF64ArrayAttr:$coefficients);
  let results = (outs Variadic<Tensor>:$outputs);
}

defvar CollectiveArguments = (ins CollectiveKindAttr:$kind, StrArrayAttr:$axes, Variadic<Tensor>:$inputs,
    DefaultValuedAttr<ReductionAttr, "Reduction::Sum">:$reduction,
    DefaultValuedAttr<CargoAttr, "Cargo::Activation">:$cargo, UnitAttr:$last_microbatch,
    DefaultValuedAttr<I64Attr, "0">:$shift);

def CollectiveOp : Plait_TensorOp<"collective"> {
  let summary = "One operation among the devices that differ only on `axes`, with one item for each operand and result";
  let description = [{
    It first appears in a `local` entry. `axes` are one or more device axes, in the mesh's order. Each result has its
    operand's dtype.

    An `alltoall` takes [own rows, all columns, unit], stored as one block for each member's columns, and gives
    [all rows, own columns, unit]. A `permute` sends to the member that is `shift` further on, cyclically.

    Only the tensors' elements in row-major order matter, not their shapes. With `last_microbatch` it stands in a
    repeated fragment, but runs for the last micro-batch only; its operands and results then have one instance, and its
    operands have no other use. `cargo` says what travels: gradients and parameters are put in buckets and overlap other
    work.

    ```mlir
    !shard = !plait.tensor<[2, 8] f32>
    %whole = plait.collective allgather ["tp"] %shard : (!shard) -> !plait.tensor<[4, 8] f32>
    ```
  }];
  let arguments = CollectiveArguments;
  let results = (outs Variadic<Tensor>:$outputs);
  let assemblyFormat = "$kind $axes $inputs attr-dict `:` functional-type(operands, results)";
}

def CollectiveStartOp : Plait_Op<"collective_start"> {
  let summary = "Starts a `collective`, which then runs beside the ops up to its `collective_done`";
  let description = [{
    From a `fragmented` entry on. `bucket-collectives` splits every `collective` in two, so that passes can put work
    between them.

    ```mlir
    !dw = !plait.tensor<[8] f32>
    %token = plait.collective_start allreduce ["dp"] %dw : !dw
    %sum = plait.collective_done %token : !dw
    ```
  }];
  let arguments = CollectiveArguments;
  let results = (outs Token:$token);
  let assemblyFormat = "$kind $axes $inputs attr-dict `:` qualified(type($inputs))";
  let extraClassDeclaration = "CollectiveDoneOp getDone();";
  let hasVerifier = 1;
}

def CollectiveDoneOp : Plait_Op<"collective_done"> {
  let summary = "The results of a collective that has started in the same fragment";
  let description = [{
    From a `fragmented` entry on. Each `collective_start` has one, with a result for each of its operands.

    ```mlir
    !dw = !plait.tensor<[8] f32>
    %token = plait.collective_start allreduce ["dp"] %dw : !dw
    %sum = plait.collective_done %token : !dw
    ```
  }];
  let arguments = (ins Token:$token);
  let results = (outs Variadic<Tensor>:$outputs);
  let assemblyFormat = "$token attr-dict `:` qualified(type($outputs))";
  let extraClassDeclaration = "CollectiveStartOp getStart();";
}

def TransferOp : Plait_TensorOp<"transfer", [Schedulable]> {
  let summary = "Moves a tensor from `source_group` to the group of this op's placement";
  let description = [{
    In a `local` entry and after it, the only op whose operand may be of another group. Each side holds a range of the
    tensor's elements, from its `start` on, in one dtype. A device takes each element from one that holds it, among
    those that have its own coordinates on the `paired_axes`. Here one device collects the halves of two:

    ```mlir
    !half = !plait.tensor<[2, 8] f32>
    plait.group {devices = array<i32: 0, 1>, mesh = #plait.mesh<dp = data 2>}
    plait.group {devices = array<i32: 2>, mesh = #plait.mesh<dp = data 1>}
    %whole = plait.transfer %half
        {source_group = 0 : i32, source_start = #plait.extent<16*dp(2)>, destination_start = #plait.extent<0>,
         paired_axes = [], label = "a to b", placement = #plait.placement<"b" stage 1 group 1>}
        : (!half) -> !plait.tensor<[4, 8] f32>
    ```
  }];
  let arguments = (ins Tensor:$input, I32Attr:$source_group, ExtentAttr:$source_start, ExtentAttr:$destination_start,
      StrArrayAttr:$paired_axes, StrAttr:$label);
  let results = (outs Tensor:$result);
}

def AccumulateOp : Plait_TensorOp<"accumulate"> {
  let summary = "The sum of its input over all micro-batches, in f32 or i64";
  let description = [{
    It first appears in a `local` entry, and keeps its input's shape.
    It is repeated, but its result has one instance, which only `last_microbatch` collectives and later fragments read.

    ```mlir
    !term = !plait.tensor<[8, 8] bf16>
    %sum = plait.accumulate %term {placement = #plait.placement<"a" weight repeated>}
        : (!term) -> !plait.tensor<[8, 8] f32>
    ```
  }];
  let arguments = (ins Tensor:$input);
  let results = (outs Tensor:$result);
}

def CollectOp : Plait_TensorOp<"collect"> {
  let summary = "Joins the micro-batches: each writes its input into `dim` of the result, from `start` on";
  let description = [{
    It first appears in a `local` entry.
    It is repeated, but its result has one instance, which only later fragments read.

    ```mlir
    !part = !plait.tensor<[4, 8] f32>
    %all = plait.collect %part
        {dim = 0 : i32, start = #plait.extent<4*microbatch(3)>, placement = #plait.placement<"a" repeated>}
        : (!part) -> !plait.tensor<[12, 8] f32>
    ```
  }];
  let arguments = (ins Tensor:$input, I32Attr:$dim, ExtentAttr:$start);
  let results = (outs Tensor:$result);
}

def FragmentOp : Plait_Op<"fragment", [SingleBlock, Schedulable]> {
  let summary = "A straight list of ops that all devices of one group run";
  let description = [{
    With `transfer`, the unit of work of a `fragmented` entry. Its placement gives its group, its first phase and
    whether it is repeated. Its ops use values from above, and it yields those that are used after it. Outside fragments
    stand only `input`, `state`, `control`, `transfer`, `require` and `limit`. `loop` counts the micro-batch loops
    before it; the repeated fragments of one loop may interleave their micro-batches. `phases` lists all of its phases.

    ```mlir
    !x = !plait.tensor<[4, 8] f32>
    %y = plait.fragment "stage 0 forward" attributes {placement = #plait.placement<"a" repeated>} {
      %curved = plait.map tanh %x : (!x) -> !x
      plait.yield %curved : !x
    } : !x
    ```
  }];
  let arguments = (ins StrAttr:$name, DefaultValuedAttr<I32Attr, "0">:$loop,
      OptionalAttr<TypedArrayAttrBase<PhaseAttr, "phases">>:$phases);
  let results = (outs Variadic<Tensor>:$outputs);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$name attr-dict-with-keyword $region (`:` qualified(type($outputs))^)?";
  let hasVerifier = 1;
}

#endif
