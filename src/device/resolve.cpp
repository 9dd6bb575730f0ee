#include "device/resolve.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "device/cuda/gpu.h"
#include "device/gpus.h"
#include "device/host.h"
#include "util/log.h"
#include "util/scheduling.h"

namespace cotenant {
namespace {

// Threads on more cores than the quota pays for are all stopped once it is spent, for up to 100 ms.
size_t cores_within_quota() {
  const std::optional<double> quota = cpu_quota();
  return quota ? static_cast<size_t>(std::max(1.0, std::floor(*quota + 0.01))) : SIZE_MAX;
}

void set_cores(DeviceConfig& device, std::vector<int> cores) {
  device.cores = std::move(cores);
  device.spec.units = static_cast<int>(device.cores.size());
}

void choose_devices(Config& config, const ModelFiles& other_files) {
  const Origin origin{config.file.string()};
  if (has_nvidia_driver()) {
    std::vector<std::filesystem::path> files;
    if (other_files) files = other_files();
    for (const ModelConfig& model : config.models) {
      if (!model.path.empty()) files.push_back(model.path);
    }
    config.devices = default_gpus(origin, files);
  }
  if (config.devices.empty()) {
    config.devices.push_back({.origin = origin, .spec = {.kind = DeviceKind::kCpu}});
  }
}

void fill_in(Config& config, const ModelFiles& other_files) {
  if (config.devices.empty()) choose_devices(config, other_files);
  identify_gpus(config.devices);
  std::vector<int> unclaimed = allowed_cores();
  for (const DeviceConfig& device : config.devices) {
    for (const int core : device.cores) std::erase(unclaimed, core);
  }
  unclaimed.resize(std::min(unclaimed.size(), cores_within_quota()));
  for (DeviceConfig& device : config.devices) {
    if (device.spec.kind != DeviceKind::kCpu || !device.cores.empty()) continue;
    if (unclaimed.empty()) {
      throw InputError("{}: cores: none are left for this device", device.origin.text());
    }
    set_cores(device, std::exchange(unclaimed, {}));
  }
}

}  // namespace

void resolve_devices(Config& config) {
  fill_in(config, {});
  examine_gpus(config.devices);
}

void resolve_real_devices(Config& config, const ModelFiles& other_files) {
  fill_in(config, other_files);
  const std::vector<int> allowed = allowed_cores();
  size_t paid_for = cores_within_quota();
  for (DeviceConfig& device : config.devices) {
    if (device.spec.kind == DeviceKind::kCuda) continue;
    if (device.spec.kind != DeviceKind::kCpu) {
      throw InputError("{}: kind: a modelled device is only for `plan` and `simulate`",
                       device.origin.text());
    }
    for (const int core : device.cores) {
      if (std::ranges::count(allowed, core) > 0) continue;
      throw InputError("{}: cores: this process may not use core {}; it may use {}",
                       device.origin.text(), core, fmt::join(allowed, ", "));
    }
    const size_t kept = std::clamp<size_t>(paid_for, 1, device.cores.size());
    if (kept < device.cores.size()) {
      log::warn("{}: the CPU quota pays for {} of these {} cores, so only those are used",
                device.origin.text(), kept, device.cores.size());
      set_cores(device, {device.cores.begin(), device.cores.begin() + kept});
    }
    paid_for -= std::min(paid_for, kept);
  }
}

void add_cores_on_request(Config& config) {
  if (!std::ranges::all_of(config.devices, &DeviceConfig::is_resolved_gpu)) return;
  config.devices.push_back({.origin = {config.file.string()},
                            .spec = {.kind = DeviceKind::kCpu},
                            .only_on_request = true});
  fill_in(config, {});
}

}  // namespace cotenant
