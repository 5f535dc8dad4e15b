// The passes, in the order of compiler/driver/pipeline.cpp. ir/base.td describes the forms of an entry that they need
// and give.
//
// Each description starts with the form that the pass needs, and ends with two `mlir` blocks: IR before and after. A
// pass that only warns has its warnings in a `text` block instead of the second. tests/reference/ runs the pass on the
// first. docs/reference/README.md says what the blocks may leave out, and how to refresh the page that is generated
// from them.
#ifndef PLAIT_PASSES_PASSES_TD
#define PLAIT_PASSES_PASSES_TD

include "mlir/Pass/PassBase.td"

class Plait_Pass<string argument> : Pass<argument, "::mlir::ModuleOp">;

def KeepChannelsLastPass : Plait_Pass<"keep-channels-last"> {
  let summary = "Keep the channels last from one convolution to the next";
  let description = [{
    On `whole` entries. Models have their channels in dimension 1 and convolutions in the last, so each layer stands
    between two transposes. The one after a convolution moves past elementwise work, norms, pooling, reductions, slices
    and gathers, until it cancels with the next. Ops that it leaves without a user go in the next clean-up.

    ```mlir
    !x = !plait.tensor<[2, 9, 4] f32>
    !weight = !plait.tensor<[4, 4, 1] f32>
    !first = !plait.tensor<[2, 4, 9] f32>
    %c = plait.convolution %x, %weight {dilation = array<i64: 1>, padding = array<i64: 0>, stride = array<i64: 1>} : (!x, !weight) -> !x
    %t = plait.transpose %c {permutation = array<i32: 0, 2, 1>} : (!x) -> !first
    %y = plait.map relu %t : (!first) -> !first
    ```

    becomes

    ```mlir
    %c = plait.convolution %x, %weight ...
    %r = plait.map relu %c : (!x) -> !x
    %y = plait.transpose %r {permutation = array<i32: 0, 2, 1>} : (!x) -> !first
    ```
  }];
}

def MergeSlicesPass : Plait_Pass<"merge-slices"> {
  let summary = "Turn sibling slices into one split";
  let description = [{
    On `whole` entries. Slices of one tensor become a `split`, whose gradient is one `concat`. No `slice` is left.

    ```mlir
    !x = !plait.tensor<[10] f32>
    !part = !plait.tensor<[3] f32>
    %a = plait.slice %x {dim = 0 : i32, start = #plait.extent<0>} : (!x) -> !part
    %b = plait.slice %x {dim = 0 : i32, start = #plait.extent<7>} : (!x) -> !part
    %y = plait.map mul %a, %b : (!part, !part) -> !part
    ```

    becomes

    ```mlir
    %p:3 = plait.split %x {dim = 0 : i32} : (!x) -> (!part, !plait.tensor<[4] f32>, !part)
    %y = plait.map mul %p#0, %p#2 : (!part, !part) -> !part
    ```
  }];
}

def PlacePass : Plait_Pass<"place"> {
  let summary = "Give each layer a stage and a device group";
  let description = [{
    From `whole` to `placed`. Declares the device groups, and gives every layer and op its stage and group: by the
    `rule`s, or else by cutting the layers into stages of equal cost. An entry then reads each state once, at its
    owner's place.

    ```mlir
    !x = !plait.tensor<[4, 8] f32>
    plait.strategy {mesh = #plait.mesh<dp = data 2>, pipeline = 2 : i32}
    plait.layer {path = "a"}
    plait.layer {path = "b"}
    %h = plait.map tanh %x {placement = #plait.placement<"a">} : (!x) -> !x
    %y = plait.map exp %h {placement = #plait.placement<"b">} : (!x) -> !x
    ```

    becomes

    ```mlir
    plait.group {devices = array<i32: 0, 1>, mesh = #plait.mesh<dp = data 2>}
    plait.group {devices = array<i32: 2, 3>, mesh = #plait.mesh<dp = data 2>}
    plait.layer {path = "a"}
    plait.layer {group = 1 : i32, path = "b", stage = 1 : i32}
    %h = plait.map tanh %x {placement = #plait.placement<"a">} : (!x) -> !x
    %y = plait.map exp %h {placement = #plait.placement<"b" stage 1 group 1>} : (!x) -> !x
    ```
  }];
}

def SelectFp8Pass : Plait_Pass<"select-fp8"> {
  let summary = "Mark the linear layers that multiply in FP8";
  let description = [{
    On `placed` entries, if the strategy has `fp8`. Marks each matmul of rows by a parameter with at least 256 inputs and
    outputs, unless `top_k` picks among its results. `differentiate` marks the matmuls of its gradient `fp8_gradient`.

    ```mlir
    !x = !plait.tensor<[4, 256] f32>
    !w = !plait.tensor<[256, 256] f32>
    plait.strategy {mesh = #plait.mesh<>, precision = #plait.precision<bf16>, fp8}
    plait.declare_state {name = "w", owner = "", type = !w}
    %w = plait.state {name = "w"} : !w
    %y = plait.contract "bk", "nk" -> "bn" %x, %w : (!x, !w) -> !x
    ```

    becomes

    ```mlir
    %w = plait.state {name = "w"} : !w
    %y = plait.contract "bk", "nk" -> "bn" %x, %w {fp8} : (!x, !w) -> !x
    ```
  }];
}

def MergeProjectionsPass : Plait_Pass<"merge-projections"> {
  let summary = "Join linear layers that read one tensor";
  let description = [{
    On `placed` entries. Linear layers of one stage that read the same tensor become one matmul with their weights
    joined, except under ZeRO.

    ```mlir
    !x = !plait.tensor<[4, 8] f32>
    !w = !plait.tensor<[8, 8] f32>
    %gate = plait.state {name = "gate"} : !w
    %up = plait.state {name = "up"} : !w
    %a = plait.contract "bk", "nk" -> "bn" %x, %gate : (!x, !w) -> !x
    %b = plait.contract "bk", "nk" -> "bn" %x, %up : (!x, !w) -> !x
    %y = plait.map mul %a, %b : (!x, !x) -> !x
    ```

    becomes

    ```mlir
    !both = !plait.tensor<[16, 8] f32>
    !wide = !plait.tensor<[4, 16] f32>
    %gate = plait.state {name = "gate"} : !w
    %up = plait.state {name = "up"} : !w
    %both = plait.concat %gate, %up {dim = 0 : i32} : (!w, !w) -> !both
    %wide = plait.contract "bk", "nk" -> "bn" %x, %both : (!x, !both) -> !wide
    %p:2 = plait.split %wide {dim = 1 : i32} : (!wide) -> (!x, !x)
    %y = plait.map mul %p#0, %p#1 : (!x, !x) -> !x
    ```
  }];
}

def DifferentiatePass : Plait_Pass<"differentiate"> {
  let summary = "Append the backward pass";
  let description = [{
    On `placed` entries. Appends the backward pass to each entry that has a `minimize`, and a `Gradient` output for each
    of its parameters that the loss depends on. Backward ops stand where their forward ops do. An op that costs
    arithmetic shares a `sharding_group` with the ops of its gradient, so that `partition` cuts them alike.

    ```mlir
    !x = !plait.tensor<[8] f32>
    !s = !plait.tensor<[] f32>
    %w = plait.state {name = "w"} : !x
    %loss = plait.contract "k", "k" -> "" %x, %w : (!x, !x) -> !s
    plait.output %loss {name = "loss", role = #plait.output<loss>} : !s
    plait.minimize {optimizers = [#plait.optimizer<sgd>], parameters = ["w"]}
    ```

    becomes

    ```mlir
    #backward = #plait.placement<"" backward>
    #weight = #plait.placement<"" weight>
    %w = plait.state {name = "w"} : !x
    %loss = plait.contract "k", "k" -> "" %x, %w {sharding_group = 0 : i32} : (!x, !x) -> !s
    plait.output %loss {name = "loss", role = #plait.output<loss>} : !s
    plait.minimize {optimizers = [#plait.optimizer<sgd>], parameters = ["w"]}
    %one = plait.constant {placement = #backward, value = 1.000000e+00 : f64} : !s
    %dloss = plait.cotangent %loss, %one {placement = #backward} : (!s, !s) -> !s
    %term = plait.contract "", "k" -> "k" %dloss, %x {placement = #weight, sharding_group = 0 : i32} : (!s, !x) -> !x
    %dw = plait.cotangent %w, %term {placement = #weight} : (!x, !x) -> !x
    plait.output %dw {name = "w", placement = #weight, role = #plait.output<gradient>} : !x
    ```
  }];
}

def ExpandCompositesPass : Plait_Pass<"expand-composites"> {
  let summary = "Spell out norms, softmax and activations";
  let description = [{
    On `placed` entries. Replaces each composite op by primitives, and drops `detach`.

    ```mlir
    !x = !plait.tensor<[4, 8] f32>
    %y = plait.softmax %x {dim = 1 : i32} : (!x) -> !x
    ```

    becomes

    ```mlir
    !row = !plait.tensor<[4, 1] f32>
    %top = plait.reduce max %x {dims = array<i32: 1>} : (!x) -> !row
    %shifted = plait.map sub %x, %top : (!x, !row) -> !x
    %grown = plait.map exp %shifted : (!x) -> !x
    %sum = plait.reduce sum %grown {dims = array<i32: 1>} : (!x) -> !row
    %y = plait.map div %grown, %sum : (!x, !row) -> !x
    ```
  }];
}

def CountFlopsPass : Plait_Pass<"count-flops"> {
  let summary = "Note the arithmetic that the model itself needs";
  let description = [{
    On `placed` entries, before anything is recomputed or repeated on several devices. Each term of `model_flops` holds
    the operations of matmuls, convolutions and attention for a full batch, and the power with which they grow with each
    size, as found by halving it. A run's share of its devices' peak rate is counted from these.

    ```mlir
    !x = !plait.tensor<[rows("batch", 64), 8] f32>
    !weight = !plait.tensor<[8, 8] f32>
    plait.declare_size {name = "batch", bound = 64, batch}
    %y = plait.contract "bk", "nk" -> "bn" %x, %weight : (!x, !weight) -> !x
    ```

    becomes

    ```mlir
    plait.entry ... model_flops = [{flops = 8.192000e+03 : f64, powers = {batch = 1.000000e+00 : f64}}] ...
    ```
  }];
}

def RecomputePass : Plait_Pass<"recompute"> {
  let summary = "Compute activations again for the backward pass";
  let description = [{
    On `placed` entries. Backward ops read fresh copies of what the strategy says to recompute, and of elementwise
    results whose operands are kept anyway. Under `recompute_cheap`, and in a match without arithmetic, so do the
    matmuls that read an elementwise result, if what it follows from takes less memory. A copy has the backward phase, so
    `cse` never merges it with its original.

    ```mlir
    !x = !plait.tensor<[4, 8] f32>
    !dy = !x
    #forward = #plait.placement<"a">
    #backward = #plait.placement<"a" backward>
    plait.strategy {mesh = #plait.mesh<>, recompute = ["a"]}
    plait.layer {path = "a"}
    %y = plait.map exp %x {placement = #forward} : (!x) -> !x
    %dx = plait.map mul %dy, %y {placement = #backward} : (!x, !x) -> !x
    ```

    becomes

    ```mlir
    %y = plait.map exp %x {placement = #forward} : (!x) -> !x
    %again = plait.map exp %x {placement = #backward} : (!x) -> !x
    %dx = plait.map mul %dy, %again {placement = #backward} : (!x, !x) -> !x
    ```
  }];
}

def ApplyOptimizerPass : Plait_Pass<"apply-optimizer"> {
  let summary = "Append clipping and the update";
  let description = [{
    On `placed` entries. Replaces `minimize` by the gradient norm, the decision to skip, the learning rate's schedule
    and the update rule, all on whole tensors. A skipped step changes no state. In this step of SGD, `%finite` is 0 if
    the loss or the norm is not finite:

    ```mlir
    !dw = !plait.tensor<[8] f32>
    !loss = !plait.tensor<[] f32>
    plait.declare_state {name = "w", owner = "", type = !dw}
    plait.output %loss {name = "loss", role = #plait.output<loss>} : !loss
    plait.minimize {optimizers = [#plait.optimizer<sgd>], parameters = ["w"]}
    plait.output %dw {name = "w", role = #plait.output<gradient>} : !dw
    ```

    becomes

    ```mlir
    plait.output %loss {name = "loss", role = #plait.output<loss>} : !loss
    plait.output %dw {name = "w", role = #plait.output<gradient>} : !dw
    %squares = plait.sum_squares %dw ...
    %norm = plait.map sqrt %squares ...
    plait.output %norm {name = "grad_norm", ...
    %rate = plait.control {kind = #plait.control<learningrate>, ...
    %w = plait.state {name = "w", ...
    %new = plait.multi_tensor %dw, %w, %clip, %rate, %finite ... {
    ^bb0(%g: !loss, %old: !loss, %c: !loss, %r: !loss, %ok: !plait.tensor<[] i64>):
      %clipped = plait.map mul %g, %c ...
      %step = plait.map mul %clipped, %r ...
      %moved = plait.map sub %old, %step ...
      %kept = plait.map select %ok, %moved, %old ...
      plait.yield ... %kept : !loss
    }
    plait.assign %new {name = "w", ...
    ```
  }];
}

def PartitionPass : Plait_Pass<"partition"> {
  let summary = "Shard every tensor over the mesh";
  let description = [{
    From `placed` to `sharded`. Gives every value and state a sharding by its ops' sharding rules. Every op but
    `reshard` then has operands of its own group, sharded as its rule demands. Here the first linear layer is
    column-parallel and the second row-parallel, so only its result needs a sum:

    ```mlir
    !x = !plait.tensor<[4, 8] f32>
    !w = !plait.tensor<[8, 8] f32>
    plait.group {devices = array<i32: 0, 1>, mesh = #plait.mesh<tp = tensor 2>}
    plait.declare_state {name = "up", owner = "", type = !w}
    plait.declare_state {name = "down", owner = "", type = !w}
    %up = plait.state {name = "up"} : !w
    %down = plait.state {name = "down"} : !w
    %h = plait.contract "bk", "nk" -> "bn" %x, %up : (!x, !w) -> !x
    %y = plait.contract "bk", "nk" -> "bn" %h, %down : (!x, !w) -> !x
    plait.output %y {name = "y"} : !x
    ```

    becomes

    ```mlir
    !up = !plait.tensor<[8, 8] f32, tp = split(0, 8 x 1)>
    !down = !plait.tensor<[8, 8] f32, tp = split(1, 8 x 1)>
    !h = !plait.tensor<[4, 8] f32, tp = split(1, 8 x 1)>
    !terms = !plait.tensor<[4, 8] f32, tp = sum>
    plait.declare_state {name = "up", owner = "", type = !up}
    plait.declare_state {name = "down", owner = "", type = !down}
    %up = plait.state {name = "up"} : !up
    %h = plait.contract "bk", "nk" -> "bn" %x, %up : (!x, !up) -> !h
    %down = plait.state {name = "down"} : !down
    %terms = plait.contract "bk", "nk" -> "bn" %h, %down : (!h, !down) -> !terms
    %y = plait.reshard %terms : (!terms) -> !x
    plait.output %y {name = "y"} : !x
    ```
  }];
}

def WarnOfFallbacksPass : Plait_Pass<"warn-of-fallbacks"> {
  let summary = "Tell the user where work is repeated instead of shared out";
  let description = [{
    On `sharded` entries, which it leaves as they are. Warns, once for each kind, of the layers whose arithmetic several
    devices repeat, with its share of the step, and of those that gather all rows.

    ```mlir
    !x = !plait.tensor<[8, 8] f32>
    plait.group {devices = array<i32: 0, 1>, mesh = #plait.mesh<tp = tensor 2>}
    %y = plait.contract "ak", "bk" -> "ab" %x, %x {placement = #plait.placement<"gram">} : (!x, !x) -> !x
    ```

    gives

    ```text
    warning: layer 'gram' is not sharded, so every shard computes all of it, which adds 100% to the arithmetic
    ```
  }];
}

def LowerPrecisionPass : Plait_Pass<"lower-precision"> {
  let summary = "Choose the dtypes in which values are stored";
  let description = [{
    On `sharded` entries. States are read and assigned in the dtypes that they declare. If the strategy's precision is
    bf16, activations are stored in bf16, and the model reads a bf16 working copy of each f32 parameter. Sums,
    parameters' gradients and the update stay f32. If it is tf32, attention is marked `tf32`.

    ```mlir
    !x = !plait.tensor<[8, 8] f32>
    plait.strategy {mesh = #plait.mesh<>, precision = #plait.precision<bf16>}
    plait.declare_state {name = "w", owner = "", type = !x}
    %w = plait.state {name = "w"} : !x
    %y = plait.contract "bk", "nk" -> "bn" %x, %w : (!x, !x) -> !x
    plait.output %y {name = "y"} : !x
    ```

    becomes

    ```mlir
    !half = !plait.tensor<[8, 8] bf16>
    plait.declare_state {name = "w", owner = "", type = !x, working = !half}
    %narrow = plait.map copy %x : (!x) -> !half
    %w = plait.state {name = "w"} : !half
    %y = plait.contract "bk", "nk" -> "bn" %narrow, %w : (!half, !half) -> !half
    %wide = plait.map copy %y : (!half) -> !x
    plait.output %wide {name = "y"} : !x
    ```
  }];
}

def ShardStatesPass : Plait_Pass<"shard-states"> {
  let summary = "Shard gradients, moments and parameters over replicas (ZeRO)";
  let description = [{
    On `sharded` entries. Each replica gets a flat range of every gradient and moment, and updates that range. At level
    3 it also stores only that range of every parameter, which is gathered for each layer and pass that uses it. Here
    a gradient's all-reduce becomes a reduce-scatter:

    ```mlir
    !w = !plait.tensor<[8] f32>
    !terms = !plait.tensor<[8] f32, dp = sum>
    plait.strategy {mesh = #plait.mesh<>, zero = 1 : i32}
    plait.declare_state {name = "momentum", owner = "", role = #plait.state<optimizer>, type = !w}
    %dw = plait.reshard %terms : (!terms) -> !w
    plait.output %dw {name = "w", role = #plait.output<gradient>} : !w
    ```

    becomes

    ```mlir
    !range = !plait.tensor<[8] f32, dp = flat>
    plait.declare_state {name = "momentum", owner = "", role = #plait.state<optimizer>, type = !range}
    %dw = plait.reshard %terms : (!terms) -> !range
    plait.output %dw {name = "w", role = #plait.output<gradient>} : !range
    ```
  }];
}

def ExpandSumSquaresPass : Plait_Pass<"expand-sum-squares"> {
  let summary = "Spell out the gradient norm";
  let description = [{
    On `sharded` entries. Replaces `sum_squares` by one `multi_tensor` sum for each way in which its operands lie, so
    that what several members hold is counted once, and one all-reduce for each axis.

    ```mlir
    !dw = !plait.tensor<[8] f32, tp = split(0, 8 x 1)>
    !s = !plait.tensor<[] f32>
    %squares = plait.sum_squares %dw : (!dw) -> !s
    ```

    becomes

    ```mlir
    !terms = !plait.tensor<[] f32, tp = sum>
    %terms = plait.multi_tensor %dw {parts = 1 : i32, scalars = 0 : i32, sums} : (!dw) -> !terms {
    ^bb0(%element: !s):
      %square = plait.map mul %element, %element : (!s, !s) -> !s
      plait.yield %square : !s
    }
    %squares = plait.reshard %terms : (!terms) -> !s
    ```
  }];
}

def LocalizePass : Plait_Pass<"localize"> {
  let summary = "Make one device's program, with collectives and transfers";
  let description = [{
    From `sharded` to `local`. Gives every value the shape of one device's part of one micro-batch, and lowers `reshard`
    by cases. States get their `copies`, and placements say whether they are repeated.

    ```mlir
    !x = !plait.tensor<[4, 8] f32, tp = split(1, 8 x 1)>
    !terms = !plait.tensor<[4, 1] f32, tp = sum>
    !sums = !plait.tensor<[4, 1] f32>
    %terms = plait.reduce sum %x {dims = array<i32: 1>} : (!x) -> !terms
    %sums = plait.reshard %terms : (!terms) -> !sums
    ```

    becomes

    ```mlir
    !shard = !plait.tensor<[4, 4] f32>
    %x = plait.input {name = "x", shard = #plait.shard<[0 : 4][4*tp(2) : 4]>} : !shard
    %terms = plait.reduce sum %x {dims = array<i32: 1>} : (!shard) -> !sums
    %sums = plait.collective allreduce ["tp"] %terms : (!sums) -> !sums
    ```
  }];
}

def MergeAdaptersPass : Plait_Pass<"merge-adapters"> {
  let summary = "Let a linear layer add its result to that of its LoRA adapter";
  let description = [{
    On `local` entries. A thin matmul whose result is added to a much larger matmul's moves in front of that, so that
    `fuse` lets the larger one do the sum. Where sibling layers are one matmul, their adapters write side by side into
    its result, and are scaled together.

    ```mlir
    !x = !plait.tensor<[4, 16] f32>
    !w = !plait.tensor<[16, 16] f32>
    !low = !plait.tensor<[4, 2] f32>
    !up = !plait.tensor<[16, 2] f32>
    %base = plait.contract "bk", "nk" -> "bn" %x, %w : (!x, !w) -> !x
    %thin = plait.contract "bk", "nk" -> "bn" %low, %up : (!low, !up) -> !x
    %y = plait.map add %base, %thin : (!x, !x) -> !x
    ```

    becomes

    ```mlir
    %thin = plait.contract "bk", "nk" -> "bn" %low, %up : (!low, !up) -> !x
    %base = plait.contract "bk", "nk" -> "bn" %x, %w : (!x, !w) -> !x
    %y = plait.map add %base, %thin : (!x, !x) -> !x
    ```
  }];
}

def ChunkLossPass : Plait_Pass<"chunk-loss"> {
  let summary = "Make the logits, the loss and their gradients one chunk of rows at a time";
  let description = [{
    On `local` entries. Starts at a matmul whose result leads into a softmax and exceeds 2 GiB, or at any such matmul if
    the strategy has `loss_chunks`. If all that reads tensors of that size treats each row on its own or sums over all
    rows, those ops run for one chunk of the rows after another. If some are of the backward pass, all join it. No matmul
    is repeated.

    ```mlir
    !x = !plait.tensor<[4, 8] f32>
    !w = !plait.tensor<[32, 8] f32>
    !logits = !plait.tensor<[4, 32] f32>
    !top = !plait.tensor<[4, 1] f32>
    plait.strategy {loss_chunks = 2 : i32, mesh = #plait.mesh<>}
    %logits = plait.contract "bk", "nk" -> "bn" %x, %w : (!x, !w) -> !logits
    %top = plait.reduce max %logits {dims = array<i32: 1>} : (!logits) -> !top
    plait.output %top {name = "top"} : !top
    ```

    becomes

    ```mlir
    !rows = !plait.tensor<[2, 8] f32>
    !chunk = !plait.tensor<[2, 32] f32>
    !tops = !plait.tensor<[2, 1] f32>
    %rows:2 = plait.split %x {dim = 0 : i32} : (!x) -> (!rows, !rows)
    %first = plait.contract "bk", "nk" -> "bn" %rows#0, %w : (!rows, !w) -> !chunk
    %a = plait.reduce max %first {dims = array<i32: 1>} : (!chunk) -> !tops
    %second = plait.contract "bk", "nk" -> "bn" %rows#1, %w : (!rows, !w) -> !chunk
    %b = plait.reduce max %second {dims = array<i32: 1>} : (!chunk) -> !tops
    %top = plait.concat %a, %b {dim = 0 : i32} : (!tops, !tops) -> !top
    plait.output %top {name = "top"} : !top
    ```
  }];
}

def OverlapCollectivesPass : Plait_Pass<"overlap-collectives"> {
  let summary = "Put matmuls beside the collectives between tensor shards";
  let description = [{
    On `local` entries, for collectives of activations that are large enough, or for all if the strategy has `tp_chunks`.
    One that has enough arithmetic before its first use stays as it is. A gather of the backward pass gets an earlier
    weight's gradient moved behind it, if there is one that hides nothing yet. Such gradients are marked `in_order`, and
    stay on the compute stream. Any other collective runs in chunks of the rows, each with matmuls of its own. Under
    sequence parallelism the chunks are the segments of the sequence; those that gain nothing become one collective.

    ```mlir
    !x = !plait.tensor<[4, 8] f32>
    !w = !plait.tensor<[8, 8] f32>
    plait.strategy {mesh = #plait.mesh<>, tp_chunks = 2 : i32}
    %terms = plait.contract "bk", "nk" -> "bn" %x, %w : (!x, !w) -> !x
    %y = plait.collective allreduce ["tp"] %terms : (!x) -> !x
    plait.output %y {name = "y"} : !x
    ```

    becomes

    ```mlir
    !rows = !plait.tensor<[2, 8] f32>
    %rows:2 = plait.split %x {dim = 0 : i32} : (!x) -> (!rows, !rows)
    %first = plait.contract "bk", "nk" -> "bn" %rows#0, %w : (!rows, !w) -> !rows
    %a = plait.collective allreduce ["tp"] %first : (!rows) -> !rows
    %second = plait.contract "bk", "nk" -> "bn" %rows#1, %w : (!rows, !w) -> !rows
    %b = plait.collective allreduce ["tp"] %second : (!rows) -> !rows
    %c = plait.map copy %a : (!rows) -> !rows
    %d = plait.map copy %b : (!rows) -> !rows
    %y = plait.concat %c, %d {dim = 0 : i32} : (!rows, !rows) -> !x
    plait.output %y {name = "y"} : !x
    ```
  }];
}

def QuantizeMatmulsPass : Plait_Pass<"quantize-matmuls"> {
  let summary = "Round the operands of the marked matmuls to FP8";
  let description = [{
    On `local` entries. Each operand of a matmul that `select-fp8` has marked is rounded once: a gradient to f8e5m2, and
    anything else to f8e4m3. Each row's scale is the least power of two at which it fits. That is spelled out in
    elementwise ops, which `fuse` joins with those that make the row. A matmul that sums over rows, as those of the
    gradients do, reads a `scaled_transpose`. Extents are filled up with zeros to multiples of 16.

    ```mlir
    !x = !plait.tensor<[4, 32] bf16>
    !w = !plait.tensor<[32, 32] bf16>
    plait.strategy {mesh = #plait.mesh<>, precision = #plait.precision<bf16>, fp8}
    %y = plait.contract "bk", "nk" -> "bn" %x, %w {fp8} : (!x, !w) -> !x
    plait.output %y {name = "y"} : !x
    ```

    becomes

    ```mlir
    ... plait.reduce max ... -> !plait.tensor<[4, 1] f32> ... -> !plait.tensor<[4, 32] f8e4m3>
    ... plait.reduce max ... -> !plait.tensor<[32, 1] f32> ... -> !plait.tensor<[32, 32] f8e4m3>
    ... plait.scaled_matmul ... {fast_accumulation} ... -> !x
    plait.output ...
    ```
  }];
}

def FormFragmentsPass : Plait_Pass<"form-fragments"> {
  let summary = "Cut the program into straight lists of ops";
  let description = [{
    From `local` to `fragmented`. Values that need all micro-batches end one loop over them, and their users start the
    next. Here the square root waits for the sum of both micro-batches:

    ```mlir
    !x = !plait.tensor<[8] f32>
    #each = #plait.placement<"" repeated>
    plait.strategy {mesh = #plait.mesh<>, microbatches = 2 : i32}
    %x = plait.input {name = "x", placement = #each} : !x
    %sum = plait.accumulate %x {placement = #each} : (!x) -> !x
    %y = plait.map sqrt %sum : (!x) -> !x
    plait.output %y {name = "y"} : !x
    ```

    becomes

    ```mlir
    %x = plait.input {name = "x", placement = #each} : !x
    %total = plait.fragment "stage 0 forward" attributes {phases = [0 : i32], placement = #each} {
      %sum = plait.accumulate %x {placement = #each} : (!x) -> !x
      plait.yield {placement = #each} %sum : !x
    } : !x
    plait.fragment "stage 0 forward" attributes {loop = 1 : i32, phases = [0 : i32]} {
      %y = plait.map sqrt %total : (!x) -> !x
      plait.output %y {name = "y"} : !x
      plait.yield
    }
    ```
  }];
}

def BucketCollectivesPass : Plait_Pass<"bucket-collectives"> {
  let summary = "Send gradients and parameters in buckets, beside the arithmetic";
  let description = [{
    On `fragmented` entries. Merges collectives of gradients and parameters into buckets, and splits every collective
    into its start and its end. A bucket of gradients is done once the next has started. Any other collective is done
    before its first use, and parameters start one bucket ahead.

    ```mlir
    !dw = !plait.tensor<[8, 8] f32>
    !db = !plait.tensor<[8] f32>
    %w = plait.collective allreduce ["dp"] %dw {cargo = #plait.cargo<gradient>} : (!dw) -> !dw
    plait.output %w {name = "w"} : !dw
    %b = plait.collective allreduce ["dp"] %db {cargo = #plait.cargo<gradient>} : (!db) -> !db
    plait.output %b {name = "b"} : !db
    ```

    becomes

    ```mlir
    %token = plait.collective_start allreduce ["dp"] %dw, %db {cargo = #plait.cargo<gradient>} : !dw, !db
    %sums:2 = plait.collective_done %token : !dw, !db
    plait.output %sums#0 {name = "w"} : !dw
    plait.output %sums#1 {name = "b"} : !db
    ```
  }];
}

def SchedulePass : Plait_Pass<"schedule"> {
  let summary = "Order fragments and transfers over the micro-batches";
  let description = [{
    From `fragmented` to `scheduled`. Gives each entry its `actions`: the order that comes closest to the schedule's
    timetable while respecting all dependencies.

    ```mlir
    plait.strategy {mesh = #plait.mesh<>, microbatches = 2 : i32, schedule = "gpipe"}
    plait.fragment "forward" attributes {placement = #plait.placement<"" repeated>} { plait.yield }
    plait.fragment "backward" attributes {placement = #plait.placement<"" backward repeated>} { plait.yield }
    plait.fragment "update" attributes {loop = 1 : i32, placement = #plait.placement<"" update>} { plait.yield }
    ```

    becomes

    ```mlir
    plait.entry "main" scheduled attributes {actions = #plait.actions<0[0], 0[1], 1[0], 1[1], 2[0]>} {
      plait.fragment "forward" ...
      plait.fragment "backward" ...
      plait.fragment "update" ...
    }
    ```
  }];
}

def FusePass : Plait_Pass<"fuse"> {
  let summary = "Group elementwise work and reductions into kernels";
  let description = [{
    From `scheduled` to `fused`. Afterwards all elementwise work, reductions and lookups stand in `fused` kernels, or
    have become part of a matmul (`epilogue`, `add_onto`). Collectives start as soon as their operands are ready.

    ```mlir
    !x = !plait.tensor<[4, 8] f32>
    !row = !plait.tensor<[4, 1] f32>
    %grown = plait.map exp %x : (!x) -> !x
    %sum = plait.reduce sum %grown {dims = array<i32: 1>} : (!x) -> !row
    %y = plait.map div %grown, %sum : (!x, !row) -> !x
    plait.output %y {name = "y"} : !x
    ```

    becomes

    ```mlir
    %y = plait.fused "" %x {column_axis = 1 : i32, domain = !x} : (!x) -> !x {
    ^bb0(%element: !x):
      %grown = plait.map exp %element : (!x) -> !x
      %sum = plait.reduce sum %grown {dims = array<i32: 1>} : (!x) -> !row
      %share = plait.map div %grown, %sum : (!x, !row) -> !x
      plait.yield %share : !x
    }
    plait.output %y {name = "y"} : !x
    ```
  }];
}

#endif
