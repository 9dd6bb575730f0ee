#include <map>

#include "policy/rig.h"

namespace cotenant::testing {
namespace {

TEST(Shapes, ARareShapeIsNotStarvedByOneThatAlwaysFillsABatch) {
  for (const ModelSpec& spec : {ModelSpec{}, ModelSpec{.slo_ms = 100}}) {
    Rig rig;
    const int model = rig.add(spec, 4, 1, 0.1);
    for (int i = 0; i < 4; ++i) rig.submit(model, {.shape = 1});
    std::map<uint64_t, int> batches;
    for (int round = 0; round < 100; ++round) {
      rig.now += 1us;
      if (round % 10 == 0) rig.submit(model, {.shape = 2});
      rig.now += 1us;
      for (int i = 0; i < 4; ++i) rig.submit(model, {.shape = 1});
      const Batch batch = rig.run_batch();
      for (const Request& request : batch.requests) {
        EXPECT_EQ(request.shape, batch.requests[0].shape);
        EXPECT_LT(batch.started - request.arrived, 20ms);
      }
      ++batches[batch.requests.at(0).shape];
    }
    EXPECT_GE(batches[2], 8);
  }
}

TEST(Shapes, ABatchOfUnequalSizesIsTimedByItsMeanRow) {
  Rig rig;
  const int model = rig.add({.slo_ms = 100}, 8, 2, 2);
  for (const double size : {1.0, 1.0, 0.75, 0.25}) rig.submit(model, {.size = size});
  const Batch batch = rig.run_batch();
  EXPECT_EQ(batch.rows, 4);
  EXPECT_NEAR(to_ms(batch.expected), 6, 0.01);
}

TEST(Shapes, ASmallLastRequestDoesNotHideThatTheBatchWouldBeLate) {
  Rig rig;
  const int model = rig.add({.slo_ms = 21}, 8, 5, 5);
  for (int i = 0; i < 7; ++i) rig.submit(model, {.size = 1});
  rig.submit(model, {.size = 0.1});
  EXPECT_EQ(rig.run_batch().rows, 4);
}

TEST(Shapes, ABacklogOfOutsizeRequestsLeavesSmallOnesOnTime) {
  Rig rig;
  const int model = rig.add({.slo_ms = 50}, 16, 2, 2);
  for (int i = 0; i < 64; ++i) rig.submit(model, {.shape = 2, .size = 8});
  for (int round = 0; round < 20; ++round) EXPECT_LE(rig.run_batch().expected, 25ms);
}

}  // namespace
}  // namespace cotenant::testing
