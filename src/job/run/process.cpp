#include "job/run/process.h"

#include <dirent.h>
#include <fmt/format.h>
#include <sys/syscall.h>

#include <csignal>
#include <cstdlib>

#include "util/files.h"
#include "util/text.h"

namespace cotenant::job {
namespace {

// The same on every architecture, and newer than the C library that this is built against.
constexpr long kPidfdSendSignal = 424;
constexpr long kPidfdOpen = 434;

uint64_t signal_set_after(const std::string& status, const char* key) {
  const size_t at = status.find(key);
  if (at == std::string::npos) return 0;
  return std::strtoull(status.c_str() + at + std::string_view(key).size(), nullptr, 16);
}

// A job may have more processes than we may have descriptors, and /proc must stay readable.
Descriptor handle_on(pid_t pid) {
  constexpr int kKeptFree = 32;
  Descriptor handle(static_cast<int>(::syscall(kPidfdOpen, pid, 0)));
  if (handle.get() >= ::sysconf(_SC_OPEN_MAX) - kKeptFree) return {};
  return handle;
}

}  // namespace

std::optional<ProcessStat> read_stat(const std::string& proc_folder) {
  const std::string line = try_read_file(proc_folder + "/stat").value_or("");
  // The name before these fields may itself hold spaces and parentheses.
  const size_t name_end = line.rfind(") ");
  if (name_end == std::string::npos) return std::nullopt;
  const auto fields = split(std::string_view(line).substr(name_end + 2), ' ');
  if (fields.size() < 22) return std::nullopt;
  const auto field = [&](size_t number) { return parse_integer(fields[number - 3]).value_or(0); };
  static const long kTicks = ::sysconf(_SC_CLK_TCK);
  static const long kPage = ::sysconf(_SC_PAGESIZE);
  const auto ticks = static_cast<double>(field(14) + field(15) + field(16) + field(17));
  return ProcessStat{fields[0][0], static_cast<pid_t>(field(4)), ticks / kTicks,
                     static_cast<uint64_t>(field(24) * kPage)};
}

std::vector<std::pair<pid_t, ino_t>> list_ids(const std::string& folder) {
  std::vector<std::pair<pid_t, ino_t>> ids;
  DIR* listing = ::opendir(folder.c_str());
  if (listing == nullptr) return ids;
  while (const dirent* entry = ::readdir(listing)) {
    if (const auto id = parse_integer(entry->d_name)) ids.emplace_back(*id, entry->d_ino);
  }
  ::closedir(listing);
  return ids;
}

Process::Process(pid_t pid)
    : pid_(pid), folder_(fmt::format("/proc/{}", pid)), handle_(handle_on(pid)) {}

bool Process::signal(int number) const {
  if (handle_) return ::syscall(kPidfdSendSignal, handle_.get(), number, nullptr, 0) == 0;
  return ::kill(pid_, number) == 0;
}

std::vector<pid_t> Process::threads() const {
  std::vector<pid_t> threads;
  for (const auto& entry : list_ids(folder_ + "/task")) threads.push_back(entry.first);
  return threads;
}

bool Process::is_runnable(pid_t thread) const {
  const auto stat = read_stat(fmt::format("{}/task/{}", folder_, thread));
  return stat && stat->state == 'R';
}

std::optional<uint64_t> Process::proportional_bytes() const {
  const auto kib = number_after(try_read_file(folder_ + "/smaps_rollup").value_or(""), "Pss:");
  return kib ? std::optional(static_cast<uint64_t>(*kib) * 1024) : std::nullopt;
}

Process::Stop Process::stop_state() const {
  const std::string status = try_read_file(folder_ + "/status").value_or("");
  constexpr uint64_t kStopSignals = 1U << (SIGSTOP - 1) | 1U << (SIGTSTP - 1);
  return {status.find("\nState:\tT") != std::string::npos,
          (signal_set_after(status, "\nShdPnd:") & kStopSignals) != 0};
}

}  // namespace cotenant::job
