// The plan file's layout: each structure's fields in order, for reading and writing alike.
//
// Only append, and older plans stay readable: an enumerator to its enum, and a field to its structure, with a default
// that means what older plans did. Any other change needs a new `kFormatVersion`, and a reader for the old one. A new
// primitive op, operand or attribute changes nothing here, since calls hold them by name.
#pragma once

#include <cstdint>
#include <tuple>

#include "runtime/plan/plan.h"

namespace plait::plan {

constexpr uint32_t kFormatVersion = 2;

/// `Fields<T>::of(value)` ties the fields of a `T`, const or not.
template <class T>
struct Fields;

template <class T>
concept Structure = requires(T& value) { Fields<T>::of(value); };

/// The last enumerator of each enum.
template <class T>
constexpr T kLast = T::kMissingFromFieldsH;

// A structured binding must name every member, so a field that is missing here does not compile.
#define PLAIT_FIELDS(Type, ...)        \
  template <>                          \
  struct Fields<Type> {                \
    static auto of(auto& structure) {  \
      auto& [__VA_ARGS__] = structure; \
      return std::tie(__VA_ARGS__);    \
    }                                  \
  }
#define PLAIT_LAST(Type, Enumerator) \
  template <>                        \
  inline constexpr Type kLast<Type> = Type::Enumerator

PLAIT_LAST(ExtentNode::Kind, Max);
PLAIT_FIELDS(ExtentNode, kind, value, lhs, rhs, upperBound, multipleOf);

template <>
inline constexpr DType kLast<DType> = kDTypes.back().dtype;
PLAIT_LAST(Opcode, RowMax);
PLAIT_LAST(ValueKind, Int);
PLAIT_LAST(Store::Mode, RowTotal);
PLAIT_FIELDS(Node, opcode, kind, a, b, c, immediate);
PLAIT_FIELDS(Store, mode, node, operand, accumulate);
PLAIT_FIELDS(ProgramOperand, dtype, axes);
PLAIT_FIELDS(Program, rank, operands, nodes, stores, rowLimit);
PLAIT_LAST(CudaLaunch::Grid, MultiTensor);
PLAIT_FIELDS(CudaLaunch, grid, threads, sharedBytes, cluster, sharedCacheBytes, tile, unitsPerTeam, columnsPerBlock,
             recordBytes, columnSums, totals, fields, moving);
PLAIT_FIELDS(CudaKernel, source, launch);

PLAIT_LAST(Accumulate, Always);
PLAIT_LAST(Collective::Kind, Permute);
PLAIT_LAST(Collective::Reduction, Max);
PLAIT_LAST(Stream, Transfer);
PLAIT_FIELDS(Address, slot, base, offset, dtype);
PLAIT_FIELDS(View, address, strides);
PLAIT_FIELDS(KernelPart, shape, operands, parameters);
PLAIT_FIELDS(Kernel, program, parts, cudaKernel);
PLAIT_FIELDS(Operand, name, view, shape, writes, accumulate);
PLAIT_FIELDS(Attribute, name, value);
PLAIT_FIELDS(Call, op, operands, attributes);
PLAIT_FIELDS(Collective::Item, input, output, inputCount, outputCount, rows, columns, unit);
PLAIT_FIELDS(Collective, kind, reduction, axes, items, shift);
PLAIT_FIELDS(Instruction, operation, stream, after, lastMicrobatchOnly, label);

PLAIT_LAST(Precision, BF16);
PLAIT_LAST(Initializer::Kind, Sines);
PLAIT_LAST(State::Role, Constant);
PLAIT_LAST(Control::Kind, Epsilon);
PLAIT_LAST(Output::Role, Fault);
PLAIT_LAST(Action::Kind, Transfer);
PLAIT_FIELDS(Size, name, bound, batch);
PLAIT_LAST(AxisRole, Tensor);
PLAIT_FIELDS(MeshAxis, name, role, size);
PLAIT_FIELDS(Group, axes, devices, layers);
PLAIT_FIELDS(Slot, group, bytes, perMicrobatch);
PLAIT_FIELDS(DeviceClass, devices, stateBytes, addresses);
PLAIT_FIELDS(Range, start, count);
PLAIT_FIELDS(Shard, address, axes, flat);
PLAIT_FIELDS(Initializer, kind, scale, values, zeroRow);
PLAIT_FIELDS(Lora, alpha, dropout);
PLAIT_FIELDS(State, name, role, dtype, shape, initializer, copies, base, lora);
PLAIT_FIELDS(IndexLimit, limit, ignored, layer);
PLAIT_FIELDS(Input, name, dtype, shape, fill, limits, copies, shifted, checkedOnDevices);
PLAIT_FIELDS(Control, kind, address, parameterGroup);
PLAIT_FIELDS(OptimizerSettings, learningRate, weightDecay, momentum, beta1, beta2, epsilon);
PLAIT_FIELDS(Output, role, name, shape, shard);
PLAIT_FIELDS(Gradient, parameter, shard);
PLAIT_FIELDS(Requirement, lhs, rhs, message, unlessGiven);
PLAIT_FIELDS(Fragment, name, group, phases, instructions);
PLAIT_FIELDS(Transfer::Side, address, range);
PLAIT_FIELDS(Transfer, source, destination, pairedAxes, label);
PLAIT_FIELDS(Action, kind, index, microbatch);
PLAIT_FIELDS(ByteRange, start, bytes);
PLAIT_FIELDS(DeviceSchedule::Step, action, after);
PLAIT_FIELDS(DeviceSchedule, steps, inputs, outputs, arenaBytes);
PLAIT_FIELDS(FlopsTerm, flops, powers);
PLAIT_FIELDS(FixedSetting, name, value);
PLAIT_FIELDS(Entry, name, trains, learningRate, inputs, controls, outputs, requirements, fragments, transfers, actions,
             schedules, gradients, parameterGroups, modelFlops, fixedSettings);
PLAIT_FIELDS(Plan, name, strategy, precision, deviceCount, microbatches, modelInputs, sizes, extents, groups, classes,
             slots, states, programs, cudaKernels, entries, warnings, cluster, compiler, cudaPrelude, fp8,
             precisionByDefault);

// The enums that are sorted by kind invite an insertion, which would change the meaning of older plans.
static_assert(static_cast<int>(Opcode::RowMax) == 30 && static_cast<int>(ExtentNode::Kind::Max) == 7);

#undef PLAIT_FIELDS
#undef PLAIT_LAST

}  // namespace plait::plan
