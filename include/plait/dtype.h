// The types in which elements are stored. Arithmetic is f32 or i64, whatever its operands are stored as.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace plait {

/// Plan files hold these numbers, so a new one goes at the end.
enum class DType : uint8_t { F32, I64, BF16, I32, Bool, F8E4M3, F8E5M2 };

struct DTypeInfo {
  DType dtype;
  const char* name;
  int64_t bytes;
  DType computeType;  ///< F32 or I64: what it is widened to when loaded, and what calls take and return for it.
};

inline constexpr std::array<DTypeInfo, 7> kDTypes = {{
    {DType::F32, "f32", 4, DType::F32},
    {DType::I64, "i64", 8, DType::I64},
    {DType::BF16, "bf16", 2, DType::F32},
    {DType::I32, "i32", 4, DType::I64},
    {DType::Bool, "bool", 1, DType::I64},
    {DType::F8E4M3, "f8e4m3", 1, DType::F32},
    {DType::F8E5M2, "f8e5m2", 1, DType::F32},
}};

constexpr const DTypeInfo& infoOf(DType dtype) { return kDTypes[static_cast<size_t>(dtype)]; }
constexpr int64_t byteWidth(DType dtype) { return infoOf(dtype).bytes; }
constexpr const char* dtypeName(DType dtype) { return infoOf(dtype).name; }
constexpr DType computeType(DType dtype) { return infoOf(dtype).computeType; }
constexpr bool isFloat(DType dtype) { return computeType(dtype) == DType::F32; }
/// Only kernels and the FP8 primitives take these. No state, input, output or message has them.
constexpr bool isFloat8(DType dtype) { return dtype == DType::F8E4M3 || dtype == DType::F8E5M2; }

constexpr std::optional<DType> dtypeNamed(std::string_view name) {
  for (const DTypeInfo& info : kDTypes) {
    if (name == info.name) return info.dtype;
  }
  return std::nullopt;
}

static_assert(
    [] {
      for (const DTypeInfo& info : kDTypes) {
        if (&infoOf(info.dtype) != &info) return false;
      }
      return true;
    }(),
    "the table is in the order of the enumeration");

}  // namespace plait
