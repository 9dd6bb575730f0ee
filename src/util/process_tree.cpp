#include "util/process_tree.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

#include "util/clock.h"
#include "util/files.h"
#include "util/text.h"

namespace cotenant {
namespace {

std::string read_proc(pid_t process, std::string_view file) {
  return try_read_file(fmt::format("/proc/{}/{}", process, file)).value_or("");
}

std::vector<pid_t> children_of(pid_t process) {
  std::vector<pid_t> children;
  for (const pid_t thread : threads_of(process)) {
    const std::string listed = read_proc(process, fmt::format("task/{}/children", thread));
    for (const std::string_view word : split(listed, ' ')) {
      if (const auto child = parse_integer(word)) children.push_back(static_cast<pid_t>(*child));
    }
  }
  return children;
}

std::vector<pid_t> tree_of(pid_t process) {
  std::vector<pid_t> tree = {process};
  for (size_t next = 0; next < tree.size(); ++next) {
    std::ranges::copy(children_of(tree[next]), std::back_inserter(tree));
  }
  return tree;
}

Duration cpu_time_of_collected_children(pid_t process) {
  const std::string line = read_proc(process, "stat");
  // The name before these fields may itself hold spaces and parentheses.
  const auto fields = split(std::string_view(line).substr(line.rfind(')') + 1), ' ');
  constexpr size_t kUserTicks = 14;
  if (fields.size() <= kUserTicks + 1) return Duration::zero();
  const int64_t ticks = parse_integer(fields[kUserTicks]).value_or(0) +
                        parse_integer(fields[kUserTicks + 1]).value_or(0);
  return Duration(std::chrono::seconds(1)) / ::sysconf(_SC_CLK_TCK) * ticks;
}

uint64_t kib_after(const std::string& lines, std::string_view key) {
  return static_cast<uint64_t>(number_after(lines, key).value_or(0)) << 10;
}

uint64_t resident_bytes(pid_t process) { return kib_after(read_proc(process, "status"), "VmRSS:"); }

// This is slow to read for a large process.
uint64_t private_bytes(pid_t process) {
  const std::string sums = read_proc(process, "smaps_rollup");
  return kib_after(sums, "Private_Clean:") + kib_after(sums, "Private_Dirty:");
}

}  // namespace

std::vector<pid_t> threads_of(pid_t process) {
  std::vector<pid_t> threads;
  std::error_code gone;
  for (std::filesystem::directory_iterator entry(fmt::format("/proc/{}/task", process), gone), end;
       !gone && entry != end; entry.increment(gone)) {
    if (const auto thread = parse_integer(entry->path().filename().native())) {
      threads.push_back(static_cast<pid_t>(*thread));
    }
  }
  return threads;
}

std::vector<pid_t> descendants_of(pid_t process) {
  std::vector<pid_t> tree = tree_of(process);
  tree.erase(tree.begin());
  return tree;
}

Duration cpu_time_of_process(pid_t process) {
  clockid_t clock{};
  return ::clock_getcpuclockid(process, &clock) == 0 ? cpu_time(clock) : Duration::zero();
}

Duration cpu_time_of_tree(pid_t process) {
  Duration total{0};
  for (const pid_t each : tree_of(process)) {
    total += cpu_time_of_process(each) + cpu_time_of_collected_children(each);
  }
  return total;
}

// Under each child, the largest process counts whole, and the others for what only they have.
uint64_t resident_memory_of_tree(pid_t process) {
  uint64_t total = resident_bytes(process);
  for (const pid_t child : children_of(process)) {
    const std::vector<pid_t> tree = tree_of(child);
    const pid_t largest = std::ranges::max(tree, {}, resident_bytes);
    for (const pid_t each : tree) {
      total += each == largest ? resident_bytes(each) : private_bytes(each);
    }
  }
  return total;
}

}  // namespace cotenant
