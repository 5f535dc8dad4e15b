#include "runtime/cuda/primary_context.h"

#include <array>

#include "plait/error.h"

namespace plait::cuda {
namespace {

CUdevice deviceOf(int gpu) {
  CUdevice device = 0;
  check(cuDeviceGet(&device, gpu), "finding a GPU");
  return device;
}

int attributeOf(CUdevice device, CUdevice_attribute attribute) {
  int value = 0;
  check(cuDeviceGetAttribute(&value, attribute, device), "reading a GPU's properties");
  return value;
}

}  // namespace

void check(CUresult status, std::string_view what) {
  if (status == CUDA_SUCCESS) return;
  const char* reason = nullptr;
  if (cuGetErrorString(status, &reason) != CUDA_SUCCESS) reason = "unknown error";
  throw RunError("CUDA: " + std::string(what) + " failed: " + reason + " (driver status " + std::to_string(status) +
                 ")");
}

int countGpus() {
  const CUresult started = cuInit(0);
  if (started == CUDA_ERROR_NO_DEVICE) return 0;
  check(started, "starting the driver");
  int count = 0;
  check(cuDeviceGetCount(&count), "counting GPUs");
  return count;
}

GpuProperties propertiesOf(int gpu) {
  const CUdevice device = deviceOf(gpu);
  std::array<char, 256> name{};
  check(cuDeviceGetName(name.data(), name.size() - 1, device), "reading a GPU's name");
  CUuuid uuid{};
  check(cuDeviceGetUuid(&uuid, device), "reading a GPU's identity");
  size_t memory = 0;
  check(cuDeviceTotalMem(&memory, device), "reading a GPU's memory size");
  return {.name = name.data(),
          .uuid = std::string(uuid.bytes, sizeof uuid.bytes),
          .multiprocessors = attributeOf(device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
          .architecture = 10 * attributeOf(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                          attributeOf(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
          .memoryBytes = static_cast<int64_t>(memory)};
}

// Destructors enter contexts too, so this cannot throw.
PrimaryContext::Scope::Scope(const PrimaryContext& context)
    : pushed_(cuCtxPushCurrent(context.handle_) == CUDA_SUCCESS) {}

PrimaryContext::Scope::~Scope() {
  CUcontext popped = nullptr;
  if (pushed_) static_cast<void>(cuCtxPopCurrent(&popped));
}

PrimaryContext::PrimaryContext(int gpu) : gpu_(gpu) {
  check(cuDevicePrimaryCtxRetain(&handle_, deviceOf(gpu)), "opening GPU " + std::to_string(gpu));
}

}  // namespace plait::cuda
