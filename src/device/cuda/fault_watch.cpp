#include "device/cuda/fault_watch.h"

#include <algorithm>

#include "util/log.h"
#include "util/scheduling.h"

namespace cotenant {
namespace {

constexpr Duration kLookEvery = std::chrono::milliseconds(20);

// These end one program's context, which may be a job's, or only give notice: an application's
// errors, a row of memory to be remapped, corrected and contained memory errors. If this process is
// the one that they hit, the driver says so when asked.
constexpr uint64_t kXidsThatSpareOthers[] = {13, 31, 43, 45, 63, 68, 92, 94, 109};

void on_xid(const std::string& uuid, uint64_t xid) {
  if (std::ranges::count(kXidsThatSpareOthers, xid) > 0) {
    log::warn("{} reports Xid {}, which need not concern inference", uuid, xid);
  } else {
    Gpu::with_uuid(uuid).set_fault(fmt::format("Xid {}", xid), /*is_of_hardware=*/true);
  }
}

// Until `visit` returns true.
std::jthread keep_visiting(const char* name, const std::vector<std::string>& uuids,
                           std::function<bool(Gpu&)> visit) {
  std::vector<Gpu*> gpus;
  gpus.reserve(uuids.size());
  for (const std::string& uuid : uuids) gpus.push_back(&Gpu::with_uuid(uuid));
  return std::jthread([name, gpus, visit = std::move(visit)](const std::stop_token& stop) {
    name_thread(name);
    while (!stop.stop_requested()) {
      if (std::ranges::any_of(gpus, [&](Gpu* gpu) { return visit(*gpu); })) return;
      std::this_thread::sleep_for(kLookEvery);
    }
  });
}

}  // namespace

// The thread that tells makes no driver call, since one may never return.
FaultWatch::FaultWatch(const std::vector<std::string>& uuids, Handler handler)
    : xids_(uuids, on_xid),
      asking_(keep_visiting("gpu-check", uuids,
                            [](Gpu& gpu) {
                              gpu.look_for_fault();
                              return false;
                            })),
      telling_(keep_visiting("gpu-fault", uuids, [handler = std::move(handler)](Gpu& gpu) {
        if (!gpu.fault()) return false;
        handler(gpu);
        return true;
      })) {
  if (xids_.is_watching()) return;
  const std::string problem = nvml::why_unavailable();
  log::warn("NVML reports no Xids here{}, so only faults that CUDA returns are noticed",
            problem.empty() ? "" : fmt::format(" ({})", problem));
}

}  // namespace cotenant
