// Builds the whole-tensor form of the dialect from a model and a strategy.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"
#include "plait/compiler.h"
#include "runtime/plan/plan.h"

namespace plait::frontend {

/// The axes of the mesh that strategy files and flags speak of.
inline constexpr char kDataAxis[] = "dp";
inline constexpr char kTensorAxis[] = "tp";
/// Where ZeRO shards only within groups of replicas, this axis counts the groups, and `kDataAxis` their members.
inline constexpr char kReplicateAxis[] = "dp_replicate";

struct Imported {
  mlir::OwningOpRef<mlir::ModuleOp> module;
  std::vector<std::string> warnings;
  std::set<std::string> shiftedInputs;                ///< See `plan::Input::shifted`.
  std::set<std::string> baseWeights;                  ///< See `plan::State::base`.
  std::map<std::string, plan::Lora> adapterMatrices;  ///< See `plan::State::lora`.
  bool precisionByDefault = false;
};

/// Every layer is checked and its states are declared, whether an entry needs it or not. Throws InputError.
Imported importModel(mlir::MLIRContext& context, const Source& source, const CompileOptions& options);

}  // namespace plait::frontend
