// cuBLASLt and NVRTC, and the functions that need no more than to exist. It includes none of their headers, since it
// leaves out the parameters that it does not look at.
#include <utility>

#include "tests/runtime/cuda/mock/machine.h"

using mock::Machine;
using mock::machine;

namespace {

/// A matmul's description. cuBLASLt loads its kernel at the first launch.
struct Matmul {
  bool loaded = false;
};

/// As cublasLtMatmulHeuristicResult_t begins.
struct Heuristic {
  uint64_t algorithm[8];  // NOLINT(modernize-avoid-c-arrays)
  size_t workspaceBytes;
  int status;
};

int give(auto* out, auto value) {
  *out = value;
  return 0;
}

}  // namespace

#define MOCK_SUCCEEDS(name) \
  int name() { return 0; }
#define MOCK_NEVER_CALLED(name) \
  int name() { Machine::fail(#name " is not expected"); }

extern "C" {

MOCK_SUCCEEDS(cublasLtDestroy)
MOCK_SUCCEEDS(cublasLtGetVersion)
MOCK_SUCCEEDS(cublasLtMatmulAlgoCheck)
MOCK_SUCCEEDS(cublasLtMatmulDescDestroy)
MOCK_SUCCEEDS(cublasLtMatmulDescSetAttribute)
MOCK_SUCCEEDS(cublasLtMatmulPreferenceCreate)
MOCK_SUCCEEDS(cublasLtMatmulPreferenceDestroy)
MOCK_SUCCEEDS(cublasLtMatmulPreferenceSetAttribute)
MOCK_SUCCEEDS(cublasLtMatrixLayoutCreate)
MOCK_SUCCEEDS(cublasLtMatrixLayoutDestroy)
MOCK_SUCCEEDS(cublasLtMatrixLayoutSetAttribute)
MOCK_NEVER_CALLED(cublasLtGetStatusString)

int cublasLtCreate(int** handle) { return give(handle, new int(Machine::currentGpu())); }
int cublasLtMatmulDescCreate(Matmul** matmul) { return give(matmul, new Matmul); }

int cublasLtMatmulAlgoGetHeuristic(int* /*handle*/, Matmul* /*matmul*/, void* /*a*/, void* /*b*/, void* /*c*/,
                                   void* /*d*/, void* /*preference*/, int /*most*/, Heuristic* results, int* found) {
  results[0] = {.workspaceBytes = 1024};
  return give(found, 1);
}

int cublasLtMatmul(const int* handle, Matmul* matmul, void* /*alpha*/, void* a, void* /*aLayout*/, void* b,
                   void* /*bLayout*/, void* /*beta*/, void* c, void* /*cLayout*/, void* d, void* /*dLayout*/,
                   void* /*algorithm*/, void* workspace, size_t /*workspaceBytes*/, void* stream) {
  const auto held = machine().lock();
  Machine::useGpu(*handle, "the cuBLASLt handle");
  machine().useStream(stream);
  for (const void* operand : {a, b, c, d, workspace}) machine().useMemory(operand, "a matmul");
  if (!std::exchange(matmul->loaded, true)) machine().blockingCall("the first launch of a matmul");
  return 0;
}

// Version 0.0 keeps these empty programs apart from real ones in the cache.
MOCK_SUCCEEDS(nvrtcVersion)
MOCK_SUCCEEDS(nvrtcCreateProgram)
MOCK_SUCCEEDS(nvrtcDestroyProgram)
MOCK_SUCCEEDS(nvrtcCompileProgram)
MOCK_SUCCEEDS(nvrtcGetCUBIN)
MOCK_SUCCEEDS(nvrtcGetCUBINSize)
MOCK_SUCCEEDS(nvrtcGetProgramLog)
MOCK_SUCCEEDS(nvrtcGetProgramLogSize)
MOCK_NEVER_CALLED(nvrtcGetErrorString)

/// Plait asks only for the function that encodes tensor maps, which no kernel reads here.
int cudaGetDriverEntryPointByVersion(const char* /*name*/, int (**function)()) {
  return give(function, +[] { return 0; });
}

MOCK_NEVER_CALLED(cudaGraphAddDependencies)
MOCK_NEVER_CALLED(cudaGraphDestroyNode)
MOCK_NEVER_CALLED(cudaGraphMemsetNodeGetParams)
MOCK_NEVER_CALLED(cudaGraphNodeGetDependencies)
MOCK_NEVER_CALLED(cudaGraphNodeGetDependentNodes)
MOCK_NEVER_CALLED(cudaGraphNodeGetType)
MOCK_NEVER_CALLED(cudaStreamUpdateCaptureDependencies)

}  // extern "C"
