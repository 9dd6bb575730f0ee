#pragma once

#include <chrono>

namespace cotenant {

using Duration = std::chrono::nanoseconds;

// A moment, counted from an origin that the driver chooses: boot for the server, the start of the
// run for a simulation.
using Time = Duration;

// Later than any moment, and far enough from overflow to add a duration to.
inline constexpr Time kNever = Time::max() / 4;

constexpr double to_ms(Duration d) { return static_cast<double>(d.count()) / 1e6; }
constexpr double to_seconds(Duration d) { return static_cast<double>(d.count()) / 1e9; }

constexpr Duration from_ms(double ms) {
  return ms >= to_ms(kNever) ? kNever : Duration(static_cast<Duration::rep>(ms * 1e6));
}
constexpr Duration from_seconds(double seconds) { return from_ms(seconds * 1e3); }
constexpr Duration scaled(Duration d, double factor) { return from_ms(to_ms(d) * factor); }

}  // namespace cotenant
