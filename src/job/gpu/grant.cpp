#include "job/gpu/grant.h"

#include <fmt/format.h>

#include "job/mps/environment.h"
#include "util/text.h"

namespace cotenant::job {

void GpuGrant::write_to(Message& message) const {
  message.fields["uuids"] = uuids;
  message.fields["pipes"] = pipe_directory;
  message.fields["percent"] = std::to_string(percent);
  message.fields["low_priority"] = low_priority ? "1" : "0";
  message.fields["mps_memory"] = std::to_string(memory);
}

GpuGrant GpuGrant::read(const Message& message) {
  return {message.text("uuids"), message.text("pipes"),
          static_cast<int>(message.bounded("percent", 100)), message.flag("low_priority"),
          static_cast<uint64_t>(message.bounded("mps_memory", 0x1p60))};
}

std::vector<std::string> GpuGrant::settings() const {
  const auto set = [](const char* name, const auto& value) {
    return fmt::format("{}={}", name, value);
  };
  const std::string devices = set(mps::kDevicesVariable, numbers.empty() ? uuids : numbers);
  if (!under_mps()) {
    return {devices, set(mps::kPipeVariable, mps::kNoDaemon), mps::kPercentVariable,
            mps::kPriorityVariable, mps::kMemoryVariable};
  }
  // An ordinal might be taken for the daemon's.
  std::string limits;
  for (const std::string_view uuid : split(uuids, ',')) {
    if (memory > 0)
      limits += fmt::format("{}{}={}M", limits.empty() ? "" : ",", uuid, memory >> 20);
  }
  return {devices, set(mps::kPipeVariable, pipe_directory), set(mps::kPercentVariable, percent),
          set(mps::kPriorityVariable, low_priority ? 1 : 0),
          limits.empty() ? mps::kMemoryVariable : set(mps::kMemoryVariable, limits)};
}

}  // namespace cotenant::job
