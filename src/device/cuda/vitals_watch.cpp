#include "device/cuda/vitals_watch.h"

#include <condition_variable>
#include <mutex>

#include "util/scheduling.h"

namespace cotenant {
namespace {

constexpr Duration kReadEvery = std::chrono::seconds(1);

std::mutex mutex;
std::map<std::string, nvml::Vitals> readings;

void read_all(const std::vector<std::string>& uuids) {
  for (const std::string& uuid : uuids) {
    const nvml::Vitals vitals = nvml::vitals(uuid);
    const std::lock_guard lock(mutex);
    readings[uuid] = vitals;
  }
}

// Returns false if it is cut short.
bool rest(const std::stop_token& stop) {
  std::unique_lock lock(mutex);
  return !std::condition_variable_any().wait_for(lock, stop, kReadEvery,
                                                 [&] { return stop.stop_requested(); });
}

}  // namespace

VitalsWatch::VitalsWatch(const std::vector<std::string>& uuids) {
  read_all(uuids);
  thread_ = std::jthread([uuids](const std::stop_token& stop) {
    name_thread("gpu-vitals");
    while (rest(stop)) read_all(uuids);
  });
}

std::map<std::string, nvml::Vitals> VitalsWatch::latest() {
  const std::lock_guard lock(mutex);
  return readings;
}

}  // namespace cotenant
