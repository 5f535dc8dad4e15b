// A thread's temporary memory, kept from one operation to the next.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "support/rounding.h"

namespace plait::cpu {

/// A stack of blocks, each as large as the most that was ever asked of it.
class Scratch {
 public:
  void* push(int64_t bytes) {
    if (depth_ == blocks_.size()) blocks_.emplace_back();
    Block& block = blocks_[depth_];
    int64_t lines = ceilDiv(bytes, kLineBytes);
    if (lines > block.lines) {
      block = {};
      block = {std::make_unique_for_overwrite<Line[]>(lines), lines};
    }
    ++depth_;
    return block.data.get();
  }

  void pop() { --depth_; }

  int64_t bytes() const {
    int64_t total = 0;
    for (const Block& block : blocks_) total += block.lines * kLineBytes;
    return total;
  }

 private:
  static constexpr int64_t kLineBytes = 64;
  struct alignas(kLineBytes) Line {
    std::byte bytes[kLineBytes];
  };
  struct Block {
    std::unique_ptr<Line[]> data;
    int64_t lines = 0;
  };
  std::vector<Block> blocks_;
  size_t depth_ = 0;
};

/// `count` uninitialised values that last until the end of the scope.
template <typename T>
class Temporary {
 public:
  Temporary(Scratch& scratch, int64_t count)
      : scratch_(scratch), data_(static_cast<T*>(scratch.push(count * static_cast<int64_t>(sizeof(T))))) {}
  Temporary(const Temporary&) = delete;
  Temporary& operator=(const Temporary&) = delete;
  ~Temporary() { scratch_.pop(); }

  T* data() const { return data_; }
  T& operator[](int64_t index) const { return data_[index]; }

 private:
  Scratch& scratch_;
  T* data_;
};

}  // namespace plait::cpu
