#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "policy/profile.h"
#include "policy/workload.h"

// A plan as the scheduler takes it. A plan names models, and a name may stand for two loaded
// versions while one replaces the other. A layout has each of them, by its index in the scheduler.
namespace cotenant {

using WorkerId = uint64_t;
using SessionId = uint64_t;

// One model's place on a slice.
struct LaneLayout {
  int model = 0;
  int batch = 1;
  double rate = 0;
  std::optional<double> budget_ms;  // For a pipeline's stage, its part of the SLO.
  std::shared_ptr<const Curve> curve;
  RequestMix mix{{}};

  // What runs its batches. Both are zero while nothing does, and its requests then wait.
  WorkerId worker = 0;
  SessionId session = 0;

  // A model's curve never changes, though each plan has its own copy.
  bool operator==(const LaneLayout& other) const {
    return model == other.model && batch == other.batch && rate == other.rate &&
           budget_ms == other.budget_ms && mix == other.mix && session == other.session;
  }
};

struct SliceLayout {
  int first_unit = 0;
  SliceSize size;
  std::vector<LaneLayout> lanes;
  bool operator==(const SliceLayout&) const = default;
};

// Slices lie side by side from unit 0.
using DeviceLayout = std::vector<SliceLayout>;

struct AddedModel {
  int index = 0;
  ModelSpec spec;

  // The model that it replaces. Its counters go on, and with `keeps_timings` so does what was
  // learned of its batch times.
  std::optional<int> predecessor;
  bool keeps_timings = false;
};

struct LayoutChange {
  std::vector<AddedModel> added;
  std::map<int, DeviceLayout> devices;  // Only those that change.
  std::vector<int> removed;             // Models with no lane left and no request waiting.

  bool empty() const { return added.empty() && devices.empty() && removed.empty(); }
};

}  // namespace cotenant
