// Builds a model's layers, and its entries from them.
#pragma once

#include <set>
#include <vector>

#include "ir/frontend/json/metrics.h"
#include "ir/frontend/json/model.h"
#include "ir/frontend/layers/context.h"

namespace plait::frontend {

mlir::Location locate(mlir::MLIRContext* context, const Location& location);

class EntryBuilder {
 public:
  /// Checks every layer, and so learns the model's states.
  EntryBuilder(mlir::MLIRContext& context, const Model& model);

  /// Appends the entry to `module`.
  void build(const Entry& entry, mlir::ModuleOp module);

  const std::vector<layers::OwnedState>& states() const { return states_.all(); }
  ir::TensorType inputType(size_t input) const { return inputTypes_[input]; }
  const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  ir::TensorType readInputType(const Input& input);
  void enter(size_t layer);
  mlir::Value valueOf(const Operand& operand);
  void buildLayer(size_t index, bool training);
  mlir::Value buildOutput(const Result& result, ir::OutputRole role);
  void buildMetricWeight(const Entry& entry, const Result& result, mlir::Value scalar, const MetricAnalysis& metrics);
  void updateBuffers(const Entry& entry, const std::vector<size_t>& order);
  void buildMinimize(const Entry& entry, const std::vector<size_t>& order);

  const Model& model_;
  ir::Builder b_;
  layers::StateTable states_;
  std::vector<ir::TensorType> inputTypes_;
  std::vector<layers::Built> built_;  ///< For each layer, in the current entry.
  layers::SharedValues shared_;       ///< Likewise.
  std::set<size_t> usedInputs_;
  std::vector<std::string> warnings_;
};

}  // namespace plait::frontend
