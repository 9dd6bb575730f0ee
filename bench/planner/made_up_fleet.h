#pragma once

#include <fmt/format.h>

#include <cmath>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "policy/cluster/reconciler.h"
#include "policy/planner/draws.h"
#include "policy/planner/planner.h"

namespace cotenant::bench {

// The operator's Reconciler in virtual time, on the nodes and models of `./dev bench cluster`: one
// GPU a node, and heavy-tailed rates that would keep 40% of them busy. A replica is ready two
// passes after it is placed.
class MadeUpFleet {
 public:
  MadeUpFleet(int nodes, int models, uint64_t seed) {
    for (int i = 0; i < nodes; ++i) {
      const std::string name = fmt::format("node-{:03}", i);
      view_.nodes[name] = {};
      view_.leases[name] = {name, "1", kNever};
      view_.reports[name] = {.address = name, .devices = {kGpu}};
    }
    planner::Sampler random(seed);
    std::map<std::string, double> row_ms;
    double all = 0;
    for (int i = 0; i < models; ++i) {
      const std::string name = fmt::format("model-{:03}", i);
      row_ms[name] = 0.3 + 2.7 * random.uniform();
      all += rates[name] = std::exp(1.3 * random.normal());
      const double slo_ms = std::round(row_ms[name] * (30 + 50 * random.uniform()));
      view_.services[name] = {.name = name, .spec = {name, name, slo_ms}, .revision = "1"};
      for (const int units : kGpu.slice_sizes) {
        for (const int batch : {1, 4, 16, 32}) {
          profiles_[name].push_back({.model = name,
                                     .size = {units, 1},
                                     .batch = batch,
                                     .latency_ms = row_ms[name] * (2 + 10.0 * batch / units),
                                     .memory_mib = 1000 + 20 * batch});
        }
      }
    }
    for (auto& [name, rate] : rates) rate *= 0.4 * nodes / all * 1000 / row_ms[name];
  }

  // One pass of the operator. Returns whether it changed a placement.
  bool step() {
    now_ += std::chrono::seconds(5);
    report();
    const cluster::Changes changes = reconciler_.decide(view_, now_);
    for (const cluster::ModelPlacement& placement : changes.placements) {
      for (const cluster::Replica& replica : placement.replicas) {
        new_replicas += view_.placements[placement.name].on(replica.node) == nullptr;
      }
      view_.placements[placement.name] = placement;
    }
    return !changes.placements.empty();
  }

  // Steps until nothing has changed for longer than a fall takes to be believed. Returns whether
  // that came about.
  bool settle() {
    for (int steps = 0, quiet = 0; steps < 200; ++steps) {
      quiet = step() ? 0 : quiet + 1;
      if (quiet == 4) return true;
    }
    return false;
  }

  // By node: its device, and the part of the measured rates that the weights send it.
  std::map<std::string, PlanInput> loads() const {
    std::map<std::string, PlanInput> inputs;
    for (const auto& [name, placement] : view_.placements) {
      double all = 0;
      for (const cluster::Replica& replica : placement.replicas) all += replica.weight;
      for (const cluster::Replica& replica : placement.replicas) {
        if (replica.weight == 0) continue;
        inputs[replica.node].devices = {kGpu};
        add(name, rates.at(name) * replica.weight / all, inputs[replica.node]);
      }
    }
    return inputs;
  }

  // For `cotenant plan`: every node, and the rates that the operator plans for.
  PlanInput as_a_whole() const {
    PlanInput input{.devices = {kGpu}};
    input.devices[0].count = static_cast<int>(view_.nodes.size());
    for (const auto& [name, placement] : view_.placements) add(name, placement.rate, input);
    return input;
  }

  std::map<std::string, double> rates;
  int new_replicas = 0;

 private:
  inline static const DeviceSpec kGpu{
      .kind = DeviceKind::kCuda, .units = 10, .slice_sizes = {2, 5, 10}, .memory_mib = 40'000};

  void add(const std::string& model, double rate, PlanInput& input) const {
    input.models.emplace_back(view_.services.at(model).spec).rate = rate;
    for (const ProfileRow& row : profiles_.at(model)) input.profiles.add(row);
  }

  // The first node has once measured every model, and reports all the traffic.
  void report() {
    for (auto& [node, report] : view_.reports) report.models.clear();
    cluster::NodeReport& first = view_.reports.begin()->second;
    for (const auto& [name, rate] : rates) {
      first.models[name].profile = profiles_[name];
      first.traffic[name].offered = rate;
    }
    std::set<std::pair<std::string, std::string>> placed;
    for (const auto& [name, placement] : view_.placements) {
      for (const cluster::Replica& replica : placement.replicas) {
        placed.emplace(name, replica.node);
        if (!placed_.contains({name, replica.node})) continue;
        view_.reports[replica.node].models[name] = {
            .revision = "1", .serving = true, .profile = profiles_[name]};
      }
    }
    placed_ = std::move(placed);
  }

  cluster::ClusterView view_;
  cluster::Reconciler reconciler_{std::chrono::seconds(10)};
  std::map<std::string, std::vector<ProfileRow>> profiles_;
  std::set<std::pair<std::string, std::string>> placed_;  // Models and nodes, at the last report.
  Time now_{0};
};

}  // namespace cotenant::bench
