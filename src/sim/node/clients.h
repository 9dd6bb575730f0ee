#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "policy/request.h"
#include "sim/node/simulation.h"
#include "sim/node/tally.h"

namespace cotenant::sim {

// The clients' side of a run. A target is what a client calls: a model, or a pipeline. This turns
// calls into the scheduler's requests, drawn from each model's mix, follows a pipeline's through
// its stages, and counts outcomes.
class Clients {
 public:
  Clients(const PlanInput& input, const Settings& settings);

  // The scheduler's models: the input's own, and then those of the pipelines' stages.
  const std::vector<ModelSpec>& models() const { return models_; }

  // Targets are numbered with the input's models first, and then its pipelines.
  size_t size() const { return targets_.size(); }
  const ModelSpec& spec(size_t target) const { return *targets_[target].spec; }
  std::vector<int> models_of(size_t target) const;
  Tally& tally(size_t target) { return targets_[target].tally; }

  const std::vector<uint64_t>& calls() const { return calls_; }  // So far, by target.

  void set_budgets(const std::vector<StageBudget>& budgets);

  // These add to ready() the requests that can now be submitted.
  void call(size_t target, Time now);
  void on_answered(const Batch& batch, Time now);
  void on_refused(const Request& request);

  // A request that is cut into pieces has its outcome when the last of them ends.
  void on_cut(const Batch& piece);

  std::vector<Request>& ready() { return ready_; }
  bool idle() const { return outstanding_ == 0; }

 private:
  struct Stage {
    int model = 0;
    int inputs = 0;
    std::vector<int> followers;
  };
  struct Target {
    const ModelSpec* spec;
    Duration slo;
    Tally tally;
    const PipelineSpec* pipeline = nullptr;  // A model has none, and no stages.
    std::vector<Stage> stages;
    std::vector<Duration> needed_after;
  };
  // One call of a pipeline.
  struct Flight {
    size_t target = 0;
    Time arrived{0};
    std::vector<int> missing_inputs;  // By stage.
    int stages_under_way = 0;
    bool failed = false;
  };

  struct Split {
    int parts = 1;
    bool failed = false;
  };

  void send(Request request);
  void end_part(const Request& request, bool answered, Time now);
  size_t target_of(const Request& request) const;
  void add_target(const ModelSpec& spec, const Settings& settings);
  void add_stages(const PipelineSpec& pipeline);
  void start_stage(size_t flight, size_t stage, Time now);
  void end_stage(uint64_t id, bool answered, Time now);

  Duration overhead_;
  std::vector<ModelSpec> models_;
  std::vector<const RequestMix*> mixes_;  // By model, as are their random sources.
  std::vector<Random> draws_;
  std::map<uint64_t, Split> splits_;
  std::map<uint64_t, uint64_t> cut_from_;  // By piece.
  std::vector<Target> targets_;
  std::vector<uint64_t> calls_;
  std::vector<Flight> flights_;
  std::vector<size_t> free_flights_;
  std::vector<Request> ready_;
  uint64_t next_id_ = 0;
  uint64_t outstanding_ = 0;
};

}  // namespace cotenant::sim
