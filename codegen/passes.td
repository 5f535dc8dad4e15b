// The passes that follow those of passes/passes.td. codegen/ir/plan_dialect.td describes their ops.
#ifndef PLAIT_CODEGEN_PASSES_TD
#define PLAIT_CODEGEN_PASSES_TD

include "mlir/Pass/PassBase.td"

def BufferizePass : Pass<"bufferize", "::mlir::ModuleOp"> {
  let summary = "Choose instructions, and the buffers that they read and write";
  let description = [{
    From `fused` to `bufferized`. Each value becomes a view of a buffer, so reshapes, transposes and slices vanish.
    Results are written where they are wanted, or over an operand that nothing reads later. What an instruction cannot
    take as it lies is copied.

    ```mlir
    !x = !plait.tensor<[8, 4] f32>
    !t = !plait.tensor<[4, 8] f32>
    !y = !plait.tensor<[4, 4] f32>
    %t = plait.transpose %x {permutation = array<i32: 1, 0>} : (!x) -> !t
    %y = plait.contract "ak", "kn" -> "an" %t, %x : (!t, !x) -> !y
    plait.output %y {name = "y"} : !y
    ```

    becomes

    ```mlir
    %in = plan.buffer input 128 bytes group 0
    plan.bind_input "x" %in <write f32 [8, 4]> ...
    %out = plan.buffer output 64 bytes group 0
    plan.bind_output <value> "y" %out <read f32 [4, 4]> ...
    %0 = plan.launch "matmul" #plan.call<"matmul" {}> (
      %in <read "a" f32 [1, 4, 8] strides [..., 1, 4]>,
      %in <read "b" f32 [1, 8, 4] strides [..., 4, 1]>,
      %out <write "c" f32 [1, 4, 4] strides [..., 4, 1]>)
    ```
  }];
  let dependentDialects = ["::plait::codegen::PlanDialect"];
}

def AssignStreamsPass : Pass<"assign-streams", "::mlir::ModuleOp"> {
  let summary = "Let collectives, and work that is needed late, run beside the rest";
  let description = [{
    From `bufferized` to `streamed`. A collective, or a launch that `can_wait`, leaves the compute stream if there is
    work before its results are needed. Its `done` moves, either way, behind the launches that are expected to run
    beside it.

    ```mlir
    #exp = #plan.program<rank 1 operands [f32 1, f32 1] nodes [float load 0, float exp(0)] stores [element 1 to 1]>
    %x = plan.buffer input 32 bytes group 0
    %a = plan.buffer scratch 32 bytes group 0
    %b = plan.buffer scratch 32 bytes group 0
    %0 = plan.launch "sum" #plan.collective<allreduce ["dp"] sum> (%a <read f32 [8]>, %a <write f32 [8]>)
    plan.done %0
    %1 = plan.launch "other" #plan.kernel<#exp> (%x <read f32 [8] strides [1]>, %b <write f32 [8] strides [1]>)
    ```

    becomes

    ```mlir
    ...
    %0 = plan.launch "sum" on replica ...
    %1 = plan.launch "other" on compute ...
    plan.done %0
    ```
  }];
}

def PairEpiloguesPass : Pass<"pair-epilogues", "::mlir::ModuleOp"> {
  let summary = "Mark the matmuls that can run the next kernel on their tiles";
  let description = [{
    On a `streamed` entry. If the kernel after a bf16 matmul visits its product point by point, or its two halves side
    by side, the matmul gets `epilogue`, and `temporary` if nothing else needs the product. Thin matmuls that write
    what the next one adds to get `addend`. `allocate` then keeps the buffers of them all apart, so that a back end may run them as one launch.

    ```mlir
    #exp = #plan.program<rank 1 operands [bf16 1, bf16 1] nodes [float load 0, float exp(0)] stores [element 1 to 1]>
    %x = plan.buffer input 128 bytes group 0
    %y = plan.buffer scratch 128 bytes group 0
    %0 = plan.launch "" on compute #plan.call<"matmul" {}> (%x <read "a" bf16 [1, 8, 8] strides [64, 8, 1]>,
        %x <read "b" bf16 [1, 8, 8] strides [64, 1, 8]>, %y <write "c" bf16 [1, 8, 8] strides [64, 8, 1]>)
    %1 = plan.launch "" on compute #plan.kernel<#exp> (%y <read bf16 [64] strides [1]>, %y <write bf16 [64] strides [1]>)
    ```

    becomes

    ```mlir
    ...
    %0 = plan.launch "" on compute #plan.call<"matmul" {epilogue = 1 : i64, temporary = 1 : i64}> ...
    ```
  }];
}

def AllocatePass : Pass<"allocate", "::mlir::ModuleOp"> {
  let summary = "Give each buffer its place in each device's arena";
  let description = [{
    From `streamed` to `allocated`. Buffers that the same fragments and transfers use form a `slot`, in which those that
    do not live at the same time share bytes. Each class of devices then places the slots' instances along its own
    schedule, in an `arena`.

    ```mlir
    #exp = #plan.program<rank 1 operands [f32 1, f32 1] nodes [float load 0, float exp(0)] stores [element 1 to 1]>
    %a = plan.buffer scratch 32 bytes group 0
    %b = plan.buffer scratch 32 bytes group 0
    %c = plan.buffer scratch 32 bytes group 0
    %0 = plan.launch "" on compute #plan.kernel<#exp> (%a <read f32 [8] strides [1]>, %b <write f32 [8] strides [1]>)
    %1 = plan.launch "" on compute #plan.kernel<#exp> (%b <read f32 [8] strides [1]>, %c <write f32 [8] strides [1]>)
    ```

    becomes

    ```mlir
    ...
    %states = plan.slot state 0 bytes group 0
    %slot = plan.slot scratch 512 bytes group 0
    %a = plan.buffer scratch 32 bytes group 0 in %slot at 256
    %b = plan.buffer scratch 32 bytes group 0 in %slot at 0
    %c = plan.buffer scratch 32 bytes group 0 in %slot at 256
    ...
    plan.arena devices [0, 1, 2, 3] inputs 0 outputs 0 scratch 0 end 512 (%states at [0], %slot at [0])
    ```
  }];
}

def InsertWaitsPass : Pass<"insert-waits", "::mlir::ModuleOp"> {
  let summary = "Order the streams wherever they use the same bytes";
  let description = [{
    From `allocated` to `synchronized`. A launch waits for the latest one on each other stream that used its bytes, if
    either writes, unless an earlier wait implies that. An arena's `waits` order fragments and transfers likewise.

    ```mlir
    #exp = #plan.program<rank 1 operands [f32 1, f32 1] nodes [float load 0, float exp(0)] stores [element 1 to 1]>
    %slot = plan.slot scratch 512 bytes group 0
    %a = plan.buffer scratch 32 bytes group 0 in %slot at 0
    %b = plan.buffer scratch 32 bytes group 0 in %slot at 256
    %0 = plan.launch "sum" on replica #plan.collective<allreduce ["dp"] sum> (%a <read f32 [8]>, %a <write f32 [8]>)
    plan.done %0
    %1 = plan.launch "user" on compute #plan.kernel<#exp> (%a <read f32 [8] strides [1]>, %b <write f32 [8] strides [1]>)
    ```

    becomes

    ```mlir
    ...
    %0 = plan.launch "sum" on replica ...
    %1 = plan.launch "user" on compute after(%0) ...
    ```
  }];
}

#endif
