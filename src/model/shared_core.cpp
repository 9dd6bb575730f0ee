#include "model/shared_core.h"

#include <algorithm>

#include "model/seating.h"
#include "model/timing.h"
#include "repository/python_config.h"
#include "util/clock.h"

namespace cotenant {
namespace {

// A model that computes for more of its time than this may only have been waiting for its core.
constexpr double kMostBusyPart = 0.2;
constexpr Duration kTimeToSeeWaits = std::chrono::milliseconds(100);

double busy_part(const Model& model, const DeviceConfig& device, TrialWorkers& workers) {
  const StreamSlot slot = slots_of(device, 0, {1, 1}).front();
  const std::shared_ptr<WorkerProcess> worker = workers.get(model.engine_name(), device);
  const std::vector<TimedStream> streams = {
      {&model, open_for_timing(model, *worker, slot), slot, {model.sample(1)}}};
  warm_streams(streams);
  const Duration used = worker->cpu_time();
  const Time start = clock_now();
  warm_streams(streams, kTimeToSeeWaits);
  return to_ms(worker->cpu_time() - used) / to_ms(clock_now() - start);
}

}  // namespace

void add_shared_core(const Model& model, const DeviceConfig& device, TrialWorkers& workers,
                     std::vector<ProfileRow>& rows) {
  if (!model.runs_code() || device.spec.kind != DeviceKind::kCpu) return;
  const int count = instance_count(model.config());
  if (count == 1) return;
  const double busy = busy_part(model, device, workers);
  if (busy > kMostBusyPart) return;
  for (ProfileRow row : std::vector(rows)) {
    if (row.size.units > 1) continue;
    row.size.streams = count;
    row.latency_ms *= std::max(1.0, count * busy);
    row.memory_mib = count * row.memory_mib.value_or(0);
    rows.push_back(std::move(row));
  }
}

}  // namespace cotenant
