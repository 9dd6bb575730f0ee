#include "worker/engines/onnx/session.h"

#include <atomic>

#include "util/error.h"
#include "worker/engines/onnx/errors.h"
#include "worker/engines/onnx/model_file.h"

namespace cotenant {
namespace {

// The host's functions, which are the same for every session.
std::atomic<decltype(cotenant_opening::start_thread)> start_thread;
std::atomic<decltype(cotenant_opening::join_thread)> join_thread;

Ort::SessionOptions options_for(const cotenant_opening& opening) {
  const std::span helper_cores(opening.helper_cores, opening.helpers);
  Ort::SessionOptions options = model_options(opening);
  start_thread = opening.start_thread;
  join_thread = opening.join_thread;
  options.SetCustomCreateThreadFn([](void*, OrtThreadWorkerFn work, void* argument) {
    return static_cast<OrtCustomThreadHandle>(start_thread.load()(work, argument));
  });
  options.SetCustomJoinThreadFn([](OrtCustomThreadHandle thread) {
    join_thread.load()(const_cast<OrtCustomHandleType*>(thread));
  });
  if (opening.gpu != COTENANT_NO_GPU) use_cuda(options, opening);
  options.SetIntraOpNumThreads(static_cast<int>(helper_cores.size()) + 1);
  // Helpers spin between operators, but must leave their cores to training between batches.
  options.AddConfigEntry("session.force_spinning_stop", "1");
  std::string affinities;
  for (const int32_t core : helper_cores) {
    if (core < 0) continue;
    affinities +=
        fmt::format("{}{}", affinities.empty() ? "" : ";", core + 1);  // They count from 1.
  }
  if (!affinities.empty()) {
    options.AddConfigEntry("session.intra_op_thread_affinities", affinities.c_str());
  }
  return options;
}

}  // namespace

OnnxSession::OnnxSession(const cotenant_opening& opening) {
  environment();  // Providers log through it.
  open(opening);
  describe();
  analysis_.emplace(opening);  // After ONNX Runtime, which words a malformed file's faults better.
  if (opening.gpu == COTENANT_NO_GPU) return;
  gpu_arena_.emplace(session_, opening.gpu);
  find_what_is_on_gpu();
  keeps_one_shape_ = has_convolutions(opening.path);
}

// A full disk, say, leaves the session with weights of its own, which costs only memory.
void OnnxSession::open(const cotenant_opening& opening) {
  if (opening.shares_weights != 0 && opening.gpu == COTENANT_NO_GPU) {
    try {
      weights_ = SharedWeights::of(opening);
      session_ = weights_->open(options_for(opening));
      return;
    } catch (const std::exception&) {
      weights_.reset();
    }
  }
  Ort::SessionOptions options = options_for(opening);
  session_ = open_model(options, opening);
}

void OnnxSession::describe() {
  size_t index = 0;
  for (const std::string& name : session_.GetInputNames()) {
    if (add_description(inputs_, name, session_.GetInputTypeInfo(index++), false)) continue;
    throw InputError("its input '{}' is not a tensor of a type that the protocol has", name);
  }
  index = 0;
  for (const std::string& name : session_.GetOverridableInitializerNames()) {
    add_description(inputs_, name, session_.GetOverridableInitializerTypeInfo(index++), true);
  }
  // Converters add outputs such as a sequence beside the tensors, which are still of use.
  index = 0;
  for (const std::string& name : session_.GetOutputNames()) {
    if (add_description(outputs_, name, session_.GetOutputTypeInfo(index++), false)) continue;
    TensorList& dropped = dropped_outputs_;
    dropped.items.push_back({.name = dropped.texts.emplace_back(name).c_str()});
  }
  if (outputs_.items.empty()) {
    throw InputError("none of its outputs is a tensor of a type that the protocol has");
  }
}

// Some operators stay on the CPU, and others read an input such as a shape from there.
void OnnxSession::find_what_is_on_gpu() {
  const auto note = [](auto& found, const std::vector<std::string>& names,
                       const std::vector<Ort::ConstMemoryInfo>& places) {
    for (size_t i = 0; i < names.size(); ++i) {
      if (is_gpu_memory(places[i])) found[names[i]] = places[i];
    }
  };
  note(gpu_inputs_, session_.GetInputNames(), session_.GetMemoryInfoForInputs());
  note(gpu_outputs_, session_.GetOutputNames(), session_.GetMemoryInfoForOutputs());
  for (cotenant_tensor& input : inputs_.items) {
    input.on_gpu = gpu_inputs_.contains(input.name) ? 1 : 0;
  }
}

// Outputs stay where they are computed. The caller copies them, and waits for the stream.
std::vector<Ort::Value> OnnxSession::queue_on_gpu(std::span<const char* const> input_names,
                                                  const std::vector<Ort::Value>& inputs,
                                                  std::span<const char* const> output_names,
                                                  Ort::RunOptions& options) {
  Ort::IoBinding binding(session_);
  for (size_t i = 0; i < inputs.size(); ++i) binding.BindInput(input_names[i], inputs[i]);
  for (const char* name : output_names) {
    const auto found = gpu_outputs_.find(name);
    binding.BindOutput(name, found != gpu_outputs_.end() ? found->second : host_memory());
  }
  if (options == nullptr) options = Ort::RunOptions();
  options.AddConfigEntry("disable_synchronize_execution_providers", "1");
  session_.Run(options, binding);
  return binding.GetOutputValues();
}

OnnxSession::Outputs OnnxSession::run(cotenant_tensors inputs,
                                      std::span<const char* const> output_names,
                                      Ort::RunOptions& options) {
  if (LengthCheck* lengths = analysis().length_check()) lengths->check(inputs);
  std::vector<const char*> names;
  std::vector<Ort::Value> values;
  for (const cotenant_tensor& input : std::span(inputs.items, inputs.count)) {
    names.push_back(input.name);
    values.push_back(
        to_value(input, input.on_gpu != 0 ? gpu_inputs_.at(input.name) : host_memory()));
  }
  Outputs made;
  try {
    made.values = gpu_arena_ ? queue_on_gpu(names, values, output_names, options)
                             : session_.Run(options, names.data(), values.data(), values.size(),
                                            output_names.data(), output_names.size());
  } catch (const Ort::Exception& cause) {
    if (may_be_input_fault(cause) || is_machine_fault(cause)) throw;
    throw std::runtime_error(cause.what());
  }
  for (const Ort::Value& value : made.values) {
    const bool on_gpu = gpu_arena_ && is_gpu_memory(value.GetTensorMemoryInfo());
    add_output(made.tensors, value, on_gpu, inputs);
  }
  return made;
}

}  // namespace cotenant
