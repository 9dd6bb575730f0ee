#include <gmock/gmock.h>

#include "policy/rig.h"

namespace cotenant::testing {
namespace {

using ::testing::ElementsAre;

class Splitting : public ::testing::Test, protected Rig {
 protected:
  void submit_rows(int model, int rows) { submit(model, {.rows = rows, .can_split = true}); }

  std::vector<int> rows_of_batches() {
    std::vector<int> rows;
    for (Batch batch = run_batch(); batch.rows > 0; batch = run_batch()) rows.push_back(batch.rows);
    return rows;
  }
};

TEST_F(Splitting, WorkWithNoSloRunsInPiecesThatLeaveANeighbourItsTime) {
  const int tight = add({.slo_ms = 20}, 1, 2, 0);
  const int bulk = add({}, 32, 1, 1);
  submit_rows(bulk, 64);
  for (int rows = 0; rows < 64;) {
    const Batch piece = run_batch();
    ASSERT_EQ(piece.model, bulk);
    EXPECT_LE(piece.expected, 18ms / 4);
    rows += piece.rows;
    EXPECT_EQ(piece.cut_from.has_value(), rows < 64);
    EXPECT_EQ(scheduler().waiting(bulk), rows < 64 ? 1 : 0);
    submit(tight);
    EXPECT_EQ(run_batch().model, tight);
  }
}

TEST_F(Splitting, RowsThatMayDependOnEachOtherStayTogether) {
  add({.slo_ms = 20}, 1, 2, 0);
  submit(add({}, 32, 1, 1), {.rows = 64});
  EXPECT_THAT(rows_of_batches(), ElementsAre(64));
}

TEST_F(Splitting, ARequestIsNotCutWhereNobodyGains) {
  const int quick = add({.slo_ms = 100}, 4, 0.02, 0.001);
  const int flat = add({.slo_ms = 1000}, 16, 60, 0);
  submit_rows(quick, 1000);
  submit_rows(flat, 16);
  EXPECT_THAT(rows_of_batches(), ElementsAre(1000, 16));
}

TEST_F(Splitting, ATimelyRequestRunsWholeOnASliceOfItsOwn) {
  submit_rows(add({.slo_ms = 100}, 4, 2, 2), 16);
  EXPECT_THAT(rows_of_batches(), ElementsAre(16));
}

TEST_F(Splitting, ATimelyRequestBesideANeighbourRunsInPiecesOfItsCap) {
  add({.slo_ms = 12}, 1, 2, 0);
  submit_rows(add({.slo_ms = 100}, 4, 2, 2), 10);
  EXPECT_THAT(rows_of_batches(), ElementsAre(4, 4, 2));
}

TEST_F(Splitting, AModelsSmallRequestsPassItsBulkOnes) {
  const int model = add({.slo_ms = 50}, 8, 2, 2);
  submit_rows(model, 64);
  EXPECT_LE(run_batch().expected, 12ms);
  submit(model);
  EXPECT_THAT(ids_of(run_batch()), ElementsAre(2));
}

TEST_F(Splitting, OnCoresBulkWorkUsesThemAllAndIsPreempted) {
  use_cores(2);
  const int model = add({.slo_ms = 50}, 32, 5, 5);
  submit_rows(model, 24);
  EXPECT_EQ(start_batch().rows, 12);
  EXPECT_EQ(start_batch().rows, 12);
  submit(model);
  EXPECT_THAT(ids_of(start_batch()), ElementsAre(2));
}

TEST_F(Splitting, ARequestExpiresOnlyIfNoPieceOfItHasRunForMaxWait) {
  add({.slo_ms = 20}, 1, 2, 0);
  const int bulk = add({.max_wait = 30ms}, 32, 1, 1);
  submit_rows(bulk, 100);
  submit_rows(bulk, 100);
  for (int i = 0; i < 10; ++i) run_batch();
  ASSERT_EQ(scheduler().dropped().size(), 1);
  EXPECT_EQ(scheduler().dropped().front().request.id, 2);
  scheduler().expire(now += 30ms);
  EXPECT_EQ(scheduler().dropped().size(), 2);
}

}  // namespace
}  // namespace cotenant::testing
