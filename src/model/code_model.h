#pragma once

#include <optional>

#include "config/model_config.h"
#include "executor/executor.h"
#include "model/interface.h"
#include "model/snapshot/code_changes.h"

namespace cotenant {

// A run in a trial has called another model. None serves there, so the run shows nothing.
class CallInTrial : public std::runtime_error {
 public:
  CallInTrial() : std::runtime_error("it calls other models") {}
};

// How a model that is code takes requests and answers them. A batch is a list of separate requests.
class CodeModel {
 public:
  // `config` has the completed declaration.
  explicit CodeModel(const ModelConfig& config);

  const Interface& interface() const { return interface_; }

  // Whether the first axis of every input is a batch. Otherwise a request counts as one row.
  bool has_batch_axis() const { return declaration_->max_batch_size > 0; }

  // Equal for requests that may share a batch. As in Triton, a model may count on inputs that are
  // not ragged having shapes that differ only in their first axis.
  uint64_t batch_key(const std::vector<Tensor>& inputs) const;

  // Tensors are as clients see them. A response has those of its request's outputs that the model
  // gave, in the request's order, and with whatever type and shape it gave them. Throws as
  // throw_fault() does if the whole run fails.
  std::vector<ModelResponse> run_each(const Session& session, std::vector<ModelRequest> requests,
                                      const RunLimits& limits) const;

  // For trials, with all outputs. `batch` has the inputs of one request after those of another, and
  // so does the result. Throws InputError if any request fails, and CallInTrial.
  std::vector<Tensor> run_listed(const Session& session, const std::vector<Tensor>& batch,
                                 RunLimits limits) const;

  // What its trial showed.
  struct Findings {
    std::vector<std::vector<Tensor>> warmups;  // The owner's requests, for each new process.
    std::optional<Duration> slow_run;          // If it takes too long to profile on made-up inputs.
    FileStamps data;                           // The files beside it, which are not copied.
    bool makes_calls = false;
  };
  Findings findings;

 private:
  void fit_to_request(const ModelRequest& request, ModelResponse& response) const;

  std::shared_ptr<const Declaration> declaration_;
  Interface interface_;
};

}  // namespace cotenant
