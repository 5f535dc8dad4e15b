// What a module declares, and how an entry meets the world.
#ifndef PLAIT_IR_PROGRAM_OPS_TD
#define PLAIT_IR_PROGRAM_OPS_TD

include "ir/base.td"

def StrategyOp : Plait_Declaration<"strategy"> {
  let summary = "The model's name and how it is to run; one per module";
  let description = [{
    Without `rule`s, `place` cuts `pipeline` × `virtual_stages` stages, each on a `mesh` of devices.
    `recompute` holds patterns, and `recompute_blocks` asks for the default: each repeated instance, or each stage.
    `recompute_cheap` asks for the elementwise work of all layers. `tp_chunks` and `loss_chunks` are 0 where the sizes
    decide. ZeRO shards over the `zero_axes`, by default all data axes. `summary` is one line for people.
    With `fp8`, the `precision` is bf16 and the large linear layers multiply in FP8.

    ```mlir
    plait.strategy {model = "gpt", mesh = #plait.mesh<dp = data 4, tp = tensor 2>, pipeline = 2 : i32,
                    microbatches = 8 : i32, zero = 1 : i32, precision = #plait.precision<bf16>}
    ```
  }];
  let arguments = (ins DefaultValuedStrAttr<StrAttr, "">:$model, DefaultValuedStrAttr<StrAttr, "">:$summary,
      DefaultValuedAttr<PrecisionAttr, "Precision::F32">:$precision,
      MeshAttr:$mesh,
      DefaultValuedAttr<I32Attr, "1">:$pipeline, DefaultValuedAttr<I32Attr, "1">:$virtual_stages,
      DefaultValuedAttr<I32Attr, "1">:$microbatches, DefaultValuedStrAttr<StrAttr, "1f1b">:$schedule,
      DefaultValuedAttr<I32Attr, "0">:$zero, UnitAttr:$sequence_parallel,
      DefaultValuedAttr<I64Attr, "25 << 20">:$bucket_bytes, OptionalAttr<StrArrayAttr>:$recompute,
      UnitAttr:$recompute_blocks, OptionalAttr<StrArrayAttr>:$zero_axes, UnitAttr:$recompute_cheap,
      DefaultValuedAttr<I32Attr, "0">:$tp_chunks, DefaultValuedAttr<I32Attr, "0">:$loss_chunks, UnitAttr:$fp8);
}

def RuleOp : Plait_Declaration<"rule"> {
  let summary = "Puts the layers that match on `devices`, listed in the row-major order of `mesh`";
  let description = [{
    `layers` holds patterns, and there is one device for each point of the mesh. The first rule that matches a layer
    wins, and a layer that none matches goes with the one before it. `split` says how linear layers are sharded.

    ```mlir
    plait.rule {layers = ["embed", "head"], devices = array<i32: 0, 2>, mesh = #plait.mesh<dp = data 1, tp = tensor 2>}
    ```
  }];
  let arguments = (ins StrArrayAttr:$layers, DenseI32ArrayAttr:$devices, MeshAttr:$mesh,
      DefaultValuedAttr<LinearSplitAttr, "LinearSplit::Auto">:$split);
  let hasVerifier = 1;
}

def GroupOp : Plait_Declaration<"group"> {
  let summary = "Devices that run the same instructions; placements count groups in the module's order";
  let description = [{
    `place` declares them. `devices` has one for each point of `mesh`, in row-major order. All groups have the same
    axes, whose sizes may differ.

    ```mlir
    plait.group {devices = array<i32: 0, 1, 2, 3>, mesh = #plait.mesh<dp = data 2, tp = tensor 2>}
    plait.group {devices = array<i32: 4, 5, 6>, mesh = #plait.mesh<dp = data 3, tp = tensor 1>}
    ```
  }];
  let arguments = (ins DenseI32ArrayAttr:$devices, MeshAttr:$mesh);
  let hasVerifier = 1;
}

def LayerOp : Plait_Declaration<"layer"> {
  let summary = "One layer that is an op and not a module call; all stand in the file's order, used or not";
  let description = [{
    `kind`, for readers, is the op in the model format. `instance` is the path of the outermost repeated instance around
    it. `scopes` has the paths of all calls and instances around it, outermost first. `place` fills in the rest.

    ```mlir
    plait.layer {path = "h.1.up", kind = "linear", instance = "h.1", scopes = ["h", "h.1"]}
    ```
  }];
  let arguments = (ins StrAttr:$path, DefaultValuedStrAttr<StrAttr, "">:$kind, OptionalAttr<StrAttr>:$instance,
      OptionalAttr<StrArrayAttr>:$scopes, DefaultValuedAttr<I32Attr, "0">:$stage, DefaultValuedAttr<I32Attr, "0">:$group,
      DefaultValuedAttr<LinearSplitAttr, "LinearSplit::Auto">:$split);
}

def DeclareSizeOp : Plait_Declaration<"declare_size"> {
  let summary = "A batch axis or variable size";
  let description = [{
    Each call gives it a value from 1 to `bound`. With `batch` it counts samples. Extents write these two as
    `rows("batch", 64)` and `size("seq", 512)`.

    ```mlir
    plait.declare_size {name = "batch", bound = 64, batch}
    plait.declare_size {name = "seq", bound = 512}
    ```
  }];
  let arguments = (ins StrAttr:$name, I64Attr:$bound, UnitAttr:$batch);
}

def DeclareInputOp : Plait_Declaration<"declare_input"> {
  let summary = "One of the model's inputs, with its default; all stand in the file's order";
  let description = [{
    `type` has its whole shape. A call may leave out an input that has a `fill`, which is then the value of each
    element.

    ```mlir
    plait.declare_input {name = "mask", type = !plait.tensor<[rows("batch", 64), 16] f32>, fill = 1.0}
    ```
  }];
  let arguments = (ins StrAttr:$name, TensorTypeAttr:$type, OptionalAttr<F64Attr>:$fill);
}

def DeclareStateOp : Plait_Declaration<"declare_state"> {
  let summary = "A tensor that lasts from call to call: a parameter, a buffer, an optimizer's state or a constant";
  let description = [{
    It lives in the group of the layer `owner`; a constant has a copy in each group that reads it. `type` has its whole
    shape, the dtype in which it is stored and, once sharded, the sharding of the master copy. `init`, with `scale` or
    `values`, gives its first value. `working` is the type of a second copy, which the model reads and the optimizer
    refreshes. `localize` lists all `copies`, the master first.

    ```mlir
    plait.declare_state {name = "up.weight", owner = "up", type = !plait.tensor<[32, 8] f32>,
                         init = #plait.init<normal>, scale = 0.02}
    ```
  }];
  let arguments = (ins StrAttr:$name, StrAttr:$owner, TensorTypeAttr:$type,
      DefaultValuedAttr<StateRoleAttr, "StateRole::Parameter">:$role,
      DefaultValuedAttr<InitKindAttr, "InitKind::Constant">:$init, OptionalAttr<F64Attr>:$scale,
      OptionalAttr<DenseF64ArrayAttr>:$values, OptionalAttr<I64Attr>:$zero_row, OptionalAttr<TensorTypeAttr>:$working,
      OptionalAttr<TypedArrayAttrBase<CopyAttr, "copies">>:$copies);
}

def EntryOp : Plait_Op<"entry", [IsolatedFromAbove, NoTerminator, SingleBlock]> {
  let summary = "Something that one can run";
  let description = [{
    `inputs` names the inputs that it needs, if only for their shape, in the model's order. It trains if it has a
    `learning_rate`. `schedule` adds `actions`. `outputs` names its results in the model's order. `apply-optimizer`
    leaves the `optimizers` of its `minimize` here, and the `settings` that it has compiled in, as text for people.

    ```mlir
    !x = !plait.tensor<[rows("batch", 64), 8] f32>
    plait.entry "predict" whole attributes {inputs = ["x"], outputs = ["y"], placement = #plait.placement<"act">} {
      %x = plait.input {name = "x"} : !x
      %y = plait.map tanh %x : (!x) -> !x
      plait.output %y {name = "y"} : !x
    }
    ```
  }];
  let arguments = (ins StrAttr:$name, FormAttr:$form, OptionalAttr<StrArrayAttr>:$inputs, OptionalAttr<F64Attr>:$learning_rate,
      OptionalAttr<ActionsAttr>:$actions, OptionalAttr<StrArrayAttr>:$outputs, OptionalAttr<OptimizersAttr>:$optimizers,
      OptionalAttr<DictionaryAttr>:$settings);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$name $form attr-dict-with-keyword $region";
  let hasRegionVerifier = 1;
  let hasVerifier = 1;
}

def InputOp : Plait_SourceOp<"input"> {
  let summary = "Reads an input. In local form the host writes its `shard`, for each micro-batch if the placement is repeated";
  let description = [{
    `name` is that of a `declare_input`. In this `local` entry, each of two replicas gets four of the eight rows:

    ```mlir
    %x = plait.input {name = "x", shard = #plait.shard<[4*dp(2) : 4][0 : 16]>} : !plait.tensor<[4, 16] f32>
    ```
  }];
  let arguments = (ins StrAttr:$name, OptionalAttr<ShardAttr>:$shard);
}

def StateOp : Plait_SourceOp<"state"> {
  let summary = "Reads a state as it was when the call began; in local form, that of its `copies` which `copy` counts";
  let description = [{
    `name` is that of a `declare_state`.
    Its dtype is f32 or i64 until `lower-precision` gives it the one in which the state is stored.

    ```mlir
    %weight = plait.state {name = "up.weight"} : !plait.tensor<[32, 8] f32>
    ```
  }];
  let arguments = (ins StrAttr:$name, DefaultValuedAttr<I32Attr, "0">:$copy);
}

def ControlOp : Plait_SourceOp<"control"> {
  let summary = "A scalar that the host writes before each call";
  let description = [{
    The seed of random numbers, the number of the step, the number of steps of the whole run, or a setting of the
    optimizer's `parameter_group`. A beta comes as its logarithm, which f32 holds more precisely.

    ```mlir
    %rate = plait.control {kind = #plait.control<learningrate>} : !plait.tensor<[] f32>
    ```
  }];
  let arguments = (ins ControlKindAttr:$kind, DefaultValuedAttr<I32Attr, "0">:$parameter_group);
}

def AssignOp : Plait_Op<"assign"> {
  let summary = "Gives a state, or one copy of it, the value that the next call will read";
  let description = [{
    `name` is that of a `declare_state`, and `copy` counts its `copies`. Every `state` of this call still gives the old
    value.

    ```mlir
    !mean = !plait.tensor<[8] f32>
    plait.assign %mean {name = "norm.running_mean"} : !mean
    ```
  }];
  let arguments = (ins Tensor:$value, StrAttr:$name, DefaultValuedAttr<I32Attr, "0">:$copy);
  let assemblyFormat = "$value attr-dict `:` qualified(type($value))";
}

def OutputOp : Plait_Op<"output"> {
  let summary = "Hands a value to the host";
  let description = [{
    `role` says what it is to a training step, such as its loss.
    In local form it has the `whole` type and the `shard`. A `Gradient` is named after its parameter; it is not copied
    to the host, but stays where it is until the next call.

    ```mlir
    !mean = !plait.tensor<[] f32>
    plait.output %mean {name = "loss", role = #plait.output<loss>} : !mean
    ```
  }];
  let arguments = (ins Tensor:$value, StrAttr:$name, DefaultValuedAttr<OutputRoleAttr, "OutputRole::Value">:$role,
      OptionalAttr<TensorTypeAttr>:$whole, OptionalAttr<ShardAttr>:$shard);
  let assemblyFormat = "$value attr-dict `:` qualified(type($value))";
}

def RequireOp : Plait_Declaration<"require"> {
  let summary = "A call is refused with `message` unless its sizes make the two extents equal";
  let description = [{
    It stands in an entry, for what cannot be proved before the sizes are known. A call that brings the input
    `unless_given` is exempt.

    ```mlir
    plait.require {lhs = #plait.extent<size("seq", 16)>, rhs = #plait.extent<2*div(size("seq", 16), 2)>,
                   message = "seq must be even"}
    ```
  }];
  let arguments = (ins ExtentAttr:$lhs, ExtentAttr:$rhs, StrAttr:$message, OptionalAttr<StrAttr>:$unless_given);
}

def LimitOp : Plait_Declaration<"limit"> {
  let summary = "A call is refused unless each element of `input` is from 0 to `limit` - 1, or `ignored`";
  let description = [{
    It stands in an entry, and names an input of integers, such as token ids or class labels.

    ```mlir
    plait.limit {input = "labels", limit = 10, ignored = -100}
    ```
  }];
  let arguments = (ins StrAttr:$input, I64Attr:$limit, OptionalAttr<I64Attr>:$ignored);
}

def MinimizeOp : Plait_Declaration<"minimize"> {
  let summary = "Trains `parameters`, as far as the entry's `Loss` output depends on them";
  let description = [{
    `groups` gives each of them a position in `optimizers`, by default 0. Those in `undecayed` have no weight decay.
    All rates rise for `warmup` steps, and then `decay` to their `final_fraction` until `steps`, by default the end of
    the run. If they are `stable`, they hold until the last `decay_steps`, by default a tenth of all. Entries with the
    same `shared_with` keep one optimizer state, under that entry's name. `differentiate` reads it, and
    `apply-optimizer` replaces it.

    ```mlir
    plait.minimize {parameters = ["up.weight", "up.bias"], groups = array<i32: 0, 1>, clip_norm = 1.0,
                    optimizers = [#plait.optimizer<sgd, lr = 0.1, momentum = 0.9>, #plait.optimizer<sgd, lr = 0.2>]}
    ```
  }];
  let arguments = (ins StrArrayAttr:$parameters, OptimizersAttr:$optimizers, OptionalAttr<DenseI32ArrayAttr>:$groups,
      OptionalAttr<StrArrayAttr>:$undecayed, OptionalAttr<F64Attr>:$clip_norm,
      DefaultValuedAttr<DecayAttr, "Decay::None">:$decay, DefaultValuedAttr<I64Attr, "0">:$warmup,
      OptionalAttr<I64Attr>:$steps, OptionalAttr<F64Attr>:$final_fraction, OptionalAttr<StrAttr>:$shared_with,
      UnitAttr:$stable, OptionalAttr<I64Attr>:$decay_steps);
  let builders = [OpBuilder<(ins "::mlir::ArrayAttr":$parameters, "::mlir::ArrayAttr":$optimizers), [{
    $_state.getOrAddProperties<Properties>().parameters = parameters;
    $_state.getOrAddProperties<Properties>().optimizers = optimizers;
  }]>];
  let hasVerifier = 1;
}

def YieldOp : Plait_Op<"yield", [Pure, Terminator]> {
  let summary = "Ends a region with its results";
  let description = [{
    The last op of a `fragment`, a `fused` kernel or a `multi_tensor`. In a `fragmented` entry its operands have the
    types of the fragment's results.

    ```mlir
    !x = !plait.tensor<[4, 8] f32>
    %y = plait.fragment "stage 0 forward" {
      plait.yield %x : !x
    } : !x
    ```
  }];
  let arguments = (ins Variadic<Tensor>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` qualified(type($values)))?";
}

#endif
