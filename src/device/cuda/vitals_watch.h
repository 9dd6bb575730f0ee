#pragma once

#include <map>
#include <string>
#include <thread>
#include <vector>

#include "device/cuda/nvml.h"

namespace cotenant {

// Reads GPUs' vitals every second, on a thread of its own. NVML can take milliseconds to answer,
// which a network thread cannot spare.
class VitalsWatch {
 public:
  explicit VitalsWatch(const std::vector<std::string>& uuids);

  // The last reading of each GPU that this process has watched, by UUID.
  static std::map<std::string, nvml::Vitals> latest();

 private:
  std::jthread thread_;
};

}  // namespace cotenant
