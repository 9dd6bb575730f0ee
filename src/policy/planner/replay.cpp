#include "policy/planner/replay.h"

#include <algorithm>

#include "policy/planner/dispatch_replay.h"
#include "policy/planner/placements.h"
#include "util/histogram.h"

namespace cotenant::planner {
namespace {

constexpr double kMostRequests = 4e6;       // For a slice that has a trace.
constexpr double kLongestHorizonMs = 1e11;  // Well within what Time can count.
constexpr int kTailPrecisionBits = 8;

// Round robin gives the slice request number floor(n / share) of the model's stream.
std::vector<double> arrivals_of(const Demand& demand, double share, double horizon_ms,
                                Sampler& random) {
  std::vector<double> arrivals;
  const double phase = random.uniform();
  const double gap_ms = 1000 * demand.burst / demand.rate;
  double now = 0;
  double last = -1;
  for (double n = phase;; ++n) {
    const double event = std::floor(n / share / demand.burst);
    if (demand.trace != nullptr) {
      if (event >= static_cast<double>(demand.trace->size())) break;
      now = to_ms((*demand.trace)[static_cast<size_t>(event)]);
    } else if (event > last) {
      now += gap_ms * random.erlang(event - last);
      last = event;
      if (now > horizon_ms) break;
    }
    arrivals.push_back(now);
  }
  arrivals.push_back(kNoArrival);
  return arrivals;
}

double horizon_ms(const std::vector<ReplayLane>& lanes, int requests) {
  double rate = 0;
  double least_ms = 0;
  double traced_ms = 0;
  for (const ReplayLane& lane : lanes) {
    const Demand& demand = *lane.demand;
    rate += demand.rate * lane.share / 1000;
    // An overloaded queue must have the time to grow past the SLO.
    least_ms = std::max(least_ms, demand.has_slo ? demand.slo_ms * requests / 1000 : 0);
    if (demand.trace) traced_ms = std::max(traced_ms, to_ms(demand.trace->back()));
  }
  if (traced_ms > 0) return std::min(traced_ms, kMostRequests / rate);
  return std::min(kLongestHorizonMs, std::clamp(least_ms, requests / rate, 10 * requests / rate));
}

void serve_plainly(std::vector<ReplayLane>& lanes, int streams) {
  struct Queue {
    ReplayLane* lane;
    double slo_ms;
    const double* next;              // Its oldest waiting or next arrival.
    std::vector<double> latency_ms;  // By batch size, from 1 to the cap.
  };
  std::vector<Queue> queues;
  for (ReplayLane& lane : lanes) {
    Queue& queue = queues.emplace_back(&lane, lane.demand->slo_ms, lane.arrivals.data());
    for (int rows = 1; rows <= lane.cap; ++rows) {
      queue.latency_ms.push_back(lane.costs->times().mean_ms(rows));
    }
  }
  std::vector<double> free_at(streams);
  double now = 0;
  while (true) {
    double& stream = *std::ranges::min_element(free_at);
    double first = kNoArrival;
    for (const Queue& queue : queues) first = std::min(first, *queue.next);
    if (first == kNoArrival) return;
    now = std::max({now, stream, first});

    Queue* urgent = nullptr;
    double earliest = kNoArrival;
    for (Queue& queue : queues) {
      if (*queue.next > now || *queue.next + queue.slo_ms >= earliest) continue;
      urgent = &queue;
      earliest = *queue.next + queue.slo_ms;
    }
    const double* batch = urgent->next;
    size_t rows = 1;
    while (rows < urgent->latency_ms.size() && batch[rows] <= now) ++rows;
    stream = now + urgent->latency_ms[rows - 1];
    urgent->next += rows;
    const ReplayLane& lane = *urgent->lane;
    for (size_t i = 0; i < rows; ++i) lane.record(stream - batch[i], lane.arrivals.size() - 1);
  }
}

}  // namespace

std::vector<ReplayResult> replay(const PlanInput& input, const std::vector<Demand>& demands,
                                 const Plan& plan, int requests) {
  std::vector<ReplayTally> tallies(demands.size(), {Histogram(kTailPrecisionBits)});
  for (const DevicePlan& device : plan.devices) {
    // Devices that are alike would see the same requests, so the first stands for them all.
    const auto is_alike = [&](const DevicePlan& other) {
      return other.slices == device.slices &&
             &spec_of(input.devices, other.device) == &spec_of(input.devices, device.device);
    };
    if (&*std::ranges::find_if(plan.devices, is_alike) != &device) continue;
    const auto copies = static_cast<int>(std::ranges::count_if(plan.devices, is_alike));
    const std::vector<SliceType> slice_types = slice_types_in(input, demands, plan, device);
    for (size_t s = 0; s < slice_types.size(); ++s) {
      const Slice& slice = device.slices[s];
      const SliceQueue queue = queue_in(demands, plan, slice, slice_types[s]);
      std::vector<ReplayLane> lanes;
      for (const Placement& placement : slice.models) {
        const int d = index_of(demands, placement.model);
        const auto load = std::ranges::find(queue.loads(), d, &SliceLoad::index);
        if (load == queue.loads().end()) continue;
        lanes.push_back({.demand = &demands[d],
                         .costs = load->costs,
                         .cap = placement.batch,
                         .share = share_in(plan, placement),
                         .copies = copies,
                         .flood_ms = queue.flood_ms(*load),
                         .tally = &tallies[d]});
      }
      if (lanes.empty()) continue;
      const double horizon = horizon_ms(lanes, requests);
      // A slice that has not changed since the last replay sees the same requests again.
      Sampler random(static_cast<uint64_t>(horizon) + (lanes[0].demand - demands.data()));
      for (ReplayLane& lane : lanes) {
        lane.arrivals = arrivals_of(*lane.demand, lane.share, horizon, random);
        // A model too rare to turn up still takes the time of its batch.
        if (lane.arrivals.size() == 1) lane.arrivals = {horizon * random.uniform(), kNoArrival};
      }
      if (queue.is_plain()) {
        serve_plainly(lanes, slice.size.streams);
      } else {
        serve_as_the_server(lanes, slice_types[s], requests, random);
      }
    }
  }
  std::vector<ReplayResult> outcomes;
  outcomes.reserve(demands.size());
  for (size_t d = 0; d < demands.size(); ++d) {
    outcomes.push_back(
        {tallies[d].miss, tallies[d].latencies.quantile_lower_bound(1 - demands[d].miss)});
  }
  return outcomes;
}

}  // namespace cotenant::planner
