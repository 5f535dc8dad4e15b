// Checks each operation against what runtime/plan/instruction.h says of it.
#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "runtime/plan/access.h"
#include "runtime/plan/references.h"
#include "runtime/plan/verify/checks.h"
#include "support/text.h"

namespace plait::plan::checks {
namespace {

void checkMultiTensor(const Program& program, const Kernel& op) {
  for (const Store& store : program.stores) {
    require(store.mode == Store::Mode::Element || store.mode == Store::Mode::TotalSum,
            "it has several parts, and rows");
  }
  for (const KernelPart& part : op.parts) {
    require(part.parameters.empty(), "it has several parts, and parameters");
    for (size_t index = 0; const View& view : part.operands) {
      const View& first = op.parts[0].operands[index++];
      require(view.strides[0] == Extent::One || (view.strides[0] == Extent::Zero && view == first),
              "an operand is neither dense nor the same in all parts");
    }
  }
}

void checkLaunch(const CudaLaunch& launch, const Kernel& op) {
  const KernelPart& part = op.parts[0];
  const bool multiTensors = launch.grid == CudaLaunch::Grid::MultiTensor;
  require(launch.tile.size() == part.shape.size() && multiTensors == (op.parts.size() > 1),
          "its CUDA kernel is for another shape");
  require(std::min({launch.threads, launch.cluster, launch.unitsPerTeam, multiTensors ? launch.tile[0] : 1}) >= 1 &&
              std::min({launch.sharedBytes, launch.sharedCacheBytes, launch.columnsPerBlock, launch.recordBytes,
                        launch.columnSums, launch.totals, std::ranges::min(launch.tile)}) >= 0,
          "its CUDA kernel has an impossible launch");
  const size_t extents = part.shape.size() * (1 + part.operands.size()) + part.parameters.size();
  for (const int64_t field : launch.fields) {
    require(field >= 0 && std::cmp_less(field, extents), "its CUDA kernel takes an extent that it lacks");
  }
  for (const int64_t operand : launch.moving) {
    require(inRange(operand, part.operands), "its CUDA kernel takes an operand that it lacks");
  }
}

void check(const Plan& plan, const Kernel& op) {
  require(inRange(op.program, plan.programs), "it names no program");
  require(op.cudaKernel == -1 || inRange(op.cudaKernel, plan.cudaKernels), "it names no CUDA kernel");
  const Program& program = plan.programs[op.program];
  require(!op.parts.empty() && (op.parts.size() == 1 || program.rank == 1), "it has no part, or several of rank > 1");
  for (const KernelPart& part : op.parts) {
    require(std::ssize(part.shape) == program.rank, "its shape has another rank than its program");
    require(part.operands.size() == program.operands.size(), "its operands are not those of its program");
    for (size_t index = 0; const View& view : part.operands) {
      const ProgramOperand& operand = program.operands[index++];
      require(view.address.dtype == operand.dtype, "an operand has another dtype than its program expects");
      require(view.strides.size() == part.shape.size(), "an operand has not one stride for each axis");
      for (int32_t axis = 0; axis < program.rank; ++axis) {
        require((operand.axes >> axis & 1) != 0 || view.strides[axis] == Extent::Zero,
                "an operand has a stride along an axis where its program expects none");
      }
    }
    require(program.rowLimit == -1 || !part.parameters.empty(), "it lacks a parameter");
    for (const Node& node : program.nodes) {
      require(node.opcode != Opcode::Parameter || inRange(node.immediate, part.parameters), "it lacks a parameter");
    }
  }
  if (op.parts.size() > 1) checkMultiTensor(program, op);
  if (op.cudaKernel >= 0) checkLaunch(plan.cudaKernels[op.cudaKernel].launch, op);
}

void check(const Plan& /*plan*/, const Call& op) { call(op); }

void check(const Plan& plan, const Collective& op) {
  require(!op.axes.empty(), "it spans no axis");
  axes(plan, op.axes);
  for (const Collective::Item& item : op.items) {
    require(item.input.dtype == item.output.dtype, "its dtypes do not go together");
    require(!isFloat8(item.input.dtype), "a collective cannot take FP8");
    require(
        op.kind != Collective::Kind::AllReduce || (item.input == item.output && item.inputCount == item.outputCount),
        "an all-reduce is not in place");
    require(!op.reduces() || op.reduction != Collective::Reduction::Sum || item.input.dtype != DType::Bool,
            "a collective cannot sum bool; it can take the maximum");
  }
}

/// Blocks arrive while others have yet to leave.
void checkApart(const Collective& op, const ExtentValues& values) {
  for (const Collective::Item& from : op.items) {
    for (const Collective::Item& to : op.items) {
      require(from.input.slot != to.output.slot ||
                  !mayOverlap(footprintOf({.address = from.input, .run = {from.inputCount}}, values),
                              footprintOf({.address = to.output, .run = {to.outputCount}}, values)),
              "it receives into what it sends");
    }
  }
}

}  // namespace

std::string instructionText(const Fragment& fragment, int64_t index) {
  return fmt::format("instruction {} ({})", index, quote(fragment.instructions[index].label));
}

void instructions(const Plan& plan, const Fragment& fragment) {
  require(inRange(fragment.group, plan.groups), "it names no group");
  for (const Address* address : referencesOf(fragment).addresses) {
    require(plan.slots[address->slot].group == fragment.group, "it uses a slot of another group");
  }
  for (int32_t index = 0; const Instruction& instruction : fragment.instructions) {
    within([&] { return instructionText(fragment, index); },
           [&] {
             std::visit([&](const auto& op) { check(plan, op); }, instruction.operation);
             require(instruction.stream != Stream::Transfer, "it is on the transfer stream");
             for (const int32_t earlier : instruction.after) {
               require(earlier >= 0 && earlier < index, "it waits for what is not before it, and would deadlock");
             }
           });
    ++index;
  }
}

void extents(const Operation& operation, const ExtentValues& values) {
  if (const auto* op = std::get_if<Call>(&operation)) callSizes(*op, values);
  if (const auto* op = std::get_if<Collective>(&operation); op && op->isPointToPoint()) checkApart(*op, values);
}

void axes(const Plan& plan, std::span<const Axis> axes) {
  for (Axis previous = -1; const Axis axis : axes) {
    require(axis > previous && inRange(axis, plan.groups[0].axes), "its axes are not rising axes of the mesh");
    previous = axis;
  }
}

}  // namespace plait::plan::checks
