#include "runtime/cuda/cudnn/fused_attention.h"

#include <cudnn_frontend.h>

#include <string>
#include <unordered_map>

#include "plait/error.h"

namespace plait::cuda {
namespace {

namespace fe = cudnn_frontend;
using Tensor = std::shared_ptr<fe::graph::Tensor_attributes>;

// cuDNN names tensors by numbers. The operands have their index plus one.
constexpr int64_t kStatisticsId = kAttentionOperands + 1;
constexpr int64_t kQueryLengthsId = kAttentionOperands + 2;
constexpr int64_t kKeyLengthsId = kAttentionOperands + 3;

void check(cudnnStatus_t status, const std::string& what) {
  if (status != CUDNN_STATUS_SUCCESS) throw RunError("cuDNN: " + what + " failed: " + cudnnGetErrorString(status));
}

void check(fe::error_t status, const std::string& what) {
  if (status.is_bad()) throw RunError("cuDNN: " + what + " failed: " + status.get_message());
}

/// Shapes that cuDNN accepts and then gets wrong.
bool isUnsound(const AttentionShape& shape) {
  // The front end's workaround for these versions copies from a local variable, which a graph would replay.
  return shape.backward && !shape.hasLengths && shape.keys % 128 != 0 && cudnnGetVersion() <= 91500;
}

class CudnnAttention final : public FusedAttention {
 public:
  explicit CudnnAttention(const AttentionShape& shape) : shape_(shape) {
    cudnnHandle_t handle = nullptr;
    check(cudnnCreate(&handle), "creating a handle");
    handle_.reset(handle);
    graph_.set_io_data_type(fe::DataType_t::BFLOAT16)
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
    shape.backward ? describeBackward() : describeForward();
  }

  /// False if no engine takes the graph.
  bool compile() {
    using enum fe::error_code_t;
    fe::error_t status = graph_.build(handle_.get(), {fe::HeurMode_t::A, fe::HeurMode_t::FALLBACK});
    // cuDNN has many ways to decline a graph. These are faults instead, which the slower kernels should not hide.
    for (const auto fault : {CUDA_API_FAILED, HANDLE_ERROR, INVALID_CUDA_DEVICE}) {
      if (status.get_code() == fault) check(status, "building attention");
    }
    if (status.is_bad()) return false;
    check(graph_.get_workspace_size(workspaceBytes_), "sizing attention's workspace");
    return true;
  }

  int64_t workspaceBytes() const override { return workspaceBytes_; }

  void enqueue(const AttentionPointers& pointers, void* workspace, cudaStream_t stream) override {
    std::unordered_map<int64_t, void*> byId{{kStatisticsId, pointers.statistics}};
    for (int i = 0; i < (shape_.backward ? kAttentionOperands : kDOut); ++i) byId[i + 1] = pointers.operands[i];
    if (shape_.hasLengths)
      byId.insert({{kQueryLengthsId, pointers.queryLengths}, {kKeyLengthsId, pointers.keyLengths}});
    check(cudnnSetStream(handle_.get(), stream), "setting the stream");
    check(graph_.execute(handle_.get(), byId, workspace), "launching attention");
  }

 private:
  struct DestroyHandle {
    void operator()(cudnnHandle_t handle) const { static_cast<void>(cudnnDestroy(handle)); }
  };

  void layOut(const Tensor& tensor, AttentionOperand operand) const {
    const bool byQuery = operand == kQ || operand == kOut || operand == kDOut || operand == kDq;
    const AttentionShape::Strides strides = shape_.strides[operand];
    tensor->set_uid(operand + 1)
        .set_dim({shape_.batch, byQuery ? shape_.heads : shape_.kvHeads, byQuery ? shape_.queries : shape_.keys,
                  shape_.headSize})
        .set_stride({strides.batch, shape_.headSize, strides.position, 1});
  }

  void layOutStatistics(const Tensor& tensor) const {
    tensor->set_uid(kStatisticsId)
        .set_data_type(fe::DataType_t::FLOAT)
        .set_dim({shape_.batch, shape_.heads, shape_.queries, 1})
        .set_stride({shape_.heads * shape_.queries, shape_.queries, 1, 1});
  }

  Tensor input(AttentionOperand operand) {
    Tensor tensor = graph_.tensor(fe::graph::Tensor_attributes());
    layOut(tensor, operand);
    return tensor;
  }

  void output(const Tensor& tensor, AttentionOperand operand) const {
    tensor->set_output(true);
    layOut(tensor, operand);
  }

  Tensor lengths(int64_t id) {
    return graph_.tensor(fe::graph::Tensor_attributes()
                             .set_uid(id)
                             .set_data_type(fe::DataType_t::INT32)
                             .set_dim({shape_.batch, 1, 1, 1})
                             .set_stride({1, 1, 1, 1}));
  }

  template <typename Attributes>
  Attributes attributes() {
    Attributes result;
    result.set_attn_scale(shape_.scale);
    shape_.endsAligned ? result.set_causal_mask_bottom_right(true) : result.set_causal_mask(shape_.causal);
    if (shape_.window != 0) result.set_sliding_window_length(static_cast<int>(shape_.window));
    if (shape_.hasLengths)
      result.set_padding_mask(true).set_seq_len_q(lengths(kQueryLengthsId)).set_seq_len_kv(lengths(kKeyLengthsId));
    return result;
  }

  void describeForward() {
    auto [out, statistics] =
        graph_.sdpa(input(kQ), input(kK), input(kV), attributes<fe::graph::SDPA_attributes>().set_generate_stats(true));
    output(out, kOut);
    statistics->set_output(true);
    layOutStatistics(statistics);
  }

  void describeBackward() {
    const Tensor statistics = graph_.tensor(fe::graph::Tensor_attributes());
    layOutStatistics(statistics);
    auto [dq, dk, dv] = graph_.sdpa_backward(input(kQ), input(kK), input(kV), input(kOut), input(kDOut), statistics,
                                             attributes<fe::graph::SDPA_backward_attributes>());
    output(dq, kDq);
    output(dk, kDk);
    output(dv, kDv);
  }

  AttentionShape shape_;
  std::unique_ptr<cudnnContext, DestroyHandle> handle_;
  fe::graph::Graph graph_;
  int64_t workspaceBytes_ = 0;
};

}  // namespace

extern "C" PLAIT_API void plaitBuildFusedAttention(const AttentionShape& shape,
                                                   std::unique_ptr<FusedAttention>& result) {
  if (isUnsound(shape)) return;
  auto attention = std::make_unique<CudnnAttention>(shape);
  if (attention->compile()) result = std::move(attention);
}

static_assert(std::is_same_v<decltype(plaitBuildFusedAttention), BuildFusedAttention>);

}  // namespace plait::cuda
