// A compiled model on a GPU: labels in the caller's GPU memory, and the memory that calls take.
#include <cuda_runtime_api.h>
#include <gmock/gmock.h>

#include <memory>

#include "plait/compiler.h"
#include "plait/executor.h"
#include "tests/support/gpu.h"
#include "tests/support/refusal.h"

namespace plait {
namespace {

constexpr const char* kModel = R"({
  "plait": 1, "sizes": {"batch": 6},
  "inputs": {"x": {"shape": ["batch", 3]}, "label": {"shape": ["batch"], "dtype": "i64"}},
  "layers": [{"name": "fc", "op": "linear", "out_features": 3},
             {"name": "loss", "op": "cross_entropy", "in": ["fc", "label"]}],
  "entries": {"predict": {"outputs": ["fc"]}, "evaluate": {"outputs": ["loss"]},
              "train": {"loss": "loss", "optimizer": {"type": "sgd", "lr": 0.5}}}
})";

class GpuMemory : public testing::Test {
 protected:
  using Buffer = std::unique_ptr<void, decltype(&cudaFree)>;

  void SetUp() override {
    if (requireGpu() == nullptr) return;
    executor.emplace(Plan::fromBytes(compile(Source::fromText(kModel), {.flags = {.dp = 2, .microbatches = 2}}).plan),
                     ExecutorOptions{.backend = BackendKind::Cuda, .shareGpus = true});
  }

  static Buffer upload(const TensorView& host) {
    void* data = nullptr;
    EXPECT_EQ(cudaMalloc(&data, host.bytes()), cudaSuccess);
    EXPECT_EQ(cudaMemcpy(data, host.data, host.bytes(), cudaMemcpyHostToDevice), cudaSuccess);
    return {data, &cudaFree};
  }

  std::optional<Executor> executor;
  std::vector<float> values{1, 2, 3, -4, 5, 6, 7, -8, 9, 0, 1, 0, 2, 2, -2};
  TensorView x = TensorView::of(values, {5, 3});
};

TEST_F(GpuMemory, LabelsAreCheckedFirst) {
  const auto loss = [&](const std::vector<int64_t>& labels, Memory memory) {
    TensorView label = TensorView::of(labels, {5});
    const Buffer buffer = upload(label);
    if (memory == Memory::Cuda) label = {buffer.get(), DType::I64, {5}, memory};
    return executor->call("evaluate", {{"x", x}, {"label", label}})["loss"].item();
  };
  EXPECT_EQ(loss({0, 1, 2, 1, 0}, Memory::Cuda), loss({0, 1, 2, 1, 0}, Memory::Host));
  EXPECT_THAT(refusal([&] { loss({0, 1, 2, 3, 0}, Memory::Cuda); }), testing::HasSubstr("holds 3 in row 3"));
}

TEST_F(GpuMemory, LabelsStayThereIfThePlanChecksThem) {
  const CompileOptions options{.flags = {.dp = 2, .microbatches = 2}, .checkIndicesOnDevices = true};
  Executor guarded(Plan::fromBytes(compile(Source::fromText(kModel), options).plan),
                   {.backend = BackendKind::Cuda, .shareGpus = true});
  const std::vector<int64_t> good{0, 1, 2, 1, 0};
  const std::vector<int64_t> bad{0, 1, 2, int64_t{1} << 40, -100};
  const Buffer goodBuffer = upload(TensorView::of(good, {5}));
  const Buffer badBuffer = upload(TensorView::of(bad, {5}));
  const float expected = executor->call("train", {{"x", x}, {"label", TensorView::of(good, {5})}}).loss;

  for (const Buffer* labels : {&badBuffer, &goodBuffer})
    guarded.submit("train", {{"x", x}, {"label", TensorView{labels->get(), DType::I64, {5}, Memory::Cuda}}});
  EXPECT_THAT(refusal([&] { guarded.wait(); }), testing::HasSubstr("an index in input 'label' is outside 0 to 2"));
  EXPECT_FLOAT_EQ(guarded.wait().loss, expected);
  EXPECT_THAT(refusal([&] { guarded.call("train", {{"x", x}, {"label", TensorView::of(bad, {5})}}); }),
              testing::HasSubstr("in row 3"));
}

TEST_F(GpuMemory, WarmCallsAllocateNone) {
  const auto peakAfter = [&](int calls) {
    for (int call = 0; call < calls; ++call) executor->call("predict", {{"x", x}});
    return executor->measuredPeakBytes();
  };
  const int64_t warm = peakAfter(4);
  EXPECT_EQ(peakAfter(1000), warm);
}

}  // namespace
}  // namespace plait
