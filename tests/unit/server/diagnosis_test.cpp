#include "telemetry/diagnosis.h"

#include <gmock/gmock.h>

namespace cotenant {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;

constexpr double kSloMs = 50;

struct Traffic {
  int rate = 100;
  Duration queued = 2ms;
  Duration computing = 10ms;
  Duration beside_jobs = 0ms;
  size_t elements = 1000;
};

void add(History& history, int first_second, int seconds, const Traffic& traffic) {
  for (int second = first_second; second < first_second + seconds; ++second) {
    Span& span = history.at(std::chrono::seconds(second));
    const Duration latency = traffic.queued + traffic.computing;
    const Timings timings{traffic.queued, traffic.computing, traffic.beside_jobs};
    for (int i = 0; i < traffic.rate; ++i) {
      span.served.add(timings, latency, traffic.elements);
      if (to_ms(latency) > kSloMs) span.late.add(timings, latency, traffic.elements);
      span.count_latency(latency);
    }
  }
}

// Twenty calm seconds, and then three of other traffic.
Evidence after_calm(const Traffic& traffic) {
  Evidence evidence{kSloMs};
  add(evidence.history, 0, 20, {});
  add(evidence.history, 20, 3, traffic);
  return evidence;
}

std::vector<std::string> kinds(const Evidence& evidence) {
  std::vector<std::string> found;
  for (const Cause& cause : diagnose(evidence).causes) found.push_back(cause.kind);
  return found;
}

TEST(Diagnosis, NamesWhatTookTheCores) {
  Evidence evidence = after_calm({.computing = 60ms});
  evidence.slo_ms.reset();
  for (const Time second : {20s, 21s, 22s}) evidence.host[second] = {.others_s = 1};
  EXPECT_THAT(kinds(evidence), ElementsAre("other_programs"));
  evidence.host[21s] = {.stolen_s = 1, .throttled_periods = 3};
  EXPECT_THAT(kinds(evidence), ElementsAre("other_programs", "stolen", "throttled"));
}

TEST(Diagnosis, FindsNothingInSteadyTraffic) {
  EXPECT_THAT(kinds(after_calm({})), ElementsAre());
  EXPECT_THAT(kinds({}), ElementsAre());
}

TEST(Diagnosis, TellsCausesApart) {
  EXPECT_THAT(kinds(after_calm({.rate = 250, .queued = 80ms})), ElementsAre("rate"));
  EXPECT_THAT(kinds(after_calm({.queued = 20ms, .computing = 40ms, .elements = 4000})),
              ElementsAre("input_size"));
  EXPECT_THAT(kinds(after_calm({.queued = 20ms, .computing = 40ms, .beside_jobs = 50ms})),
              ElementsAre("jobs"));
  EXPECT_THAT(kinds(after_calm({.queued = 20ms, .computing = 40ms})), ElementsAre("slower"));
  EXPECT_THAT(kinds(after_calm({.computing = 60ms})), ElementsAre("slo"));
  EXPECT_THAT(kinds(after_calm({.queued = 80ms})), ElementsAre("bursts"));
}

TEST(Diagnosis, NamesOnlyTheNeighbourThatGrewBusier) {
  Evidence evidence = after_calm({.queued = 80ms});
  add(evidence.neighbours["steady"], 0, 23, {.rate = 30});
  add(evidence.neighbours["loud"], 20, 3, {.rate = 60});
  const Diagnosis diagnosis = diagnose(evidence);
  ASSERT_EQ(diagnosis.causes.size(), 1);
  EXPECT_THAT(diagnosis.causes[0].text,
              testing::HasSubstr("'loud' shares its slice, and was busy 60%"));
}

TEST(Diagnosis, NamesANeighbourWhoseLongBatchBeganInTheSecondBefore) {
  Evidence evidence{kSloMs};
  add(evidence.history, 20, 1, {.rate = 3, .queued = 1400ms});
  add(evidence.neighbours["long"], 19, 1, {.rate = 1, .queued = 0ms, .computing = 1500ms});
  EXPECT_THAT(kinds(evidence), ElementsAre("neighbour"));
  EXPECT_NEAR(diagnose(evidence).slow.busy_part("long"), 0.6, 1e-6);
}

TEST(Diagnosis, BlamesOnlyAReplanThatCameJustBefore) {
  Evidence evidence = after_calm({.queued = 80ms});
  evidence.replans = {5s};
  EXPECT_THAT(kinds(evidence), ElementsAre("bursts"));
  evidence.replans = {5s, 19500ms};
  EXPECT_THAT(kinds(evidence), ElementsAre("replan"));
  EXPECT_EQ(diagnose(evidence).slow.replans, 1);
}

TEST(Diagnosis, CallsConstantQueueingOverload) {
  Evidence evidence{kSloMs};
  add(evidence.history, 0, 10, {.queued = 500ms});
  EXPECT_THAT(kinds(evidence), ElementsAre("overload"));
}

TEST(Diagnosis, ExplainsARiseThatMissedNothing) {
  const Diagnosis diagnosis = diagnose(after_calm({.rate = 300, .queued = 30ms}));
  EXPECT_EQ(diagnosis.slow.seconds, 3);
  EXPECT_EQ(diagnosis.slow.span.misses(), 0);
  EXPECT_NEAR(diagnosis.slow.span.p99_ms(), 40, 2);
  EXPECT_NEAR(diagnosis.calm.span.p99_ms(), 12, 0.6);
  EXPECT_EQ(diagnosis.causes.at(0).kind, "rate");
}

TEST(History, KeepsFiveMinutesInOrderOfArrival) {
  History history;
  for (const int second : {1, 400, 398, 399, 400})
    ++history.at(std::chrono::seconds(second)).refused;
  std::vector<std::pair<Time, uint64_t>> kept;
  for (const auto& [start, span] : history.seconds()) kept.emplace_back(start, span.refused);
  EXPECT_THAT(kept,
              ElementsAre(testing::Pair(398s, 1), testing::Pair(399s, 1), testing::Pair(400s, 2)));
}

}  // namespace
}  // namespace cotenant
