#include "policy/planner/rounds.h"

#include <algorithm>
#include <cmath>

#include "policy/arrangement.h"
#include "policy/planner/placements.h"
#include "policy/planner/sharing.h"

namespace cotenant::planner {
namespace {

constexpr double kSlack = 1 + 1e-9;  // For rounding errors.

int most_rows(const Curve& curve, const Demand& demand) {
  return std::min(curve.max_batch(), demand.max_batch > 0 ? demand.max_batch : kLargestBatch);
}

}  // namespace

Rounds::Rounds(const Problem& problem, double padding) : problem_(problem), padding_(padding) {
  const std::vector<SharedLoad> loads = whole_loads(problem.demands);
  for (const DeviceSpec& device : problem.input.devices) {
    engines_.push_back(engine_count(problem.input, device, loads));
  }
}

std::vector<int> Rounds::sizes(int spec, int demand) const {
  std::vector<int> found;
  for (const SliceType& shape : problem_.slice_types) {
    if (shape.spec == spec && shape.size == size_of(spec, shape.size.units) && !shape.alone &&
        shape.costs[demand]) {
      found.push_back(shape.size.units);
    }
  }
  return found;
}

SliceSize Rounds::size_of(int spec, int units) const {
  return {units, 1, problem_.input.devices[spec].arrangement == Arrangement::kMps};
}

double Rounds::worker_mib(int spec) const {
  return worker_memory_mib(problem_.input.devices[spec], size_of(spec, 1), engines_[spec]);
}

Turn Rounds::turn(int spec, int units, int demand, double rate) const {
  const PlanInput& input = problem_.input;
  return {demand,
          input.profiles.find(problem_.demands[demand].profile, input.devices[spec].name,
                              size_of(spec, units)),
          rate};
}

double Rounds::latency_ms(const Turn& turn, int batch) const {
  const Demand& demand = problem_.demands[turn.index];
  const BatchTimes times(*turn.curve, 1, turn.contention);
  if (is_one_profiled_row(*demand.mix)) return times.mean_ms(batch) * padding_;
  return batch * mean_batching(times, demand, batch, most_rows(*turn.curve, demand)).work_ms *
         padding_;
}

int Rounds::cap_of(const Turn& turn, int batch) const {
  const Demand& demand = problem_.demands[turn.index];
  if (is_one_profiled_row(*demand.mix)) return batch;
  const BatchTimes times(*turn.curve, 1);
  return mean_batching(times, demand, batch, most_rows(*turn.curve, demand)).cap;
}

double Rounds::memory_of(const Turn& turn, int batch) const {
  return turn.curve->memory_mib(cap_of(turn, batch)).value_or(0);
}

int Rounds::largest_batch(const Turn& turn, double memory_mib) const {
  int batch = most_rows(*turn.curve, problem_.demands[turn.index]);
  while (batch > 0 && memory_of(turn, batch) > memory_mib) --batch;
  return batch;
}

int Rounds::saturated_batch(const Turn& turn, double memory_mib) const {
  int batch = largest_batch(turn, memory_mib);
  while (batch > 0 && 2 * latency_ms(turn, batch) > problem_.demands[turn.index].slo_ms * kSlack) {
    --batch;
  }
  return batch;
}

double Rounds::saturated_rate(const Turn& turn, double memory_mib) const {
  const int batch = saturated_batch(turn, memory_mib);
  return batch == 0 ? 0 : 1000 * batch / latency_ms(turn, batch);
}

// The time b / rate of the largest batch with L(b) + b / rate <= SLO. Where no such batch keeps up,
// the rate is near saturation or too low to wait for even one request, and the round is as long as
// the saturated batch or the SLO allows.
std::optional<double> Rounds::own_round_ms(const Turn& turn, double memory_mib) const {
  const double slo_ms = problem_.demands[turn.index].slo_ms;
  const double gap_ms = 1000 / turn.rate;
  for (int batch = largest_batch(turn, memory_mib); batch > 0; --batch) {
    const double latency = latency_ms(turn, batch);
    if (latency + batch * gap_ms <= slo_ms && latency <= batch * gap_ms) return batch * gap_ms;
  }
  const int saturated = saturated_batch(turn, memory_mib);
  for (int batch = 1; batch <= saturated; ++batch) {
    const double latency = latency_ms(turn, batch);
    if (latency <= batch * gap_ms * kSlack) return std::min(batch * gap_ms, slo_ms - latency);
  }
  return std::nullopt;
}

std::optional<double> Rounds::fit(RoundSlice& slice, double memory_mib) const {
  double round_ms = 1e300;
  for (const Turn& turn : slice.turns) {
    const auto own = own_round_ms(turn, memory_mib);
    if (!own) return std::nullopt;
    round_ms = std::min(round_ms, *own);
  }
  double busy_ms = 0;
  for (Turn& turn : slice.turns) {
    turn.batch = std::max(1, static_cast<int>(std::ceil(turn.rate * round_ms / 1000 / kSlack)));
    const double latency = latency_ms(turn, turn.batch);
    if (round_ms + latency > problem_.demands[turn.index].slo_ms * kSlack) return std::nullopt;
    busy_ms += latency;
    memory_mib -= memory_of(turn, turn.batch);
  }
  if (busy_ms > round_ms * kSlack * kSlack || memory_mib < 0) return std::nullopt;
  return busy_ms / round_ms;
}

// Rounds follow each other without a gap, so every other slice is taken to be launching.
Contention Rounds::contention(const RoundDevice& device, const RoundSlice& slice,
                              const Turn& turn) const {
  const auto pressure = [&](const Turn& of) {
    return pressure_of(*of.curve, cap_of(of, of.batch));
  };
  const double launch_ms =
      size_of(device.spec, slice.units).own_worker ? 0 : turn.curve->launch_ms();
  Contention felt;
  std::vector<std::vector<Pressure>> neighbours;
  for (const RoundSlice& other : device.slices) {
    if (&other == &slice) continue;
    auto& pressures = neighbours.emplace_back();
    double wait_ms = launch_ms;
    for (const Turn& theirs : other.turns) {
      pressures.push_back(pressure(theirs));
      wait_ms = std::max(wait_ms, theirs.curve->launch_ms());
    }
    if (launch_ms > 0) felt.launch_wait_ms += wait_ms;
  }
  const DeviceSpec& spec = problem_.input.devices[device.spec];
  if (slices_interfere(spec) && !neighbours.empty()) {
    const Interference& model = problem_.input.interference;
    felt.slowdown = worst_slowdown(model, pressure(turn), neighbours) *
                    unmeasured_slowdown(model, spec, *turn.curve) *
                    turn_taking_slowdown(spec, engines_[device.spec]);
  }
  return felt;
}

bool Rounds::fit(RoundDevice& device) const {
  const DeviceSpec& spec = problem_.input.devices[device.spec];
  if (worker_mib(device.spec) > 0 &&
      engines_[device.spec] * std::ssize(device.slices) > kMostOwnWorkers) {
    return false;
  }
  // Batches set the interference, which sets the batches. Slowdowns only rise, so this settles.
  for (bool changed = true; changed;) {
    double memory_mib = spec.memory_mib.value_or(1e300);
    for (RoundSlice& slice : device.slices) {
      memory_mib -= worker_mib(device.spec);
      if (!fit(slice, std::min(memory_mib, device.room.slice_memory_mib(slice.units))))
        return false;
      for (const Turn& turn : slice.turns) memory_mib -= memory_of(turn, turn.batch);
    }
    changed = false;
    for (RoundSlice& slice : device.slices) {
      for (Turn& turn : slice.turns) {
        const Contention felt = contention(device, slice, turn);
        for (const auto field : {&Contention::slowdown, &Contention::launch_wait_ms}) {
          if (felt.*field <= turn.contention.*field * kSlack) continue;
          turn.contention.*field = felt.*field;
          changed = true;
        }
      }
    }
  }
  return true;
}

std::optional<RoundDevice> Rounds::open(const std::vector<RoundDevice>& used, int spec) const {
  const DeviceSpec& device = problem_.input.devices[spec];
  if (std::ranges::count(used, spec, &RoundDevice::spec) >= device.count) return std::nullopt;
  return RoundDevice{spec, DeviceSpace(device)};
}

Plan Rounds::plan(const std::vector<RoundDevice>& devices) const {
  PlanBuilder builder(problem_.input.devices, problem_.demands);
  for (const RoundDevice& device : devices) {
    builder.add_device(device.spec);
    for (const RoundSlice& slice : device.slices) {
      builder.add_slice(size_of(device.spec, slice.units));
      for (const Turn& turn : slice.turns) {
        builder.add(turn.index, cap_of(turn, turn.batch), turn.rate);
      }
    }
  }
  return std::move(builder).finish();
}

}  // namespace cotenant::planner
