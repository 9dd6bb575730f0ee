#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "util/time.h"

namespace cotenant {

enum class TrainingPolicy { kSlo, kGpuColo, kStatic, kUncontrolled };

// As the configuration spells them, in the order above.
inline std::vector<std::string> training_policy_names() {
  return {"slo", "gpucolo", "static", "uncontrolled"};
}

struct GovernorSettings {
  TrainingPolicy policy = TrainingPolicy::kSlo;

  // The fraction of a device that jobs get under `static`, and start with under `gpucolo`.
  double share = 0.5;

  // Whether a share is particular units, as cores are, so that slices elsewhere do not feel jobs.
  // Under MPS a share is only a cap, and every slice feels every job.
  bool share_is_placed = true;

  // Whether jobs can leave some units of their share and run on, as they can by CPU affinity.
  bool can_vacate = false;

  // The training time that a change of share costs: nothing on a CPU, a restart under MPS.
  Duration restart_cost{0};

  // How long jobs go on running after the decision to pause them.
  Duration pause_delay = std::chrono::microseconds(500);

  // Jobs get `forced_turn` of running time in every `max_pause`, whatever inference needs.
  Duration max_pause = std::chrono::seconds(60);
  Duration forced_turn = std::chrono::milliseconds(250);

  // While a device has jobs, how long its requests may wait for others to share their batch. By
  // default they wait where that pays, for as long as their SLO allows.
  std::optional<Duration> batch_wait;

  // For `gpucolo`. The periods are the paper's. A period of kNever turns its tier off.
  Duration inner_period = std::chrono::seconds(4);
  Duration outer_period = std::chrono::seconds(100);
  Duration iteration = std::chrono::milliseconds(500);  // How long jobs run between sleeps.
};

}  // namespace cotenant
