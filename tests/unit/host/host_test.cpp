#include "device/host.h"

#include <gtest/gtest.h>

#include "scratch_folder.h"

namespace cotenant::testing {
namespace {

TEST(Host, TheTightestVersion2AncestorSetsQuotaAndMemory) {
  const ScratchFolder root;
  root.write("proc/self/cgroup", "0::/pods/mine\n");
  root.write("proc/meminfo", "MemTotal:  8000 kB\nMemAvailable:  6000 kB\n");
  root.write("sys/fs/cgroup/pods/mine/cpu.max", "max 100000\n");
  root.write("sys/fs/cgroup/pods/mine/memory.max", "max\n");
  EXPECT_FALSE(cpu_quota(root.path()));
  EXPECT_EQ(host_memory(root.path()).available, 6000U * 1024);

  root.write("sys/fs/cgroup/pods/cpu.max", "150000 100000\n");
  root.write("sys/fs/cgroup/pods/memory.max", "1000\n");
  root.write("sys/fs/cgroup/pods/memory.current", "700\n");
  root.write("sys/fs/cgroup/pods/memory.stat", "anon 500\ninactive_file 200\n");
  EXPECT_EQ(cpu_quota(root.path()), 1.5);
  EXPECT_EQ(host_memory(root.path()).total, 1000U);
  EXPECT_EQ(host_memory(root.path()).available, 500U);
}

TEST(Host, AVersion1ContainerSeesItsQuotaAtTheMountsRoot) {
  const ScratchFolder root;
  root.write("proc/self/cgroup", "3:cpu,cpuacct:/docker/abc\n2:memory:/docker/abc\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  EXPECT_FALSE(cpu_quota(root.path()));
  root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "200000\n");
  EXPECT_EQ(cpu_quota(root.path()), 2);
}

}  // namespace
}  // namespace cotenant::testing
