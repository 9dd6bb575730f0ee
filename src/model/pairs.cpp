#include "model/pairs.h"

#include <algorithm>

#include "model/profiler.h"
#include "model/seating.h"
#include "model/timing.h"
#include "util/log.h"

namespace cotenant {
namespace {

constexpr size_t kMostPartners = 4;
constexpr int kLargestBatch = 2;
constexpr Duration kLeastTime = std::chrono::milliseconds(200);

// The largest profiled size that fits twice.
int half_of(const DeviceConfig& device) {
  int half = 0;
  for (const SliceSize size : sizes_to_profile(device.spec)) {
    if (2 * size.units <= device.spec.units) half = std::max(half, size.units);
  }
  if (half > 0) return half;
  throw InputError("{}: --pairs needs a device that two slices fit on", device.origin.text());
}

}  // namespace

std::vector<PairRow> measure_pairs(const Models& models, const DeviceConfig& device,
                                   TrialWorkers& workers) {
  const int units = half_of(device);
  const auto stream_at = [&](const Model& model, int first_unit) {
    const StreamSlot slot = slots_of(device, first_unit, {units, 1}).front();
    const auto worker = workers.get(model.engine_name(), device);
    return TimedStream{&model, model.open(*worker, slot, {.rows = kLargestBatch, .is_new = false}),
                       slot};
  };
  std::vector<PairRow> rows;
  for (size_t a = 0; a < models.size(); ++a) {
    for (size_t b = a; b < std::min(models.size(), a + kMostPartners); ++b) {
      log::info("{} beside {}: profiling", models[a]->name(), models[b]->name());
      std::vector<TimedStream> streams = {stream_at(*models[a], 0), stream_at(*models[b], units)};
      for (const int batch : {1, kLargestBatch}) {
        const auto rows_of = [&](const Model& model) { return model.batches() ? batch : 1; };
        for (TimedStream& stream : streams) {
          const Model& model = *stream.model;
          stream.batches = {model.batch_of(model.timed_samples().back().inputs, rows_of(model))};
        }
        warm_streams(streams);
        const std::vector<std::vector<Timing>> timings = time_streams(streams, 3, kLeastTime);
        const auto side = [&](int i) {
          const Model& model = *streams[i].model;
          const Timing& timing = timings[i].front();
          return PairSide{model.name(), units, rows_of(model),
                          mean_of(timing.runs_ms) +
                              front_process_ms(model, device, rows_of(model), timing.bytes)};
        };
        rows.push_back({side(0), side(1), device.spec.name});
      }
    }
  }
  return rows;
}

}  // namespace cotenant
