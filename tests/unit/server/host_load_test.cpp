#include "server/host_load.h"

#include <gtest/gtest.h>

namespace cotenant {
namespace {

// Adds seconds in which the CPUs were busy for, and the server's side reported, so many cores.
struct WatchedHost {
  void run(int seconds, double busy, double own) {
    for (int i = 0; i < seconds; ++i) {
      reading.at += std::chrono::seconds(1);
      reading.busy += from_seconds(busy);
      reading.own += from_seconds(own);
      load.add(reading);
    }
  }

  HostLoad load;
  HostLoad::Reading reading;
};

TEST(HostLoad, OtherProgramsAreWhatTheServerAndItsJobsDidNotUse) {
  WatchedHost host{{4, 0}};
  host.run(10, 3, 3);
  EXPECT_EQ(host.load.total().others_s, 0);
  host.run(5, 4, 2.5);
  EXPECT_DOUBLE_EQ(host.load.recent().others_s, 1.5);
  host.run(1000, 1, 1);
  EXPECT_EQ(host.load.recent().others_s, 0);
  EXPECT_DOUBLE_EQ(host.load.total().others_s, 7.5);
  EXPECT_LE(host.load.seconds().size(), 300U);
}

TEST(HostLoad, LateReportsOfJobsAreNotOtherPrograms) {
  WatchedHost host{{4, 0}};
  for (int i = 0; i < 10; ++i) {
    host.run(1, 4, 3);
    host.run(1, 4, 5);
  }
  EXPECT_EQ(host.load.total().others_s, 0);
}

TEST(HostLoad, TimeSpentOnOtherCoresHidesNothingForLong) {
  WatchedHost host{{2, 0}};
  host.run(100, 0, 1);
  host.run(6, 1, 0);
  EXPECT_DOUBLE_EQ(host.load.recent().others_s, 1);
}

TEST(HostLoad, UnpinnedThreadsLoseNothingWhileEnoughCpusAreFree) {
  WatchedHost host{{64, 60}};
  host.run(6, 50, 2);
  EXPECT_EQ(host.load.recent().others_s, 0);
  host.run(5, 64, 2);
  EXPECT_DOUBLE_EQ(host.load.recent().others_s, 2);
}

}  // namespace
}  // namespace cotenant
