#include "server/jobs/pause_switch.h"

#include "util/error.h"

namespace cotenant {

PauseSwitch::PauseSwitch(const std::vector<DeviceConfig>& devices) {
  if (devices.size() > job::kMostDevices) {
    throw InputError("there are {} devices, and a server takes {}", devices.size(),
                     job::kMostDevices);
  }
  for (const DeviceConfig& device : devices) {
    Device& own = devices_.emplace_back();
    for (const CpuUnit& unit : device.cpu_units) {
      job::CpuSet& cpus = own.cpus_by_unit.emplace_back();
      for (const int cpu : unit.siblings) cpus.set(cpu);
    }
  }
}

void PauseSwitch::set_orders(int device, bool paused, const UnitSet& vacated) {
  const MutexLock lock(mutex_);
  Device& own = devices_[device];
  own.paused = paused;
  own.vacated.reset();
  for (size_t unit = 0; unit < own.cpus_by_unit.size(); ++unit) {
    if (vacated[unit]) own.vacated |= own.cpus_by_unit[unit];
  }
  vacated_.reset();
  for (const Device& each : devices_) vacated_ |= each.vacated;
  for (const auto& [user, page] : pages_) page->set_orders(device, paused, vacated_);
}

std::shared_ptr<job::UserPage> PauseSwitch::page_for(uid_t user) {
  MutexLock lock(mutex_);
  if (const auto found = pages_.find(user); found != pages_.end()) return found->second;
  lock.unlock();
  auto page = std::make_shared<job::UserPage>();
  lock.lock();
  for (int device = 0; device < std::ssize(devices_); ++device) {
    page->set_orders(device, devices_[device].paused, vacated_);
  }
  pages_.emplace(user, page);
  return page;
}

void PauseSwitch::renew_leases() {
  const MutexLock lock(mutex_);
  std::erase_if(pages_, [](const auto& entry) { return entry.second.use_count() == 1; });
  for (const auto& [user, page] : pages_) page->renew_lease();
}

}  // namespace cotenant
