#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "plain.h"
#include "planning/checked/checked_plan.h"
#include "planning/input.h"
#include "policy/arrivals.h"
#include "policy/planner/forecast.h"
#include "sections.h"
#include "util/clock.h"

namespace cotenant::bench {
namespace {

// The workload's models over and over, each with its own SLO and a rate from `least` to `most`
// times the original.
PlanInput copies_of(PlanInput input, int count, double least, double most) {
  Random random(1);
  const std::vector<ModelSpec> originals = std::exchange(input.models, {});
  for (int i = 0; i < count; ++i) {
    ModelSpec& model = input.models.emplace_back(originals[i % originals.size()]);
    model.profile = model.name;
    model.name += fmt::format("-{}", i);
    model.rate *= least * std::pow(most / least, random.uniform());
    *model.slo_ms *= 0.5 + random.uniform();
  }
  return input;
}

// Made-up profiles of small models, whose load adds up to `load` of two cores.
PlanInput two_cores(int count, double load) {
  PlanInput input{.devices = {{.kind = DeviceKind::kCpu, .units = 2}}};
  Random random(1);
  for (int i = 0; i < count; ++i) {
    const std::string name = fmt::format("m{}", i);
    const double ms = 0.2 + 3 * random.uniform();
    for (const auto& [size, factor] :
         {std::pair(SliceSize{1, 1}, 1.7), {{2, 1}, 1}, {{2, 2}, 1.8}}) {
      for (const int batch : {1, 2, 4, 8, 16}) {
        input.profiles.add({.model = name,
                            .size = size,
                            .batch = batch,
                            .latency_ms = ms * factor * (0.2 + 0.8 * batch)});
      }
    }
    input.models.push_back({.name = name,
                            .profile = name,
                            .slo_ms = ms * (10 + 60 * random.uniform()),
                            .rate = load * 1000 / ms / count});
  }
  return input;
}

}  // namespace

Timing timed(int times, const std::function<void()>& work) {
  std::vector<double> seconds;
  for (int i = 0; i < times; ++i) {
    const Time start = clock_now();
    work();
    seconds.push_back(to_seconds(clock_now() - start));
  }
  const auto [least, median, most] = spread_of(seconds);
  return {median, fmt::format("{:.3g} s ({:.3g} to {:.3g})", median, least, most)};
}

void plan_times() {
  print_heading("Time to plan, measured: median and range");
  PlanInput s2 = read_plan_input(read_config(kData / "a100/s2.yaml"));
  PlanInput many = copies_of(s2, 200, 0.02, 5);
  many.devices[0].count = 200;
  Plan plan;
  const Timing time = timed(3, [&] { plan = *make_plan(many, checked_options()).plan; });
  double worst = 1;
  for (const auto& [name, attained] : plain_attainment(many, plan, 120, 1))
    worst = std::min(worst, attained);
  print_target("under 60 s",
               fmt::format("200 models in {}, on {} GPUs against a lower bound of {}", time.text,
                           plan.devices.size(), device_lower_bound(many)),
               time.median_s < 60);
  print_target(
      "98%",
      fmt::format("the worst of them attains {:.2f}% with the plain dispatcher", 100 * worst),
      worst >= 0.98);

  s2.devices[0].count = 8;
  const std::vector<std::pair<std::string, PlanInput>> nodes = {
      {"2 models on 2 cores", two_cores(2, 0.6)},
      {"200 models on 2 cores", two_cores(200, 0.5)},
      {"200 models on 2 cores, overloaded", two_cores(200, 1.5)},
      {"11 models on 8 A100s", copies_of(s2, 11, 1, 4)},
      {"200 models on 8 A100s", copies_of(s2, 200, 0.01, 0.3)},
      {"200 models on 8 A100s, overloaded", copies_of(s2, 200, 0.1, 1)}};
  for (const auto& [name, input] : nodes) {
    const Timing replan = timed(5, [&] { plan_node(input); });
    print_target("under 1 s", fmt::format("a re-plan of {} in {}", name, replan.text),
                 replan.median_s < 1);
  }
}

}  // namespace cotenant::bench
