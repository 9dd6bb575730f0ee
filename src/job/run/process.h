#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "util/descriptor.h"

namespace cotenant::job {

// The fields of /proc/PID/stat that matter here.
struct ProcessStat {
  char state = '?';
  pid_t parent = 0;
  double cpu_s = 0;  // Its own, and that of the children that it has waited for.
  uint64_t resident_bytes = 0;
};
std::optional<ProcessStat> read_stat(const std::string& proc_folder);

// A handle on one process. Where the kernel allows, it cannot come to mean another with the same
// id.
class Process {
 public:
  explicit Process(pid_t pid);

  pid_t pid() const { return pid_; }
  bool signal(int number) const;

  std::optional<ProcessStat> stat() const { return read_stat(folder_); }
  std::vector<pid_t> threads() const;
  bool is_runnable(pid_t thread) const;

  // Its memory, with shared pages divided among those that share them. This is slow to read.
  std::optional<uint64_t> proportional_bytes() const;

  struct Stop {
    bool stopped = false;
    bool pending = false;  // A stop signal has come that it has not acted on.
  };
  Stop stop_state() const;

 private:
  pid_t pid_;
  std::string folder_;
  Descriptor handle_;
};

// The numbered entries of a folder of /proc, with their inodes.
std::vector<std::pair<pid_t, ino_t>> list_ids(const std::string& folder);

}  // namespace cotenant::job
