#include "runtime/cuda/cudnn/convolution_engines.h"

#include <cudnn_frontend.h>

#include <unordered_map>

namespace plait::cuda {
namespace {

namespace fe = cudnn_frontend;
using Result = plan::ConvolutionShape::Result;
using Tensor = std::shared_ptr<fe::graph::Tensor_attributes>;

// cuDNN names tensors by numbers.
constexpr int64_t kImageId = 1, kFiltersId = 2, kFeaturesId = 3;

Tensor withChannelsLast(const Tensor& tensor, int64_t id, const std::vector<int64_t>& dims) {
  std::vector<int64_t> strides(dims.size(), 1);
  strides[0] = dims[1];
  for (size_t dim = dims.size() - 1; dim > 1; --dim) {
    strides[dim] = strides[0];
    strides[0] *= dims[dim];
  }
  tensor->set_uid(id).set_dim(dims).set_stride(strides);
  return tensor;
}

void describe(fe::graph::Graph& graph, const plan::ConvolutionShape& shape) {
  const ConvolutionDims<int64_t> dims(shape);
  const auto window = [&](auto attributes) {
    attributes.set_padding(dims.paddings).set_stride(dims.strides).set_dilation(dims.dilations);
    return attributes;
  };
  const auto fresh = [&] { return graph.tensor(fe::graph::Tensor_attributes()); };
  const auto image = [&](const Tensor& tensor) { return withChannelsLast(tensor, kImageId, dims.image); };
  const auto filters = [&](const Tensor& tensor) { return withChannelsLast(tensor, kFiltersId, dims.filters); };
  const auto features = [&](const Tensor& tensor) { return withChannelsLast(tensor, kFeaturesId, dims.features); };
  Tensor result;
  switch (shape.result) {
    case Result::Features:
      result = features(graph.conv_fprop(image(fresh()), filters(fresh()), window(fe::graph::Conv_fprop_attributes())));
      break;
    case Result::Image:
      result = image(graph.conv_dgrad(features(fresh()), filters(fresh()), window(fe::graph::Conv_dgrad_attributes())));
      break;
    case Result::Weight:
      result = filters(graph.conv_wgrad(features(fresh()), image(fresh()), window(fe::graph::Conv_wgrad_attributes())));
      break;
  }
  result->set_output(true);
}

/// Leaves out the engines that vary from run to run, round more than the precision says, or compile for seconds.
void deselectUnfit(fe::graph::Graph& graph, plan::Precision precision) {
  using enum fe::NumericalNote_t;
  graph.deselect_numeric_notes({NONDETERMINISTIC, REDUCED_PRECISION_REDUCTION, DOWN_CONVERT_INPUTS, FFT, WINOGRAD})
      .deselect_behavior_notes({fe::BehaviorNote_t::RUNTIME_COMPILATION})
      .deselect_workspace_greater_than(kMaxEngineWorkspaceBytes);
  if (precision == plan::Precision::F32) graph.deselect_numeric_notes({TENSOR_CORE});
}

class Engine final : public LibraryConvolution {
 public:
  Engine(CudnnHandle handle, std::shared_ptr<const fe::graph::Graph> graph, int64_t place)
      : handle_(std::move(handle)), graph_(std::move(graph)), place_(place) {}

  int64_t workspaceBytes() const override { return graph_->get_workspace_size_plan_at_index(place_); }

  void enqueue(void* image, void* filters, void* features, void* workspace, cudaStream_t stream) override {
    checkCudnn(cudnnSetStream(handle_.get(), stream), "setting the stream");
    std::unordered_map<int64_t, void*> byId{{kImageId, image}, {kFiltersId, filters}, {kFeaturesId, features}};
    fe::error_t status = graph_->execute_plan_at_index(handle_.get(), byId, workspace, place_);
    if (status.is_bad()) throw RunError("cuDNN: launching a convolution failed: " + status.get_message());
  }

 private:
  CudnnHandle handle_;
  std::shared_ptr<const fe::graph::Graph> graph_;
  int64_t place_;
};

}  // namespace

ConvolutionLibrary::Engines convolutionEngines(const CudnnHandle& handle, const plan::ConvolutionShape& shape,
                                               plan::Precision precision, int64_t first, size_t count) {
  const auto graph = std::make_shared<fe::graph::Graph>();
  graph->set_io_data_type(precision == plan::Precision::BF16 ? fe::DataType_t::BFLOAT16 : fe::DataType_t::FLOAT)
      .set_intermediate_data_type(fe::DataType_t::FLOAT)
      .set_compute_data_type(fe::DataType_t::FLOAT);
  describe(*graph, shape);
  if (graph->validate().is_bad() || graph->build_operation_graph(handle.get()).is_bad() ||
      graph->create_execution_plans({fe::HeurMode_t::A}).is_bad())
    return {};
  deselectUnfit(*graph, precision);
  ConvolutionLibrary::Engines engines;
  for (int64_t place = first; place < graph->get_execution_plan_count() && engines.size() < count; ++place) {
    if (graph->build_plan_at_index(place).is_good()) engines[place] = std::make_shared<Engine>(handle, graph, place);
  }
  return engines;
}

}  // namespace plait::cuda
