#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "sections.h"
#include "sim/node/busy_device.h"

namespace cotenant::bench {
namespace {

constexpr Duration kBusyLength = std::chrono::seconds(120);
constexpr uint64_t kBusySeeds = 2;

struct BusyLayout {
  const char* name;
  std::vector<sim::BusySlice> slices;
};

const std::vector<BusyLayout> kBusyLayouts = {
    {"4 unbatched", {{{2, 1}, 50, 5}, {{2, 1}, 100, 10}, {{2, 1}, 200, 20}, {{2, 1}, 80, 8}}},
    {"4 unbatched, tight SLOs",
     {{{2, 1}, 20, 5}, {{2, 1}, 50, 10}, {{2, 1}, 80, 20}, {{2, 1}, 40, 8}}},
    {"3 batched", {{{3, 1}, 50, 4, 16, 0.6}, {{3, 1}, 120, 10, 8, 4}, {{2, 1}, 30, 2, 32, 0.2}}},
    {"7 of all kinds",
     {{{1, 1}, 20, 2},
      {{1, 1}, 300, 30},
      {{2, 2}, 60, 10},
      {{1, 1}, 50, 4, 16, 0.6},
      {{1, 1}, 100, 5},
      {{1, 1}, 200, 12, 8, 6},
      {{1, 1}, 40, 6}}},
    {"2 of 4 streams", {{{4, 4}, 50, 10}, {{4, 4}, 100, 15, 4, 10}}},
};

struct Hindrance {
  std::string name;
  sim::DeviceModel model;
};

// At idle priority a job has none of a busy core. Otherwise it has what the batch loses.
std::vector<Hindrance> on_cores() {
  const auto cores = [](double slowdown, double remote, double beside) {
    return Hindrance{fmt::format("{:g}, remote {:g}", slowdown, remote),
                     {.slowdown = slowdown,
                      .remote_slowdown = remote,
                      .scaling = 1,
                      .speed_beside_inference = beside,
                      .restart_cost = Duration(0)}};
  };
  return {cores(1.03, 1, 0), cores(1.15, 1.15, 0), cores(2, 1, 0.5), cores(2, 1.15, 0.5),
          cores(5, 1, 0.5)};
}

std::vector<Hindrance> on_a_gpu() {
  std::vector<Hindrance> all;
  for (const double slowdown : {1.15, 1.3, 1.6, 2.6}) {
    all.push_back({fmt::to_string(slowdown), {.slowdown = slowdown}});
  }
  return all;
}

void compare_on(const char* hardware, DeviceKind kind, const std::vector<Hindrance>& hindrances) {
  print_heading(fmt::format("A job beside busy slices on {}, simulated: worst of {} seeds, in %",
                            hardware, kBusySeeds));
  // The same mean rate, with a second at the planned rate and more in every twenty.
  const std::vector<RateStep> bursts = {{0.97, std::chrono::seconds(19)},
                                        {1.57, std::chrono::seconds(1)}};
  Rows rows = {{"slices", "idle", "slowdown", "on time", "job", "of idle", "bursts: alone",
                "on time", "of idle"}};
  std::vector<sim::BusyDeviceResult> worst(hindrances.size(), {1, 1, HUGE_VAL});
  const auto percent = [](double value, int digits) {
    return fmt::format("{:.{}f}", 100 * value, digits);
  };
  const auto lower = [](sim::BusyDeviceResult& least, const sim::BusyDeviceResult& result) {
    least = {std::min(least.attainment, result.attainment), std::min(least.speed, result.speed),
             std::min(least.of_idle, result.of_idle)};
  };
  for (const BusyLayout& layout : kBusyLayouts) {
    const sim::BusyDevice device(kind, layout.slices, kBusyLength);
    const double alone = device.attainment_alone(1, bursts);
    for (size_t i = 0; i < hindrances.size(); ++i) {
      sim::BusyDeviceResult steady{1, 1, HUGE_VAL};
      for (uint64_t seed = 1; seed <= kBusySeeds; ++seed) {
        lower(steady, device.run(hindrances[i].model, seed));
      }
      lower(worst[i], steady);
      const sim::BusyDeviceResult bursty = device.run(hindrances[i].model, 1, bursts);
      rows.push_back({layout.name, percent(device.idle_capacity(), 0), hindrances[i].name,
                      percent(steady.attainment, 2), percent(steady.speed, 0),
                      percent(steady.of_idle, 0), percent(alone, 2), percent(bursty.attainment, 2),
                      percent(bursty.of_idle, 0)});
    }
  }
  fmt::print("{}\n", format_table(rows));
  for (size_t i = 0; i < hindrances.size(); ++i) {
    print_target("70% with 99%",
                 fmt::format("slowdown {}: at least {}% of the idle capacity, with {}% on time",
                             hindrances[i].name, percent(worst[i].of_idle, 0),
                             percent(worst[i].attainment, 2)),
                 worst[i].of_idle >= 0.7 && worst[i].attainment >= 0.99);
  }
}

}  // namespace

void slices() {
  compare_on("cores", DeviceKind::kCpu, on_cores());
  compare_on("a modelled GPU", DeviceKind::kModelled, on_a_gpu());
}

}  // namespace cotenant::bench
