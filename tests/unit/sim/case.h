#pragma once

#include "sim/node/simulation.h"

namespace cotenant::sim {

// A case to simulate, built a slice at a time on one device of 100 units.
struct Case {
  PlanInput input{.devices = {{.units = 100}}};
  Plan plan{.devices = {{}}};
  Settings settings;

  // A model whose batches all take `ms`, on a new slice.
  void add_slice(const std::string& name, const std::string& profile, SliceSize size, double ms,
                 int batch = 1) {
    input.profiles.add({.model = profile, .size = size, .batch = batch, .latency_ms = ms});
    plan.devices[0].slices.push_back({size, {{name, batch, 1}}});
  }

  ModelSpec& add_model(const std::string& name, double rate, double ms, SliceSize size = {100, 1}) {
    add_slice(name, name, size, ms);
    return input.models.emplace_back(ModelSpec{.name = name, .profile = name, .rate = rate});
  }

  Results run() const { return simulate(input, plan, settings); }
};

}  // namespace cotenant::sim
