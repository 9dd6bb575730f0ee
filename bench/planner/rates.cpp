#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <thread>

#include "config/profile_csv.h"
#include "planning/assembly.h"
#include "planning/input.h"
#include "policy/planner/budgets.h"
#include "policy/planner/forecast.h"
#include "sections.h"
#include "sim/node/simulation.h"
#include "util/text.h"

// The highest rate with 99% on time, on four GPUs, in the simulator.
//
// The published policies fill slices to saturation, which Poisson arrivals overrun at any rate, so
// taken at their word they would score next to nothing. Every policy is therefore treated as a
// careful operator would: asked for the most that it can plan, and for somewhat less, with the
// simulator finding the rate that the best of those plans really holds.
namespace cotenant::bench {
namespace {

constexpr int kMixes = 100;
constexpr double kRequests = 40'000;  // In each trial.
constexpr double kStep = 1.01;        // Between the rates that are tried.
constexpr double kEffort = 0.05;

struct Contender {
  const char* label;
  const char* policy;
  bool knows_interference = true;
};
constexpr std::array<Contender, 5> kContenders = {
    {{"best", "best"},
     {"elastic", "elastic"},
     {"elastic, no interference model", "elastic", false},
     {"sbp", "sbp"},
     {"gslice", "gslice"}}};
constexpr size_t kSbp = 3;
using Scores = std::array<double, kContenders.size()>;

// At `rate` requests a second in all, given rates that add up to 1.
PlanInput at_rate(PlanInput input, double rate) {
  for (ModelSpec& model : input.models) model.rate *= rate;
  for (PipelineSpec& pipeline : input.pipelines) pipeline.whole.rate *= rate;
  return input;
}

// The last step from `good` on that passes, given that `bad` fails.
template <typename Passes>
int last_passing(int good, int bad, Passes passes) {
  while (bad - good > 1) {
    const int middle = (good + bad) / 2;
    (passes(middle) ? good : bad) = middle;
  }
  return good;
}

double rate_at(int step) { return std::pow(kStep, step); }

double highest_rate(const PlanInput& mix, const Contender& contender, int ceiling) {
  std::map<int, std::optional<Plan>> plans;
  const auto plan_at = [&](int step) -> const std::optional<Plan>& {
    if (plans.contains(step)) return plans[step];
    PlanInput input = at_rate(mix, rate_at(step));
    input.policy = contender.policy;
    if (!contender.knows_interference) input.interference = {};
    return plans[step] = make_plan(input, {.effort = kEffort, .explain = false}).plan;
  };
  const auto holds = [&](const Plan& plan, int step) {
    double longest_s = 0;
    for (const ModelSpec& model : mix.models)
      longest_s = std::max(longest_s, model.slo_ms.value_or(0) / 1000);
    const Duration length = from_seconds(std::max(kRequests / rate_at(step), 20 * longest_s));
    const sim::Results results = sim::simulate(at_rate(mix, rate_at(step)), plan, {length});
    return std::ranges::all_of(results.models,
                               [](const auto& m) { return m.second.attainment() >= 0.99; });
  };

  int floor = ceiling - 32;
  while (floor > 0 && !plan_at(floor)) ceiling = floor, floor -= 32;
  const int most =
      last_passing(floor, ceiling, [&](int step) { return plan_at(step).has_value(); });
  int best = 0;
  for (const int step : {most, most - 1, most - 2, most - 4, most - 8, most - 16}) {
    const std::optional<Plan>& plan = plan_at(step);
    const auto passes = [&](int at) { return holds(*plan, at); };
    if (!plan || (best > 0 && !passes(best + 1))) continue;
    int good = best > 0 ? best + 1 : step - 8;
    while (best == 0 && good > 0 && !passes(good)) good -= 16;
    while (passes(good + 16)) good += 16;
    best = last_passing(good, good + 16, passes);
  }
  return best > 0 ? rate_at(best) : 0;
}

Scores scores_of(const PlanInput& mix) {
  const int ceiling =
      1 + last_passing(0, 1400, [&](int step) {
        return device_lower_bound(at_rate(mix, rate_at(step))) <= device_count(mix.devices);
      });
  Scores scores{};
  for (size_t c = 0; c < scores.size(); ++c) {
    const bool repeats = !kContenders[c].knows_interference && mix.interference.none();
    scores[c] = repeats ? scores[c - 1] : highest_rate(mix, kContenders[c], ceiling);
  }
  return scores;
}

// The time of a batch of 32 on a whole GPU. Twice that is each SLO.
double batch_ms(const PlanInput& base, const std::string& model) {
  return base.profiles.find(model, "", {base.devices[0].units, 1})->latency_ms(32);
}

// Keeps the input small, since it is copied for every trial.
PlanInput trimmed(PlanInput input) {
  Profiles used;
  for (const ProfileRow& row : input.profiles.rows()) {
    if (std::ranges::count(input.models, row.model, &ModelSpec::name) > 0) used.add(row);
  }
  input.profiles = std::move(used);
  return input;
}

// Two to five models, at rates in the ratio of 1, 2 or 3 each.
PlanInput random_mix(PlanInput input, uint64_t seed) {
  Random random(seed);
  std::vector<std::string> names = input.profiles.models();
  const size_t count = 2 + random.next() % (std::min<size_t>(5, names.size()) - 1);
  double total = 0;
  while (input.models.size() < count) {
    const auto name = names.begin() + static_cast<ptrdiff_t>(random.next() % names.size());
    const auto weight = static_cast<double>(1 + random.next() % 3);
    input.models.push_back({*name, *name, 2 * batch_ms(input, *name), 99, weight});
    total += weight;
    names.erase(name);
  }
  return trimmed(at_rate(input, 1 / total));
}

PlanInput pipeline(PlanInput input, const std::vector<StageSpec>& stages) {
  PipelineSpec& spec = input.pipelines.emplace_back(ModelSpec{.name = "app", .rate = 1}, stages);
  std::map<std::string, double> times;
  for (const StageSpec& stage : stages) {
    if (times.emplace(stage_name("app", stage.model), batch_ms(input, stage.model)).second) {
      input.models.push_back({stage.model, stage.model});
    }
  }
  spec.whole.slo_ms = 2 * planner::longest_path_ms(spec, times);
  return trimmed(input);
}

PlanInput game(const PlanInput& base, const std::string& small) {
  std::vector<StageSpec> stages = {{"scene", "resnet50"}};
  for (int i = 0; i < 6; ++i) stages.push_back({fmt::format("digit{}", i), small});
  return pipeline(base, stages);
}

PlanInput traffic(const PlanInput& base, const std::array<std::string, 3>& models) {
  return pipeline(base,
                  {{"detect", models[0]}, {"cars", models[1], {0}}, {"people", models[2], {0}}});
}

void print_table(const PlanInput& base, const PlanInput& game, const PlanInput& traffic) {
  std::vector<PlanInput> cases = {game, traffic};
  for (int seed = 1; seed <= kMixes; ++seed) cases.push_back(random_mix(base, seed));
  std::vector<Scores> scores(cases.size());
  {
    std::atomic<size_t> next = 0;
    std::vector<std::jthread> workers(std::max(1U, std::thread::hardware_concurrency()));
    for (std::jthread& worker : workers) {
      worker = std::jthread([&] {
        for (size_t i; (i = next++) < cases.size();) scores[i] = scores_of(cases[i]);
      });
    }
  }
  Rows rows = {{"policy", "mixes, mean req/s", "over sbp: median (range)", "game", "traffic",
                "ahead of best"}};
  int behind = 0;
  for (size_t c = 0; c < kContenders.size(); ++c) {
    double sum = 0;
    int ahead = 0;
    std::vector<double> gains;
    for (size_t i = 0; i < cases.size(); ++i) {
      if (scores[i][c] > scores[i][0]) {
        ++ahead;
        fmt::print("case {}: {} holds {:.0f} req/s, best {:.0f}\n", i, kContenders[c].label,
                   scores[i][c], scores[i][0]);
      }
      if (i < 2) continue;
      sum += scores[i][c];
      gains.push_back(100 * (scores[i][c] / scores[i][kSbp] - 1));
    }
    const Spread gain = spread_of(gains);
    rows.push_back(
        {kContenders[c].label, fmt::format("{:.0f}", sum / kMixes),
         fmt::format("{:+.0f}% ({:+.0f} to {:+.0f})", gain.median, gain.least, gain.most),
         fmt::format("{:.0f}", scores[0][c]), fmt::format("{:.0f}", scores[1][c]),
         fmt::to_string(ahead)});
    behind += ahead;
  }
  fmt::print("{}\ngpulet reports +102.6% over sbp in its preprint and +61.7% in its talk.\n\n",
             format_table(rows));
  print_target("never", fmt::format("best is behind {} times in {} cases", behind, cases.size()),
               behind == 0);
}

// The data has a whole GPU only at batch 1. For each larger batch this draws the line
// a + b / share through the 40% and 80% measurements, and reads it at 100%.
void add_whole_gpu_curves(Profiles& profiles) {
  for (const std::string& model : profiles.models()) {
    const Curve at40 = *profiles.find(model, "", {40, 1});
    const Curve at80 = *profiles.find(model, "", {80, 1});
    for (ProfileRow row : at80.rows()) {
      if (row.batch == 1) continue;
      row.size.units = 100;
      row.latency_ms -= (at40.latency_ms(row.batch) - row.latency_ms) / 5;
      profiles.add(row);
    }
  }
}

}  // namespace

void highest_rates_a100() {
  print_heading("Highest rate with 99% on time on four A100s with MIG, simulated");
  const PlanInput base{.devices = {{.kind = DeviceKind::kA100Mig, .count = 4, .units = 7}},
                       .profiles = read_profiles(kData / "a100/profiles.csv")};
  print_table(base, game(base, "mobilenetv2"),
              traffic(base, {"resnet152", "inceptionv3", "vgg16"}));
}

void highest_rates_mps() {
  print_heading("Highest rate with 99% on time on four GPUs with MPS, simulated");
  PlanInput base{.devices = {{.count = 4,
                              .units = 100,
                              .slice_sizes = {20, 40, 50, 60, 80, 100},
                              .max_slices = 2}},
                 .profiles = read_profiles(kData / "mps/profiles.csv")};
  base.interference = read_interference(kData / "mps/pairs.csv", base.profiles);
  add_whole_gpu_curves(base.profiles);
  print_table(base, game(base, "alexnet"), traffic(base, {"ssd", "resnet50", "vgg19"}));
}

}  // namespace cotenant::bench
