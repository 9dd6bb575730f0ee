#include "server/jobs/registry.h"

#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "server/jobs/memory.h"
#include "util/clock.h"
#include "util/log.h"
#include "util/scheduling.h"
#include "util/text.h"

namespace cotenant {
namespace {

using job::Message;

constexpr int kTickMs = 100;
constexpr Duration kMemoryCheck = std::chrono::milliseconds(200);
constexpr Duration kTimeToSpeak = std::chrono::seconds(5);
constexpr Duration kTimeToMakeRoom = std::chrono::seconds(60);
constexpr int kMessagesAtOnce = 16;
constexpr size_t kLongestName = 128;
constexpr size_t kLongestCommand = 1024;
constexpr double kSleepAverageS = 1;

// Arguments can be any bytes, but JSON and metrics must be UTF-8.
std::string as_utf8(const std::string& bytes) {
  using nlohmann::json;
  return json::parse(json(bytes).dump(-1, ' ', false, json::error_handler_t::replace));
}

Message refusal(const std::string& reason, bool bad_input) {
  return {"error", {{"reason", reason}, {"bad_input", bad_input ? "1" : "0"}}};
}

// A long list can fill the socket. A caller that reads makes room at once; others lose the rest.
bool send_patiently(const job::Channel& channel, const Message& message) {
  pollfd writable{channel.fd(), POLLOUT, 0};
  return channel.send(message) || (::poll(&writable, 1, kTickMs) > 0 && channel.send(message));
}

void take_usage(Job& job, const Message& usage, Time now) {
  const double awake_s = usage.bounded("awake_s", 1e12);
  if (job.reported && now > *job.reported) {
    const double seconds = to_seconds(now - *job.reported);
    const double slept = std::clamp(1 - (awake_s - job.awake_s) / seconds, 0.0, 1.0);
    job.sleep += (slept - job.sleep) * (1 - std::exp(-seconds / kSleepAverageS));
  }
  job.reported = now;
  job.awake_s = awake_s;
  job.cpu_s = usage.bounded("cpu_s", 1e12);
  job.memory = static_cast<uint64_t>(usage.bounded("memory", 0x1p50));
  job.claim.runnable = usage.bounded("runnable", 1e6);
}

}  // namespace

JobRegistry::JobRegistry(const std::filesystem::path& socket, const Config& config,
                         GovernorAccess& governors, Gates& gates)
    : config_(config.training),
      socket_(socket, config.training),
      wake_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)),
      steering_(config, governors, gates) {
  if (std::ranges::any_of(config.devices, &DeviceConfig::is_resolved_gpu)) {
    gpus_.emplace(config, socket, governors, [this] { ::eventfd_write(wake_.get(), 1); });
  }
  thread_ = std::thread([this] { run(); });
}

JobRegistry::~JobRegistry() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  ::eventfd_write(wake_.get(), 1);
  thread_.join();
  for (Job& job : jobs_) steering_.release(job);
}

void JobRegistry::run() {
  name_thread("jobs");
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    const Time now = clock_now();
    for (Job& job : jobs_) hear_job(job, now);
    jobs_.remove_if([&](Job& job) {
      if (job.peer.channel.is_open()) return false;
      log::info("job {} has left", job.name);
      steering_.release(job);
      if (gpus_) gpus_->on_leaving(job, now);
      next_memory_check_ = now;
      return true;
    });
    hear_callers(now);
    if (gpus_) {
      const Time seen = gpus_->reading().taken;
      gpus_->tend(jobs_, steering_);
      if (gpus_->reading().taken != seen) next_memory_check_ = now;
      looked_at_gpus_.notify_all();
    }
    if (!jobs_.empty() && now >= next_memory_check_) manage_memory(now);
    steering_.steer(jobs_, now);
    wait_for_news(lock);
  }
}

void JobRegistry::wait_for_news(std::unique_lock<std::mutex>& lock) {
  std::vector<pollfd> watched = {{wake_.get(), POLLIN, 0}, {socket_.fd(), POLLIN, 0}};
  for (const Caller& caller : callers_) watched.push_back({caller.peer.channel.fd(), POLLIN, 0});
  for (const Job& job : jobs_) watched.push_back({job.peer.channel.fd(), POLLIN, 0});
  lock.unlock();
  // No peer, and no lack of descriptors, can make this thread spin.
  std::this_thread::sleep_for(std::chrono::milliseconds(1));
  ::poll(watched.data(), watched.size(), watched.size() > 2 ? kTickMs : -1);
  eventfd_t wakes = 0;
  ::eventfd_read(wake_.get(), &wakes);
  lock.lock();
}

void JobRegistry::hear_callers(Time now) {
  while (std::optional<JobSocket::Peer> peer = socket_.accept()) {
    callers_.push_back({*std::move(peer), now});
  }
  callers_.remove_if([&](Caller& caller) {
    const std::optional<Message> message = caller.peer.channel.receive();
    if (!message) return !caller.peer.channel.is_open() || now - caller.connected > kTimeToSpeak;
    if (message->verb == "register") {
      enrol(std::move(caller.peer), *message, now);
    } else {
      obey(caller.peer, *message, now);
    }
    return true;
  });
}

void JobRegistry::hear_job(Job& job, Time now) {
  for (int count = 0; count < kMessagesAtOnce; ++count) {
    Descriptor attached;
    std::optional<Message> message = job.peer.channel.receive(&attached);
    if (!message) return;
    if (!job.admitted()) continue;
    if (message->verb == "usage") take_usage(job, *message, now);
    if (message->has("why_signals")) {
      message->fields["why_signals"] = as_utf8(message->text("why_signals").substr(0, 512));
    }
    if (gpus_) gpus_->hear(job, *message, attached);
  }
}

std::string JobRegistry::free_name(const std::string& wanted) const {
  std::string name = wanted;
  for (int suffix = 2; std::ranges::count(jobs_, name, &Job::name) > 0; ++suffix) {
    name = fmt::format("{}-{}", wanted, suffix);
  }
  return name;
}

void JobRegistry::enrol(JobSocket::Peer peer, const Message& message, Time now) {
  const std::string program = as_utf8(message.text("program").substr(0, kLongestName));
  std::string wanted = message.text("name");
  if (wanted.empty()) wanted = program;
  if (wanted.empty()) wanted = "job";
  Job& job = jobs_.emplace_back(
      Job{.peer = std::move(peer),
          .name = free_name(as_utf8(wanted.substr(0, kLongestName))),
          .program = program,
          .command = as_utf8(message.text("command").substr(0, kLongestCommand)),
          .memory_limit = static_cast<uint64_t>(message.bounded("memory", 0x1p60)),
          .stop_signal = static_cast<int>(message.bounded("signal", NSIG - 1, config_.stop_signal)),
          .grace = from_seconds(message.bounded("grace_s", 1e9, to_seconds(config_.grace))),
          .enrolled = now,
          .last_fed = now});
  job.keeper = job.peer.pid;
  if (const auto never = gpus_ ? gpus_->enrol(job, message) : std::nullopt) {
    job.peer.channel.send(refusal(*never, true));
    return jobs_.pop_back();
  }
  // One that outlived the last server already has its memory.
  if (message.flag("running")) admit(job, now);
  next_memory_check_ = now;
}

void JobRegistry::admit(Job& job, Time now) {
  try {
    job.page = std::make_unique<job::PageWriter>();
  } catch (const std::exception& error) {
    job.peer.channel.send(refusal(error.what(), false));
    return job.peer.channel.close();
  }
  steering_.steer(jobs_, now);
  Message admission{"admit",
                    {{"name", job.name},
                     {"os_priority", config_.os_priority ? "1" : "0"},
                     {"signal", std::to_string(job.stop_signal)},
                     {"grace_s", std::to_string(to_seconds(job.grace))}}};
  if (gpus_) {
    gpus_->grant(job, steering_.percent_for(job), admission);
    steering_.steer(jobs_, now);
  }
  job.peer.channel.send(admission, job.page->fd());
  log::info("job {} admitted: {}", job.name, job.program);
}

// Jobs that need memory start in order, or small ones could keep a large one out for ever.
std::optional<std::string> JobRegistry::obstacle_to(Job& job, const MemoryPolicy& memory,
                                                    const Job* ahead) {
  if (job.held) return "paused by `cotenant jobs pause`";
  if (auto obstacle = memory.obstacle(job.memory_limit, jobs_)) return obstacle;
  if (gpus_ && job.takes_grants) {
    if (auto obstacle = gpus_->place(job, jobs_)) return obstacle;
  }
  if (ahead != nullptr && (job.memory_limit > 0 || (job.gpu && job.gpu->memory_limit > 0))) {
    return fmt::format("job {} is ahead of it for memory", ahead->name);
  }
  return std::nullopt;
}

void JobRegistry::manage_memory(Time now) {
  next_memory_check_ = now + kMemoryCheck;
  const HostMemory host = host_memory();
  memory_trend_.observe(host.available, now);
  const MemoryPolicy memory(config_, host);
  std::vector<Victim> victims = gpus_ ? gpus_->victims(jobs_, now) : std::vector<Victim>();
  if (const auto victim = memory.victim(jobs_, memory_trend_.fall_rate())) {
    victims.push_back(*victim);
  }
  for (const Victim& victim : victims) {
    evict(*victim.job, victim.reason, victim.job->stop_signal, victim.grace);
  }
  const Job* ahead = nullptr;
  for (Job& job : jobs_) {
    if (job.admitted() || job.evicted) continue;
    if (gpus_ && !gpus_->can_place(job)) break;
    const std::optional<std::string> obstacle = obstacle_to(job, memory, ahead);
    if (!obstacle) {
      admit(job, now);
      continue;
    }
    if (ahead == nullptr && !job.held && memory.could_ever_fit(job.memory_limit, jobs_) &&
        (!gpus_ || gpus_->could_ever_fit(job, jobs_))) {
      ahead = &job;
    }
    if (*obstacle != job.waiting_for) job.peer.channel.send({"wait", {{"reason", *obstacle}}});
    job.waiting_for = *obstacle;
  }
}

void JobRegistry::evict(Job& job, const std::string& reason, int signal, Duration grace) {
  if (!job.evicted) {
    ++evictions_;
    log::warn("evicting job {}: {}", job.name, reason);
    job.evicted = true;
  }
  job.held = false;
  job.peer.channel.send({"evict",
                         {{"reason", reason},
                          {"signal", std::to_string(signal)},
                          {"grace_s", std::to_string(to_seconds(grace))}}});
}

void JobRegistry::obey(const JobSocket::Peer& peer, const Message& command, Time now) {
  const auto reply = [&](const Message& message) { return send_patiently(peer.channel, message); };
  const std::string& verb = command.verb;
  const std::string name = command.text("name");
  const auto may = [&](const Job& job) {
    return verb == "list" || peer.manages_all || job.peer.user == peer.user;
  };
  std::vector<Job*> chosen;
  std::vector<std::string> names;
  for (Job& job : jobs_) {
    names.push_back(job.name);
    if ((command.flag("all") || job.name == name) && may(job)) chosen.push_back(&job);
  }
  if (verb != "list" && verb != "pause" && verb != "resume" && verb != "evict") {
    reply(refusal("this server does not know that command", true));
    return;
  }
  if (chosen.empty() && !command.flag("all")) {
    const bool exists = std::ranges::count(names, name) > 0;
    reply(exists
              ? refusal(fmt::format("job '{}' is another user's", name), false)
              : refusal(fmt::format("no job is named '{:.200}'{}", name, suggestion(name, names)),
                        true));
    return;
  }
  for (Job* job : chosen) {
    if (verb == "pause" || verb == "resume") job->held = verb == "pause" && !job->evicted;
    if (verb != "evict") continue;
    evict(*job, "by `cotenant jobs evict`",
          static_cast<int>(command.bounded("signal", NSIG - 1, job->stop_signal)),
          from_seconds(command.bounded("grace_s", 1e9, to_seconds(job->grace))));
  }
  steering_.steer(jobs_, now);
  for (const Job* job : chosen) {
    JobStatus status = steering_.status_of(*job, now);
    if (peer.user == 0 || peer.user == job->peer.user) status.command = job->command;
    if (!reply({"job", {{"json", job_json(status).dump()}}})) return;
  }
  reply({"done"});
}

std::vector<JobStatus> JobRegistry::jobs() const {
  const std::lock_guard lock(mutex_);
  std::vector<JobStatus> all;
  for (const Job& job : jobs_) all.push_back(steering_.status_of(job, clock_now()));
  return all;
}

uint64_t JobRegistry::memory_for_jobs() const {
  const HostMemory host = host_memory();
  const std::lock_guard lock(mutex_);
  if (!gpus_) return MemoryPolicy(config_, host).capacity(jobs_);
  uint64_t total = 0;
  for (int device = 0; device < std::ssize(gpus_->reading().devices); ++device) {
    if (gpus_->reading().devices[device].total > 0)
      total += gpus_->memory(device, jobs_).capacity();
  }
  return total;
}

bool JobRegistry::make_room(int device, uint64_t bytes) {
  std::unique_lock lock(mutex_);
  if (!gpus_) return true;
  const Time asked = clock_now();
  const Time deadline = asked + kTimeToMakeRoom;
  const auto wait_until = [&](const auto& settled) {
    return looked_at_gpus_.wait_until(lock, to_time_point(deadline), [&] {
      return stopping_ || (gpus_->reading().taken >= asked && settled());
    });
  };
  const auto free = [&] { return gpus_->reading().devices[device].free.value_or(bytes); };
  gpus_->expect(device, 0, deadline);
  wait_until([] { return true; });
  // Where jobs' memory is known, none is evicted in vain.
  const uint64_t held = gpus_->memory(device, jobs_).held_by_jobs();
  if (held > 0 && free() + held < bytes) return false;

  gpus_->expect(device, static_cast<int64_t>(bytes), deadline);
  wait_until([&] { return gpus_->has_freed_enough(device, jobs_); });
  gpus_->expect(device, -static_cast<int64_t>(bytes), deadline);
  return free() >= bytes;
}

void JobRegistry::note_fault(int device) {
  const std::lock_guard lock(mutex_);
  if (gpus_) gpus_->note_fault(device, jobs_, clock_now());
}

uint64_t JobRegistry::evictions() const {
  const std::lock_guard lock(mutex_);
  return evictions_;
}

}  // namespace cotenant
