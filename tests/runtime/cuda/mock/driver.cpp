// libcuda.so.1: GPUs, their contexts and their partitions.
#include <cuda.h>

#include <bit>
#include <string_view>

#include "tests/runtime/cuda/mock/machine.h"

using mock::Machine;
using mock::machine;

namespace {

constexpr unsigned kMultiprocessors = 128;

CUresult give(auto* out, auto value) {
  *out = value;
  return CUDA_SUCCESS;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
CUresult cuInit(unsigned /*flags*/) { return CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int* version) { return give(version, CUDA_VERSION); }
CUresult cuGetErrorString(CUresult /*error*/, const char** text) { return give(text, "an error of the mock"); }
CUresult cuDeviceGetCount(int* count) { return give(count, machine().gpus); }
CUresult cuDeviceGet(CUdevice* device, int gpu) { return give(device, gpu); }
CUresult cuDeviceTotalMem(size_t* bytes, CUdevice /*device*/) { return give(bytes, machine().bytesPerGpu); }
CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) { return give(uuid, CUuuid{{static_cast<char>(device)}}); }

CUresult cuDeviceGetName(char* name, int length, CUdevice /*device*/) {
  name[std::string_view("Mock A100").copy(name, length - 1)] = '\0';
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice /*device*/) {
  if (attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) return give(value, kMultiprocessors);
  return give(value, attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? machine().generation : 0);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return give(context, reinterpret_cast<CUcontext>(new int(device)));
}

CUresult cuCtxPushCurrent(CUcontext context) {
  Machine::contexts().push_back(*reinterpret_cast<int*>(context));
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* /*context*/) {
  Machine::contexts().pop_back();
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void* gpu, CUpointer_attribute /*attribute*/, CUdeviceptr pointer) {
  const auto held = machine().lock();
  const int place = machine().placeOf(std::bit_cast<const void*>(pointer));
  return place >= 0 ? give(static_cast<int*>(gpu), place) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetDevResource(CUdevice /*device*/, CUdevResource* resource, CUdevResourceType /*type*/) {
  return give(&resource->sm.smCount, kMultiprocessors);
}

// NOLINTNEXTLINE(readability-non-const-parameter): CUDA declares it so
CUresult cuDevSmResourceSplitByCount(CUdevResource* shares, unsigned* count, const CUdevResource* /*whole*/,
                                     CUdevResource* /*rest*/, unsigned /*flags*/, unsigned size) {
  for (unsigned i = 0; i < *count; ++i) shares[i].sm.smCount = size;
  return CUDA_SUCCESS;
}

CUresult cuDevResourceGenerateDesc(CUdevResourceDesc* /*description*/, CUdevResource* /*shares*/, unsigned /*count*/) {
  return CUDA_SUCCESS;
}

CUresult cuGreenCtxCreate(CUgreenCtx* partition, CUdevResourceDesc /*about*/, CUdevice device, unsigned /*flags*/) {
  return give(partition, reinterpret_cast<CUgreenCtx>(new int(device)));
}

CUresult cuGreenCtxDestroy(CUgreenCtx partition) {
  delete reinterpret_cast<int*>(partition);
  return CUDA_SUCCESS;
}

CUresult cuGreenCtxStreamCreate(CUstream* stream, CUgreenCtx partition, unsigned /*flags*/, int /*priority*/) {
  const auto held = machine().lock();
  Machine::useGpu(*reinterpret_cast<int*>(partition), "a partition");
  return give(stream, reinterpret_cast<CUstream>(machine().createStream()));
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
