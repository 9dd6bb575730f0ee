// GPUColo's testbed run (Chen, Subramaniyan and Wang, ICDCS 2024): ResNet-50 runs batch after batch
// beside a training job, and its batch grows from 105 to 115 between 90 s and 290 s. The controller
// is the server's. The plant is the paper's own model of mean latency, l = m s + n.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "policy/governor/governor.h"
#include "sections.h"
#include "util/text.h"

namespace cotenant::bench {
namespace {

using namespace std::chrono_literals;

constexpr double kSetPointMs = 90;
constexpr double kFirstRows = 105;
constexpr Time kLength = 400s;
constexpr Time kBurstStart = 90s;
constexpr Time kBurstEnd = 290s;
constexpr Duration kTimeToSettle = 20s;
constexpr Duration kWindow = 4s;
constexpr Duration kIteration = 600ms;
constexpr double kNoise = 0.03;  // A batch's time varies evenly by this much either way.
constexpr double kBand = 0.02;
constexpr int kUnits = 100;
constexpr uint64_t kTestbedSeeds = 20;
const sim::DeviceModel kDevice;

// The paper's Figure 6, read by eye, and its line carried on to no training at all.
struct Line {
  double share, n, m;
};
constexpr std::array<Line, 4> kFigure = {
    {{0, 72.5, 0}, {0.2, 76.3, -4}, {0.5, 84.4, -11}, {0.9, 92, -18}}};

double colocated_ms(double share, double sleep_s) {
  size_t i = 1;
  while (i + 1 < kFigure.size() && kFigure[i].share < share) ++i;
  const Line& low = kFigure[i - 1];
  const Line& high = kFigure[i];
  const double weight = (share - low.share) / (high.share - low.share);
  return std::lerp(low.m, high.m, weight) * sleep_s + std::lerp(low.n, high.n, weight);
}

bool in_burst(Time now) { return now >= kBurstStart && now < kBurstEnd; }
double batch_rows(Time now) { return in_burst(now) ? 115 : kFirstRows; }

// What one run comes to.
class Record {
 public:
  explicit Record(uint64_t seed) : random_(seed) {}

  // Runs a batch that would take `mean_ms` at 105 rows, and returns how long it took.
  Duration add_batch(Time now, double mean_ms) {
    const double ms =
        mean_ms * batch_rows(now) / kFirstRows * (1 + kNoise * (2 * random_.uniform() - 1));
    windows_[now / kWindow].push_back(ms);
    rows += batch_rows(now);
    return from_ms(ms);
  }

  // The greatest distance of a window's mean from the set point, once the burst has had its time.
  double burst_error() const {
    double worst = 0;
    for (const auto& [index, batches] : windows_) {
      const Time start = index * kWindow;
      if (start < kBurstStart + kTimeToSettle || start + kWindow > kBurstEnd) continue;
      worst = std::max(worst, std::abs(mean_of(batches) / kSetPointMs - 1));
    }
    return worst;
  }

  // The part of the run's windows that were over the band, or had no inference at all.
  double part_over() const {
    const auto held = std::ranges::count_if(windows_, [](const auto& window) {
      return mean_of(window.second) <= kSetPointMs * (1 + kBand);
    });
    return 1 - static_cast<double>(held) * to_seconds(kWindow) / to_seconds(kLength);
  }

  double rows = 0;
  double training_s = 0;
  int restarts = 0;

 private:
  static double mean_of(const std::vector<double>& values) {
    double sum = 0;
    for (const double value : values) sum += value;
    return sum / static_cast<double>(values.size());
  }

  Random random_;
  std::map<int64_t, std::vector<double>> windows_;
};

Record run_gpucolo(const GovernorSettings& settings, const sim::DeviceModel& device,
                   uint64_t seed) {
  Record record(seed);
  Governor governor(settings, kUnits, Time(0));
  governor.on_layout({{{.units = kUnits}}, {{0, {.set_point_ms = kSetPointMs}}}}, Time(0));
  governor.set_job_count(1, Time(0));
  int units = governor.decide(Time(0)).share;
  Time restarted_by{0};
  for (Time now{0}; now < kLength;) {
    if (const int wanted = governor.decide(now).share; wanted != units) {
      units = wanted;
      restarted_by = now + device.restart_cost;
      ++record.restarts;
    }
    const double share = now < restarted_by ? 0 : static_cast<double>(units) / kUnits;
    const double sleep_s = governor.state(now).sleep_s;
    const Duration took = record.add_batch(now, colocated_ms(share, sleep_s));
    const double awake = to_seconds(kIteration) / (to_seconds(kIteration) + sleep_s);
    record.training_s += device.training_speed(share, awake, 1) * to_seconds(took);
    now += took;
    governor.on_batch({.model = 0, .took = took}, now);
  }
  return record;
}

// GSLICE extended to training: the shares add up to 100 and are reviewed every 25 s, and a change
// restarts both sides. It is given the benefit of every doubt: it starts at the right share, knows
// the present latency and how it scales with the share, and its two sides do not hinder each other
// at all.
Record run_gslice(const sim::DeviceModel& device, uint64_t seed) {
  constexpr Duration kPeriod = 25s;
  const auto share_that_gives_set_point = [&](double share, double ms) {
    const double exact = share * std::pow(ms / kSetPointMs, 1 / device.scaling);
    return std::min(std::ceil(exact * kUnits), kUnits - 1.0) / kUnits;
  };
  Record record(seed);
  double share = share_that_gives_set_point(1, kFigure[0].n);
  for (Time now{0}, review = kPeriod; now < kLength; review += kPeriod) {
    const Time start = now;
    const double mean_ms = kFigure[0].n / std::pow(share, device.scaling);
    while (now < std::min(review, kLength)) now += record.add_batch(now, mean_ms);
    record.training_s += device.training_speed(1 - share, 1, 0) * to_seconds(now - start);
    const double ms = mean_ms * batch_rows(now) / kFirstRows;
    if (std::abs(ms / kSetPointMs - 1) <= kBand || now >= kLength) continue;
    share = share_that_gives_set_point(share, ms);
    now += device.restart_cost;
    ++record.restarts;
  }
  return record;
}

struct Arm {
  std::string name;
  std::vector<Record> runs;

  template <typename Figure>
  Spread spread(Figure figure) const {
    std::vector<double> values;
    values.reserve(runs.size());
    for (const Record& run : runs) values.push_back(std::invoke(figure, run));
    return spread_of(values);
  }
};

// Both tiers, the inner alone, the outer alone, and GSLICE.
std::vector<Arm> run_arms(double first_share, const sim::DeviceModel& device) {
  const GovernorSettings both{.policy = TrainingPolicy::kGpuColo,
                              .share = first_share,
                              .share_is_placed = false,
                              .restart_cost = device.restart_cost,
                              .iteration = kIteration};
  GovernorSettings inner = both;
  inner.outer_period = kNever;
  GovernorSettings outer = both;
  outer.inner_period = kNever;
  std::vector<Arm> arms = {{"gpucolo"}, {"inner tier alone"}, {"outer tier alone"}, {"GSLICE"}};
  for (uint64_t seed = 1; seed <= kTestbedSeeds; ++seed) {
    arms[0].runs.push_back(run_gpucolo(both, device, seed));
    arms[1].runs.push_back(run_gpucolo(inner, device, seed));
    arms[2].runs.push_back(run_gpucolo(outer, device, seed));
    arms[3].runs.push_back(run_gslice(device, seed));
  }
  return arms;
}

std::string gain(const Arm& ours, const Arm& other, double Record::* figure) {
  return fmt::format("{:+.1f}%",
                     100 * (ours.spread(figure).median / other.spread(figure).median - 1));
}

}  // namespace

void testbed() {
  print_heading(
      fmt::format("GPUColo's testbed run, simulated: medians of {} seeds", kTestbedSeeds));
  Rows rows = {{"first share", "arm", "burst error", "worst seed", "time over", "restarts",
                "training", "gpucolo's gain", "in inference"}};
  double worst = 0;
  for (const double first_share : {0.2, 0.5, 0.9}) {
    const std::vector<Arm> arms = run_arms(first_share, kDevice);
    // At 20% the job is too small to bring latency up to the set point, so none can settle there.
    if (first_share > 0.2) worst = std::max(worst, arms[0].spread(&Record::burst_error).most);
    for (const Arm& arm : arms) {
      const Spread error = arm.spread(&Record::burst_error);
      rows.push_back(
          {fmt::format("{:.0f}%", 100 * first_share), arm.name,
           fmt::format("{:.1f}%", 100 * error.median), fmt::format("{:.1f}%", 100 * error.most),
           fmt::format("{:.0f}%", 100 * arm.spread(&Record::part_over).median),
           fmt::to_string(arm.spread(&Record::restarts).median),
           fmt::format("{:.3f}", arm.spread(&Record::training_s).median / to_seconds(kLength)),
           gain(arms[0], arm, &Record::training_s), gain(arms[0], arm, &Record::rows)});
    }
  }
  fmt::print("{}\n", format_table(rows));
  fmt::print(
      "Burst error is that of the worst 4 s mean, from 20 s into the burst to its end. Time over "
      "is\n"
      "over the set point by 2%, or not serving. Training is over its speed alone.\n"
      "The paper's gains over GSLICE are +51.5% in training and +36.1% in inference.\n");
  for (const double speed : {0.3, 0.5, 0.7}) {
    const std::vector<Arm> arms = run_arms(0.5, {.speed_beside_inference = speed});
    fmt::print("If a job runs at {} of its speed beside inference, the gain from 50% is {}.\n",
               speed, gain(arms[0], arms[3], &Record::training_s));
  }
  fmt::print("\n");
  print_target(
      "2%",
      fmt::format("from 50% and 90%, `gpucolo` stays within {:.1f}% of its set point", 100 * worst),
      worst <= kBand);
}

}  // namespace cotenant::bench
