#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <memory>
#include <vector>

#include "policy/scheduling/scheduler.h"

namespace cotenant::testing {

using namespace std::chrono_literals;

// A scheduler with one slice, by default of one stream, driven by hand in virtual time.
class Rig {
 public:
  static constexpr WorkerId kWorker = 1;

  // A batch takes `first_ms`, and `further_ms` for each row after the first.
  int add(ModelSpec spec, int cap, double first_ms, double further_ms) {
    const int index = static_cast<int>(models_.size());
    spec.name = spec.profile = "m" + std::to_string(index);
    const auto curve = std::make_shared<Curve>();
    for (const int rows : {1, cap}) {
      curve->add({.batch = rows, .latency_ms = first_ms + (rows - 1) * further_ms});
    }
    slice.lanes.push_back({index, cap, spec.rate, std::nullopt, curve, {{}}, kWorker, 1});
    models_.push_back({index, spec});
    return index;
  }

  Scheduler& scheduler() {
    if (!scheduler_) {
      scheduler_ = std::make_unique<Scheduler>(std::vector{device}, settings, now);
      scheduler_->adopt({models_, {{0, {slice}}}}, now);
    }
    return *scheduler_;
  }

  void replan() { scheduler_->adopt({.devices = {{0, {slice}}}}, now); }

  bool submit(int model, Request request = {}) {
    request.id = ++last_id_;
    request.model = model;
    request.arrived = now;
    request.deadline = scheduler().deadline(model, now);
    return scheduler().submit(request, now).has_value();
  }

  // The slice becomes that many cores, with a stream for each.
  void use_cores(int cores) {
    device = {.kind = DeviceKind::kCpu, .units = cores};
    slice.size = {cores, cores};
  }

  // Empty if none is due.
  Batch start_batch() {
    Batch batch;
    return scheduler().take(scheduler().slices_of(0).front(), now, batch) ? batch : Batch();
  }

  // Runs the next batch for as long as it is expected to take. Empty if there is none.
  Batch run_batch() {
    Batch batch = start_batch();
    if (batch.requests.empty()) return {};
    now += batch.expected;
    scheduler().finish(batch, now);
    return batch;
  }

  Time now = 1s;
  DeviceSpec device;
  GovernorSettings settings;
  SliceLayout slice;

 private:
  std::vector<AddedModel> models_;
  std::unique_ptr<Scheduler> scheduler_;
  uint64_t last_id_ = 0;
};

inline std::vector<uint64_t> ids_of(const Batch& batch) {
  std::vector<uint64_t> ids(batch.requests.size());
  std::ranges::transform(batch.requests, ids.begin(), &Request::id);
  return ids;
}

}  // namespace cotenant::testing
