#include "record/traffic.h"

#include <gmock/gmock.h>

#include "policy/arrivals.h"
#include "server/arrival_log.h"

namespace cotenant::record {
namespace {

using namespace std::chrono_literals;

Seen evenly(Time from, Duration gap, int count) {
  Seen seen;
  for (int i = 0; i < count; ++i) seen.times.push_back(from + i * gap);
  return seen;
}

TEST(ArrivalLog, KeepsTheLatestExactlyAndNoMore) {
  ArrivalLog log;
  const int64_t count = 3 * ArrivalLog::kCapacity + 5;
  const auto time_us = [](int64_t i) { return 10'000'000'000 + 14 * i + i % 7; };
  for (int64_t i = 0; i < count; ++i) log.add(std::chrono::microseconds(time_us(i)));
  const ArrivalLog::Recent all = log.since(0);
  EXPECT_EQ(all.count, static_cast<uint64_t>(count));
  ASSERT_EQ(all.times_us.size(), ArrivalLog::kCapacity);
  EXPECT_EQ(all.times_us.front(), time_us(count - ArrivalLog::kCapacity));
  EXPECT_THAT(log.since(count - 2).times_us,
              testing::ElementsAre(time_us(count - 2), time_us(count - 1)));
  EXPECT_THAT(log.since(count + 1).times_us, testing::IsEmpty());
}

TEST(RecordedTraffic, IsTheLatestMinuteWithoutTheQuietAroundIt) {
  SeenByName seen = {{"a", evenly(1000s, 20ms, 500)}, {"idle", {}}};
  seen["a"].times.push_front(100s);
  const Window window = *recent_window(seen);
  const Traffic traffic = traffic_in(seen["a"], window);
  EXPECT_EQ(traffic.log.size(), 500U);
  EXPECT_NEAR(traffic.rate, 50, 0.2);
  EXPECT_EQ(traffic_in(seen["idle"], window).rate, 0);
  EXPECT_FALSE(recent_window({{"idle", {}}}));
}

TEST(RecordedTraffic, OneBurstKeepsBothItsDensityAndItsMeanRate) {
  const Traffic traffic = traffic_in(evenly(30s, 1ms, 200), {0s, 50s});
  EXPECT_EQ(traffic.rate, 4);
  EXPECT_NEAR(trace_rate(traffic.log), 4, 0.01);
  EXPECT_EQ(traffic.log[199], 199ms);
}

TEST(RecordedTraffic, ALogThatWasCutGivesTheRateOfWhatIsLeft) {
  Seen seen = evenly(59s, 20us, 50'000);
  seen.is_cut = true;
  EXPECT_NEAR(traffic_in(seen, {0s, 60s}).rate, 50'000, 1);
}

TEST(RecordedTraffic, AFewRequestsGiveOnlyARate) {
  const Traffic traffic = traffic_in(evenly(5s, 1ms, 3), {0s, 30s});
  EXPECT_DOUBLE_EQ(traffic.rate, 0.1);
  EXPECT_THAT(traffic.log, testing::IsEmpty());
}

}  // namespace
}  // namespace cotenant::record
