// The plan's operations as plain loops in double precision. They share only random bits with the back ends.
#pragma once

#include <vector>

#include "runtime/exec/binding.h"
#include "tests/runtime/backend/memory_model.h"

namespace plait::testing {

struct ReferenceContext {
  const plan::Plan& plan;
  const exec::Frame& frame;
  MemoryModel& memory;

  int64_t operator[](plan::Extent extent) const { return frame[extent]; }
  Place operator[](const plan::Address& address) const { return {frame.offset(address), address.dtype}; }

  template <typename Position = std::initializer_list<int64_t>>
  Place at(const plan::View& view, const Position& position) const {
    Place place = (*this)[view.address];
    for (size_t axis = 0; int64_t index : position) place = place + index * frame[view.strides[axis++]];
    return place;
  }
};

void compute(const plan::Kernel& kernel, const ReferenceContext& context);

// The ops of mixtures of experts.
void sortByExpert(const plan::Call& call, const ReferenceContext& context);
void dispatchOrCombine(const plan::Call& call, const ReferenceContext& context);
void groupedMatmul(const plan::Call& call, const ReferenceContext& context);

/// Runs the commands one after another on `devices`, which are all of the plan's.
void runReference(const exec::Binding& binding, std::vector<MemoryModel>& devices);

}  // namespace plait::testing
