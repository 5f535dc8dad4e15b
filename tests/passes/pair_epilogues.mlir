// RUN: plait-opt --pair-epilogues %s | FileCheck %s
#once = #plait.actions<0[0]>
#matmul = #plan.call<"matmul" {}>
#exp = #plan.program<rank 2 operands [bf16 3, bf16 3] nodes [float load 0, float exp(0)] stores [element 1 to 1]>
#gate = #plan.program<rank 2 operands [bf16 3, bf16 3, bf16 3] nodes [float load 0, float load 1, float mul(0, 1)]
                      stores [element 2 to 2]>
plait.strategy {mesh = #plait.mesh<dp = data 1>}
plait.group {devices = array<i32: 0>, mesh = #plait.mesh<dp = data 1>}

// CHECK: "halves" on compute #plan.call<"matmul" {epilogue = 1 : i64}>
// CHECK: "only reader" on compute #plan.call<"matmul" {epilogue = 1 : i64, temporary = 1 : i64}>
// CHECK: "transposed" on compute #plan.call<"matmul" {}>
// CHECK: "operand overwritten" on compute #plan.call<"matmul" {}>
plait.entry "pairs" streamed attributes {actions = #once} {
  %x = plan.buffer scratch 512 bytes group 0
  %y = plan.buffer scratch 512 bytes group 0
  %z = plan.buffer scratch 512 bytes group 0
  %t = plan.buffer scratch 512 bytes group 0
  plan.fragment "" group 0 attributes {phases = []} {
    %0 = plan.launch "halves" on compute #matmul (%x <read "a" bf16 [1, 16, 16] strides [256, 16, 1]>,
        %x <read "b" bf16 [1, 16, 16] strides [256, 1, 16]>, %y <write "c" bf16 [1, 16, 16] strides [256, 16, 1]>)
    %1 = plan.launch "" on compute #plan.kernel<#gate> (%y <read bf16 [16, 8] strides [16, 1]>,
        %y <read bf16 [16, 8] strides [16, 1] offset 8>, %z <write bf16 [16, 8] strides [8, 1]>)

    %2 = plan.launch "only reader" on compute #matmul (%x <read "a" bf16 [1, 16, 16] strides [256, 16, 1]>,
        %y <read "b" bf16 [1, 16, 16] strides [256, 1, 16]>, %t <write "c" bf16 [1, 16, 16] strides [256, 16, 1]>)
    %3 = plan.launch "" on compute #plan.kernel<#exp> (%t <read bf16 [16, 16] strides [16, 1]>,
        %z <write bf16 [16, 16] strides [16, 1]>)

    %4 = plan.launch "transposed" on compute #matmul (%x <read "a" bf16 [1, 16, 16] strides [256, 16, 1]>,
        %x <read "b" bf16 [1, 16, 16] strides [256, 1, 16]>, %y <write "c" bf16 [1, 16, 16] strides [256, 16, 1]>)
    %5 = plan.launch "" on compute #plan.kernel<#exp> (%y <read bf16 [16, 16] strides [1, 16]>,
        %z <write bf16 [16, 16] strides [16, 1]>)

    %6 = plan.launch "operand overwritten" on compute #matmul (%x <read "a" bf16 [1, 16, 16] strides [256, 16, 1]>,
        %x <read "b" bf16 [1, 16, 16] strides [256, 1, 16]>, %y <write "c" bf16 [1, 16, 16] strides [256, 16, 1]>)
    %7 = plan.launch "" on compute #plan.kernel<#exp> (%y <read bf16 [16, 16] strides [16, 1]>,
        %x <write bf16 [16, 16] strides [16, 1]>)
  }
}
