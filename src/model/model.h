#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "config/config.h"
#include "engine/engine.h"

namespace cotenant {

// A model file, and what loading and trying it showed.
class Model {
 public:
  // Throws an InputError that names the configuration's line.
  explicit Model(ModelConfig config);

  const ModelConfig& config() const { return config_; }
  const std::string& name() const { return config_.spec.name; }
  const Engine& engine() const { return *engine_; }
  const Signature& signature() const { return signature_; }
  const std::vector<std::string>& output_names() const { return output_names_; }

  // Whether requests may be joined along their first axis and their answers split along it.
  bool batches() const { return batches_; }

  // Whether any inputs are known that it runs on. If not, it can be neither timed nor warmed.
  bool has_sample() const { return has_sample_; }

  // A typical request, repeated to `rows`.
  std::vector<Tensor> sample(int rows) const;

  // As ProfileRow::shape.
  std::string sample_shape() const;

  // What a request takes of a batch: its first axis, or 1 if it must run alone.
  int rows_of(const std::vector<Tensor>& inputs) const;
  bool can_join(const std::vector<Tensor>& inputs) const;

  // A session for a stream on these cores, whose caller runs on the first. Streams share a session,
  // and so the weights, where their helper threads are the same or they have none.
  std::shared_ptr<const Session> session(const std::vector<int>& cores);
  bool has_session(const std::vector<int>& cores);

  // Lets go of the session that was opened to try the model.
  void release_first_session() { first_session_.reset(); }

  // What opening that session added to this process.
  uint64_t loaded_bytes() const { return loaded_bytes_; }

 private:
  std::optional<std::vector<Tensor>> find_sample();
  bool rows_are_independent(const std::vector<Tensor>& a) const;

  ModelConfig config_;
  const Engine* engine_ = nullptr;
  Signature signature_;
  std::vector<std::string> output_names_;
  std::vector<Tensor> sample_;
  bool has_sample_ = false;
  bool batches_ = false;
  uint64_t loaded_bytes_ = 0;

  std::shared_ptr<const Session> first_session_;
  std::mutex mutex_;
  std::map<std::vector<int>, std::weak_ptr<const Session>> sessions_;
};

using Models = std::vector<std::unique_ptr<Model>>;

Models load_models(const Config& config);

// The cores of a stream that its helper threads run on: all but the first.
std::vector<int> helpers_among(const std::vector<int>& cores);

// The cores of each stream of a slice. They are dealt out evenly, and shared if there are too few.
std::vector<std::vector<int>> cores_by_stream(std::span<const int> cores, int streams);

}  // namespace cotenant
