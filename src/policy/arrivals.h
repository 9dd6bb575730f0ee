#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "util/time.h"

// When requests arrive, for the simulator and the load generator.
namespace cotenant {

// SplitMix64. Unlike <random>'s distributions, it draws the same with every standard library.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) { state_ = next(); }

  uint64_t next() {
    uint64_t z = state_ += 0x9E3779B97F4A7C15;
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EB;
    return z ^ (z >> 31);
  }
  double uniform() { return static_cast<double>(next() >> 11) * 0x1p-53; }  // In [0, 1).
  double exponential();                                                     // With mean 1.

 private:
  uint64_t state_;
};

// A seed for one named stream of a run, so that adding a model does not move the others' requests.
uint64_t seed_for(uint64_t seed, std::string_view name);

struct RateStep {
  double rate = 0;  // Requests a second.
  Duration length{0};
};

// Steps written as RATE:SECONDS, such as "30:10,75:5". Throws InputError.
std::vector<RateStep> parse_rate_steps(std::string_view text);

Duration total_length(const std::vector<RateStep>& steps);
double mean_rate(const std::vector<RateStep>& steps);

// Of a sorted trace that starts at 0. Its length runs one mean gap past its last request. A trace
// whose requests all come at once lasts a second.
Duration trace_length(const std::vector<Time>& trace);
double trace_rate(const std::vector<Time>& trace);

// An endless, rising sequence of times from 0. Steps and traces repeat, so the caller decides when
// to stop. A copy goes on from the same place.
class Arrivals {
 public:
  static Arrivals poisson(double rate, uint64_t seed);
  static Arrivals stepped(std::vector<RateStep> steps, uint64_t seed);  // Poisson in each step.

  // With a rate, the trace is sped up or slowed down until that is its mean.
  static Arrivals traced(std::vector<Time> trace, double rate = 0);

  // kNever if no more requests come.
  Time next();

  // The remaining times before `end`.
  std::vector<Time> until(Time end);

 private:
  Arrivals() = default;
  Time next_stepped();
  Time next_traced();

  size_t index_ = 0;  // Into the steps or the trace.

  std::vector<RateStep> steps_;
  Random random_{0};
  Time step_start_{0};
  double seconds_into_step_ = 0;

  std::shared_ptr<const std::vector<Time>> trace_;
  double stretch_ = 1;
  double laps_ = 0;
};

}  // namespace cotenant
