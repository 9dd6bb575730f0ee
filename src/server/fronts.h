#pragma once

#include "policy/planner/planner.h"
#include "server/catalog.h"
#include "server/deployment.h"
#include "server/queue.h"
#include "server/runtime.h"

namespace cotenant {

// The endpoints that answer for a deployment's names, and their place in the catalog.
class Fronts {
 public:
  Fronts(const Config& config, Runtime& runtime, Catalog& catalog)
      : config_(config), runtime_(runtime), catalog_(catalog) {}

  // The runtime must already schedule its models. Returns true when no request is left with an
  // endpoint that has gone, or false if that wait was abandoned.
  bool change_to(const Deployment& deployment, const Profiles& profiles);

  // Any thread may call it.
  void abandon_waits() { stopping_ = true; }

  // One for each of its models, then pipelines.
  Endpoints endpoints_for(const PlanInput& input) const;

 private:
  // What answers for one name, and what that was made of.
  struct Front {
    std::vector<std::shared_ptr<Deployed>> parts;
    Endpoints endpoints;
  };
  using ByName = std::map<std::string, Front>;

  ByName fronts_for(const Deployment& next, const Profiles& profiles) const;
  std::shared_ptr<Queue> queue_for(const Runnable& runnable, const std::string& scheduled_name,
                                   const Profiles& profiles) const;

  const Config& config_;
  Runtime& runtime_;
  Catalog& catalog_;
  ByName fronts_;
  std::atomic<bool> stopping_ = false;
};

}  // namespace cotenant
