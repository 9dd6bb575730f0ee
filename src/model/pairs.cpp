#include "model/pairs.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "model/profiled_sizes.h"
#include "model/seating.h"
#include "model/timing.h"
#include "model/trial_workers.h"
#include "policy/arrangement.h"
#include "util/log.h"

namespace cotenant {
namespace {

constexpr size_t kMostPartners = 4;
constexpr double kLongestPairedBatchMs = 100;
constexpr Duration kLeastTime = std::chrono::milliseconds(200);

// The largest profiled size that fits twice.
SliceSize half_of(const DeviceConfig& device) {
  SliceSize half{0};
  for (const SliceSize size : sizes_to_profile(device.spec)) {
    if (size.streams == 1 && 2 * size.units <= device.spec.units) half = size;
  }
  if (half.units > 0 && most_slices(device.spec) != 1) return half;
  throw InputError(
      "{}: --pairs needs a device that two slices fit on, and an arrangement that has slices",
      device.origin.text());
}

int planned_rows(const Model& model, const Curve& curve) {
  const double most_ms =
      std::min(kLongestPairedBatchMs, model.config().spec.slo_ms.value_or(HUGE_VAL) / 2);
  int rows = 1;
  for (const ProfileRow& row : curve.rows()) {
    if (row.latency_ms <= most_ms) rows = row.batch;
  }
  return rows;
}

}  // namespace

std::vector<PairRow> measure_pairs(const Models& models, const DeviceConfig& device,
                                   const Profiles& profiles, TrialWorkers& workers) {
  const SliceSize half = half_of(device);
  const auto rows_of = [&](const Model& model) {
    return planned_rows(model, *profiles.find(model.name(), device.spec.name, half));
  };
  const auto stream_at = [&](const Model& model, int first_unit) {
    const StreamSlot slot = slots_of(device, first_unit, half).front();
    const auto worker = workers.get(model.engine_name(), device, slot);
    return TimedStream{&model, model.open(*worker, slot, {.rows = rows_of(model), .is_new = false}),
                       slot};
  };
  std::vector<PairRow> rows;
  for (size_t a = 0; a < models.size(); ++a) {
    for (size_t b = a; b < std::min(models.size(), a + kMostPartners); ++b) {
      if (!models[a]->has_sample() || !models[b]->has_sample()) continue;
      log::info("{} beside {}: profiling", models[a]->name(), models[b]->name());
      std::vector<TimedStream> streams = {stream_at(*models[a], 0),
                                          stream_at(*models[b], half.units)};
      const std::array most = {rows_of(*models[a]), rows_of(*models[b])};
      for (const auto& batches :
           std::set<std::array<int, 2>>{most, {(most[0] + 3) / 4, (most[1] + 3) / 4}}) {
        for (const int i : {0, 1}) {
          const Model& model = *streams[i].model;
          streams[i].batches = {model.batch_of(model.timed_samples().back().inputs, batches[i])};
        }
        warm_streams(streams);
        const std::vector<std::vector<Timing>> timings = time_streams(streams, 3, kLeastTime);
        const auto side = [&](int i) {
          const Model& model = *streams[i].model;
          const Timing& timing = timings[i].front();
          return PairSide{
              model.name(), half.units, batches[i],
              mean_of(timing.runs_ms) + front_process_ms(model, device, batches[i], timing.bytes)};
        };
        rows.push_back({side(0), side(1), device.spec.name});
      }
    }
  }
  return rows;
}

}  // namespace cotenant
