#pragma once

#include <memory>

#include "config/config.h"
#include "model/batching.h"
#include "model/index_check.h"
#include "model/interface.h"
#include "model/joining.h"
#include "model/padding.h"
#include "model/sessions.h"

namespace cotenant {

class Snapshot;

// A snapshot of a model's files, and what loading and trying it showed.
class Model {
 public:
  // Throws an InputError that names the configuration's line.
  explicit Model(ModelConfig config);

  const ModelConfig& config() const { return config_; }
  const std::string& name() const { return config_.spec.name; }
  const Engine& engine() const { return *engine_; }
  const std::vector<std::string>& output_names() const { return output_names_; }

  // As clients are told them.
  const Signature& signature() const { return interface_.signature(); }
  const std::string& platform() const { return engine_->platform(); }
  int max_batch_size() const;

  // Of all its files, as they were when it was loaded.
  const std::string& digest() const;
  uint64_t file_bytes() const;

  // As Declaration::graph_level.
  int graph_level() const;

  // The file's outputs that the protocol cannot carry.
  const std::vector<std::string>& dropped_outputs() const { return dropped_outputs_; }

  // Whether requests may be joined along their first axis and their answers split along it.
  bool batches() const { return joining_.batches(); }
  const Joining& joining() const { return joining_; }

  // Whether any inputs are known that it runs on. If not, it can be neither timed nor warmed.
  bool has_sample() const { return has_sample_; }

  // A typical request, repeated to `rows`, as a session takes it.
  std::vector<Tensor> sample(int rows) const;

  // As ProfileRow::shape.
  std::string sample_shape() const;

  // How a request goes into a batch.
  struct Fit {
    bool can_join = false;
    uint64_t key = 0;         // Equal for requests that can join each other.
    int rows = 1;             // Its first axis, or 1 if it must run alone.
    double row_elements = 0;  // Padding included.
  };
  Fit fit_of(const std::vector<Tensor>& inputs) const;

  // Tensors are as clients see them. These throw InputError if the inputs are refused, or are
  // requests that may not be joined.
  std::vector<Tensor> run(const Session& session, const std::vector<Tensor>& inputs,
                          const std::vector<std::string>& outputs) const;
  std::vector<std::vector<Tensor>> run_together(const Session& session, Requests requests,
                                                const std::vector<std::string>& outputs) const;

  // Whether the session now fails on the sample, on which the model is known to run. If so, its
  // refusal of a request says nothing of that request.
  bool fails_on_sample(const Session& session) const;

  Sessions& sessions() { return *sessions_; }

  // Lets go of the session that was opened to try the model.
  void release_first_session() { first_session_.reset(); }

  // What opening that session added to this process.
  uint64_t loaded_bytes() const { return loaded_bytes_; }

 private:
  void open(int fixed_batch);
  void take_snapshot();
  Runner trial_runner() const;
  std::optional<int> declared_max_batch_size() const;
  void decide_filling(const OpenedModel& opened);
  void decide_joining(const OpenedModel& opened);

  ModelConfig config_;
  std::shared_ptr<const Snapshot> snapshot_;
  const Engine* engine_ = nullptr;
  Interface interface_;
  std::vector<std::string> output_names_;
  std::vector<std::string> dropped_outputs_;
  std::vector<Tensor> sample_;
  bool has_sample_ = false;
  int fixed_batch_ = 0;  // Shorter requests are filled up to this many rows.
  Joining joining_;
  std::vector<IndexRange> index_ranges_;
  std::unique_ptr<const LengthCheck> length_check_;
  std::optional<Padding> padding_;
  uint64_t loaded_bytes_ = 0;

  std::unique_ptr<Sessions> sessions_;
  std::shared_ptr<const Session> first_session_;
};

using Models = std::vector<std::unique_ptr<Model>>;

// Those that do not run on another server.
Models load_models(const Config& config);

}  // namespace cotenant
