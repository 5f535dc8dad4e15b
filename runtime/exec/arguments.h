// Matches a call's arguments with an entry's inputs, and reads the call's sizes from their shapes.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "plait/executor.h"
#include "runtime/plan/plan.h"

namespace plait::exec {

/// The rows that it selects; none where it is the whole tensor.
inline std::span<const int64_t> rowsOf(const Argument& argument) {
  return argument.rows.value_or(std::span<const int64_t>());
}

/// For each of the entry's inputs, its argument; null where its default fills it. Throws InputError for an unknown or
/// missing name, another dtype or rank, and a row that the tensor lacks.
std::vector<const Argument*> matchArguments(const plan::Plan& plan, const plan::Entry& entry,
                                            std::span<const Argument> arguments);

/// The value of each of the plan's sizes. Throws InputError unless every shape fits.
std::vector<int64_t> readSizes(const plan::Plan& plan, const plan::Entry& entry,
                               std::span<const Argument* const> matched);

}  // namespace plait::exec
