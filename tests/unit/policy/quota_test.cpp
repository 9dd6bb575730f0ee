#include <deque>

#include "policy/arrivals.h"
#include "policy/rig.h"

namespace cotenant::testing {
namespace {

struct QuotaUse {
  double most = 0;  // In any period, over the quota.
  double jobs = 0;  // Their mean cores.
};

// Jobs that would keep `draw` cores busy, beside a slice of one core that is busy in random spells.
QuotaUse use_of_quota(TrainingPolicy policy, int cores, double draw, double load, uint64_t seed) {
  constexpr Duration kStep = 50us;
  constexpr int kStepsInPeriod = 2000;
  constexpr int kSteps = 10 * kStepsInPeriod;
  constexpr double kServer = 0.05;
  const GovernorSettings settings{.policy = policy, .pause_delay = 200us};
  Governor governor(settings, cores, 0s);
  governor.on_layout({.slices = {{1}}}, 0s);
  governor.share_quota({.cores = 1.0 * cores}, draw, kServer, 0s);
  governor.set_job_count(1, 0s);
  Random random(seed);
  QuotaUse use;
  std::deque<double> period;
  double in_period = 0;
  bool busy = false;
  Time runs_until{0};
  for (int step = 0; step < kSteps; ++step) {
    const Time now = step * kStep;
    if (step % 100 == 0) {
      busy = random.uniform() < load;
      governor.on_slice(0, {.levels = {static_cast<uint8_t>(busy)}}, now);
    }
    if (step % 100 == 0 || now >= governor.decision().wake) governor.decide(now);
    if (!governor.decision().paused) runs_until = now + kStep + settings.pause_delay;
    const double jobs = now < runs_until ? draw : 0;
    use.jobs += jobs / kSteps;
    in_period += period.emplace_back(jobs + kServer + (busy ? 1 : 0));
    if (period.size() > kStepsInPeriod) {
      in_period -= period.front();
      period.pop_front();
    }
    use.most = std::max(use.most, in_period / kStepsInPeriod / cores);
  }
  return use;
}

TEST(Quota, JobsOfAnyWidthNeverGetInferenceThrottled) {
  for (uint64_t seed = 1; seed <= 20; ++seed) {
    Random random(seed);
    const int cores = 2 + static_cast<int>(7 * random.uniform());
    const double draw = cores * (1 + 7 * random.uniform());
    const QuotaUse use =
        use_of_quota(TrainingPolicy::kSlo, cores, draw, random.uniform() / 3, seed);
    EXPECT_LE(use.most, 1) << seed;
    EXPECT_GT(use.jobs, 0.5 * cores) << seed;
  }
}

TEST(Quota, AJobThatFitsIsNotPausedForIt) {
  EXPECT_NEAR(use_of_quota(TrainingPolicy::kSlo, 4, 3, 0, 1).jobs, 3, 1e-6);
}

TEST(Quota, AStaticShareHoldsWithoutPinning) {
  EXPECT_NEAR(use_of_quota(TrainingPolicy::kStatic, 8, 8, 0.5, 1).jobs, 3.5, 0.5);
}

}  // namespace
}  // namespace cotenant::testing
