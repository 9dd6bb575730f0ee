#include "server/jobs/gpu_jobs.h"

#include <sys/socket.h>

#include <algorithm>

#include "device/cuda/gpu.h"
#include "job/mps/daemon.h"
#include "server/jobs/mps_clients.h"
#include "util/log.h"
#include "util/text.h"

namespace cotenant {
namespace {

using namespace std::chrono_literals;
using job::Message;

// A job that states no size needs at least this, for its context.
constexpr uint64_t kLeastRoom = uint64_t{512} << 20;
// The job that caused a fault may be gone before the server has noticed.
constexpr Duration kFaultTakes = 5s;
constexpr Duration kFreeingTakes = 500ms;

bool is_done(const std::future<bool>& work) {
  return work.valid() && work.wait_for(0s) == std::future_status::ready;
}

// Empty if the server itself is a client of MPS there.
std::string why_server_lacks_mps(const DeviceConfig& device) {
  if (device.gpu.mps_attached && mps::membership()) return "";
  return mps::membership() ? "the server did not attach to the MPS daemon"
                           : mps::membership().reason;
}

// The process that made a socket, as this namespace numbers it.
pid_t maker_of(const Descriptor& socket, uid_t user) {
  ucred maker{};
  socklen_t size = sizeof maker;
  const bool known = ::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &maker, &size) == 0;
  return known && maker.uid == user ? maker.pid : 0;
}

}  // namespace

GpuJobs::GpuJobs(const Config& config, const std::filesystem::path& socket,
                 const GovernorAccess& governors, const std::function<void()>& wake)
    : config_(config),
      governors_(governors),
      faults_(socket),
      demands_(config.devices.size()),
      reading_{.devices = std::vector<GpuReading::Device>(config.devices.size())},
      watch_(config.devices, wake) {}

std::vector<int> GpuJobs::candidates(const Job& job) const {
  const std::vector<std::string_view> named = split(job.gpu->among, ',');
  std::vector<int> found;
  for (int device = 0; device < std::ssize(config_.devices); ++device) {
    const std::string& uuid = config_.devices[device].gpu.uuid;
    // As the driver does, this takes the start of a UUID for the whole.
    const auto names_it = [&](std::string_view name) {
      return !name.empty() && uuid.starts_with(name);
    };
    if (!uuid.empty() && (job.gpu->among.empty() || std::ranges::any_of(named, names_it))) {
      found.push_back(device);
    }
  }
  return found;
}

std::optional<std::string> GpuJobs::enrol(Job& job, const Message& registration) {
  const job::GpuGrant held = job::GpuGrant::read(registration);
  const bool running = registration.flag("running");
  job.takes_grants = registration.has("gpus");
  const int count = static_cast<int>(registration.bounded("gpus", 1e9, 1));
  if (count == 0) return std::nullopt;
  job.gpu =
      GpuUse{.count = count,
             .memory_limit = static_cast<uint64_t>(registration.bounded("gpu_memory", 0x1p50)),
             .among = running ? held.uuids : registration.text("among"),
             .asked_for_time = registration.flag("own_time"),
             .restartable = registration.flag("restartable")};
  watch_.look_now();
  const std::vector<int> possible = candidates(job);
  // One that was not told which GPUs to use may use any.
  if (!job.takes_grants || running) {
    job.devices = possible;
    job.gpu->count = static_cast<int>(possible.size());
    job.gpu->percent = held.percent;
    job.gpu->is_in_use = !registration.has("uuids");
    job.gpu->started_without_mps = !held.under_mps();
    if (job.gpu->is_in_use) job.gpu->why_signals = "its `run` gave it no gate";
  } else if (std::ssize(possible) < count) {
    return fmt::format("the job needs {} GPU{}, and the server has {}{}", count,
                       count > 1 ? "s" : "", possible.size(),
                       job.gpu->among.empty() ? "" : " of those in CUDA_VISIBLE_DEVICES");
  }
  return std::nullopt;
}

GpuMemoryPolicy GpuJobs::memory(int device, const Jobs& jobs) const {
  return {config_.training, device, reading_.devices[device], demands_[device].needed, jobs};
}

std::optional<std::string> GpuJobs::place(Job& job, const Jobs& jobs) const {
  if (!job.gpu) return std::nullopt;
  GpuUse& gpu = *job.gpu;
  const uint64_t wanted = gpu.memory_limit > 0 ? gpu.memory_limit : kLeastRoom;
  struct Offer {
    double worth;
    uint64_t room;
    int device;
  };
  std::vector<Offer> offers;
  for (const int device : candidates(job)) {
    const auto shares_it = [&](const Job& other) { return other.runs_on(device) && !other.held; };
    const double worth = (governors_.serves_on(device) ? kWorthWhileServing : 1) /
                         static_cast<double>(1 + std::ranges::count_if(jobs, shares_it));
    const uint64_t room = memory(device, jobs).room();
    if (room >= wanted) offers.push_back({worth, room, device});
  }
  if (std::ssize(offers) < gpu.count) {
    return fmt::format("{} of GPU memory is not free{}", format_bytes(wanted),
                       gpu.count > 1 ? fmt::format(" on each of {} GPUs", gpu.count) : "");
  }
  std::ranges::stable_sort(offers, std::greater(),
                           [](const Offer& offer) { return std::pair(offer.worth, offer.room); });
  offers.resize(gpu.count);
  gpu.room = std::ranges::min(offers, {}, &Offer::room).room;
  job.devices.clear();
  for (const Offer& offer : offers) job.devices.push_back(offer.device);
  std::ranges::sort(job.devices);
  return std::nullopt;
}

bool GpuJobs::could_ever_fit(const Job& job, const Jobs& jobs) const {
  if (!job.gpu) return true;
  return std::ranges::count_if(candidates(job), [&](int device) {
           return memory(device, jobs).capacity() >= std::max(job.gpu->memory_limit, uint64_t{1});
         }) >= job.gpu->count;
}

std::string GpuJobs::why_not_mps(const Job& job) const {
  if (config_.training.isolation == Isolation::kTime) return "training.isolation is time";
  if (job.gpu->asked_for_time) return "it asked for --isolation time";
  for (const int device : job.devices) {
    if (std::string why = why_server_lacks_mps(config_.devices[device]); !why.empty()) return why;
  }
  // An MPS server takes the clients of one user, and makes the others wait until those have gone.
  if (job.peer.user != ::geteuid()) return "it is another user's";
  if (faults_.has(FaultRecord::key_of(job))) return "it has met a fatal GPU fault before";
  return job.gpu->started_without_mps ? "it was started without MPS" : "";
}

void GpuJobs::grant(Job& job, int percent, Message& admission) const {
  job::GpuGrant terms;
  if (job.gpu) {
    GpuUse& gpu = *job.gpu;
    gpu.why_time = why_not_mps(job);
    for (const int device : job.devices) {
      terms.uuids += (terms.uuids.empty() ? "" : ",") + config_.devices[device].gpu.uuid;
    }
    if (gpu.why_time.empty()) {
      if (gpu.percent == 0) gpu.percent = percent;
      terms = {terms.uuids, mps::membership().pipe_directory, gpu.percent,
               config_.training.os_priority, gpu.memory_limit > 0 ? gpu.memory_limit : gpu.room};
      admission.fields["private_pipes"] = mps::membership().is_private ? "1" : "0";
    }
  }
  terms.write_to(admission);
}

void GpuJobs::take_usage(Job& job, const Message& usage) const {
  if (!usage.has("launches")) return;
  GpuUse& gpu = *job.gpu;
  gpu.launches = static_cast<uint64_t>(usage.bounded("launches", 0x1p60));
  gpu.is_in_use = usage.flag("uses_gpu");
  gpu.why_signals = printable(usage.text("why_signals"));
  gpu.pause = from_seconds(usage.bounded("pause_s", 60));
  gpu.percent = static_cast<int>(usage.bounded("percent", 100));
  gpu.restartable = usage.flag("restartable");
  gpu.restarting = usage.flag("restarting");
  gpu.restart_took = from_seconds(usage.bounded("restart_s", 3600));
  const auto restarts = static_cast<int>(usage.bounded("restarts", 1e9));
  if (std::exchange(gpu.restarts, restarts) != restarts) gpu.attached.reset();
  if (gpu.restarting || !gpu.restartable || gpu.percent == gpu.ordered_percent) {
    gpu.ordered_percent = 0;
  }
  if (usage.has("attached")) gpu.attached = usage.flag("attached");
  // Under MPS a job meets others' faults too, ours included. Those are left to note_fault().
  const bool is_alone = !gpu.why_time.empty() || gpu.attached == false;
  if (const double error = usage.bounded("fatal_error", 999);
      error > 0 && is_alone && !gpu.faulted) {
    gpu.faulted = true;
    log::warn("job {} has met the fatal CUDA error {}; it gets time isolation from now on",
              job.name, error);
    faults_.add(FaultRecord::key_of(job));
  }
}

void GpuJobs::hear(Job& job, const Message& message, const Descriptor& attached) {
  if (!job.gpu) return;
  if (message.verb == "usage") {
    take_usage(job, message);
  } else if (message.verb == "keeper" && attached) {
    if (const pid_t keeper = maker_of(attached, job.peer.user); keeper > 0) job.keeper = keeper;
  } else if (message.verb == "terminate" && !job.gpu->termination.valid()) {
    const pid_t keeper = job.peer.user == ::geteuid() ? job.keeper : 0;
    job.gpu->termination = std::async(
        std::launch::async, [keeper] { return keeper > 0 && terminate_clients_of(keeper); });
  }
}

void GpuJobs::on_leaving(Job& job, Time now) {
  if (!job.gpu || !job.admitted()) return;
  settled_at_ = now + kFreeingTakes;
  watch_.look_now();
  if (job.gpu->termination.valid()) abandoned_.push_back(std::move(job.gpu->termination));
  while (!departures_.empty() && now - departures_.front().at > kFaultTakes)
    departures_.pop_front();
  if (job.gpu->why_time.empty() && job.gpu->is_in_use) {
    departures_.push_back({FaultRecord::key_of(job), job.devices, now});
  }
}

void GpuJobs::tend(Jobs& jobs, const Steering& steering) {
  abandoned_.remove_if(is_done);
  if (GpuReading latest = watch_.reading(); !latest.devices.empty()) reading_ = std::move(latest);
  for (size_t device = 0; device < demands_.size(); ++device) {
    if (const auto free = reading_.devices[device].free) {
      demands_[device].trend.observe(*free, reading_.taken);
    }
  }
  std::set<pid_t> keepers;
  std::set<pid_t> unconfirmed;
  for (Job& job : jobs) {
    if (!job.gpu || !job.admitted()) continue;
    GpuUse& gpu = *job.gpu;
    if (is_done(gpu.termination)) {
      job.peer.channel.send({"terminated", {{"confirmed", gpu.termination.get() ? "1" : "0"}}});
    }
    gpu.memory = 0;
    for (const int device : job.devices) {
      const std::map<pid_t, uint64_t>& held = reading_.devices[device].by_keeper;
      if (held.contains(job.keeper)) gpu.memory = std::max(gpu.memory, held.at(job.keeper));
    }
    if (job.keeper > 0) keepers.insert(job.keeper);
    // The gate's word comes from the job's own driver. Without it, the daemon is asked.
    if (job.keeper > 0 && gpu.why_time.empty() && gpu.is_in_use && gpu.attached != true &&
        (!gpu.attached || !gpu.why_signals.empty())) {
      unconfirmed.insert(job.keeper);
      const auto listed = reading_.listed_by_mps.find(job.keeper);
      if (listed != reading_.listed_by_mps.end()) gpu.attached = listed->second;
    }

    const int percent = steering.percent_for(job);
    if (!job.can_restart() || gpu.is_restarting() || percent == gpu.percent) continue;
    const std::string reason =
        fmt::format("its share of the GPU changes from {}% to {}%", gpu.percent, percent);
    log::info("restarting job {}: {}", job.name, reason);
    gpu.ordered_percent = percent;
    job.peer.channel.send({"restart",
                           {{"percent", std::to_string(percent)},
                            {"reason", reason},
                            {"signal", std::to_string(job.stop_signal)},
                            {"grace_s", std::to_string(to_seconds(job.grace))}}});
  }
  watch_.follow(std::move(keepers), std::move(unconfirmed), !jobs.empty());
}

std::vector<Victim> GpuJobs::victims(Jobs& jobs, Time now) const {
  std::vector<Victim> found;
  // What a new job holds is missing from a reading that did not know of it, and another would be
  // taken for the largest.
  const auto is_unseen = [&](const Job& job) {
    return job.gpu && job.admitted() && job.keeper > 0 && !reading_.keepers.contains(job.keeper);
  };
  if (reading_.taken < settled_at_ || std::ranges::any_of(jobs, is_unseen)) return found;
  for (int device = 0; device < std::ssize(config_.devices); ++device) {
    if (!config_.devices[device].is_resolved_gpu()) continue;
    const Demand& demand = demands_[device];
    // Another job may have to go after this one.
    const Duration patience = std::max(demand.deadline - now, Duration::zero()) / 2;
    if (const auto victim = memory(device, jobs).victim(jobs, demand.trend.fall_rate(), patience)) {
      found.push_back(*victim);
    }
  }
  return found;
}

void GpuJobs::expect(int device, int64_t bytes, Time deadline) {
  demands_[device].needed += bytes;
  demands_[device].deadline = deadline;
  watch_.look_now();
}

bool GpuJobs::has_freed_enough(int device, const Jobs& jobs) const {
  const auto holds_some = [&](const Job& job) {
    return job.runs_on(device) && (job.gpu->is_in_use || job.gpu->memory > 0);
  };
  return reading_.taken >= settled_at_ &&
         (!memory(device, jobs).is_short() || std::ranges::none_of(jobs, holds_some));
}

void GpuJobs::note_fault(int device, const Jobs& jobs, Time now) {
  if (!Gpu::with_uuid(config_.devices[device].gpu.uuid).is_fault_foreign()) return;
  for (const Job& job : jobs) {
    if (job.runs_on(device) && job.gpu->why_time.empty()) faults_.add(FaultRecord::key_of(job));
  }
  for (const Departure& gone : departures_) {
    if (now - gone.at < kFaultTakes && std::ranges::count(gone.devices, device) > 0) {
      faults_.add(gone.key);
    }
  }
}

std::vector<std::string> gpu_fallbacks(const Config& config, const std::vector<JobStatus>& jobs) {
  std::vector<std::string> lines;
  const auto add = [&](const std::string& line) {
    if (std::ranges::count(lines, line) == 0) lines.push_back(line);
  };
  for (const DeviceConfig& device : config.devices) {
    if (!device.is_resolved_gpu() || config.training.isolation == Isolation::kTime) continue;
    if (const std::string why = why_server_lacks_mps(device); !why.empty()) {
      add("no MPS, so jobs run only while inference is idle: " + why);
    }
  }
  for (const JobStatus& job : jobs) {
    if (!job.gpu) continue;
    for (const std::string& line : job.gpu->fallbacks)
      add(fmt::format("job {}: {}", job.name, line));
  }
  return lines;
}

}  // namespace cotenant
