// Writes a program together with the buffers that it runs on.
#pragma once

#include <vector>

#include "tests/runtime/backend/rig.h"

namespace plait::testing {

class KernelBuilder {
 public:
  using Mode = plan::Store::Mode;

  /// With several shapes, it is a multi-tensor kernel.
  KernelBuilder(Rig& rig, const std::string& name, std::vector<Shape> shapes, Form form = Form::Constant,
                Layout layout = Layout::Dense);

  uint32_t rowAxes() const { return columnAxis() - 1; }
  uint32_t columnAxis() const { return uint32_t{1} << (program_.rank - 1); }
  plan::ValueKind kindOf(int32_t node) const { return program_.nodes[node].kind; }

  /// These return nodes.
  int32_t load(plan::DType dtype, const Fill& fill, uint32_t axes = kAllAxes);
  int32_t load(const plan::View& view);
  int32_t loadAt(const plan::View& view, int32_t shift, int32_t wanted);
  int32_t real(float value);
  int32_t integer(int64_t value);
  int32_t parameter(plan::Extent value);
  int32_t index(int64_t axis);
  int32_t operator()(plan::Opcode opcode, int32_t a, int32_t b = -1, int32_t c = -1);

  /// To a new buffer; an integer node is stored as i64 in place of a float dtype.
  void store(int32_t node, Mode mode = Mode::Element, plan::DType dtype = plan::DType::F32, bool accumulate = false);
  void store(int32_t node, const plan::View& view);
  /// Over what the node `loaded` read.
  void overwrite(int32_t loaded, int32_t node);

  /// Ends axis 0 at `rows`, which only the device knows.
  void limitRows(int64_t rows);

  /// Returns the instruction's index.
  int32_t add(plan::Stream stream = plan::Stream::Compute, std::vector<int32_t> after = {});

 private:
  int32_t newOperand(const std::string& role, plan::DType dtype, const Fill& fill, uint32_t axes);
  int32_t operandOf(const plan::View& view);
  int32_t append(plan::Node node);

  Rig& rig_;
  std::vector<Shape> shapes_;
  Form form_;
  Layout layout_;
  plan::Program program_;
  plan::Kernel kernel_;
};

}  // namespace plait::testing
