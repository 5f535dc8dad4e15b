// All ops. Each op, type and structured attribute has a description: its meaning and constraints, and then an example
// in an `mlir` block, which tests/reference/ verifies. docs/reference/README.md says what an example may leave out, and
// how to refresh the pages that are generated from these files.
include "ir/attention_ops.td"
include "ir/expert_ops.td"
include "ir/kernel_ops.td"
include "ir/parallel_ops.td"
include "ir/program_ops.td"
include "ir/tensor_ops.td"
include "ir/window_ops.td"
