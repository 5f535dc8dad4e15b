#include "runtime/cuda/kernels/compiler.h"

#include <fmt/core.h>
#include <nvrtc.h>

#include <algorithm>
#include <memory>

#include "plait/error.h"
#include "runtime/cuda/kernels/device_headers.h"
#include "support/hash.h"
#include "support/text.h"

namespace plait::cuda {
namespace {

/// Kernels declare the extents and pointers of all operands, used or not.
constexpr const char* kOptions[] = {"--std=c++17", "--minimal", "--disable-warnings", "--ptxas-options=-v",
                                    "-DPLAIT_DEVICE_CODE"};

void check(nvrtcResult status, const char* what) {
  if (status != NVRTC_SUCCESS) throw RunError(fmt::format("NVRTC could not {}: {}", what, nvrtcGetErrorString(status)));
}

struct DestroyProgram {
  void operator()(nvrtcProgram program) const { nvrtcDestroyProgram(&program); }
};
using Program = std::unique_ptr<std::remove_pointer_t<nvrtcProgram>, DestroyProgram>;

Program createProgram(const std::string& source) {
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const DeviceHeader& header : deviceHeaders()) {
    names.push_back(header.name);
    texts.push_back(header.text);
  }
  nvrtcProgram program = nullptr;
  check(nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", static_cast<int>(names.size()), texts.data(),
                           names.data()),
        "take a kernel's source");
  return Program(program);
}

std::string fetch(const Program& program, nvrtcResult (*measure)(nvrtcProgram, size_t*),
                  nvrtcResult (*copy)(nvrtcProgram, char*)) {
  size_t size = 0;
  check(measure(program.get(), &size), "measure its output");
  std::string bytes(size, '\0');
  check(copy(program.get(), bytes.data()), "give its output");
  return bytes;
}

/// Everything but the source that a cubin depends on.
std::string describeCompiler(int architecture) {
  int major = 0;
  int minor = 0;
  check(nvrtcVersion(&major, &minor), "give its version");
  std::string text = fmt::format("cubin sm_{} nvrtc {}.{}", architecture, major, minor);
  for (const char* option : kOptions) text += fmt::format(" {}", option);
  for (const DeviceHeader& header : deviceHeaders()) text += fmt::format(" {:x}", hashOf(header.text));
  return text + '\n';
}

}  // namespace

Compiled compileSource(const std::string& source, int architecture) {
  const Program program = createProgram(source);
  // Hopper's warpgroup instructions are in no later architecture, so they must be asked for.
  const std::string target =
      fmt::format("--gpu-architecture=sm_{}{}", architecture, architecture == kHopper ? "a" : "");
  std::vector<const char*> options(std::begin(kOptions), std::end(kOptions));
  options.push_back(target.c_str());
  const nvrtcResult status = nvrtcCompileProgram(program.get(), static_cast<int>(options.size()), options.data());
  std::string log = fetch(program, nvrtcGetProgramLogSize, nvrtcGetProgramLog);
  std::erase(log, '\0');
  if (status != NVRTC_SUCCESS) {
    throw RunError(fmt::format("NVRTC could not compile a kernel for sm_{}: {}: {}", architecture,
                               nvrtcGetErrorString(status), printable(log)));
  }
  return {fetch(program, nvrtcGetCUBINSize, nvrtcGetCUBIN), std::move(log)};
}

Compiler::Compiler(int architecture) : architecture_(architecture), keyPrefix_(describeCompiler(architecture)) {}

void Compiler::anticipate(std::vector<std::string> expected) {
  expected_ = std::move(expected);
  const size_t threads = std::min<size_t>(expected_.size(), std::clamp(std::thread::hardware_concurrency(), 1U, 32U));
  while (threads_.size() < threads) threads_.emplace_back([this] { work(); });
}

void Compiler::work() {
  for (size_t index = next_++; index < expected_.size(); index = next_++) {
    claim(expected_[index]);
  }
}

std::shared_future<std::string> Compiler::claim(const std::string& source) {
  std::packaged_task<std::string()> task([&] {
    const std::string key = keyPrefix_ + source;
    if (std::optional<std::string> known = cache_.read(key)) return std::move(*known);
    std::string cubin = compileSource(source, architecture_).cubin;
    cache_.write(key, cubin);
    return cubin;
  });
  std::unique_lock lock(mutex_);
  const auto [entry, isNew] = results_.try_emplace(source, task.get_future());
  std::shared_future<std::string> result = entry->second;
  lock.unlock();
  if (isNew) task();
  return result;
}

const std::string& Compiler::cubin(const std::string& source) { return claim(source).get(); }

}  // namespace plait::cuda
