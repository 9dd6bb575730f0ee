#include "device/host.h"

#include <unistd.h>

#include <algorithm>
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

std::optional<double> cpu_quota(const fs::path& root) {
  std::optional<double> least;
  for (const fs::path& folder : cgroup_folders(root, "cpu")) {
    std::optional<double> quota = number_in(folder / "cpu.cfs_quota_us");
    std::optional<double> period = number_in(folder / "cpu.cfs_period_us");
    const std::string both = content_of(folder / "cpu.max");
    if (const auto words = split(both, ' '); words.size() == 2) {
      quota = parse_number(words[0]);
      period = parse_number(words[1]);
    }
    if (quota > 0 && period > 0) least = std::min(least.value_or(1e9), *quota / *period);
  }
  return least;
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

Duration busy_time(const std::vector<int>& cores) {
  std::istringstream lines(content_of("/proc/stat"));
  double ticks = 0;
  for (std::string line; std::getline(lines, line) && line.starts_with("cpu");) {
    std::istringstream fields(line);
    std::string name;
    double user = 0;
    double nice = 0;
    double system = 0;
    fields >> name >> user >> nice >> system;
    const std::optional<int64_t> core = parse_integer(std::string_view(name).substr(3));
    if (core && std::ranges::count(cores, *core) > 0) ticks += user + nice + system;
  }
  return from_seconds(ticks / static_cast<double>(::sysconf(_SC_CLK_TCK)));
}

uint64_t resident_memory() {
  return static_cast<uint64_t>(number_after(content_of("/proc/self/status"), "VmRSS:").value_or(0) *
                               1024);
}

}  // namespace cotenant
