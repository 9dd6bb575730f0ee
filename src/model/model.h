#pragma once

#include <memory>

#include "config/config.h"
#include "executor/executor.h"
#include "model/batching.h"
#include "model/graphs.h"
#include "model/index_check.h"
#include "model/interface.h"
#include "model/joining.h"
#include "model/padding.h"
#include "model/samples.h"
#include "policy/profile.h"

namespace cotenant {

class CodeModel;
struct HubModel;
class Snapshot;
class TrialSession;
class TrialWorkers;

struct OpenOptions {
  int rows = 1;  // The largest batch that the session will be given.

  // Warming cores takes time from live requests, so there only a model that no stream has run yet
  // is warmed for more than one row.
  bool is_new = true;

  // As in SessionOptions. needs_shared_weights(), in model/seating.h, decides the first.
  bool shares_weights = false;
  bool background = false;
  int planned_streams = 0;
};

// A snapshot of a model's files, and what loading and trying it showed.
class Model {
 public:
  // Tries the model in one of `workers`, and keeps no session. Throws an InputError that names the
  // configuration's line, or an ExecutionError if the machine is at fault.
  Model(ModelConfig config, TrialWorkers& workers);

  // Unique in this process. WorkerLoss names models by it.
  uint64_t id() const { return file_.id; }

  const ModelConfig& config() const { return config_; }
  const std::string& name() const { return config_.spec.name; }
  const ModelFile& file() const { return file_; }
  const std::string& engine_name() const { return engine_name_; }
  const std::string& engine_identity() const { return engine_identity_; }
  const std::vector<std::string>& output_names() const { return output_names_; }

  // As clients are told them.
  const Signature& signature() const { return interface_.signature(); }
  const std::string& platform() const { return platform_; }
  int max_batch_size() const;

  // Of all its files, as they were when it was loaded.
  const std::string& digest() const;
  uint64_t file_bytes() const;

  const std::map<std::string, std::string>& engine_options() const { return file_.options; }

  // With `precision`, how far its answers are from full precision. Otherwise empty.
  const std::string& precision_report() const { return precision_report_; }

  // The file's outputs that the protocol cannot carry.
  const std::vector<std::string>& dropped_outputs() const { return dropped_outputs_; }

  // A model that is code serves through code()->run_each(), which is null for any other.
  bool runs_code() const { return code_ != nullptr; }
  const CodeModel* code() const { return code_.get(); }

  // Null unless it is a hub model, whose session takes texts or images.
  const HubModel* hub() const { return hub_.get(); }

  // Whether requests may share a batch. Unless the model is code, they are joined along their first
  // axis and their answers split along it.
  bool batches() const { return joining_.batches(); }
  const Joining& joining() const { return joining_; }

  // Whether any inputs are known that it runs on. If not, it can be neither timed nor warmed.
  bool has_sample() const { return has_sample_; }

  // A typical request, repeated to `rows`, as run_batch() takes it.
  std::vector<Tensor> sample(int rows) const { return batch_of(sample_, rows); }
  const std::vector<Tensor>& sample_request() const { return sample_; }  // As a client sends it.
  std::vector<Tensor> batch_of(const std::vector<Tensor>& row, int rows) const;

  // For timing. It throws as throw_fault() does.
  RunResult run_batch(const Session& session, const std::vector<Tensor>& batch,
                      const RunLimits& limits) const;

  // As ProfileRow::shape.
  std::string sample_shape() const;

  // By rising shape. Empty without a sample.
  const std::vector<TimedSample>& timed_samples() const { return timed_samples_; }

  // The mix of its `sample_inputs`, with sizes in elements. Empty without those.
  const std::vector<RequestKind>& sampled_requests() const { return sampled_requests_; }

  std::shared_ptr<const Graphs> graphs() const { return graphs_; }
  bool uses_graphs() const { return graphs_->are_tried(); }

  // How a request goes into a batch.
  struct Fit {
    bool can_join = false;
    uint64_t key = 0;         // Equal for requests that can join each other.
    int rows = 1;             // Its first axis, or 1 if it must run alone.
    double row_elements = 0;  // Padding included.
  };
  Fit fit_of(const std::vector<Tensor>& inputs) const;

  // A warm session, from an executor of engine_name(). Each step has a generous time limit. Throws
  // as throw_fault() does.
  std::shared_ptr<Session> open(Executor& executor, const StreamSlot& slot,
                                const OpenOptions& options) const;

  // Tensors are as clients see them. These throw InputError if the inputs are refused, or are
  // requests that may not be joined; WrongOutput; and ExecutionError for any other fault.
  std::vector<Tensor> run(const Session& session, const std::vector<Tensor>& inputs,
                          const std::vector<std::string>& outputs, const RunLimits& limits) const;
  std::vector<std::vector<Tensor>> run_together(const Session& session, Requests requests,
                                                const std::vector<std::string>& outputs,
                                                const RunLimits& limits) const;

  // Throws InputError if an input indexes past its table. run() checks this too.
  void check_indices_of(const std::vector<Tensor>& inputs) const;

  // The two halves of run(), for the same inputs. The first is as Session::start().
  std::unique_ptr<StartedRun> start(const Session& session, const std::vector<Tensor>& inputs,
                                    const std::vector<std::string>& outputs, int level) const;
  std::vector<Tensor> finish(StartedRun& run, const std::vector<Tensor>& inputs,
                             const RunLimits& limits) const;

  // Whether the session now fails on the sample, on which the model is known to run. If so, its
  // refusal of a request says nothing of that request. False if that run is cancelled or
  // interrupted.
  bool fails_on_sample(const Session& session, const RunLimits& limits) const;

  // What opening the model added to its worker's resident memory.
  uint64_t loaded_bytes() const { return loaded_bytes_; }

 private:
  void take_snapshot();
  void try_out(TrialSession& trial);
  void try_code(TrialSession& trial);
  void find_sample_of_code(TrialSession& trial);
  Fit fit_of_code(const std::vector<Tensor>& inputs) const;
  void warm_code(const Session& session, const RunLimits& limits) const;
  void convert_hub(const TrialWorkers& workers);
  void decide_joining_of_hub();
  Fit fit_of_hub(const std::vector<Tensor>& inputs) const;
  std::string shape_of_hub(const std::vector<Tensor>& inputs) const;
  void add_hub_candidates(const std::vector<Tensor>& sample, int rows,
                          std::vector<TimedSample>& candidates) const;
  bool batches_rows() const;  // A batch is counted in rows of the first axis, and not in requests.
  void reopen(TrialSession& trial, int fixed_batch);
  void reduce_precision(const std::vector<std::vector<Tensor>>& samples, TrialSession& trial);
  std::optional<int> declared_max_batch_size() const;
  void decide_filling(const OpenedModel& opened, TrialSession& trial);
  void decide_joining(const OpenedModel& opened);
  void study_samples(const std::vector<std::vector<Tensor>>& samples, const Runner& run);
  void try_graphs(TrialSession& trial);
  int64_t captured_length(const Session& session, const std::vector<Tensor>& inputs) const;
  std::vector<Tensor> run_as_given(const Session& session, const std::vector<Tensor>& inputs,
                                   const std::vector<std::string>& outputs,
                                   const RunLimits& limits) const;

  ModelConfig config_;
  std::shared_ptr<const Snapshot> snapshot_;
  ModelFile file_;
  std::string engine_name_;
  std::string engine_identity_;
  std::string platform_;
  std::string precision_report_;
  Interface interface_;
  std::shared_ptr<CodeModel> code_;
  std::shared_ptr<const HubModel> hub_;
  std::vector<std::string> output_names_;
  std::vector<std::string> dropped_outputs_;
  std::vector<Tensor> sample_;
  bool has_sample_ = false;
  std::vector<TimedSample> timed_samples_;
  std::vector<RequestKind> sampled_requests_;
  Joining joining_;
  std::vector<IndexRange> index_ranges_;
  std::optional<Padding> padding_;
  std::shared_ptr<Graphs> graphs_ = std::make_shared<Graphs>();
  std::vector<int64_t> captured_lengths_;  // The buckets that have graphs, ascending.
  uint64_t loaded_bytes_ = 0;
};

using Models = std::vector<std::unique_ptr<Model>>;

// Those that do not run on another server.
Models load_models(const Config& config, TrialWorkers& workers);

}  // namespace cotenant
