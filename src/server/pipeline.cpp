#include "server/pipeline.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "config/declaration.h"
#include "executor/exchange.h"
#include "model/checked_inputs.h"
#include "policy/stages.h"
#include "server/memory_budget.h"
#include "tensor/scattered.h"
#include "util/clock.h"
#include "util/log.h"
#include "util/mutex.h"

namespace cotenant {
namespace {

using Queues = std::vector<std::shared_ptr<Queue>>;

Outcome out_of_memory(const PipelineGraph& graph) {
  log::error("pipeline {} failed: there is no memory for a request", graph.spec.whole.name);
  return {RequestStatus::kFailed, "there is no memory for the request"};
}

// Whether the pipeline leaves a length to its clients, other than the size of a declared batch.
bool has_free_length(const PipelineGraph& graph) {
  return std::ranges::any_of(graph.signature.inputs, [](const TensorSpec& input) {
    return input.any_rank || input.type == DataType::kBytes ||
           std::ranges::count(input.shape, -1) > (input.most_rows > 0 ? 1 : 0);
  });
}

// One stage's output does not fit the next. That is no client's doing if all must send one shape.
Outcome mismatch(const PipelineGraph& graph, int stage, std::string message) {
  if (graph.spec.stages[stage].after.empty() || has_free_length(graph)) {
    return {RequestStatus::kInvalid, std::move(message)};
  }
  log::error("pipeline {} failed: {}", graph.spec.whole.name, message);
  return {RequestStatus::kFailed, std::move(message)};
}

// One request's way through the stages. Each starts when those before it have ended.
class Run : public std::enable_shared_from_this<Run> {
 public:
  Run(const PipelineGraph& graph, const Queues& queues, Task task)
      : graph_(graph), queues_(queues), task_(std::move(task)), unfinished_(graph.stages.size()) {
    const auto budget_of = [&](int stage) {
      const Duration planned = queues[stage]->budget();
      const Duration even = from_ms(graph.spec.whole.slo_ms.value_or(0)) / std::ssize(queues);
      return planned > Duration::zero() ? planned : even;
    };
    for (const Duration needed : time_needed_after(graph.spec, budget_of)) {
      stages_.push_back({graph.spec.stages[stages_.size()].after.size(),
                         task_.deadline == kNever ? kNever : task_.deadline - needed});
    }
  }

  void start() {
    for (int stage = 0; stage < std::ssize(stages_); ++stage) {
      if (graph_.spec.stages[stage].after.empty()) start_stage(stage);
    }
  }

 private:
  struct StageState {
    size_t waits_for;
    Time deadline;
    std::vector<Tensor> outputs;
    Timings before;  // Along the path that reached it last.
  };

  // Adds the source's tensor to `taken`, unless its client or its model left it out. `specs` are
  // those of whoever takes it. Without any, it keeps its shape.
  void fetch(const std::string& name, const TensorSource& source, std::span<const TensorSpec> specs,
             std::vector<Tensor>& taken) const {
    const auto& tensors = source.stage < 0 ? task_.inputs : stages_[source.stage].outputs;
    const auto found = std::ranges::find(tensors, source.tensor, &Tensor::name);
    if (found == tensors.end()) return;
    Tensor& tensor = taken.emplace_back(*found);
    tensor.name = name;
    const auto spec = std::ranges::find(specs, name, &TensorSpec::name);
    if (!graph_.adapts_batch_axis || spec == specs.end() || spec->any_rank) return;
    if (tensor.shape.size() + 1 == spec->shape.size()) {
      tensor.shape.insert(tensor.shape.begin(), 1);
    } else if (tensor.shape.size() == spec->shape.size() + 1 && tensor.shape[0] == 1) {
      tensor.shape.erase(tensor.shape.begin());
    }
  }

  // For a step of an ensemble that is a Python model, its declaration. Otherwise null.
  const Declaration* python_step(int stage) const {
    const Declaration* declaration = queues_[stage]->declaration();
    const bool is_python = declaration != nullptr && declaration->platform == "python";
    return graph_.adapts_batch_axis && is_python ? declaration : nullptr;
  }

  void start_stage(int stage) {
    Task task{.outputs = graph_.stages[stage].outputs,
              .arrived = clock_now(),
              .deadline = stages_[stage].deadline,
              .options = task_.options};
    task.options.may_run_directly = false;  // This thread has other stages to start, or a stream.
    for (const auto& [name, source] : graph_.stages[stage].inputs) {
      fetch(name, source, queues_[stage]->signature().inputs, task.inputs);
    }
    try {
      task.inputs = checked_inputs(std::move(task.inputs), queues_[stage]->signature());
    } catch (const InputError& error) {
      const std::string& model = queues_[stage]->name();
      Outcome outcome = mismatch(graph_, stage, fmt::format("model '{}': {}", model, error.what()));
      // Nothing checks a Python model's outputs before this, and Triton's status for it is 400.
      for (const int earlier : graph_.spec.stages[stage].after) {
        if (python_step(earlier) != nullptr) outcome.code = response_code::kInvalidArgument;
      }
      return end_stage(stage, std::move(outcome));
    } catch (const std::bad_alloc&) {
      return end_stage(stage, out_of_memory(graph_));
    }
    // Stages that still wait when another has failed are not run.
    task.is_abandoned = [this] {
      const MutexLock lock(mutex_);
      return answered_ || task_.is_abandoned();
    };
    task.done = [self = shared_from_this(), stage](Outcome outcome) {
      self->end_stage(stage, std::move(outcome));
    };
    queues_[stage]->submit(std::move(task));
  }

  // A stage's outputs are kept until the request is answered. Returns the shortage, if there is
  // one.
  std::optional<OverBudget> charge_outputs(const Outcome& outcome) const {
    Reservation* memory = task_.options.memory;
    if (memory == nullptr) return std::nullopt;
    size_t bytes = memory->bytes();
    for (const Tensor& output : outcome.outputs) bytes += output.data.size();
    try {
      memory->reserve(bytes);
      return std::nullopt;
    } catch (const OverBudget& shortage) {
      return shortage;
    }
  }

  void end_wait(const OverBudget& shortage, bool is_granted) {
    MutexLock lock(mutex_);
    std::vector<std::pair<int, Outcome>> ended = std::exchange(held_up_, {});
    if (!is_granted) {
      if (shortage.can_ever_fit()) task_.options.memory->budget().count_refusal(true);
      answered_ = true;
      lock.unlock();
      return task_.done(
          {.status = shortage.can_ever_fit() ? RequestStatus::kQueueFull : RequestStatus::kInvalid,
           .message = shortage.what(),
           .is_too_large = !shortage.can_ever_fit()});
    }
    lock.unlock();
    for (auto& [stage, outcome] : ended) end_stage(stage, std::move(outcome));
  }

  void end_stage(int stage, Outcome outcome) {
    MutexLock lock(mutex_);
    if (answered_) return;
    const std::optional<OverBudget> shortage =
        held_up_.empty() && unfinished_ > 1 ? charge_outputs(outcome) : std::nullopt;
    if (shortage || !held_up_.empty()) {
      held_up_.emplace_back(stage, std::move(outcome));
      lock.unlock();
      if (!shortage) return;
      return task_.options.memory->wait(
          *shortage, Reservation::Wait::kInUse,
          [self = shared_from_this(), shortage](const std::exception_ptr& refusal) {
            self->end_wait(*shortage, !refusal);
          });
    }
    stages_[stage].outputs = std::exchange(outcome.outputs, {});
    outcome.timings.queued += stages_[stage].before.queued;
    outcome.timings.computing += stages_[stage].before.computing;
    outcome.timings.beside_jobs += stages_[stage].before.beside_jobs;
    outcome.timings.leads_batch = true;
    if (outcome.status != RequestStatus::kServed || --unfinished_ == 0) {
      answered_ = true;
      lock.unlock();
      return answer(outcome);
    }
    std::vector<int> ready;
    for (const int follower : graph_.stages[stage].followers) {
      stages_[follower].before = outcome.timings;
      if (--stages_[follower].waits_for == 0) ready.push_back(follower);
    }
    lock.unlock();
    for (const int next : ready) start_stage(next);
  }

  void answer(Outcome& outcome) const {
    outcome.parameters.clear();  // They are one stage's.
    if (outcome.status == RequestStatus::kServed) {
      for (const std::string& name : task_.outputs) fetch_output(name, outcome.outputs);
    } else if (outcome.code != 0 && graph_.adapts_batch_axis) {
      outcome.message =
          fmt::format("in ensemble '{}', {}", graph_.spec.whole.name, outcome.message);
    }
    task_.done(std::move(outcome));
  }

  // As in Triton, a Python model's output keeps the shape that it has, whatever was declared,
  // unless only one of the model and the ensemble has a batch axis.
  void fetch_output(const std::string& name, std::vector<Tensor>& outputs) const {
    const TensorSource& source = graph_.outputs.at(name);
    std::span<const TensorSpec> specs = graph_.signature.outputs;
    const Declaration* step = python_step(source.stage);
    if (step != nullptr && (step->max_batch_size > 0) == (specs.front().most_rows > 0)) specs = {};
    fetch(name, source, specs, outputs);
  }

  const PipelineGraph& graph_;
  const Queues& queues_;
  const Task task_;

  Mutex mutex_;
  std::vector<StageState> stages_;  // Written under the lock, and read only once a stage may start.
  size_t unfinished_ GUARDED_BY(mutex_);
  bool answered_ GUARDED_BY(mutex_) = false;
  // Stages that have ended while the request waits for memory, during which nothing may use that.
  std::vector<std::pair<int, Outcome>> held_up_ GUARDED_BY(mutex_);
};

// An ensemble's output without labels of its own has those of the step that gives it.
std::shared_ptr<const Declaration> with_stage_labels(const PipelineConfig& config,
                                                     const Queues& queues) {
  if (!config.declaration) return nullptr;
  const auto declaration = std::make_shared<Declaration>(*config.declaration);
  for (const auto& [name, source] : config.outputs) {
    std::vector<std::string>& labels = declaration->labels[name];
    if (labels.empty()) labels = labels_of(queues[source.stage]->declaration(), source.tensor);
  }
  return declaration;
}

class PipelineEndpoint : public Endpoint {
 public:
  PipelineEndpoint(const PipelineConfig& config, PipelineGraph graph, Queues queues)
      : Endpoint({.spec = graph.spec.whole,
                  .version = config.version,
                  .platform = "ensemble",
                  .signature = graph.signature,
                  .max_batch_size =
                      config.declaration ? config.declaration->max_batch_size.value_or(0) : 0,
                  .declaration = with_stage_labels(config, queues)}),
        graph_(std::move(graph)),
        queues_(std::move(queues)) {}

  bool can_serve() const override { return std::ranges::all_of(queues_, &Queue::can_serve); }

 private:
  void start(Task task) override {
    try {
      // An input may go to several stages, or straight to an output.
      task.inputs = gathered(std::move(task.inputs));
    } catch (const std::bad_alloc&) {
      return task.done(out_of_memory(graph_));
    }
    std::make_shared<Run>(graph_, queues_, std::move(task))->start();
  }

  PipelineGraph graph_;
  Queues queues_;
};

}  // namespace

std::shared_ptr<Endpoint> make_pipeline_endpoint(const PipelineConfig& config, PipelineGraph graph,
                                                 Queues queues) {
  return std::make_shared<PipelineEndpoint>(config, std::move(graph), std::move(queues));
}

}  // namespace cotenant
