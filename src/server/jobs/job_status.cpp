#include "server/jobs/job_status.h"

#include <nlohmann/json.hpp>

#include "policy/governor/governor.h"
#include "server/jobs/job.h"

namespace cotenant {
namespace {

using Json = nlohmann::ordered_json;

Json gpu_json(const GpuJobStatus& gpu) {
  return {{"uuids", gpu.uuids},
          {"isolation", gpu.under_mps ? "mps" : "time"},
          {"mps_attached", gpu.attached ? Json(*gpu.attached) : Json()},
          {"percent", gpu.under_mps ? Json(gpu.percent) : Json()},
          {"pausing", gpu.gated ? "gate" : "signals"},
          {"launches", gpu.launches},
          {"pause_ms", gpu.pause_ms},
          {"memory_bytes", gpu.memory},
          {"restartable", gpu.restartable},
          {"restarts", gpu.restarts},
          {"fallbacks", gpu.fallbacks}};
}

GpuJobStatus gpu_status_of(const Job& job, const std::vector<DeviceConfig>& devices) {
  const GpuUse& gpu = *job.gpu;
  GpuJobStatus status{.under_mps = gpu.why_time.empty(),
                      .attached = gpu.attached,
                      .percent = gpu.percent,
                      .gated = gpu.why_signals.empty(),
                      .launches = gpu.launches,
                      .pause_ms = to_ms(gpu.pause),
                      .memory = gpu.memory,
                      .restartable = gpu.restartable,
                      .restarts = gpu.restarts};
  for (const int device : job.devices) status.uuids.push_back(devices[device].gpu.uuid);
  if (!status.under_mps || gpu.attached == false) {
    status.fallbacks.push_back("it runs only while inference is idle: " +
                               (status.under_mps ? "it did not attach to MPS" : gpu.why_time));
  }
  if (!status.gated) status.fallbacks.push_back("it is paused by signals: " + gpu.why_signals);
  return status;
}

}  // namespace

JobStatus job_status(const Job& job, const std::vector<DeviceConfig>& devices,
                     const Decision* decision, Duration starved) {
  JobStatus status{.name = job.name,
                   .state = "running",
                   .reason = "it uses none of the server's devices",
                   .command = job.program,
                   .pid = job.peer.pid,
                   .user = static_cast<int>(job.peer.user),
                   .sleep = job.sleep,
                   .cpu_s = job.cpu_s,
                   .memory = job.memory,
                   .starved_s = to_seconds(starved)};
  if (decision != nullptr) {
    status.devices = job.devices;
    status.device = job.devices.front();
    status.reason = describe(decision->reason);
    status.share = 1.0 * job.units.count / devices[status.device].spec.units;
  }
  if (job.admitted() && job.gpu) {
    status.gpu = gpu_status_of(job, devices);
    status.share = status.gpu->under_mps ? job.gpu->percent / 100.0 : 1;
  }
  if (!job.admitted()) {
    status.state = "waiting";
    status.reason = job.waiting_for;
  } else if (job.evicted) {
    status.state = "evicting";
    status.reason = "it has been told to stop";
  } else if (job.held) {
    status.state = "paused";
    status.reason = "paused by `cotenant jobs pause`";
    status.share = 0;
  } else if (job.gpu && job.gpu->is_restarting()) {
    status.state = "restarting";
    status.reason = "its share of the GPU is being changed";
  } else if (!job.gpu && !job.devices.empty() && job.units.count == 0) {
    status.reason = "it is another job's turn";
  }
  return status;
}

Json job_json(const JobStatus& job) {
  Json json = {{"name", job.name},
               {"state", job.state},
               {"reason", job.reason},
               {"command", job.command},
               {"pid", job.pid},
               {"user", job.user},
               {"device", job.device},
               {"share", job.share},
               {"sleep", job.sleep},
               {"cpu_s", job.cpu_s},
               {"memory_bytes", job.memory},
               {"devices", job.devices},
               {"starved_s", job.starved_s}};
  if (job.gpu) json["gpu"] = gpu_json(*job.gpu);
  return json;
}

}  // namespace cotenant
