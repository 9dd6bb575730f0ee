#include "device/cuda/nvml.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <nvml.h>

#include <algorithm>

#include "util/scheduling.h"

namespace cotenant::nvml {
namespace {

constexpr unsigned kWaitMs = 100;

struct Library {
  void* handle = nullptr;
  std::string problem;
};

const Library& library() {
  static const Library loaded = []() -> Library {
    void* handle = ::dlopen("libnvidia-ml.so.1", RTLD_NOW);
    void* init = handle != nullptr ? ::dlsym(handle, "nvmlInit_v2") : nullptr;
    if (init == nullptr) return {nullptr, ::dlerror()};
    const nvmlReturn_t result = reinterpret_cast<decltype(&nvmlInit_v2)>(init)();
    if (result == NVML_SUCCESS) return {handle};
    return {nullptr, fmt::format("nvmlInit fails with error {}", static_cast<int>(result))};
  }();
  return loaded;
}

template <typename Function, typename... Arguments>
nvmlReturn_t call_by_name(const char* name, Arguments... arguments) {
  void* address = library().handle != nullptr ? ::dlsym(library().handle, name) : nullptr;
  if (address == nullptr) return NVML_ERROR_FUNCTION_NOT_FOUND;
  return reinterpret_cast<Function>(address)(arguments...);
}

// The header gives the type. Names are written with their version, as the library exports them.
#define NVML_CALL(name, ...) call_by_name<decltype(&(name))>(#name, __VA_ARGS__)

// Null if there is none, which every function refuses.
nvmlDevice_t device_with(const std::string& uuid) {
  nvmlDevice_t device = nullptr;
  return NVML_CALL(nvmlDeviceGetHandleByUUID, uuid.c_str(), &device) == NVML_SUCCESS ? device
                                                                                     : nullptr;
}

// The list may grow between asking for its length and fetching it.
template <typename List>
bool add_processes(std::map<pid_t, uint64_t>& bytes, List list) {
  std::vector<nvmlProcessInfo_t> found(16);
  for (int tries = 0; tries < 4; ++tries) {
    auto count = static_cast<unsigned>(found.size());
    const nvmlReturn_t result = list(&count, found.data());
    if (result == NVML_ERROR_INSUFFICIENT_SIZE) {
      found.resize(2 * std::max<size_t>(count, found.size()));
      continue;
    }
    if (result != NVML_SUCCESS) return false;
    found.resize(count);
    for (const nvmlProcessInfo_t& process : found) {
      const bool known = process.usedGpuMemory != static_cast<uint64_t>(NVML_VALUE_NOT_AVAILABLE);
      bytes[static_cast<pid_t>(process.pid)] = known ? process.usedGpuMemory : 0;
    }
    return true;
  }
  return false;
}

std::shared_ptr<void> take_sample(const std::string& uuid) {
  nvmlDevice_t device = device_with(uuid);
  nvmlGpmSupport_t support{.version = NVML_GPM_SUPPORT_VERSION};
  nvmlGpmSample_t sample = nullptr;
  if (NVML_CALL(nvmlGpmQueryDeviceSupport, device, &support) != NVML_SUCCESS ||
      support.isSupportedDevice == 0 || NVML_CALL(nvmlGpmSampleAlloc, &sample) != NVML_SUCCESS) {
    return nullptr;
  }
  std::shared_ptr<void> owned(sample,
                              [](nvmlGpmSample_t spent) { NVML_CALL(nvmlGpmSampleFree, spent); });
  return NVML_CALL(nvmlGpmSampleGet, device, sample) == NVML_SUCCESS ? owned : nullptr;
}

using Watched = std::map<nvmlDevice_t, std::string>;

// An event set says that some GPU is lost, but not which.
void report_lost(Watched& watched, const XidWatch::Report& report) {
  std::erase_if(watched, [&](const auto& entry) {
    nvmlMemory_v2_t unused{.version = nvmlMemory_v2};
    if (NVML_CALL(nvmlDeviceGetMemoryInfo_v2, entry.first, &unused) != NVML_ERROR_GPU_IS_LOST) {
      return false;
    }
    report(entry.second, XidWatch::kLost);
    return true;
  });
}

}  // namespace

std::string why_unavailable() { return library().problem; }

std::optional<Memory> memory(const std::string& uuid) {
  nvmlMemory_v2_t info{.version = nvmlMemory_v2};
  if (NVML_CALL(nvmlDeviceGetMemoryInfo_v2, device_with(uuid), &info) != NVML_SUCCESS) {
    return std::nullopt;
  }
  return Memory{info.total - info.reserved, info.free};
}

std::optional<std::map<pid_t, uint64_t>> memory_by_process(const std::string& uuid) {
  nvmlDevice_t device = device_with(uuid);
  std::map<pid_t, uint64_t> bytes;
  const bool plain = add_processes(bytes, [&](unsigned* count, nvmlProcessInfo_t* found) {
    return NVML_CALL(nvmlDeviceGetComputeRunningProcesses_v3, device, count, found);
  });
  const bool under_mps = add_processes(bytes, [&](unsigned* count, nvmlProcessInfo_t* found) {
    return NVML_CALL(nvmlDeviceGetMPSComputeRunningProcesses_v3, device, count, found);
  });
  return plain || under_mps ? std::optional(bytes) : std::nullopt;
}

std::optional<double> busy_fraction(const std::string& uuid) {
  nvmlUtilization_t percent{};
  if (NVML_CALL(nvmlDeviceGetUtilizationRates, device_with(uuid), &percent) != NVML_SUCCESS) {
    return std::nullopt;
  }
  return percent.gpu / 100.0;
}

Vitals vitals(const std::string& uuid) {
  Vitals found{busy_fraction(uuid), memory(uuid)};
  nvmlDevice_t device = device_with(uuid);
  unsigned milliwatts = 0;
  if (NVML_CALL(nvmlDeviceGetPowerUsage, device, &milliwatts) == NVML_SUCCESS) {
    found.power_w = milliwatts / 1000.0;
  }
  if (NVML_CALL(nvmlDeviceGetEnforcedPowerLimit, device, &milliwatts) == NVML_SUCCESS) {
    found.power_limit_w = milliwatts / 1000.0;
  }
  return found;
}

Counters::Counters(std::string uuid)
    : uuid_(std::move(uuid)), first_sample_(take_sample(uuid_)), started_(clock_now()) {}

std::optional<double> Counters::dram_utilisation() const {
  if (!first_sample_ || clock_now() - started_ <= kLeastTime) return std::nullopt;
  const std::shared_ptr<void> second_sample = take_sample(uuid_);
  if (!second_sample) return std::nullopt;
  nvmlGpmMetricsGet_t query{.version = NVML_GPM_METRICS_GET_VERSION,
                            .numMetrics = 1,
                            .sample1 = static_cast<nvmlGpmSample_t>(first_sample_.get()),
                            .sample2 = static_cast<nvmlGpmSample_t>(second_sample.get())};
  nvmlGpmMetric_t& dram = query.metrics[0];
  dram.metricId = NVML_GPM_METRIC_DRAM_BW_UTIL;
  if (NVML_CALL(nvmlGpmMetricsGet, &query) != NVML_SUCCESS || dram.nvmlReturn != NVML_SUCCESS) {
    return std::nullopt;
  }
  return dram.value >= 0 ? std::optional(std::min(dram.value / 100, 1.0)) : std::nullopt;
}

XidWatch::XidWatch(const std::vector<std::string>& uuids, Report report) {
  nvmlEventSet_t events = nullptr;
  if (NVML_CALL(nvmlEventSetCreate, &events) != NVML_SUCCESS) return;
  const std::shared_ptr<nvmlEventSet_st> set(
      events, [](nvmlEventSet_t spent) { NVML_CALL(nvmlEventSetFree, spent); });
  Watched watched;
  for (const std::string& uuid : uuids) {
    nvmlDevice_t device = device_with(uuid);
    const nvmlReturn_t result =
        NVML_CALL(nvmlDeviceRegisterEvents, device, nvmlEventTypeXidCriticalError, events);
    if (result == NVML_SUCCESS) watched[device] = uuid;
    if (result == NVML_ERROR_UNKNOWN) return;  // The set is no longer usable.
  }
  if (watched.empty()) return;
  thread_ =
      std::jthread([set, watched, report = std::move(report)](const std::stop_token& stop) mutable {
        name_thread("xid-watch");
        while (!stop.stop_requested()) {
          nvmlEventData_t event{};
          const nvmlReturn_t result = NVML_CALL(nvmlEventSetWait_v2, set.get(), &event, kWaitMs);
          if (result == NVML_SUCCESS && watched.contains(event.device)) {
            report(watched[event.device], event.eventData);
          } else if (result != NVML_SUCCESS && result != NVML_ERROR_TIMEOUT) {
            report_lost(watched, report);
            std::this_thread::sleep_for(std::chrono::milliseconds(kWaitMs));
          }
        }
      });
}

}  // namespace cotenant::nvml
