#pragma once

#include "worker/engines/plugin.h"
#include "worker/sessions/engine.h"

namespace cotenant {

class GpuStream;

// One opening of a model file by a plug-in. This is the C++ side of plugin.h, and no more.
class Instance {
 public:
  // With a `stream`, the slot is empty. A model that is code has none, even on a GPU.
  Instance(const Engine& engine, const ModelFile& file, const StreamSlot& slot,
           const GpuStream* stream);

  Signature signature() const;
  std::vector<std::string> dropped_outputs() const;
  std::vector<IndexRange> index_ranges() const;
  ProofResult prove_rows(const ProofQuery& query) const;
  bool runs_need_analysis() const;
  std::vector<TensorSpec> examples() const;
  std::string completed_config() const;
  bool keeps_one_shape() const;
  bool wants_on_gpu(std::string_view input) const;

  // As in plugin.h. The capture ends when the result is let go.
  bool may_be_captured() const { return api_.begin_capture != nullptr; }
  bool allocates_in_capture() const { return api_.allocates_in_capture != 0; }
  std::shared_ptr<void> begin_capture() const;

  struct Computed {
    std::vector<Tensor> tensors;
    std::vector<size_t> on_gpu;  // The tensors whose data is an address on the GPU.
  };
  Computed run(std::span<const cotenant_tensor> inputs, const std::vector<std::string>& outputs,
               const std::stop_token& stop) const;
  std::vector<ModelResponse> run_each(std::span<const ModelRequest> requests,
                                      const std::stop_token& stop,
                                      const cotenant_caller* caller) const;

  // As in plugin.h. An engine that cannot tell has 0 bytes.
  int64_t gpu_bytes() const;
  void release_gpu_cache() const;

 private:
  const EngineManifest& manifest_;
  const cotenant_engine& api_;
  std::shared_ptr<void> handle_;
};

// They point into the tensors.
std::vector<cotenant_tensor> views_of(std::span<const Tensor> tensors);

// They point into the views' data, which `owner` keeps alive.
std::vector<Tensor> tensors_of(cotenant_tensors views, const std::shared_ptr<const void>& owner);

// Plug-ins take parameters as a JSON object, and the rest of the server as its members.
inline std::string as_object(const std::string& members) { return '{' + members + '}'; }
inline std::string_view members_of(std::string_view object) {
  return object.substr(1, object.size() - 2);
}

}  // namespace cotenant
