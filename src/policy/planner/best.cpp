#include <algorithm>
#include <cmath>

#include "policy/planner/forecast.h"
#include "policy/planner/policies.h"
#include "policy/planner/replay.h"
#include "policy/planner/search.h"

// The search trusts a quick estimate, and simulation has the last word. Where simulation finds a
// model late, the search runs again with that model made to look harder than it is.
namespace cotenant::planner {
namespace {

// How the demands are made to look to the search, and what simulation must then show.
struct Stance {
  double miss;  // These three multiply the demands' own.
  double rate;
  double slo;
  double accepted;  // The part of its allowance of late requests that a model may use.
};

// Late requests come in clumps, so a model that misses 1% in the long run misses more in many a
// minute. A plan uses a third of the allowance, unless there is no plan without the rest.
constexpr Stance kCareful{.miss = 0.2, .rate = 1, .slo = 1, .accepted = 0.33};
constexpr Stance kBold{.miss = 1, .rate = 0.99, .slo = 1.06, .accepted = 0.33};
constexpr Stance kLastResort{.miss = 3, .rate = 0.97, .slo = 1.15, .accepted = 0.85};

constexpr int kMostCorrections = 10;
constexpr double kMostWidening = 1.5;

class Best {
 public:
  Best(const Problem& problem, const PlanOptions& options)
      : problem_(problem), options_(options), bound_(device_lower_bound(problem.input)) {
    const double size = bound_ + static_cast<double>(problem.demands.size()) / 4;
    work_ = static_cast<int64_t>(options.effort * std::min(4e6 * size, 1e8));
  }

  std::optional<Plan> run() const {
    const int all = device_count(problem_.input.devices);
    if (bound_ > all) return std::nullopt;
    std::optional<Plan> best = attempt(kCareful, all, bound_);
    const auto to_beat = [&] { return best ? static_cast<int>(best->devices.size()) - 1 : all; };
    if (to_beat() >= bound_) {
      if (auto plan = attempt(kBold, to_beat(), best ? to_beat() : bound_)) best = std::move(plan);
    }
    for (const auto policy : {plan_elastic, plan_sbp, plan_gslice, plan_turns}) {
      if (to_beat() < bound_) break;
      auto plan = policy(problem_);
      if (!plan || std::ssize(plan->devices) > to_beat()) continue;
      plan->budgets = problem_.budgets;
      if (late_demands(*plan, best ? kCareful : kLastResort).empty()) best = std::move(plan);
    }
    return best ? best : attempt(kLastResort, all, all);
  }

 private:
  // A plan on at most `most` devices. The search is content with `goal`.
  std::optional<Plan> attempt(const Stance& stance, int most, int goal) const {
    std::vector<Demand> demands = problem_.demands;
    for (Demand& demand : demands) {
      demand.rate = equivalent_rate(demand) * stance.rate;
      demand.miss = std::min(0.9, demand.miss * stance.miss);
    }
    for (int d = 0; d < std::ssize(demands); ++d) {
      // The estimate may be bold about queues, but not about the time that a batch takes.
      if (demands[d].slo_ms > 1.5 * fastest_ms(problem_.shapes, d).value_or(0)) {
        demands[d].slo_ms *= stance.slo;
      }
    }
    std::vector<int> corrections(demands.size());
    for (int round = 0; round <= kMostCorrections; ++round) {
      const int64_t work = work_ / (1 + round * round);
      Search search(problem_.input.devices, problem_.shapes, demands);
      if (!search.shrink(goal, work) || std::ssize(search.packing()) > most) break;
      goal = static_cast<int>(search.packing().size());
      search.widen(kMostWidening, work / 2);
      Plan plan = plan_of(search.finished(), problem_.input.devices, demands);
      plan.budgets = problem_.budgets;
      const std::vector<int> late = late_demands(plan, stance);
      if (late.empty()) return plan;
      for (const int d : late) {
        // The plan was for the widened rate, so it is that one that proved too low.
        if (corrections[d] > 1) demands[d].rate = search.demands()[d].rate;
        harden(d, ++corrections[d], demands[d]);
      }
    }
    return std::nullopt;
  }

  // Either the SLO or the rate may be what the estimate got wrong. Bursts in a trace act as rate.
  void harden(int d, int times, Demand& demand) const {
    const double step = 0.03 * times;
    demand.rate *= 1 + (demand.trace != nullptr ? 3 * step : step / 3 * (times - 1));
    demand.miss /= 2;
    demand.slo_ms = std::max(demand.slo_ms * (1 - step), *fastest_ms(problem_.shapes, d));
  }

  std::vector<int> late_demands(const Plan& plan, const Stance& stance) const {
    const std::vector<Demand>& demands = problem_.demands;
    const std::vector<Outcome> outcomes =
        replay(problem_.input, demands, plan, replay_requests(plan));
    std::vector<int> late;
    for (int d = 0; d < std::ssize(demands); ++d) {
      // A trace is the same in every run, and needs less of a margin.
      const double accepted = std::max(stance.accepted, demands[d].trace != nullptr ? 0.8 : 0);
      if (outcomes[d].miss > demands[d].miss * accepted) late.push_back(d);
    }
    if (!late.empty() || !options_.check) return late;

    const std::map<std::string, double> attained = options_.check(problem_.input, plan);
    for (int d = 0; d < std::ssize(demands); ++d) {
      const Demand& demand = demands[d];
      const auto found = attained.find(demand.owner);
      if (!demand.has_slo || found == attained.end()) continue;
      const auto stages = std::ranges::count(demands, demand.owner, &Demand::owner);
      const double allowed = demand.miss * static_cast<double>(stages);
      const double accepted = demand.trace != nullptr ? 1 : (1 + stance.accepted) / 2;
      if (1 - found->second > allowed * accepted) late.push_back(d);
    }
    return late;
  }

  // Enough for a thousand late ones on each slice, within a bound on the total.
  int replay_requests(const Plan& plan) const {
    double miss = 0.01;
    for (const Demand& demand : problem_.demands) miss = std::min(miss, demand.miss);
    double slices = 1;
    for (const DevicePlan& device : plan.devices)
      slices += static_cast<double>(device.slices.size());
    const double requests = std::min({1000 / miss, 2e6, 2e7 / slices});
    return static_cast<int>(
        std::max(20'000.0, requests * std::min(1.0, std::sqrt(options_.effort))));
  }

  const Problem& problem_;
  const PlanOptions& options_;
  int bound_;
  int64_t work_;
};

}  // namespace

std::optional<Plan> plan_best(const Problem& problem, const PlanOptions& options) {
  if (problem.demands.empty()) return Plan{};
  if (!plain_obstacles(problem).empty()) return std::nullopt;
  return Best(problem, options).run();
}

}  // namespace cotenant::planner
