// The dialect, its type and its attributes.
#ifndef PLAIT_IR_BASE_TD
#define PLAIT_IR_BASE_TD

include "ir/interfaces.td"
include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Plait_Dialect : Dialect {
  let name = "plait";
  let cppNamespace = "::plait::ir";
  let summary = "A model, from one program over whole tensors down to each device's work";
  let description = [{
    An entry passes through these forms, which share most ops. Its `form` says which it has: each pass demands one, and
    the entry's verifier checks what it allows.

    1. `whole`: one device's program, as the front end builds it.
    2. `placed`: the module declares device groups, and each op has its stage and group.
    3. `sharded`: shapes are still those of whole tensors, each type has a sharding, and all traffic is `reshard`.
    4. `local`: shapes are those of one device's part of one micro-batch, in terms of its coordinates, and traffic is
       `collective`, `transfer`, `accumulate` and `collect`.
    5. `fragmented`: the ops stand in `fragment`s.
    6. `scheduled`: the entry's `actions` order its fragments and transfers.
    7. `fused`: elementwise work and reductions stand in `fused` kernels.
    8. `bufferized`, `streamed`, `allocated` and `synchronized`: the ops are those of the `plan` dialect.

    Every op in an entry has a `placement` attribute. IR that is written by hand may instead give the entry one, for all
    of its ops that have none.
  }];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
  let extraClassDeclaration = "void addTypesAndAttributes();";
}

class Plait_Enum<string name, list<string> cases, bit specialized = 1> : I32EnumAttr<name, name,
    !foreach(i, !range(cases), I32EnumAttrCase<cases[i], i, !tolower(cases[i])>)> {
  let genSpecializedAttr = specialized;
  let cppNamespace = "::plait::ir";
}

// An enum that stands in attribute dictionaries, where it should read as a word: `#plait.output<loss>`.
class Plait_WordAttr<string name, string mnemonic, list<string> cases>
    : EnumAttr<Plait_Dialect, Plait_Enum<name, cases, 0>, mnemonic> {
  let assemblyFormat = "`<` $value `>`";
}

// One of the table in include/plait/dtype.h, by its name.
def DTypeParameter : AttrOrTypeParameter<"::plait::DType", "dtype"> {
  let parser = "::plait::ir::parseDType($_parser)";
  let printer = "$_printer << ::plait::dtypeName($_self)";
}

def PrecisionAttr : Plait_WordAttr<"Precision", "precision", ["F32", "TF32", "BF16"]>;
def PhaseAttr : Plait_Enum<"Phase", ["Forward", "Backward", "Weight", "Update"]>;
def LinearSplitAttr : Plait_WordAttr<"LinearSplit", "split", ["Auto", "Column", "Row"]>;
def StateRoleAttr : Plait_WordAttr<"StateRole", "state", ["Parameter", "Buffer", "Optimizer", "Constant"]>;
def InitKindAttr : Plait_WordAttr<"InitKind", "init", ["Constant", "Normal", "Uniform", "Values", "Cosines", "Sines"]>;
def ControlKindAttr : Plait_WordAttr<"ControlKind", "control", ["Seed", "Step", "LearningRate", "TotalSteps",
    "WeightDecay", "Momentum", "LogBeta1", "LogBeta2", "Epsilon"]>;
def OutputRoleAttr : Plait_WordAttr<"OutputRole", "output",
    ["Value", "MetricWeight", "Loss", "GradNorm", "LearningRate", "Skipped", "Fault", "Gradient"]>;
def OptimizerKind : Plait_Enum<"OptimizerKind", ["SGD", "Adam", "AdamW", "Muon"], 0>;
def AdjustLr : Plait_Enum<"AdjustLr", ["Original", "Match_Rms_AdamW", "Spectral_Unclamped"], 0>;
def DecayAttr : Plait_WordAttr<"Decay", "decay", ["None", "Cosine", "Linear", "Sqrt"]>;
def ReductionAttr : Plait_Enum<"Reduction", ["Sum", "Max"]>;
def CollectiveKindAttr : Plait_Enum<"CollectiveKind", ["AllReduce", "AllGather", "ReduceScatter", "AllToAll", "Permute"]>;
def FormAttr : Plait_Enum<"Form", ["Whole", "Placed", "Sharded", "Local", "Fragmented", "Scheduled", "Fused",
    "Bufferized", "Streamed", "Allocated", "Synchronized"]>;
def CargoAttr : Plait_WordAttr<"Cargo", "cargo", ["Activation", "Gradient", "Parameter"]>;

// Copy changes only the storage type, and Exp to Random are opcodes of runtime/plan/program.h. The rest have
// gradients of their own, and `expand-composites` spells them out.
def FnAttr : Plait_Enum<"Fn", [
  "Copy", "Exp", "Expm1", "Log", "Log1p", "Sqrt", "Rsqrt", "Tanh", "Sigmoid", "Erf", "Sin", "Cos", "Div", "Neg", "Add",
  "Sub", "Mul", "Min", "Max", "Less", "Equal", "Select", "ToFloat", "ToInt", "Random",
  "Relu", "Silu", "Gelu", "GeluTanh", "Softplus"]>;

def Tensor : TypeDef<Plait_Dialect, "Tensor"> {
  let mnemonic = "tensor";
  let summary = "A tensor with symbolic extents";
  let description = [{
    A shape of extents, a dtype and, in a `sharded` entry, a sharding. The dtype says how the value is stored, if it is
    stored: arithmetic is f32 or i64, and ops may mix float dtypes.

    The sharding names each axis of the mesh on which the tensor is not replicated, and what a member of that axis
    holds:

    - `split(dim, count x unit, ...)`: its part of each segment of `dim`, in whole units. The segments add up to the
      dimension, and axes that split one dimension have the same segments. The members of a context axis take their
      parts of a `mirrored` segment from its end backwards.
    - `sum` or `max`: one term of the tensor.
    - `flat`: a range of the elements that the other axes leave it. Only on a data axis.

    ```mlir
    !activation = !plait.tensor<[rows("batch", 64), 768] bf16, dp = split(0, rows("batch", 64) x 1), tp = sum>
    !qkv_weight = !plait.tensor<[2304, 768] f32, tp = split(0, 12 x 64, 12 x 64, 12 x 64)>
    !sequence = !plait.tensor<[1, 4096, 768] bf16, cp = split(1, 2048 x 1, 2048 x 1 mirrored)>
    ```
  }];
  // The type owns its shape, since MLIR never destroys the elements of an array in its allocator.
  let parameters = (ins TypeParameter<"::plait::ir::Shape", "", "::llvm::ArrayRef<::plait::ir::Extent>">:$shape,
                        DTypeParameter:$dtype,
                        TypeParameter<"::plait::ir::Sharding", "", "const ::plait::ir::Sharding&">:$sharding);
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    int32_t rank() const { return static_cast<int32_t>(getShape().size()); }
    const Extent& dim(int32_t index) const { return getShape()[index]; }
    Extent elements() const { return product(getShape()); }
    bool isFloat() const { return ::plait::isFloat(getDtype()); }
    /// For a full batch, on the device with the largest part.
    int64_t bytesAtBounds() const;
    TensorType withShape(::llvm::ArrayRef<Extent> shape) const { return get(getContext(), shape, getDtype(), getSharding()); }
    TensorType withDtype(DType dtype) const { return get(getContext(), getShape(), dtype, getSharding()); }
    TensorType withSharding(const Sharding& sharding) const { return get(getContext(), getShape(), getDtype(), sharding); }
  }];
}

def Token : TypeDef<Plait_Dialect, "Token">, BuildableType<"$_builder.getType<::plait::ir::TokenType>()"> {
  let mnemonic = "token";
  let summary = "A collective that has started";
  let description = [{
    What `collective_start` gives to `collective_done`. Neither names its type.

    ```mlir
    !started = !plait.token
    ```
  }];
}

def ActionsAttr : AttrDef<Plait_Dialect, "Actions"> {
  let mnemonic = "actions";
  let summary = "An order in which running one fragment or transfer after another gives the right result";
  let description = [{
    Each action is `unit[micro-batch]`, where a unit is a position among the entry's fragments and transfers.

    ```mlir
    #two_microbatches_and_an_update = #plait.actions<0[0], 0[1], 1[0]>
    ```
  }];
  let parameters = (ins ArrayRefParameter<"::plait::ir::Action">:$actions);
  let hasCustomAssemblyFormat = 1;
}

def Schedulable : NativeOpTrait<"Schedulable"> { let cppNamespace = "::plait::ir"; }

def TensorTypeAttr : TypeAttrBase<"::plait::ir::TensorType", "tensor type">;

def ExtentAttr : AttrDef<Plait_Dialect, "Extent"> {
  let mnemonic = "extent";
  let summary = "A symbolic integer";
  let description = [{
    A polynomial in a call's sizes and a device's coordinates, with `div` (which rounds down), `min` and `max`.
    `size("seq", 512)` is from 1 to 512, and so is `rows("batch", 512)`, which counts samples. `dp(4)` is the
    coordinate, from 0 to 3, on the axis `dp`. `routed("moe", 32)` is 32, and counts rows in the order of the
    `sort_by_expert` of the layer `moe`. Extents count as equal if their canonical forms are.

    ```mlir
    #tokens = #plait.extent<rows("batch", 64) * size("seq", 512)>
    #own_rows = #plait.extent<div(rows("batch", 64) + 3 - dp(4), 4)>
    ```
  }];
  let parameters = (ins "::plait::ir::Extent":$value);
  let hasCustomAssemblyFormat = 1;
  let returnType = "::plait::ir::Extent";
  let convertFromStorage = "$_self.getValue()";
  let constBuilderCall = "::plait::ir::ExtentAttr::get($_builder.getContext(), $0)";
}

def MeshAttr : AttrDef<Plait_Dialect, "Mesh"> {
  let mnemonic = "mesh";
  let summary = "The named axes over which a group's devices lie, outermost first";
  let description = [{
    An axis has a name of its own, a role and at least one member. The role says what it shares out: the samples
    (`data`) or the parameters (`tensor`). There may be any number of either. Shardings and extents also know the axis
    `microbatch`, which comes before these. No axis may have that name, or that of a function of extents. A data
    axis that is marked `context` shares out the positions of each sequence, and samples only where there is none.
    The axes that are marked `expert` share out the experts inside a mixture of experts.

    ```mlir
    #eight_devices = #plait.mesh<dp = data 2, cp = data 2 context, tp = tensor 2>
    ```
  }];
  let parameters = (ins AttrParameter<"::std::vector<::plait::ir::MeshAxis>", "",
                                      "::llvm::ArrayRef<::plait::ir::MeshAxis>">:$axes);
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
}

def ShardAttr : AttrDef<Plait_Dialect, "Shard"> {
  let mnemonic = "shard";
  let summary = "The part of a whole tensor that a device holds";
  let description = [{
    For each dimension, the ranges `start : count` that the device stores one after another. With `flat` it holds only
    that range of those elements, in row-major order.

    ```mlir
    #half_of_the_rows = #plait.shard<[6*dp(2) : 6][0 : 8]>
    #half_of_the_elements = #plait.shard<[0 : 12][0 : 8] flat 48*dp(2) : 48>
    ```
  }];
  let parameters = (ins "::plait::ir::Shard":$value);
  let hasCustomAssemblyFormat = 1;
}

def CopyAttr : AttrDef<Plait_Dialect, "Copy"> {
  let mnemonic = "copy";
  let summary = "One place where a state is stored";
  let description = [{
    The group whose devices store the state, the dtype, and each device's shard.

    ```mlir
    #working = #plait.copy<0, bf16, <[0 : 16][8*tp(2) : 8]>>
    ```
  }];
  let parameters = (ins "int32_t":$group, DTypeParameter:$dtype, "ShardAttr":$shard);
  let assemblyFormat = "`<` $group `,` $dtype `,` $shard `>`";
}

def PlacementAttr : AttrDef<Plait_Dialect, "Placement"> {
  let mnemonic = "placement";
  let summary = "For whom, where and when an op runs";
  let description = [{
    `layer` is the path of the layer that the op serves. The phase is `forward`, `backward`, `weight` (for ops that
    serve only parameters' gradients) or `update`. A `stage` is a run of layers in one device `group`, which the module
    must declare. A `repeated` op runs for each micro-batch. The forward phase, stage 0 and group 0 are not written.

    ```mlir
    #first = #plait.placement<"embed">
    #later = #plait.placement<"h.7.up" backward stage 3 group 1 repeated>
    ```
  }];
  let parameters = (ins "::mlir::StringAttr":$layer, EnumParameter<PhaseAttr>:$phase, "int32_t":$stage, "int32_t":$group,
                        "bool":$repeated);
  let hasCustomAssemblyFormat = 1;
  let extraClassDeclaration = [{
    PlacementAttr withPhase(Phase phase) const { return get(getContext(), getLayer(), phase, getStage(), getGroup(), getRepeated()); }
    PlacementAttr withPlace(int32_t stage, int32_t group) const { return get(getContext(), getLayer(), getPhase(), stage, group, getRepeated()); }
    PlacementAttr withRepeated(bool repeated) const { return get(getContext(), getLayer(), getPhase(), getStage(), getGroup(), repeated); }
  }];
}

def OptimizerAttr : AttrDef<Plait_Dialect, "Optimizer"> {
  let mnemonic = "optimizer";
  let summary = "The update rule of one parameter group, and the settings with which it starts";
  let description = [{
    The names and meanings are PyTorch's. The update reads `lr`, `weight_decay`, `momentum`, the betas and `eps` through
    `control`s, so the host may change them. SGD without a `momentum` keeps no state.

    ```mlir
    #muon = #plait.optimizer<muon, lr = 0.02, momentum = 0.95, eps = 1.0e-7, ns_steps = 5, ns_coefficients = [3.4, -4.8, 2.0]>
    #plain = #plait.optimizer<sgd, lr = 0.1>
    #nesterov = #plait.optimizer<sgd, lr = 0.1, weight_decay = 1.0e-4, momentum = 0.9, nesterov = true>
    ```
  }];
  let parameters = (ins EnumParameter<OptimizerKind>:$kind,
      OptionalParameter<"::mlir::FloatAttr">:$lr, OptionalParameter<"::mlir::FloatAttr">:$weight_decay,
      OptionalParameter<"::mlir::FloatAttr">:$momentum, OptionalParameter<"::mlir::FloatAttr">:$dampening,
      OptionalParameter<"::mlir::FloatAttr">:$beta1, OptionalParameter<"::mlir::FloatAttr">:$beta2,
      OptionalParameter<"::mlir::FloatAttr">:$eps, DefaultValuedParameter<"bool", "false">:$nesterov,
      DefaultValuedParameter<"bool", "false">:$amsgrad, DefaultValuedParameter<"bool", "false">:$maximize,
      DefaultValuedParameter<"int64_t", "0">:$ns_steps, OptionalParameter<"::mlir::DenseF64ArrayAttr">:$ns_coefficients,
      DefaultValuedParameter<"::plait::ir::AdjustLr", "AdjustLr::Original">:$adjust_lr_fn);
  let assemblyFormat = [{
    `<` $kind (`,` struct($lr, $weight_decay, $momentum, $dampening, $beta1, $beta2, $eps, $nesterov, $amsgrad, $maximize,
                          $ns_steps, $ns_coefficients, $adjust_lr_fn)^)? `>`
  }];
}

def OptimizersAttr : TypedArrayAttrBase<OptimizerAttr, "an optimizer for each parameter group">;

class Plait_Op<string mnemonic, list<Trait> traits = []> : Op<Plait_Dialect, mnemonic, traits>;

class Plait_TensorOp<string mnemonic, list<Trait> traits = []> : Plait_Op<mnemonic, !listconcat([Pure], traits)> {
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

class Plait_SourceOp<string mnemonic, list<Trait> traits = []> : Plait_Op<mnemonic, !listconcat([Pure], traits)> {
  let results = (outs Tensor:$result);
  let assemblyFormat = "attr-dict `:` qualified(type($result))";
}

class Plait_Declaration<string mnemonic, list<Trait> traits = []> : Plait_Op<mnemonic, traits> {
  let assemblyFormat = "attr-dict";
}

#endif
