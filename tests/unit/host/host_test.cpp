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
  EXPECT_EQ(cpu_quota(root.path())->cores, 1.5);
  EXPECT_EQ(host_memory(root.path()).total, 1000U);
  EXPECT_EQ(host_memory(root.path()).available, 500U);
}

TEST(Host, OnlyWhatAContainerCannotReclaimCounts) {
  const ScratchFolder root;
  root.write("proc/meminfo", "MemTotal:  8000 kB\nMemAvailable:  6000 kB\n");
  root.write("proc/self/cgroup", "0::/\n");
  root.write("sys/fs/cgroup/memory.max", "1000\n");
  root.write("sys/fs/cgroup/memory.current", "1000\n");
  root.write("sys/fs/cgroup/memory.stat",
             "anon 100\nfile 850\nshmem 150\nfile_dirty 20\nfile_writeback 10\ninactive_file 100\n"
             "active_file 600\nslab_reclaimable 40\nslab_unreclaimable 10\n");
  EXPECT_EQ(host_memory(root.path()).available, 710U);

  const ScratchFolder old;
  old.write("proc/meminfo", "MemTotal:  8000 kB\nMemAvailable:  6000 kB\n");
  old.write("proc/self/cgroup", "2:memory:/docker/abc\n");
  old.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "1000\n");
  old.write("sys/fs/cgroup/memory/memory.usage_in_bytes", "950\n");
  old.write("sys/fs/cgroup/memory/memory.stat",
            "active_file 1\ntotal_cache 850\ntotal_shmem 150\ntotal_dirty 20\ntotal_writeback 10\n"
            "total_inactive_file 100\ntotal_active_file 600\n");
  EXPECT_EQ(host_memory(old.path()).available, 720U);
}

TEST(Host, AVersion1ContainerSeesItsQuotaAtTheMountsRoot) {
  const ScratchFolder root;
  root.write("proc/self/cgroup", "3:cpu,cpuacct:/docker/abc\n2:memory:/docker/abc\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  EXPECT_FALSE(cpu_quota(root.path()));
  root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "200000\n");
  EXPECT_EQ(cpu_quota(root.path())->cores, 2);
  EXPECT_EQ(cpu_quota(root.path())->period, std::chrono::milliseconds(100));
  root.write("sys/fs/cgroup/cpu/cpu.stat", "nr_periods 9\nnr_throttled 4\nthrottled_time 77\n");
  EXPECT_EQ(throttled_periods(root.path()), 4U);
}

TEST(Host, TimesAreThoseOfTheCpusAskedFor) {
  const ScratchFolder root;
  root.write("proc/stat",
             "cpu  900 900 900 900 0 0 0 900 0 0\ncpu0 500 0 0 9 0 0 0 7 0 0\n"
             "cpu1 100 200 300 9 9 9 9 50 0 0\nintr 1\n");
  EXPECT_EQ(cpu_times({1}, root.path()).busy, std::chrono::seconds(6));
  EXPECT_EQ(cpu_times({1}, root.path()).stolen, std::chrono::milliseconds(500));
}

}  // namespace
}  // namespace cotenant::testing
