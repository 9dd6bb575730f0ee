#pragma once

#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "policy/request.h"

namespace cotenant {

// Why jobs run or sleep.
enum class Reason {
  kNoJobs,
  kInferenceIdle,
  kWithinAllowance,
  kAllowanceSpent,
  kDeadlineAtRisk,
  kOverloaded,
  kQuotaSpent,
  kForcedTurn,
  kProfiling,
  kIteration,
  kSleepAfterIteration,
  kTimeIsolation,
  kFixedShare,
  kUncontrolled,
};
inline constexpr int kReasonCount = static_cast<int>(Reason::kUncontrolled) + 1;

// A name for metrics and JSON, and a phrase for people.
std::string_view name_of(Reason reason);
std::string_view describe(Reason reason);

struct Decision {
  bool paused = false;
  int share = 0;  // In units, taken from the far end of the device.
  Reason reason = Reason::kNoJobs;
  Time wake = kNever;  // Decide again by then, even if nothing happens.
};

// What a governor knows of its device's part in the plan.
struct DeviceView {
  struct Model {
    Duration slo;
    double miss_budget;  // The fraction of requests that may miss.
    Duration alone;      // One request's time on an idle slice.
    double set_point_ms;
  };
  std::vector<int> slice_units;
  std::map<int, Model> models;  // Those with an SLO, by their index in the scheduler.
};

struct BatchReport {
  int model;
  Duration took;
  Duration expected;
  Duration beside_jobs;  // How much of its time jobs were awake on its units.
};

// What the jobs on a GPU allow and cost, which changes as they come and go.
struct Sharing {
  bool only_when_idle = false;    // One of them is outside MPS.
  bool share_can_change = false;  // One of them may be restarted.
  std::optional<int> share;       // If set, the share that they hold, to go on from.
  Duration restart_cost{0};
  Duration pause_delay{0};
};

// A policy's inner values, for metrics and `status`.
struct ControlState {
  Duration allowance{0};
  double slowdown = 1;  // Of a batch while jobs run beside it.
  double sleep_s = 0;   // `gpucolo`: after each iteration.
  double slope = 0;     // `gpucolo`: latency over set point, for each second of sleep.
  bool overloaded = false;
};

// One training policy, for one device.
class Control {
 public:
  virtual ~Control() = default;

  virtual void on_layout(const DeviceView& /*view*/, Time /*now*/) {}

  // A job came or went, so what was learned about jobs no longer holds.
  virtual void on_new_jobs(Time /*now*/) {}

  virtual void on_sharing(const Sharing& /*sharing*/, Time /*now*/) {}

  // Neither jobs nor inference are on particular units, so every slice feels every job.
  virtual void on_unpinned(Time /*now*/) {}

  // How many units the jobs keep busy while they are awake.
  virtual void on_job_usage(double /*units*/, Time /*now*/) {}

  // `safe_until` is Dispatcher::last_safe_moment().
  virtual void on_slice(int /*slice*/, bool /*busy*/, Time /*safe_until*/, Time /*now*/) {}

  virtual void on_batch(const BatchReport& /*batch*/, Time /*now*/) {}

  // `answered` is kNever for a request that was refused or dropped.
  virtual void on_outcome(const Request& /*request*/, Time /*answered*/, Time /*now*/) {}

  // Called only while there are jobs.
  virtual Decision decide(Time now) = 0;

  virtual ControlState state(Time /*now*/) const { return {}; }
};

}  // namespace cotenant
