#pragma once

#include <filesystem>
#include <string>

#include "server/jobs/job.h"

namespace cotenant {

// Remembers for a day which jobs have met a fatal GPU fault. It is a file beside the job socket,
// since such a fault restarts the server. A job is known by its user, its program and a
// hash of its arguments.
class FaultRecord {
 public:
  explicit FaultRecord(std::filesystem::path socket) : file_(socket.concat(".faults")) {}

  static std::string key_of(const Job& job);

  void add(const std::string& key) const;
  bool has(const std::string& key) const;

 private:
  std::filesystem::path file_;
};

}  // namespace cotenant
