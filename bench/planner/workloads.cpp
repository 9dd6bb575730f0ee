#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "plain.h"
#include "planning/checked/checked_plan.h"
#include "planning/input.h"
#include "policy/planner/forecast.h"
#include "sections.h"
#include "sim/node/simulation.h"
#include "util/text.h"

namespace cotenant::bench {
namespace {

constexpr std::array kParvaGpu = {2, 3, 5, 7, 13, 16};
constexpr int kSeeds = 3;
constexpr double kSeconds = 60;

// A few rows claim that one more stream costs no time at all, with the very latency of the row
// beside them. Those are likely runs in which a process did not start.
Profiles without_repeats(const Profiles& profiles) {
  Profiles kept;
  for (const ProfileRow& row : profiles.rows()) {
    const Curve* fewer = profiles.find(row.model, "", {row.size.units, row.size.streams - 1});
    const bool repeated = fewer != nullptr && row.batch <= fewer->max_batch() &&
                          std::abs(fewer->latency_ms(row.batch) - row.latency_ms) < 1e-3;
    if (!repeated) kept.add(row);
  }
  return kept;
}

int devices_by(PlanInput input, const std::string& policy) {
  input.policy = policy;
  return static_cast<int>(make_plan(input, checked_options()).plan.value().devices.size());
}

}  // namespace

void workloads() {
  print_heading("GPUs for ParvaGPU's six workloads, on A100 MIG profiles");
  Rows rows = {{"workload", "ParvaGPU", "best", "lower bound", "elastic", "sbp", "gslice",
                "best, fewer rows", "server %", "plain %", "plan time"}};
  std::array<int, 7> totals{};
  double worst_server = 1, worst_plain = 1, slowest_s = 0;
  bool none_above = true, repeatable = true;
  size_t dropped = 0;
  for (size_t i = 0; i < kParvaGpu.size(); ++i) {
    const PlanInput input =
        read_plan_input(read_config(kData / fmt::format("a100/s{}.yaml", i + 1)));
    std::vector<Plan> plans;
    const Timing time =
        timed(3, [&] { plans.push_back(*make_plan(input, checked_options()).plan); });
    const Plan& plan = plans[0];
    repeatable = repeatable && std::ranges::count(plans, plan) == std::ssize(plans);

    double server = 1, plain = 1;
    for (uint64_t seed = 1; seed <= kSeeds; ++seed) {
      const sim::Results results = sim::simulate(input, plan, {from_seconds(kSeconds), seed});
      for (const auto& [name, model] : results.models)
        server = std::min(server, model.attainment());
      for (const auto& [name, attained] : plain_attainment(input, plan, kSeconds, seed)) {
        plain = std::min(plain, attained);
      }
    }
    PlanInput cleaned = input;
    cleaned.profiles = without_repeats(input.profiles);
    dropped = input.profiles.rows().size() - cleaned.profiles.rows().size();

    const std::array counts = {kParvaGpu[i],
                               static_cast<int>(plan.devices.size()),
                               device_lower_bound(input),
                               devices_by(input, "elastic"),
                               devices_by(input, "sbp"),
                               devices_by(input, "gslice"),
                               devices_by(cleaned, "best")};
    auto& row = rows.emplace_back(1, fmt::format("s{}", i + 1));
    for (size_t c = 0; c < counts.size(); ++c) {
      row.push_back(fmt::to_string(counts[c]));
      totals[c] += counts[c];
    }
    row.insert(row.end(), {fmt::format("{:.2f}", 100 * server), fmt::format("{:.2f}", 100 * plain),
                           time.text});
    none_above = none_above && counts[1] <= counts[0];
    worst_server = std::min(worst_server, server);
    worst_plain = std::min(worst_plain, plain);
    slowest_s = std::max(slowest_s, time.median_s);
  }
  auto& last = rows.emplace_back(1, "all");
  for (const int total : totals) last.push_back(fmt::to_string(total));
  last.resize(rows[0].size());
  fmt::print(
      "{}\nAttainment is simulated: the worst model in {} runs of {} s, under the server's and the "
      "plain dispatcher.\n\"Fewer rows\" leaves out {} profile rows that repeat the latency of one "
      "stream fewer.\n\n",
      format_table(rows), kSeeds, kSeconds, dropped);
  print_target("at most 41", fmt::format("{} GPUs in all", totals[1]), totals[1] <= 41);
  print_target("38, as a stretch", fmt::format("{} GPUs in all", totals[1]), totals[1] <= 38);
  print_target("none", none_above ? "no workload above ParvaGPU" : "a workload above ParvaGPU",
               none_above);
  print_target("99%", fmt::format("{:.2f}% with the server's dispatcher", 100 * worst_server),
               worst_server >= 0.99);
  print_target("98%", fmt::format("{:.2f}% with the plain dispatcher", 100 * worst_plain),
               worst_plain >= 0.98);
  print_target("under 20 s", fmt::format("the slowest plan takes {:.1f} s", slowest_s),
               slowest_s < 20);
  print_target("the same", repeatable ? "the same plan each time" : "plans differ", repeatable);
}

}  // namespace cotenant::bench
