#include "plait/executor.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "tools/python/bindings/bindings.h"

namespace plait::python {
namespace {

namespace nb = nanobind;
using namespace nb::literals;

/// A tensor that came through DLPack, without a copy.
using Array = nb::ndarray<nb::c_contig>;
using Arrays = std::map<std::string, Array>;

TensorView viewOf(const Array& array) {
  const bool floats = array.dtype() == nb::dtype<float>();
  if (!floats && array.dtype() != nb::dtype<int64_t>()) throw InputError("a tensor must be float32 or int64");
  const int device = array.device_type();
  const bool onGpu = device == nb::device::cuda::value || device == nb::device::cuda_managed::value;
  if (!onGpu && device != nb::device::cpu::value && device != nb::device::cuda_host::value) {
    throw InputError("a tensor must be in host or CUDA memory");
  }
  return {array.data(), floats ? DType::F32 : DType::I64, Shape(array.shape_ptr(), array.shape_ptr() + array.ndim()),
          onGpu ? Memory::Cuda : Memory::Host};
}

/// `stream` is the address of a `cudaStream_t`, as PyTorch gives it.
void submit(Executor& executor, std::string_view entry, const Arrays& inputs, const Arrays& outputs,
            std::optional<uintptr_t> stream) {
  std::vector<Argument> arguments;
  arguments.reserve(inputs.size());
  for (const auto& [name, array] : inputs) arguments.push_back({name, viewOf(array)});
  CallOptions options;
  for (const auto& [name, array] : outputs) {
    const TensorView view = viewOf(array);
    options.destinations.push_back({name, array.data(), view.bytes(), view.memory});
  }
  if (stream) options.cudaStream = reinterpret_cast<void*>(*stream);  // NOLINT(performance-no-int-to-ptr)
  executor.submit(entry, arguments, options);
}

nb::ndarray<nb::pytorch> read(Executor& executor, std::string_view name) {
  auto tensor = std::make_unique<Tensor>();
  {
    const nb::gil_scoped_release release;
    *tensor = executor.read(name);
  }
  const std::vector<size_t> shape(tensor->shape().begin(), tensor->shape().end());
  const nb::capsule owner(tensor.get(), [](void* kept) noexcept { delete static_cast<Tensor*>(kept); });
  const Tensor& kept = *tensor.release();
  return {kept.bytes().data(),
          shape.size(),
          shape.data(),
          owner,
          nullptr,
          kept.dtype() == DType::F32 ? nb::dtype<float>() : nb::dtype<int64_t>()};
}

void bindValues(nb::module_& module) {
  nb::class_<Job>(module, "Job")
      .def_static("from_launcher", &Job::fromLauncher)
      .def_prop_ro("rank", &Job::rank)
      .def_prop_ro("size", &Job::size);
  nb::enum_<BackendKind>(module, "Backend")
      .value("auto", BackendKind::Auto)
      .value("cpu", BackendKind::Cpu)
      .value("cuda", BackendKind::Cuda);
  nb::enum_<Bf16Sums>(module, "Bf16Sums")
      .value("auto", Bf16Sums::Auto)
      .value("exchange", Bf16Sums::Exchange)
      .value("nccl", Bf16Sums::Nccl);
  nb::enum_<MatmulKernels>(module, "Matmuls")
      .value("fastest", MatmulKernels::Fastest)
      .value("cublas", MatmulKernels::Cublas)
      .value("own", MatmulKernels::Own);
  nb::class_<ExecutorOptions>(module, "ExecutorOptions")
      .def(nb::init<>())
      .def_rw("backend", &ExecutorOptions::backend)
      .def_rw("gpus", &ExecutorOptions::gpus)
      .def_rw("share_gpus", &ExecutorOptions::shareGpus)
      .def_rw("partition_gpus", &ExecutorOptions::partitionsPerGpu)
      .def_rw("threads", &ExecutorOptions::threads)
      .def_rw("seed", &ExecutorOptions::seed)
      .def_rw("stress", &ExecutorOptions::stressSeed)
      .def_rw("bf16_sums", &ExecutorOptions::bf16Sums)
      .def_rw("matmuls", &ExecutorOptions::matmuls)
      .def_rw("cudnn", &ExecutorOptions::cudnn)
      .def_rw("job", &ExecutorOptions::job)
      .def_rw("timeout", &ExecutorOptions::timeoutSeconds);
  using Setting = std::optional<double>;
  nb::class_<OptimizerSettings>(module, "OptimizerSettings")
      .def(nb::init<Setting, Setting, Setting, Setting, Setting, Setting>(), "lr"_a.none(), "weight_decay"_a.none(),
           "momentum"_a.none(), "beta1"_a.none(), "beta2"_a.none(), "eps"_a.none());
  nb::class_<Result>(module, "Result")
      .def_ro("step", &Result::step)
      .def_ro("loss", &Result::loss)
      .def_ro("grad_norm", &Result::gradNorm)
      .def_ro("skipped", &Result::skipped);
  nb::class_<CheckpointInfo>(module, "CheckpointInfo")
      .def_ro("step", &CheckpointInfo::step)
      .def_ro("position", &CheckpointInfo::position);
}

}  // namespace

void bindExecutor(nb::module_& module) {
  bindValues(module);
  module.attr("CALLS_IN_FLIGHT") = kCallsInFlight;
  nb::class_<Executor>(module, "Executor")
      .def(nb::init<Plan, const ExecutorOptions&>(), WithoutGil())
      .def_prop_ro("backend", &Executor::backend)
      .def_prop_ro("description", &Executor::description)
      .def_prop_ro("step", &Executor::step)
      // A converted copy of an output would take its place.
      .def("submit", &submit, "entry"_a, "inputs"_a.noconvert(), "outputs"_a.noconvert(), "stream"_a.none(),
           WithoutGil())
      .def("wait", &Executor::wait, WithoutGil())
      .def("read", &read)
      .def(
          "write", [](Executor& self, std::string_view name, const Array& array) { self.write(name, viewOf(array)); },
          WithoutGil())
      .def("load_weights", &Executor::loadWeights, WithoutGil())
      .def("save_checkpoint", nb::overload_cast<const std::string&, const DataPosition&>(&Executor::saveCheckpoint),
           WithoutGil())
      .def("start_save", nb::overload_cast<const std::string&, const DataPosition&>(&Executor::startSave), WithoutGil())
      .def("finish_save", &Executor::finishSave, WithoutGil())
      .def("load_checkpoint", &Executor::loadCheckpoint, WithoutGil())
      .def("changed_settings", &Executor::changedSettings)
      .def("set_optimizer_settings", &Executor::setOptimizerSettings)
      .def("set_total_steps", &Executor::setTotalSteps)
      .def("cancel_next_call", &Executor::cancelNextCall, WithoutGil())
      .def("require_same", &Executor::requireSame, WithoutGil());
}

}  // namespace plait::python
