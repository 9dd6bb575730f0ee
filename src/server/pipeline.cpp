#include "server/pipeline.h"

#include <algorithm>

#include "policy/stages.h"

namespace cotenant {
namespace {

// One request's way through the stages. Each starts when those before it have ended.
class Run : public std::enable_shared_from_this<Run> {
 public:
  Run(const PipelineGraph& graph, const std::vector<ModelQueue>& queues, Task task)
      : graph_(graph), queues_(queues), task_(std::move(task)), unfinished_(graph.stages.size()) {
    const auto budget_of = [&](int stage) { return queues[stage].budget(); };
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
  };

  Tensor fetch(const std::string& name, const TensorSource& source) const {
    const auto& tensors = source.stage < 0 ? task_.inputs : stages_[source.stage].outputs;
    Tensor tensor = *std::ranges::find(tensors, source.tensor, &Tensor::name);
    tensor.name = name;
    return tensor;
  }

  void start_stage(int stage) {
    Task task{.outputs = graph_.stages[stage].outputs,
              .arrived = clock_now(),
              .deadline = stages_[stage].deadline};
    for (const auto& [name, source] : graph_.stages[stage].inputs) {
      task.inputs.push_back(fetch(name, source));
    }
    try {
      task.inputs = checked_inputs(std::move(task.inputs), queues_[stage].model().signature());
    } catch (const InputError& error) {
      const std::string& model = queues_[stage].model().name();
      return end_stage(stage,
                       {Ending::kInvalid, fmt::format("model '{}': {}", model, error.what())});
    }
    // Stages that still wait when another has failed are not run.
    task.is_abandoned = [this] {
      const std::lock_guard lock(mutex_);
      return answered_ || task_.is_abandoned();
    };
    task.done = [self = shared_from_this(), stage](Outcome outcome) {
      self->end_stage(stage, std::move(outcome));
    };
    queues_[stage].submit(std::move(task));
  }

  void end_stage(int stage, Outcome outcome) {
    std::unique_lock lock(mutex_);
    if (answered_) return;
    stages_[stage].outputs = std::exchange(outcome.outputs, {});
    if (outcome.ending != Ending::kServed || --unfinished_ == 0) {
      answered_ = true;
      lock.unlock();
      return answer(outcome);
    }
    std::vector<int> ready;
    for (const int follower : graph_.stages[stage].followers) {
      if (--stages_[follower].waits_for == 0) ready.push_back(follower);
    }
    lock.unlock();
    for (const int next : ready) start_stage(next);
  }

  void answer(Outcome& outcome) const {
    if (outcome.ending == Ending::kServed) {
      for (const std::string& name : task_.outputs) {
        outcome.outputs.push_back(fetch(name, graph_.outputs.at(name)));
      }
    }
    task_.done(std::move(outcome));
  }

  const PipelineGraph& graph_;
  const std::vector<ModelQueue>& queues_;
  const Task task_;

  std::mutex mutex_;
  std::vector<StageState> stages_;
  size_t unfinished_;
  bool answered_ = false;
};

class PipelineEndpoint : public Endpoint {
 public:
  PipelineEndpoint(PipelineGraph graph, std::vector<ModelQueue> queues)
      : Endpoint(graph.spec.whole, graph.signature, "ensemble"),
        graph_(std::move(graph)),
        queues_(std::move(queues)) {}

 private:
  void start(Task task) override {
    std::make_shared<Run>(graph_, queues_, std::move(task))->start();
  }

  PipelineGraph graph_;
  std::vector<ModelQueue> queues_;
};

}  // namespace

std::unique_ptr<Endpoint> make_pipeline_endpoint(PipelineGraph graph,
                                                 std::vector<ModelQueue> queues) {
  return std::make_unique<PipelineEndpoint>(std::move(graph), std::move(queues));
}

}  // namespace cotenant
