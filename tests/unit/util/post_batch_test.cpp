#include "util/post_batch.h"

#include <gmock/gmock.h>

#include <thread>

namespace cotenant {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

// Does its work at once.
struct CountingTarget : PostBatch::Target {
  void post_now(PostBatch::Work work) override {
    ++wakeups;
    work();
  }

  void post(int number) {
    PostBatch::post(*this, [this, number] { done.push_back(number); });
  }

  int wakeups = 0;
  std::vector<int> done;
};

TEST(PostBatchTest, WakesEachTargetOnceWithItsWorkInOrder) {
  CountingTarget odd;
  CountingTarget even;
  {
    PostBatch batch(std::chrono::hours(1));
    for (int number = 1; number <= 5; ++number) (number % 2 == 0 ? even : odd).post(number);
    EXPECT_THAT(odd.done, IsEmpty());
  }
  EXPECT_THAT(odd.done, ElementsAre(1, 3, 5));
  EXPECT_THAT(even.done, ElementsAre(2, 4));
  EXPECT_EQ(odd.wakeups + even.wakeups, 2);
  odd.post(7);
  EXPECT_THAT(odd.done, ElementsAre(1, 3, 5, 7));
}

TEST(PostBatchTest, LetsGoOfWhatHasWaitedTooLong) {
  CountingTarget first;
  CountingTarget second;
  PostBatch batch(std::chrono::milliseconds(1));
  first.post(1);
  std::this_thread::sleep_for(std::chrono::milliseconds(2));
  second.post(2);
  EXPECT_THAT(first.done, ElementsAre(1));
}

TEST(PostBatchTest, HoldsNothingOfOtherThreads) {
  CountingTarget target;
  PostBatch batch(std::chrono::hours(1));
  std::jthread([&] { target.post(1); }).join();
  EXPECT_THAT(target.done, ElementsAre(1));
}

}  // namespace
}  // namespace cotenant
