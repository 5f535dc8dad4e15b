#include "ir/frontend/layers/windows.h"

#include <fmt/core.h>

#include "ir/frontend/json/limits.h"
#include "runtime/plan/ops/convolution.h"

namespace plait::layers {

std::vector<int64_t> readPerAxis(const Context& c, std::string_view key, size_t axes, int64_t least,
                                 std::optional<int64_t> fallback) {
  if (fallback && !c.find(key)) return std::vector(axes, *fallback);
  const json::Field field = c.layer.spec.required(key);
  std::vector<int64_t> values = c.numbers(field, least, plan::ConvolutionShape::kMaxStep);
  if (values.size() == 1) values.resize(axes, values.front());
  if (values.size() != axes) field.expected(fmt::format("one number, or a list of {}", axes));
  return values;
}

size_t spatialAxes(const Context& c, std::string_view key) {
  const json::Field field = c.layer.spec.required(key);
  if (field.isNumber() || field.is<std::string>()) {
    c.checkRank(0, 3, frontend::kMaxModelRank, "[rows, channels, positions...]");
    return shapeOf(c.operand()).size() - 2;
  }
  const size_t axes = field.list().size(), rank = shapeOf(c.operand()).size();
  if (axes == 0 || axes > rank) field.expected(fmt::format("one number, or a list of 1 to {}", rank));
  return axes;
}

Window::Window(const Context& c, size_t axes, bool pooling)
    : kernel(readPerAxis(c, "kernel_size", axes, 1)),
      stride(pooling && !c.find("stride") ? kernel : readPerAxis(c, "stride", axes, 1, 1)),
      padding(readPerAxis(c, "padding", axes, 0, 0)),
      dilation(readPerAxis(c, "dilation", axes, 1, 1)) {}

}  // namespace plait::layers
