#include "device/cores.h"

#include <gmock/gmock.h>

#include <numeric>

#include "scratch_folder.h"

namespace cotenant::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::Lt;

// A made-up host of eight logical CPUs.
class Cores : public ::testing::Test {
 protected:
  Cores() {
    std::iota(host.allowed.begin(), host.allowed.end(), 0);
    root.write("proc/self/cgroup", "0::/\n");
  }

  void set_siblings(const std::vector<std::string>& lists) const {
    for (size_t cpu = 0; cpu < lists.size(); ++cpu) {
      root.write(fmt::format("sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu),
                 lists[cpu] + "\n");
    }
  }
  void pair_halves() const {
    set_siblings({"0,4", "1,5", "2,6", "3,7", "0,4", "1,5", "2,6", "3,7"});
  }
  void set_quota(int percent) const {
    root.write("sys/fs/cgroup/cpu.max", fmt::format("{}000 100000\n", percent));
  }

  // The last of devices with these `cores`.
  DeviceConfig resolve(const std::vector<std::vector<int>>& listed = {{}}) const {
    std::vector<DeviceConfig> devices;
    devices.reserve(listed.size());
    for (const auto& cores : listed) {
      devices.push_back({.spec = {.kind = DeviceKind::kCpu}, .cores = cores});
    }
    assign_cores(devices, host);
    check_listed_cores(devices, host);
    return devices.back();
  }

  ScratchFolder root;
  HostCpus host{std::vector<int>(8), root.path()};
};

TEST_F(Cores, AUnitIsAPhysicalCoreAndAJobGetsAllOfItsThreads) {
  EXPECT_EQ(resolve().spec.units, 8);
  pair_halves();
  EXPECT_EQ(resolve().spec.units, 4);
  EXPECT_THAT(resolve().cores, ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(resolve().cpus_of(2, 2), ElementsAre(2, 3, 6, 7));
}

TEST_F(Cores, CoresMayDifferInThreadsAndBeAllowedInPart) {
  set_siblings({"0-1", "0-1", "2-3", "2-3", "4", "5", "6", "7"});
  host.allowed = {1, 2, 3, 5};
  EXPECT_THAT(resolve().cores, ElementsAre(1, 2, 5));
  EXPECT_THAT(resolve().cpus_of(0, 2), ElementsAre(1, 2, 3));
}

TEST_F(Cores, ListedThreadsStayUnitsBesideTheirSiblings) {
  pair_halves();
  const DeviceConfig device = resolve({{0, 1, 4, 5, 2}});
  EXPECT_THAT(device.cores, ElementsAre(0, 4, 1, 5, 2));
  EXPECT_THAT(device.cpus_of(4, 1), ElementsAre(2));
  EXPECT_THAT(device.cpu_units[1].siblings, ElementsAre(0, 4));
  EXPECT_THAT(resolve({{0, 5}, {}}).cpus_of(0, 2), ElementsAre(2, 3, 6, 7));
}

TEST_F(Cores, UnderASmallerQuotaNothingIsPinned) {
  set_quota(350);
  const DeviceConfig device = resolve();
  EXPECT_EQ(device.spec.units, 3);
  EXPECT_THAT(device.cores, Each(Lt(0)));
  EXPECT_EQ(device.cpus_of(2, 1), host.allowed);
  EXPECT_EQ(device.quota->cores, 3.5);

  set_quota(800);
  EXPECT_FALSE(resolve().quota);
  set_quota(600);
  pair_halves();
  EXPECT_EQ(resolve().spec.units, 4);
  EXPECT_TRUE(resolve().quota);
}

TEST_F(Cores, ListedCoresArePinnedUnderAQuotaToo) {
  set_quota(300);
  EXPECT_THAT(resolve({{6, 7}}).cores, ElementsAre(6, 7));
  EXPECT_THAT(resolve({{4, 5, 6, 7}}).cores, ElementsAre(4, 5, 6));
  EXPECT_EQ(resolve({{6, 7}, {}}).spec.units, 1);
  EXPECT_THROW(resolve({{8}}), InputError);
}

}  // namespace
}  // namespace cotenant::testing
