// Scatters a call's arguments and controls into a lane's host memory.
#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "runtime/exec/arguments.h"
#include "runtime/exec/convert.h"
#include "runtime/exec/staging.h"
#include "runtime/plan/parameter_groups.h"
#include "support/text.h"

namespace plait::exec {
namespace {

[[noreturn]] void refuseIndex(const plan::Input& input, const std::string& place, int64_t value,
                              const plan::IndexLimit& limit) {
  throw InputError(fmt::format("input {} holds {} {}, but layer {} expects 0 to {}{}", quote(input.name), value, place,
                               quote(limit.layer), limit.limit - 1,
                               limit.ignored ? fmt::format(", or {} to ignore", *limit.ignored) : ""));
}

/// "in row 12", or "in row 12 at [3]".
std::string placeOf(int64_t element, const Shape& shape) {
  if (shape.empty()) return "as its value";
  Shape inner(shape.size() - 1);
  for (size_t axis = shape.size() - 1; axis > 0; --axis) {
    inner[axis - 1] = element % shape[axis];
    element /= shape[axis];
  }
  return fmt::format("in row {}{}", element, inner.empty() ? "" : " at " + shapeText(inner));
}

void checkIndices(const plan::Input& input, const TensorView& tensor, int64_t first, int64_t count) {
  for (const plan::IndexLimit& limit : input.limits) {
    for (int64_t element = first; element < first + count; ++element) {
      int64_t value = 0;
      std::memcpy(&value, static_cast<const std::byte*>(tensor.data) + element * sizeof value, sizeof value);
      if (!limit.allows(value)) refuseIndex(input, placeOf(element, tensor.shape), value, limit);
    }
  }
}

void scatter(Backend& backend, Copier& copier, int lane, const plan::Input& input, const StagedTensor& staged,
             const TensorView& tensor, std::span<const int64_t> rows) {
  const auto* data = static_cast<const std::byte*>(tensor.data);
  const int64_t rowSize = rows.empty() ? 0 : tensor.size() / tensor.shape[0];
  std::vector<Copier::Copy> later;
  for (const StagedPart& part : staged.parts) {
    std::byte* to = backend.inputs(part.device, lane).data() + part.offset;
    for (const plan::Run& run : part.runs) {
      for (int64_t done = 0; done < run.count;) {
        int64_t first = run.whole + done;
        int64_t count = run.count - done;
        if (!rows.empty()) {
          const int64_t column = first % rowSize;
          count = std::min(count, rowSize - column);
          first = rows[first / rowSize] * rowSize + column;
        }
        checkIndices(input, tensor, first, count);
        Copier::begin({data + first * byteWidth(input.dtype), input.dtype,
                       to + (run.local + done) * byteWidth(part.dtype), part.dtype, count},
                      later);
        done += count;
      }
    }
  }
  copier.finish(later);
}

/// Writes one value, an `int64_t` or a `float`, to every element.
template <class T>
void fill(Backend& backend, int lane, const StagedTensor& staged, T value) {
  constexpr plan::DType kType = std::is_integral_v<T> ? plan::DType::I64 : plan::DType::F32;
  for (const StagedPart& part : staged.parts) {
    std::byte* to = backend.inputs(part.device, lane).data() + part.offset;
    const int64_t size = part.runs.back().local + part.runs.back().count;
    for (int64_t element = 0; element < size; ++element) {
      copyElements(reinterpret_cast<const std::byte*>(&value), kType, to + element * byteWidth(part.dtype), part.dtype,
                   1);
    }
  }
}

void fillDefault(Backend& backend, int lane, const plan::Input& input, const StagedTensor& staged) {
  if (input.dtype != plan::DType::I64) return fill(backend, lane, staged, static_cast<float>(*input.fill));
  const auto value = static_cast<int64_t>(*input.fill);
  for (const plan::IndexLimit& limit : input.limits) {
    if (!limit.allows(value)) refuseIndex(input, "by default", value, limit);
  }
  fill(backend, lane, staged, value);
}

void scatterFromGpu(Backend& backend, Copier& copier, int lane, const plan::Input& input, const StagedTensor& staged,
                    const Argument& argument, CallerMemory& caller) {
  const bool verbatim = (input.limits.empty() || input.checkedOnDevices) && !argument.rows &&
                        std::ranges::all_of(staged.parts, [&](const StagedPart& part) {
                          return part.dtype == input.dtype && part.runs.size() == 1;
                        });
  if (!verbatim) {
    const Tensor host(argument.tensor.dtype, argument.tensor.shape);
    backend.fetch(argument.tensor.data, host.bytes(), caller.stream);
    return scatter(backend, copier, lane, input, staged, host, rowsOf(argument));
  }
  const int64_t width = byteWidth(input.dtype);
  auto* data = static_cast<std::byte*>(const_cast<void*>(argument.tensor.data));
  for (const StagedPart& part : staged.parts) {
    caller.inputs.push_back({part.device, part.offset, data + part.runs[0].whole * width, part.runs[0].count * width});
  }
}

}  // namespace

void writeInputs(Backend& backend, Copier& copier, int lane, const Staging& staging,
                 std::span<const Argument* const> arguments, const Controls& controls, CallerMemory& caller) {
  for (size_t index = 0; index < arguments.size(); ++index) {
    const plan::Input& input = staging.entry.inputs[index];
    const StagedTensor& staged = staging.inputs[index];
    const Argument* argument = arguments[index];
    if (argument == nullptr) {
      fillDefault(backend, lane, input, staged);
    } else if (argument->tensor.memory == Memory::Host) {
      scatter(backend, copier, lane, input, staged, argument->tensor, rowsOf(*argument));
    } else {
      scatterFromGpu(backend, copier, lane, input, staged, *argument, caller);
    }
  }
  for (size_t index = 0; const StagedTensor& staged : staging.controls) {
    using Kind = plan::Control::Kind;
    const plan::Control& control = staging.entry.controls[index++];
    switch (control.kind) {
      case Kind::Seed: fill(backend, lane, staged, static_cast<int64_t>(controls.seed)); break;
      case Kind::Step: fill(backend, lane, staged, controls.step); break;
      case Kind::TotalSteps: fill(backend, lane, staged, controls.totalSteps); break;
      default:  // The verifier has seen that the setting is there.
        fill(backend, lane, staged, static_cast<float>(settingFor(control, controls.parameterGroups).value_or(0)));
    }
  }
}

}  // namespace plait::exec
