#include "sim/node/guarantee.h"

#include <algorithm>

#include "sim/node/simulation.h"

namespace cotenant::sim {
namespace {

// Shorter than the longest pause, so that no forced turn falls in it.
constexpr Duration kLength = std::chrono::seconds(50);

}  // namespace

GuaranteeCase random_guarantee_case(uint64_t seed) {
  Random random(seed);
  const auto between = [&](double least, double most) {
    return least + (most - least) * random.uniform();
  };
  GuaranteeCase trial{.service_ms = between(4, 40), .seed = seed};
  trial.slo_ms = trial.service_ms * between(3, 40);
  const double capacity = 1000 / trial.service_ms;
  trial.steps = {{capacity * between(0.05, 0.6), from_seconds(between(1, 8))},
                 {capacity * between(0.5, 1.3), from_seconds(between(0.1, 1))}};
  trial.device = {.slowdown = between(1.05, 20),
                  .pause_delay = from_ms(between(0.05, 5)),
                  .restart_cost = Duration(0)};
  trial.share_is_placed = random.uniform() < 0.5;
  trial.has_neighbour = random.uniform() < 0.5;
  return trial;
}

GuaranteeResult check_guarantee(const GuaranteeCase& trial) {
  const SliceSize size{trial.has_neighbour ? 2 : 4, 1};
  const std::vector<Time> arrivals = Arrivals::stepped(trial.steps, trial.seed).until(kLength);
  if (arrivals.empty()) return {};
  PlanInput input{.devices = {{.units = 4}},
                  .models = {{.name = "m", .slo_ms = trial.slo_ms, .arrivals = arrivals}}};
  input.profiles.add({.model = "m", .size = size, .latency_ms = trial.service_ms});
  Plan plan{.devices = {{.slices = {{size, {{"m", 1, 1}}}}}}};
  if (trial.has_neighbour) {
    if (trial.share_is_placed) input.devices.front().kind = DeviceKind::kCpu;
    input.models.push_back(
        {.name = "n",
         .profile = "m",
         .slo_ms = trial.slo_ms,
         .arrivals = Arrivals::stepped(trial.steps, ~trial.seed).until(kLength)});
    plan.devices.front().slices.push_back({size, {{"n", 1, 1}}});
  }

  std::vector<Time> done_alone;
  Time free_at{0};
  for (const Time arrival : arrivals) {
    free_at = std::max(free_at, arrival) + from_ms(trial.service_ms);
    done_alone.push_back(free_at);
  }

  Settings settings{.length = arrivals.back() + Duration(1),
                    .jobs = {{.name = "job"}},
                    .device = trial.device,
                    .governor = {.share_is_placed = trial.share_is_placed,
                                 .pause_delay = trial.device.pause_delay}};
  GuaranteeResult result;
  size_t served = 0;
  Time last_end{0};
  Duration allowance{0};  // The greatest in this busy period. It grows only as batches end.
  Duration next_allowance{0};
  bool in_order = true;
  settings.on_batch = [&](const Batch& batch, Time now, const Scheduler& scheduler) {
    if (batch.model != 0) return;
    if (batch.started > last_end) {
      allowance = Duration(0);
      in_order = true;
    }
    last_end = now;
    allowance = std::max(allowance, next_allowance);
    next_allowance = scheduler.governor(0).state(now).allowance;
    const size_t index = served++;
    in_order = in_order && batch.requests.front().arrived == arrivals[index];
    if (!in_order) return;
    ++result.requests;
    const Duration bound = allowance + trial.device.pause_delay;
    result.worst = std::max(result.worst, to_ms(now - done_alone[index]) / to_ms(bound));
  };
  simulate(input, plan, settings);
  return result;
}

}  // namespace cotenant::sim
