#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <string>

namespace cotenant {

// What `jobs list` and `status` show.
struct JobStatus {
  std::string name;
  std::string state;  // waiting, running, paused or evicting
  std::string reason;
  std::string command;
  int pid;
  int user;
  int device;
  double share;  // A fraction of the device.
  double sleep;
  double cpu_s;
  uint64_t memory;
};

nlohmann::ordered_json job_json(const JobStatus& job);

}  // namespace cotenant
