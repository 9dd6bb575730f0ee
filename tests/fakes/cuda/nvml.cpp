// The fake NVML. It knows only what the processes' records and the file `xids` say.

#include <nvml.h>

#include <algorithm>
#include <mutex>
#include <set>
#include <thread>

#include "records.h"

struct nvmlDevice_st {
  int gpu;
};

struct nvmlEventSet_st {
  std::set<int> gpus;
  size_t next = 0;
};

struct nvmlGpmSample_st {
  int64_t at = 0;
};

namespace {

using namespace fake;

constexpr int kLostXid = 79;
constexpr int64_t kReserved = int64_t{512} << 20;
constexpr int64_t kSamplePeriod = 166'000'000;
constexpr int64_t kCounterPeriod = 100'000'000;
constexpr unsigned kMpsServerPid = 4'000'000;

std::mutex mutex;
bool initialised = false;
nvmlDevice_st devices[kMostFakeGpus];
Processes& processes = *new Processes;

std::vector<std::pair<int, int>> xids() {
  std::vector<std::pair<int, int>> all;
  std::ifstream file(state_file("xids"));
  for (int gpu = 0, xid = 0; file >> gpu >> xid;) all.emplace_back(gpu, xid);
  return all;
}

bool is_lost(int gpu) { return std::ranges::count(xids(), std::pair(gpu, kLostXid)) > 0; }

template <typename Body>
nvmlReturn_t about(nvmlDevice_t device, Body body) {
  const std::lock_guard lock(mutex);
  if (!initialised) return NVML_ERROR_UNINITIALIZED;
  if (device == nullptr) return NVML_ERROR_INVALID_ARGUMENT;
  if (is_lost(device->gpu)) return NVML_ERROR_GPU_IS_LOST;
  processes.refresh();
  return body(device->gpu);
}

int64_t used_on(int gpu) {
  int64_t used = 0;
  for (const auto& [pid, process] : processes.living()) used += process->memory[gpu];
  return used;
}

// The plain list has MPS's server in place of its clients.
nvmlReturn_t list_processes(nvmlDevice_t device, bool of_mps, unsigned* count,
                            nvmlProcessInfo_t* out) {
  return about(device, [&](int gpu) {
    std::vector<nvmlProcessInfo_t> found;
    bool has_server = false;
    for (const auto& [pid, process] : processes.living()) {
      if (!uses(*process, gpu)) continue;
      has_server |= process->mps_client != 0;
      if ((process->mps_client != 0) != of_mps) continue;
      found.push_back({static_cast<unsigned>(pid), static_cast<uint64_t>(process->memory[gpu])});
    }
    if (has_server && !of_mps) found.push_back({kMpsServerPid, 0});
    const bool fits = found.size() <= *count;
    *count = found.size();
    if (!fits) return NVML_ERROR_INSUFFICIENT_SIZE;
    std::ranges::copy(found, out);
    return NVML_SUCCESS;
  });
}

}  // namespace

nvmlReturn_t nvmlInit_v2() {
  const std::lock_guard lock(mutex);
  for (int gpu = 0; gpu < kMostFakeGpus; ++gpu) devices[gpu].gpu = gpu;
  initialised = settings().nvml;
  return initialised ? NVML_SUCCESS : NVML_ERROR_DRIVER_NOT_LOADED;
}

// It sees every GPU, whatever CUDA_VISIBLE_DEVICES says.
nvmlReturn_t nvmlDeviceGetHandleByUUID(const char* uuid, nvmlDevice_t* device) {
  for (int gpu = 0; gpu < settings().gpus; ++gpu) {
    if (uuid == uuid_of(gpu))
      return about(*device = &devices[gpu], [](int) { return NVML_SUCCESS; });
  }
  return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t* memory) {
  std::this_thread::sleep_for(std::chrono::milliseconds(settings().nvml_ms));
  return about(device, [&](int gpu) {
    if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    memory->total = settings().memory + kReserved;
    memory->reserved = kReserved;
    memory->used = std::min(used_on(gpu), settings().memory);
    memory->free = settings().memory - memory->used;
    return NVML_SUCCESS;
  });
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned* count,
                                                     nvmlProcessInfo_t* found) {
  return list_processes(device, false, count, found);
}

nvmlReturn_t nvmlDeviceGetMPSComputeRunningProcesses_v3(nvmlDevice_t device, unsigned* count,
                                                        nvmlProcessInfo_t* found) {
  return list_processes(device, true, count, found);
}

// Work still counts for one sample period after it has ended.
nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t* percent) {
  return about(device, [&](int gpu) {
    *percent = {};
    for (const auto& [pid, process] : processes.living()) {
      if (uses(*process, gpu) && process->busy_until + kSamplePeriod > real_time())
        percent->gpu = 100;
    }
    return NVML_SUCCESS;
  });
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned* milliwatts) {
  return about(device, [&](int) {
    *milliwatts = 71'250;
    return NVML_SUCCESS;
  });
}

nvmlReturn_t nvmlDeviceGetEnforcedPowerLimit(nvmlDevice_t device, unsigned* /*milliwatts*/) {
  return about(device, [](int) { return NVML_ERROR_NOT_SUPPORTED; });
}

nvmlReturn_t nvmlGpmQueryDeviceSupport(nvmlDevice_t device, nvmlGpmSupport_t* support) {
  return about(device, [&](int) {
    if (support->version != NVML_GPM_SUPPORT_VERSION) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    support->isSupportedDevice = settings().gpm ? 1 : 0;
    return NVML_SUCCESS;
  });
}

nvmlReturn_t nvmlGpmSampleAlloc(nvmlGpmSample_t* sample) {
  *sample = new nvmlGpmSample_st;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmSampleFree(nvmlGpmSample_t sample) {
  delete sample;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmSampleGet(nvmlDevice_t device, nvmlGpmSample_t sample) {
  return about(device, [&](int) {
    sample->at = real_time();
    return settings().gpm ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
  });
}

// SMs are always 50% busy, and DRAM 25%.
nvmlReturn_t nvmlGpmMetricsGet(nvmlGpmMetricsGet_t* query) {
  if (query->version != NVML_GPM_METRICS_GET_VERSION) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  if (query->sample2->at - query->sample1->at <= kCounterPeriod) return NVML_ERROR_INVALID_ARGUMENT;
  for (unsigned i = 0; i < query->numMetrics; ++i) {
    nvmlGpmMetric_t& metric = query->metrics[i];
    const bool is_sm = metric.metricId == NVML_GPM_METRIC_SM_UTIL;
    const bool known = is_sm || metric.metricId == NVML_GPM_METRIC_DRAM_BW_UTIL;
    metric.nvmlReturn = known ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
    metric.value = is_sm ? 50 : 25;
  }
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t* set) {
  *set = new nvmlEventSet_st{.next = xids().size()};  // Earlier events are never delivered.
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t set) {
  delete set;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types,
                                      nvmlEventSet_t set) {
  return about(device, [&](int gpu) {
    if (types != nvmlEventTypeXidCriticalError) return NVML_ERROR_NOT_SUPPORTED;
    set->gpus.insert(gpu);
    return NVML_SUCCESS;
  });
}

// It times out early, as the real one may. A GPU that is lost is an error, not an event.
nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t* event, unsigned timeout_ms) {
  if (std::ranges::any_of(set->gpus, is_lost)) return NVML_ERROR_GPU_IS_LOST;
  for (const auto all = xids(); set->next < all.size();) {
    const auto [gpu, xid] = all[set->next++];
    if (!set->gpus.contains(gpu)) continue;
    *event = {&devices[gpu], nvmlEventTypeXidCriticalError, static_cast<unsigned>(xid)};
    return NVML_SUCCESS;
  }
  std::this_thread::sleep_for(std::chrono::milliseconds(timeout_ms / 4));
  return NVML_ERROR_TIMEOUT;
}
