#include "util/process_tree.h"

#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "util/clock.h"

namespace cotenant {
namespace {

TEST(ProcessTree, CountsAChildsTimeBeforeAndAfterItIsCollected) {
  constexpr Duration kUsed = std::chrono::milliseconds(100);
  constexpr Duration kError = std::chrono::milliseconds(30);  // The kernel counts in ticks.
  const auto of_others = [] {
    const Duration own = cpu_time_of_process(::getpid());
    return cpu_time_of_tree(::getpid()) - own;
  };
  const Duration before = of_others();
  const pid_t child = ::fork();
  if (child == 0) {
    while (cpu_time(CLOCK_PROCESS_CPUTIME_ID) < kUsed) {
    }
    ::raise(SIGSTOP);
  }
  ::waitpid(child, nullptr, WUNTRACED);
  EXPECT_THAT(descendants_of(::getpid()), ::testing::Contains(child));
  EXPECT_GE(of_others() - before, kUsed - kError);
  ::kill(child, SIGKILL);
  ::waitpid(child, nullptr, 0);
  EXPECT_GE(of_others() - before, kUsed - kError);
  EXPECT_EQ(cpu_time_of_tree(child), Duration::zero());
}

}  // namespace
}  // namespace cotenant
