#include "tests/runtime/backend/backend_test.h"

#include <fmt/core.h>

#include <cmath>
#include <cstdlib>
#include <cstring>
#include <numeric>

#include "codegen/cuda/generate.h"
#include "runtime/cpu/backend.h"
#include "tests/cuda_kernels/emulator/backend.h"
#include "tests/runtime/backend/reference.h"
#include "tests/support/gpu.h"

namespace plait::testing {
namespace {

/// A GPU replays a graph from its second call on.
constexpr int kCudaCalls = 3;
constexpr int kShownElements = 3;
constexpr int kShownBuffers = 40;

bool agrees(const Value& found, const Value& expected) {
  if (expected.error == kUnknown) return true;
  if (std::isnan(expected.real)) return std::isnan(found.real);
  return found.integer == expected.integer &&
         (found.real == expected.real || std::abs(found.real - expected.real) <= expected.error);
}

std::string show(const Value& value, plan::DType dtype) {
  return !isFloat(dtype) ? std::to_string(value.integer) : fmt::format("{:.9g}", value.real);
}

/// Lists what is wrong with the elements of a buffer and the guards after it, which reach to `end`.
std::string differences(const Rig::Buffer& buffer, int64_t first, int64_t end, const MemoryModel& model,
                        const std::vector<std::byte>& found) {
  plan::DType dtype = buffer.start.dtype;
  int64_t width = plan::byteWidth(dtype);
  int64_t wrong = 0;
  int64_t last = 0;
  std::string text;
  for (int64_t offset = first; offset < end; offset += width) {
    const Value* expected = model.written(offset);
    Value value = decode(found.data(), {offset, dtype});
    if (expected != nullptr ? agrees(value, *expected)
                            : std::memcmp(&found[offset], &model.firstBytes()[offset], width) == 0)
      continue;
    last = (offset - buffer.start.offset) / width;
    if (++wrong > kShownElements) continue;
    text += fmt::format("\n    [{}] is {}, ", last, show(value, dtype));
    text += expected != nullptr ? fmt::format("not {} +- {:.2g}", show(*expected, dtype), expected->error)
                                : "but should not have been written";
  }
  if (wrong == 0) return "";
  return fmt::format("\n  {} ({} x {}): {} wrong, the last at {}{}", buffer.name, buffer.count, describe(dtype), wrong,
                     last, text);
}

std::string differences(const Rig& rig, const std::vector<MemoryModel>& models, const Images& found) {
  const std::vector<Rig::Buffer>& buffers = rig.buffers();
  std::string text;
  int shown = 0;
  for (size_t device = 0; device < models.size(); ++device) {
    for (size_t i = 0; i < buffers.size() && shown < kShownBuffers; ++i) {
      int64_t end = i + 1 < buffers.size() ? buffers[i + 1].start.offset : std::ssize(found[device]);
      std::string wrong =
          differences(buffers[i], i == 0 ? 0 : buffers[i].start.offset, end, models[device], found[device]);
      if (wrong.empty()) continue;
      text += (models.size() > 1 ? fmt::format("\n  on device {}:", device) : "") + wrong;
      ++shown;
    }
  }
  return text;
}

/// A bound that admits anything checks nothing, so few elements may have one.
void expectMostlyKnown(const Rig& rig, const MemoryModel& model) {
  int64_t written = 0;
  int64_t unknown = 0;
  for (const Rig::Buffer& buffer : rig.buffers()) {
    for (int64_t i = 0; i < buffer.count; ++i) {
      const Value* value = model.written((buffer.start + i).offset);
      written += value != nullptr ? 1 : 0;
      unknown += value != nullptr && value->error == kUnknown ? 1 : 0;
    }
  }
  EXPECT_LE(unknown, written / 8) << "the test leaves too much unchecked";
}

Images call(Session& session, const std::vector<MemoryModel>& models) {
  Images images;
  for (int32_t device = 0; const MemoryModel& model : models) session.backend->write(device++, 0, model.firstBytes());
  session.backend->submit(*session.executable, 0, false);
  session.backend->wait(0);
  for (int32_t device = 0; const MemoryModel& model : models) {
    session.backend->read(device++, 0, images.emplace_back(model.firstBytes().size()));
  }
  return images;
}

}  // namespace

void BackendTest::SetUp() {
  if (GetParam() == Target::Emulated) {
    std::string_view test = ::testing::UnitTest::GetInstance()->current_test_info()->name();
    if (const char* reason = whyNotEmulated(test)) GTEST_SKIP() << reason;
  }
  if (GetParam() == Target::Cuda) requireGpu();
}

Session BackendTest::open(Rig& rig, int32_t threads) {
  if (rig.plan.classes.empty()) rig.finish();
  exec::BackendOptions options{
      .devices = std::vector<int32_t>(rig.plan.deviceCount), .shareGpus = true, .threads = threads};
  std::iota(options.devices.begin(), options.devices.end(), 0);
  options.stressSeed = GetParam() == Target::Stress ? threads : 0;
  options.matmuls = rig.matmuls;
  Session session;
  if (GetParam() == Target::Cuda) {
    if (const char* parts = std::getenv("PLAIT_TEST_PARTITIONS")) options.partitionsPerGpu = std::stoi(parts);
    codegen::generateCudaKernels(rig.plan);
    session.backend = requireGpu()->openBackend(rig.plan, options);
  } else if (GetParam() == Target::Emulated) {
    session.backend = openEmulatedBackend(rig.plan);
  } else {
    session.backend = cpu::openBackend(rig.plan, options);
  }
  session.binding =
      std::make_unique<exec::Binding>(exec::bind(rig.plan, rig.plan.entries[0], rig.sizes, options.devices));
  session.executable = session.backend->prepare(*session.binding);
  return session;
}

Images BackendTest::check(Rig& rig) {
  Session session = open(rig, 3);
  std::vector<MemoryModel> models;
  models.reserve(rig.plan.deviceCount);
  for (int32_t device = 0; device < rig.plan.deviceCount; ++device) models.emplace_back(rig.firstBytes(device));
  runReference(*session.binding, models);
  expectMostlyKnown(rig, models[0]);

  Images images;
  for (int number = 1; number <= (GetParam() == Target::Cuda ? kCudaCalls : 1); ++number) {
    images = call(session, models);
    if (std::string wrong = differences(rig, models, images); !wrong.empty()) {
      ADD_FAILURE() << "after call " << number << ":" << wrong;
      return images;
    }
  }
  if (GetParam() == Target::Cpu || GetParam() == Target::Stress) {
    Session other = open(rig, GetParam() == Target::Cpu ? 1 : 5);
    EXPECT_TRUE(call(other, models) == images) << "the bits depend on the number of threads";
  }
  return images;
}

void BackendTest::checkBothKernels(Rig& rig) {
  if (GetParam() == Target::Cuda) {
    SCOPED_TRACE("with the libraries");
    rig.matmuls = MatmulKernels::Cublas;
    check(rig);
  }
  rig.matmuls = MatmulKernels::Own;
  check(rig);
}

void PrintTo(Target target, std::ostream* stream) {
  constexpr const char* kNames[] = {"cpu", "stress", "cuda", "emulated"};
  *stream << kNames[static_cast<int>(target)];
}

INSTANTIATE_TEST_SUITE_P(, BackendTest, ::testing::Values(Target::Cpu, Target::Stress, Target::Cuda, Target::Emulated),
                         ::testing::PrintToStringParamName());

}  // namespace plait::testing
