#include "sim/node/guarantee.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

namespace cotenant::sim {
namespace {

RC_GTEST_PROP(Guarantee, JobsDelayNoRequestByMoreThanTheAllowanceAndAPause, (uint64_t seed)) {
  const GuaranteeResult result = check_guarantee(random_guarantee_case(seed));
  RC_ASSERT(result.requests > 0U);
  RC_ASSERT(result.worst > 0);
  RC_ASSERT(result.worst <= 1);
}

TEST(Guarantee, TheBoundIsTightForAJobThatAlmostStopsInference) {
  GuaranteeCase trial = random_guarantee_case(1);
  trial.device.slowdown = 100;
  EXPECT_NEAR(check_guarantee(trial).worst, 0.99, 0.005);
}

}  // namespace
}  // namespace cotenant::sim
