#include "device/host.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <set>
#include <sstream>

#include "util/files.h"
#include "util/text.h"

namespace cotenant {
namespace {

namespace fs = std::filesystem;

std::string content_of(const fs::path& path) { return try_read_file(path).value_or(""); }

// The folders of this process's cgroup and its ancestors, in version 2 and for one controller of
// version 1. In a container the path may not exist below the mount, but its root does.
std::vector<fs::path> cgroup_folders(const fs::path& root, std::string_view controller) {
  std::vector<fs::path> folders;
  const std::string memberships = content_of(root / "proc/self/cgroup");
  for (const std::string_view line : split(memberships, '\n')) {
    const std::vector<std::string_view> fields = split(line, ':');
    if (fields.size() < 3) continue;
    fs::path folder = root / "sys/fs/cgroup";
    if (!fields[1].empty()) {
      if (std::ranges::count(split(fields[1], ','), controller) == 0) continue;
      folder /= controller;
    }
    folders.push_back(folder);
    for (const fs::path& part : fs::path(fields[2]).relative_path()) {
      folders.push_back(folder /= part);
    }
  }
  return folders;
}

std::optional<double> number_in(const fs::path& file) { return parse_number(content_of(file)); }

// What the kernel would give up before it killed anything: clean page cache, whether active or not,
// and its own caches. Shared memory is on neither list of file pages.
double reclaimable_in(const std::string& stat, bool v2) {
  const auto bytes = [&](const char* key) { return number_after(stat, key).value_or(0); };
  const double cache = v2 ? bytes("active_file ") + bytes("inactive_file ")
                          : bytes("total_active_file ") + bytes("total_inactive_file ");
  const double unwritten = v2 ? bytes("file_dirty ") + bytes("file_writeback ")
                              : bytes("total_dirty ") + bytes("total_writeback ");
  return std::max(cache - unwritten, 0.0) + bytes("slab_reclaimable ");
}

}  // namespace

std::optional<CpuQuota> cpu_quota(const fs::path& root) {
  std::optional<CpuQuota> least;
  for (const fs::path& folder : cgroup_folders(root, "cpu")) {
    std::optional<double> quota = number_in(folder / "cpu.cfs_quota_us");
    std::optional<double> period = number_in(folder / "cpu.cfs_period_us");
    const std::string both = content_of(folder / "cpu.max");
    if (const auto words = split(both, ' '); words.size() == 2) {
      quota = parse_number(words[0]);
      period = parse_number(words[1]);
    }
    if (quota > 0 && period > 0 && (!least || *quota / *period < least->cores)) {
      least = {*quota / *period, from_ms(*period / 1000)};
    }
  }
  return least;
}

uint64_t throttled_periods(const fs::path& root) {
  double periods = 0;
  for (const fs::path& folder : cgroup_folders(root, "cpu")) {
    periods += number_after(content_of(folder / "cpu.stat"), "nr_throttled ").value_or(0);
  }
  return static_cast<uint64_t>(periods);
}

// The kernel writes lists such as "0,8" and "0-1".
std::vector<int> siblings_of(int cpu, const fs::path& root) {
  const std::string list =
      content_of(root / "sys/devices/system/cpu" / ("cpu" + std::to_string(cpu)) /
                 "topology/thread_siblings_list");
  std::set<int> siblings = {cpu};
  for (const std::string_view range : split(trim(list), ',')) {
    const size_t dash = range.find('-');
    const std::optional<int64_t> first = parse_integer(range.substr(0, dash));
    const std::optional<int64_t> last =
        dash == std::string_view::npos ? first : parse_integer(range.substr(dash + 1));
    if (!first || !last) continue;
    for (int64_t each = *first; each <= *last && each < CPU_SETSIZE; ++each) {
      siblings.insert(static_cast<int>(each));
    }
  }
  return {siblings.begin(), siblings.end()};
}

HostMemory host_memory(const fs::path& root) {
  const std::string info = content_of(root / "proc/meminfo");
  double total = number_after(info, "MemTotal:").value_or(0) * 1024;
  double available = number_after(info, "MemAvailable:").value_or(0) * 1024;
  for (const fs::path& folder : cgroup_folders(root, "memory")) {
    const bool v2 = fs::exists(folder / "memory.max");
    const auto limit = number_in(folder / (v2 ? "memory.max" : "memory.limit_in_bytes"));
    if (!limit || *limit >= total) continue;
    const auto used = number_in(folder / (v2 ? "memory.current" : "memory.usage_in_bytes"));
    const double reclaimable = reclaimable_in(content_of(folder / "memory.stat"), v2);
    total = *limit;
    available =
        std::clamp(*limit - used.value_or(0) + reclaimable, 0.0, std::min(available, total));
  }
  return {static_cast<uint64_t>(total), static_cast<uint64_t>(available)};
}

std::string processor_identity() {
  const std::string info = content_of("/proc/cpuinfo");
  std::string identity;
  for (const std::string_view line : split(info, '\n')) {
    if (line.empty()) break;
    for (const char* key : {"vendor_id", "cpu family", "model", "flags", "CPU", "Features"}) {
      if (line.starts_with(key)) (identity += line) += '\n';
    }
  }
  return identity;
}

CpuTimes cpu_times(const std::vector<int>& cpus, const fs::path& root) {
  std::istringstream lines(content_of(root / "proc/stat"));
  double busy = 0;
  double stolen = 0;
  for (std::string line; std::getline(lines, line) && line.starts_with("cpu");) {
    std::istringstream fields(line);
    std::string name;
    fields >> name;
    const std::optional<int64_t> cpu = parse_integer(std::string_view(name).substr(3));
    if (!cpu || std::ranges::count(cpus, *cpu) == 0) continue;
    std::array<double, 8> ticks{};
    for (double& field : ticks) fields >> field;
    const auto [user, nice, system, idle, waiting, irq, soft_irq, steal] = ticks;
    busy += user + nice + system;
    stolen += steal;
  }
  const auto ticks_a_second = static_cast<double>(::sysconf(_SC_CLK_TCK));
  return {from_seconds(busy / ticks_a_second), from_seconds(stolen / ticks_a_second)};
}

uint64_t resident_memory() {
  return static_cast<uint64_t>(number_after(content_of("/proc/self/status"), "VmRSS:").value_or(0) *
                               1024);
}

}  // namespace cotenant
