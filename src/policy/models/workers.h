#pragma once

#include <map>
#include <set>

#include "policy/models/actions.h"
#include "policy/models/backoff.h"
#include "policy/models/events.h"

namespace cotenant {

// There is a worker for each device and engine, and one for each model that is code or is isolated
// there. A slice with its own worker counts as a device.
struct WorkerRole {
  int device = 0;
  std::string engine;
  VersionId owner = 0;  // Zero for the shared worker.
  int first_unit = 0;
  SliceSize size{0, 0};  // Zeros unless it is a slice's own.
  auto operator<=>(const WorkerRole&) const = default;
};

// Decides which worker each model has, and when workers start and end.
//
// A model that was running when a shared worker died gets a worker of its own for kProbation. One
// that kills that too, or over whose run a worker was ended, keeps it until it is loaded again. The
// first death is made good at once, and deaths that follow soon after wait longer and longer.
class Workers {
 public:
  static constexpr Duration kProbation = std::chrono::seconds(60);

  struct Worker {
    WorkerId id = 0;  // Zero while there is no process.
    bool is_up = false;
    Time started{0};
    Backoff backoff;
    std::string last_loss;  // It follows "the worker".
  };

  WorkerRole role_for(const LoadedVersion& version, const SessionPlace& place) const;

  // Zero unless the role's worker is up.
  WorkerId worker_for(const WorkerRole& role) const;
  bool is_up(WorkerId id) const;

  // Starts the workers that are `wanted`, and ends the others unless they are `in_use`.
  void reconcile(const std::set<WorkerRole>& wanted, const std::set<WorkerId>& in_use, Time now,
                 ModelActions& actions);

  void started(WorkerId id, Time now);

  // Returns the worker's role if it never came up.
  std::optional<WorkerRole> lost(const model_event::WorkerLost& loss, Time now,
                                 ModelActions& actions);

  // Ends the probations that are over.
  void advance(Time now);
  void forget(VersionId version);
  Time next_wake() const;

  const std::map<WorkerRole, Worker>& all() const { return workers_; }

  // By device and engine, since the start.
  const std::map<std::pair<int, std::string>, uint64_t>& losses() const { return losses_; }

 private:
  std::map<WorkerRole, Worker> workers_;
  std::set<WorkerId> up_;
  std::map<std::pair<VersionId, int>, Time> isolated_until_;  // By version and device.
  std::map<std::pair<int, std::string>, uint64_t> losses_;
  WorkerId last_id_ = 0;
};

}  // namespace cotenant
