#pragma once

#include <functional>
#include <memory>

#include "sim/fleet/cluster.h"
#include "sim/fleet/meter.h"
#include "sim/fleet/settings.h"

namespace cotenant::fleet {

struct Outcome {
  Policy policy = Policy::kDedicated;
  Meter gpus;
  double end_s = 0;  // When the last job ended.
  int peak_gpus = 0;
  double slo_violations = 0;
  double training_slowdown = 1;
  Ledger ledger;

  // Adds the outcome on other GPUs, which cannot stand in for these.
  void add(const Outcome& other);

  double gpu_hours() const { return gpus.hours(); }
  double mean_gpus() const { return end_s > 0 ? gpu_hours() * kHour / end_s : 0; }
};

using Progress = std::function<void(double fraction)>;

// For those who follow a replay as it goes. Each may be empty.
struct Observers {
  Progress on_progress;
  std::function<void(const Cluster&, const Packer&, int gpu)> on_change;
};

std::unique_ptr<Packer> make_packer(Policy policy, const Settings& settings);

// A meter whose buckets suit a chart of the trace.
Meter meter_for(const Trace& trace);

// Runs a normalised trace, whose jobs each fit a GPU's memory, until its last job ends. There are
// as many GPUs as the policy wants, so no job waits to start.
Outcome replay(const Trace& trace, Policy policy, const Settings& settings,
               const Observers& observers = {});

}  // namespace cotenant::fleet
