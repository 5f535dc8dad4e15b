// Prints a program's nodes as C++ expressions and statements.
#pragma once

#include <functional>
#include <string>

#include "codegen/cuda/printer.h"

namespace plait::codegen::cuda {

/// Gives the `Vector` that holds what was loaded from an operand ahead of time, or nothing if it must be loaded now.
using Fetched = std::function<std::string(int64_t operand)>;

/// A node that makes no access, in terms of its operands `vJ`. With `first`, a node that counts gives its value in
/// column `c`, in terms of `firstJ`.
std::string expression(const Printer& printer, int32_t node, bool first = false);

/// `vJ`, or `firstJ` if the node counts.
std::string firstOf(const Printer& printer, int32_t node);

/// Declares the value `vJ`.
void printValue(Printer& printer, int32_t node, const std::string& value);

/// Declares the values that are the same at every point.
void printUniformValues(Printer& printer, const Fetched& fetched = [](int64_t) { return std::string(); });

/// Declares the values of a row that become known in `pass`. `LoadAt` makes no access unless `inside`.
void printRowValues(Printer& printer, int32_t pass, const Fetched& fetched);

/// `Sum` or `Max`.
const char* reductionOf(const plan::Node& node);

}  // namespace plait::codegen::cuda
