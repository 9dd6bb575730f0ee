#include <fmt/ranges.h>
#include <gtest/gtest.h>

#include "faults/world.h"

namespace cotenant::testing {
namespace {

using namespace std::chrono_literals;

constexpr uint64_t kSeeds = 1000;

TEST(SimulatedFaults, BreakNoRuleAndLeaveNoLastingHarm) {
  World::Counts counts;
  for (uint64_t seed = 1; seed <= kSeeds; ++seed) {
    try {
      World world(seed, counts);
      world.suffer(8s);
      world.run_calmly(20s);
      const double on_time = world.run_calmly(10s);
      EXPECT_GE(on_time, 0.95) << "seed " << seed;
      // A model may have under a hundred requests in that time, so one late one is no sign of harm.
      if (on_time < 0.99) {
        EXPECT_GE(world.run_calmly(20s), 0.99) << "seed " << seed;
      }
      world.drain();
    } catch (const std::exception& error) {
      ADD_FAILURE() << "seed " << seed << ": " << error.what();
    }
  }
  fmt::print("{}\n", counts);
  for (const char* event :
       {"run", "refused", "rejected as late", "expired", "timed out", "pauses", "forced turns",
        "stalls", "gatherings", "moves of slices", "failed switches", "requests moved by a plan"}) {
    EXPECT_GE(counts[event], 50U) << event;
  }
}

}  // namespace
}  // namespace cotenant::testing
