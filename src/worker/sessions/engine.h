#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "executor/analysis.h"
#include "executor/exchange.h"
#include "executor/model_file.h"
#include "executor/stream_slot.h"
#include "tensor/tensor.h"
#include "util/time.h"
#include "worker/engines/table.h"

struct cotenant_caller;
struct cotenant_engine;

namespace cotenant {

class Instance;
class GpuSession;

// The engine stopped a run because it was asked to. The session is still sound.
struct RunCancelled : std::runtime_error {
  RunCancelled() : std::runtime_error("the run was cancelled") {}
};

// The host or the GPU had no memory for an opening or a run.
struct OutOfMemory : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// A plug-in that runs one kind of model file. It is loaded on first use, and stays.
class Engine {
 public:
  // Throws InputError if the plug-in is missing. Thread-safe.
  static const Engine& load(const EngineManifest& manifest);

  std::string identity() const;
  bool runs_code() const { return manifest_->runs_code; }

  // Empty if it can run models on a GPU. This may initialise CUDA.
  std::string why_no_gpu() const;

 private:
  friend class Instance;
  explicit Engine(const EngineManifest& manifest);

  const EngineManifest* manifest_;
  const cotenant_engine* api_;
};

// How a run on a GPU went.
struct RunReport {
  Duration launch_time{0};  // The part of it that went to launching.
  bool was_replayed = false;
};

// A model, loaded at one slot. Where the model or its inputs are at fault these throw InputError,
// and where memory is short, OutOfMemory.
class EngineSession {
 public:
  EngineSession(const Engine& engine, ModelFile file, const StreamSlot& slot);
  ~EngineSession();

  Signature signature() const;

  // The file's outputs that the protocol cannot carry.
  std::vector<std::string> dropped_outputs() const;

  // As in plugin.h.
  std::vector<IndexRange> index_ranges() const;
  ProofResult prove_rows(const ProofQuery& query) const;
  bool runs_need_analysis() const;

  std::string completed_config() const;

  // Whether this process does its work on a GPU. A model that is code does that by itself.
  bool uses_gpu() const { return gpu_ != nullptr; }

  // Inputs with shapes that the file is known to run on, if it holds any.
  std::vector<TensorSpec> examples() const;

  // On a GPU each new shape is slow at first. These run `inputs` until it is not, and the second
  // also has smaller batches filled up to that size from then on. A size that is the
  // largest so far may cost the others their graphs. Not thread-safe.
  void warm(std::span<const Tensor> inputs, const std::vector<std::string>& outputs);
  void add_padded_size(std::span<const Tensor> inputs, const std::vector<std::string>& outputs);
  int64_t largest_padded_size() const { return padded_.empty() ? 0 : padded_.rbegin()->first; }

  struct Captured {
    std::string obstacle;           // Empty if the batch was captured.
    Duration eager_launch_time{0};  // What it spends launching when it is not replayed.
  };

  // On a GPU, has later runs like this warmed one replayed as a graph, if the graph gives the
  // engine's answers both to `inputs` and to `check`, which has their shapes and other values.
  // Throws only for a fault of the GPU. Not thread-safe.
  Captured capture(std::span<const Tensor> inputs, std::span<const Tensor> check,
                   const std::vector<std::string>& outputs);

  // Inputs may be scattered. Filler rows never reach the caller. Thread-safe. On a GPU, the runs
  // of one slot compute in the order in which they came, and each is uploaded ahead of its turn.
  //
  // Once `stop` is requested the run throws RunCancelled at the engine's next chance. One operator,
  // or work that is queued on a GPU, is never interrupted.
  std::vector<Tensor> run(std::span<const Tensor> inputs, const std::vector<std::string>& outputs,
                          const std::stop_token& stop = {}, RunReport* report = nullptr) const;

  // For a model that is code: one run, with a response to each request. Inputs are not scattered.
  // If `caller` is null, the model's calls to others fail. Thread-safe, and stopped as run() is.
  std::vector<ModelResponse> run_each(std::span<const ModelRequest> requests,
                                      const std::stop_token& stop = {},
                                      const cotenant_caller* caller = nullptr) const;

 private:
  // Where inputs run, and in batches of how many rows. Zero leaves them as they are.
  struct Route {
    const Instance& instance;
    int64_t rows = 0;
  };

  Route route_of(std::span<const Tensor> inputs) const;
  std::vector<Tensor> run_on(const Instance& instance, std::span<const Tensor> inputs,
                             const std::vector<std::string>& outputs, const std::stop_token& stop,
                             RunReport& report) const;

  const Engine& engine_;
  ModelFile file_;
  std::unique_ptr<GpuSession> gpu_;
  std::shared_ptr<const Instance> first_;
  std::map<int64_t, std::shared_ptr<const Instance>> padded_;  // By rows.
  std::vector<Tensor> padded_inputs_;                          // Without their data.
};

}  // namespace cotenant
