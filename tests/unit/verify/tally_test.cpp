#include "verify/tally.h"

#include <gmock/gmock.h>

#include "policy/arrivals.h"
#include "verify/stretch.h"

namespace cotenant::verify {
namespace {

using namespace std::chrono_literals;

// 30 blocks of 100 requests, in which `late` says how many are late.
Tally tally_of(const std::function<int(int block)>& late) {
  Tally tally;
  for (int block = 0; block < 30; ++block) {
    const int count = late(block);
    for (int i = 0; i < 100; ++i) tally.add_served(block, 1, i >= count);
  }
  return tally;
}

TEST(Tally, MissesThatAreSpreadOutGiveWilsonsInterval) {
  const Tally tally = tally_of([](int) { return 2; });
  EXPECT_NEAR(tally.interval().low, 0.9743, 1e-4);
  EXPECT_NEAR(tally.interval().high, 0.9844, 1e-4);
  EXPECT_EQ(tally.verdict(0.98), Verdict::kHeld);
  EXPECT_EQ(tally.verdict(0.99), Verdict::kMissed);
}

TEST(Tally, AsManyMissesInOneStallDecideNothing) {
  EXPECT_EQ(tally_of([](int block) { return block == 7 ? 60 : 0; }).verdict(0.99),
            Verdict::kUnclear);
}

TEST(Tally, TheIntervalCoversTheTruthWhenMissesComeInClumps) {
  Random random(1);
  int covered = 0;
  for (int run = 0; run < 200; ++run) {
    const Interval interval =
        tally_of([&](int) { return random.uniform() < 0.2 ? 10 : 0; }).interval();
    covered += interval.low <= 0.98 && 0.98 <= interval.high ? 1 : 0;
  }
  EXPECT_GE(covered, 180);
}

TEST(Stretch, TheBusiestHoldsTheBurstAndAShortLogRepeats) {
  ModelSpec bursty;
  for (int second = 0; second < 600; ++second) {
    bursty.arrivals.insert(bursty.arrivals.end(), second == 400 ? 500 : 1, second * 1s);
  }
  const Time start = busiest_start({bursty, ModelSpec{.rate = 5}}, 10s);
  EXPECT_EQ(stretch_of(bursty.arrivals, start, 10s).size(), 509U);
  EXPECT_THAT(stretch_of({0s, 1s, 4s}, 3s, 8s), testing::ElementsAre(1s, 3s, 4s, 7s));
}

}  // namespace
}  // namespace cotenant::verify
