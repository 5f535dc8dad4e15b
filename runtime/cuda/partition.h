// A set of a GPU's multiprocessors: all of them, or an equal share as a green context.
#pragma once

#include <cuda.h>

#include "runtime/cuda/handles.h"

namespace plait::cuda {

class Partition {
 public:
  /// Share `index` of `count`; the whole GPU if `count` is 0 or 1. Throws InputError if it cannot be cut that finely.
  Partition(int gpu, int index, int count);

  bool whole() const { return !green_; }
  int index() const { return index_; }
  int multiprocessors() const { return multiprocessors_; }
  /// Its kernels run on this partition only. Destroy it before the partition.
  Stream createStream(int priority) const;

 private:
  Owned<CUgreenCtx, cuGreenCtxDestroy> green_;
  int index_;
  int multiprocessors_;
};

}  // namespace plait::cuda
