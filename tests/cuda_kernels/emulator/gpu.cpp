#include "tests/cuda_kernels/emulator/gpu.h"

#include <dlfcn.h>
#include <fmt/core.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "plait/error.h"
#include "support/io/descriptor.h"

namespace plait::testing {
namespace {

constexpr std::align_val_t kAlignment{256};

/// Pipes `source` to the compiler, and loads what it writes.
std::shared_ptr<void> build(const std::string& source, bool clusters) {
  const char* folder = std::getenv("TMPDIR");
  std::string path = std::string(folder ? folder : "/tmp") + "/plait-emulated-XXXXXX";
  const io::Descriptor reserved(mkstemp(path.data()));
  setenv("PLAIT_EMULATED_LIBRARY", path.c_str(), 1);
  const std::string command = fmt::format("{} -DEMULATE_CLUSTERS={} -x c++ - -o \"$PLAIT_EMULATED_LIBRARY\"",
                                          PLAIT_EMULATOR_COMPILER, clusters);
  // NOLINTNEXTLINE(bugprone-command-processor): the command is fixed when the tests are configured.
  FILE* compiler = popen(command.c_str(), "w");
  const bool written = compiler && std::fwrite(source.data(), 1, source.size(), compiler) == source.size();
  const bool built = compiler && pclose(compiler) == 0 && written;
  void* library = built ? dlopen(path.c_str(), RTLD_NOW) : nullptr;
  std::remove(path.c_str());
  if (!library) throw RunError(built ? dlerror() : "could not compile kernels for the host: " + command);
  return {library, dlclose};
}

}  // namespace

cuda::Gpu::Function EmulatedGpu::function(const cuda::KernelCode& code) {
  return {static_cast<const void*>(&kernels_[std::string(code.prelude) + code.source][code.name]), 2};
}

std::shared_ptr<std::byte> EmulatedGpu::allocate(int64_t bytes, std::span<const std::byte> contents) {
  auto* memory = static_cast<std::byte*>(std::memset(operator new(bytes, kAlignment), 0xff, bytes));
  std::ranges::copy(contents, memory);
  return {memory, [](std::byte* pointer) { operator delete(pointer, kAlignment); }};
}

void EmulatedGpu::compile() {
  std::string text;
  std::vector<EmulatedKernel*> missing;
  for (auto& [source, functions] : kernels_) {
    std::string space;
    for (auto& [name, kernel] : functions) {
      if (kernel) continue;
      if (space.empty()) {
        // A source's first line is its include.
        space = fmt::format("source{}", missing.size());
        const size_t body = source.find('\n');
        text += fmt::format("{}\nnamespace {} {{{}}}\n", source.substr(0, body), space, source.substr(body));
      }
      text += fmt::format(
          "extern \"C\" __attribute__((visibility(\"default\"))) void kernel{}(plait::testing::EmulatedThread* const* "
          "running, const void* argument, unsigned long bytes) {{ enter({}::{}, running, argument, bytes); }}\n",
          missing.size(), space, name);
      missing.push_back(&kernel);
    }
  }
  if (missing.empty()) return;
  void* library = libraries_.emplace_back(build(text, clusters_)).get();
  for (size_t index = 0; index < missing.size(); ++index) {
    *missing[index] = reinterpret_cast<EmulatedKernel>(dlsym(library, fmt::format("kernel{}", index).c_str()));
  }
}

void EmulatedGpu::run(std::span<const cuda::Launch> launches) {
  compile();
  for (const cuda::Launch& launch : launches)
    machine_.run(*static_cast<const EmulatedKernel*>(launch.function), launch);
}

}  // namespace plait::testing
