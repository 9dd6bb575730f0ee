#pragma once

#include <optional>
#include <vector>

#include "policy/planner/device_space.h"
#include "policy/planner/policies.h"

// What the published policies have in common: Nexus's rule for work that runs in rounds, one batch
// of each model in a round. It takes requests to arrive evenly spaced.
namespace cotenant::planner {

struct Turn {
  int index = 0;  // Of the demand.
  const Curve* curve = nullptr;
  double rate = 0;
  Contention contention;
  int batch = 1;  // The requests of one round. Where they differ in shape, they run apart.
};

struct RoundSlice {
  int units = 0;
  std::vector<Turn> turns;
};

struct RoundDevice {
  int spec = 0;
  DeviceSpace room;
  std::vector<RoundSlice> slices;
};

class Rounds {
 public:
  // `padding` multiplies every latency.
  Rounds(const Problem& problem, double padding);

  // The sizes of one-stream slice that the demand can have on that kind of device, rising.
  std::vector<int> sizes(int spec, int demand) const;
  SliceSize size_of(int spec, int units) const;  // With its own worker only under `mps`.
  double worker_mib(int spec) const;             // What each slice takes before it has a model.
  Turn turn(int spec, int units, int demand, double rate) const;

  // What a slice carries with nothing else on it, at the largest batch b with 2 L(b) <= SLO.
  double saturated_rate(const Turn& turn, double memory_mib) const;

  // Sets the batches, and returns the part of a round that they fill. Nothing if the rule fails.
  std::optional<double> fit(RoundSlice& slice, double memory_mib) const;

  // The same for every slice of a device, each slowed by its neighbours, within its memory.
  bool fit(RoundDevice& device) const;

  // What a turn suffers from the device's other slices.
  Contention contention(const RoundDevice& device, const RoundSlice& slice, const Turn& turn) const;

  // A new device of that kind, unless all are in use.
  std::optional<RoundDevice> open(const std::vector<RoundDevice>& used, int spec) const;

  Plan plan(const std::vector<RoundDevice>& devices) const;

 private:
  double latency_ms(const Turn& turn, int batch) const;
  int cap_of(const Turn& turn, int batch) const;
  double memory_of(const Turn& turn, int batch) const;
  int largest_batch(const Turn& turn, double memory_mib) const;
  int saturated_batch(const Turn& turn, double memory_mib) const;
  std::optional<double> own_round_ms(const Turn& turn, double memory_mib) const;

  const Problem& problem_;
  double padding_;
  std::vector<int> engines_;  // By kind of device.
};

}  // namespace cotenant::planner
