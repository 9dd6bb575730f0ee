#pragma once

#include <atomic>
#include <memory>
#include <string_view>

#include "policy/planner/planner.h"
#include "server/endpoint.h"
#include "server/jobs/registry.h"
#include "server/pipeline.h"
#include "server/stream.h"

namespace cotenant {

// The running product, less its transports: models, plan, streams and jobs.
class Service {
 public:
  struct JobSocketChoice {
    std::filesystem::path path;
    bool required;  // If not, and another server has it, this one serves without jobs.
  };

  // Jobs can register from here on. Throws InputError.
  Service(Config config, const JobSocketChoice& socket);
  ~Service();

  // Loads, profiles, plans and warms, and then is ready. Throws InputError.
  void start();

  // New requests are refused from here on.
  void go_unready() { ready_ = false; }

  // Lets running batches end, and refuses the requests that still wait.
  void stop();

  bool is_ready() const { return ready_; }
  bool is_configured(std::string_view name) const;

  // Null, or empty, until start() has returned.
  Endpoint* find(std::string_view name) const;
  std::vector<Endpoint*> endpoints() const;

  const Config& config() const { return config_; }
  const Runtime& runtime() const { return runtime_; }
  std::vector<JobStatus> jobs() const;
  uint64_t evictions() const;

  struct PlanState {
    NodePlan current;
    uint64_t moves = 0;  // The times that slices have changed since the start.
  };
  PlanState plan() const;

 private:
  void add_endpoints(const PlanInput& input, std::vector<PipelineGraph> graphs);
  Model& model_named(const std::string& name) const;
  int index_of(const std::string& name) const;
  void switch_to(const NodePlan& next, const Profiles& profiles);
  void follow_rates(const PlanInput& input, const std::stop_token& stop);

  Config config_;
  std::vector<ModelSpec> scheduled_;  // The scheduler's models: ours, then pipelines' parts.
  Models models_;
  Gates gates_;
  Runtime runtime_;
  std::unique_ptr<JobRegistry> registry_;
  std::vector<std::unique_ptr<Endpoint>> endpoints_;  // Models, then pipelines.
  std::map<std::string, Endpoint*, std::less<>> endpoints_by_name_;
  std::vector<std::unique_ptr<Stream>> streams_;
  std::atomic<bool> started_ = false;
  std::atomic<bool> ready_ = false;

  mutable std::mutex plan_mutex_;
  PlanState plan_;
  std::jthread replanning_;
};

}  // namespace cotenant
