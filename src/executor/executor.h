#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "executor/analysis.h"
#include "executor/exchange.h"
#include "executor/model_file.h"
#include "executor/stream_slot.h"
#include "tensor/tensor.h"
#include "util/time.h"

// The interface to whatever runs a model.
namespace cotenant {

// Why an opening or a run gave no answer.
enum class Fault {
  kRequest,      // The model refused its inputs, or the engine refused the model's file.
  kModel,        // The model failed, and its worker lives.
  kMemory,       // There was no memory for it.
  kMachine,      // The device, or the way to it, failed.
  kCancelled,    // Everyone who waited for it had gone.
  kTimedOut,     // It passed its time limit.
  kCrashed,      // Its worker died while it ran, so it may be the cause.
  kInterrupted,  // Its worker had died already, or was ended because of another run.
  kTooLarge,     // Its reply passed RunLimits::max_reply_bytes.
};

class ExecutionError : public std::runtime_error {
 public:
  ExecutionError(Fault fault, const std::string& message)
      : std::runtime_error(message), fault_(fault) {}

  Fault fault() const { return fault_; }

 private:
  Fault fault_;
};

// Throws InputError for Fault::kRequest, and ExecutionError for any other.
[[noreturn]] void throw_fault(Fault fault, const std::string& message);

// When a run is stopped. The engine is asked first, and its worker is ended if it goes on.
struct RunLimits {
  Duration max_time = kNever;

  // Polled on the caller's thread while the run lasts. True cancels the run. May be empty.
  std::function<bool()> is_abandoned;

  // A cancelled run that goes on costs its worker only once it has lasted this long.
  Duration min_time_before_kill{0};

  // For work at a low priority: the time that it waits for a core does not count towards
  // `max_time`, up to a generous bound.
  bool excludes_core_waits = false;

  // On cores, a run of a greater level yields its core to the others. See priority_levels.h.
  int level = 0;
  bool is_bulk = false;  // The level is then this batch's alone, and not its model's.

  // A larger reply is not taken into this process.
  uint64_t max_reply_bytes = UINT64_MAX;

  // Answers the model's calls to other models, on the caller's thread. If it is empty they fail.
  AnswerCalls answer_calls;
};

struct RunResult {
  std::optional<Fault> fault;
  std::string message;  // If there is a fault.
  std::vector<Tensor> outputs;
  bool was_replayed = false;  // As a CUDA graph.

  // Only from a session that was opened with `is_timed`.
  Duration cpu_time{0};     // Of the thread that called the engine, and of any interpreter.
  Duration launch_time{0};  // On a GPU, the part of the run that went to launching.
};

// What opening a model showed.
struct SessionInfo {
  Signature signature;

  // The file's outputs that the protocol cannot carry.
  std::vector<std::string> dropped_outputs;

  std::vector<IndexRange> index_ranges;

  // Whether the engine checks each run's inputs against its analysis of the file.
  bool runs_need_analysis = false;

  // Inputs with shapes that the file is known to run on, if it holds any.
  std::vector<TensorSpec> examples;

  // Changes whenever timings might: the engine's library and release.
  std::string engine_identity;

  // Whether it shares the engine's session with an earlier opening that has been warmed.
  bool is_warm = false;

  // The `model_config` of ModelFile::context, as the model completed it.
  std::string completed_config;
};

// How many of a session's warmed shapes are replayed as CUDA graphs.
struct GraphUse {
  int shapes = 0;
  int captured = 0;
  std::string obstacle;  // Why the first of the others is not.

  // Those that are: what the smallest spends launching when it is not replayed.
  Duration eager_launch_time{0};
};

struct SessionOptions {
  // On a GPU, the largest batch that it will be warmed for. Zero if batches are not padded.
  int padded_rows = 0;

  // Whether the file will also be open at slots with other helper cores, so that it is worth some
  // trouble to keep one copy of the weights.
  bool shares_weights = false;

  // How many slots of this size the model has on the device, in the plan that it is opened for. The
  // slots of two plans can then share interpreters. Zero if it is not known.
  int planned_streams = 0;

  bool background = false;  // It is opened and warmed at a low priority.
  bool is_timed = false;    // See RunResult.
  RunLimits limits;         // Of the opening.
};

// A run that goes on by itself, so that one thread can start it and another can wait for it. It
// must be finished before it is destroyed, and its session must outlive it.
class StartedRun {
 public:
  virtual ~StartedRun() = default;

  // Whether it succeeds within `patience`, with a reply of at most that size. If so, finish() does
  // not block. The caller may spin meanwhile.
  virtual bool succeeds_within(Duration patience, uint64_t max_reply_bytes) = 0;

  // Blocks, as Session::run_and_wait() does. The limits count from this call.
  virtual RunResult finish(const RunLimits& limits) = 0;
};

// A model, open at one slot. Destroying it closes it, and never blocks. It may outlive its
// executor, and its runs then end as Fault::kInterrupted.
class Session {
 public:
  using Done = std::function<void(RunResult)>;

  virtual ~Session() = default;

  virtual const SessionInfo& info() const = 0;
  virtual bool is_on_gpu() const { return false; }

  // Runs each batch until its shape is no longer slow. On a GPU, if `pads`, a later batch is filled
  // up to the next of these sizes; give the largest first. `limits` holds for each batch. Call it
  // before the session serves. It throws as throw_fault() does.
  virtual void warm(std::span<const std::vector<Tensor>> batches,
                    const std::vector<std::string>& outputs, bool pads,
                    const RunLimits& limits) = 0;

  // On a GPU, has later runs of this warmed batch replayed as a graph, if that gives the engine's
  // answer for `check` too, which has the same shapes. A batch that cannot be captured is no fault.
  // Otherwise it throws as throw_fault() does. Unless it is overridden, it captures nothing.
  virtual GraphUse capture(std::span<const Tensor> batch, std::span<const Tensor> check,
                           const std::vector<std::string>& outputs, const RunLimits& limits);

  // Calls `done` exactly once, on any thread, and perhaps before it returns. The arguments need
  // last only until it returns. Inputs may be scattered, and outputs are not. Thread-safe.
  virtual void run(std::span<const Tensor> inputs, const std::vector<std::string>& outputs,
                   const RunLimits& limits, Done done) const = 0;

  // For a model that is code: one run, with a response to each request. It blocks, and throws as
  // throw_fault() does if the whole run fails. Unless it is overridden, it refuses.
  virtual std::vector<ModelResponse> run_each(std::span<const ModelRequest> requests,
                                              const RunLimits& limits) const;

  // Never blocks. `level` is as in RunLimits, and `outputs` must outlive the run. Throws
  // ExecutionError. Unless it is overridden, it starts nothing and returns null.
  virtual std::unique_ptr<StartedRun> start(std::span<const Tensor> inputs,
                                            const std::vector<std::string>& outputs,
                                            int level) const;

  // Blocks, and throws as throw_fault() does. Unless it is overridden, no proof holds.
  virtual ProofResult prove_rows(const ProofQuery& query, const RunLimits& limits) const;

  // Waits for run(). The result has no fault, since that is thrown by throw_fault().
  RunResult run_and_wait(std::span<const Tensor> inputs, const std::vector<std::string>& outputs,
                         const RunLimits& limits) const;
};

class Executor {
 public:
  virtual ~Executor() = default;

  // Blocks until the model is open, and throws as throw_fault() does. Thread-safe.
  virtual std::shared_ptr<Session> open(const ModelFile& file, const StreamSlot& slot,
                                        const SessionOptions& options) = 0;
};

}  // namespace cotenant
