#include "executor/process/connection.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <csignal>

#include "executor/process/child.h"
#include "executor/process/gpu_recovery.h"
#include "job/mps/daemon.h"
#include "util/background.h"
#include "util/clock.h"
#include "util/process_tree.h"
#include "util/scheduling.h"
#include "util/signals.h"

namespace cotenant {
namespace {

using namespace std::chrono_literals;

// Without persistence mode a driver takes seconds to start, and so do libraries on a cold disk.
constexpr Duration kTimeToStart = 120s;
constexpr Duration kTimeForSessionsToGo = 2s;
constexpr Duration kTimeToExit = 5s;
constexpr Duration kHousekeepEvery = 1s;
constexpr Duration kLookWhileStartingEvery = 20ms;

ipc::Failure failure_after(const WorkerLoss& loss, Fault fault) {
  return {fault, "its worker " + loss.reason};
}

int poll_timeout_until(Time time) {
  return std::max(0, static_cast<int>(to_ms(time - clock_now())) + 1);
}

}  // namespace

WorkerConnection::WorkerConnection(WorkerProcess::Options options)
    : options_(std::move(options)),
      gpu_info_(options_.device->gpu),
      gpu_(options_.device->gpu.uuid),
      gpu_index_(options_.device->index),
      settings_(worker_settings(*options_.device, options_.size)),
      gpu_generation_(GpuRecovery::wait_for_all(gpu_)),
      wakeup_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  options_.device = nullptr;
  try {
    if (!wakeup_) throw_errno("eventfd");
    std::tie(socket_, workers_socket_) = ipc::make_socket_pair();
    // The worker inherits the priority of the thread that starts it.
    monitor_ = start_at_normal_priority([this] { monitor(); });
  } catch (const std::system_error& error) {
    throw ExecutionError(Fault::kMachine, fmt::format("cannot start a worker: {}", error.what()));
  }
  try {
    wait_until_ready();
  } catch (...) {
    end("it did not start", 0);
    monitor_.join();
    throw;
  }
}

void WorkerConnection::wait_until_ready() {
  for (const Time deadline = clock_now() + kTimeToStart;;) {
    const bool is_abandoned = options_.is_abandoned && options_.is_abandoned();
    const MutexLock lock(mutex_);
    if (is_ready_) return;
    if (start_failure_) throw_fault(start_failure_->fault, start_failure_->message);
    const auto fail = [&](Fault fault, const std::string& what) {
      mutex_.assert_held();
      is_shutting_down_ = true;  // So that the loss of a late starter is not reported.
      throw ExecutionError(fault, fmt::format("the {} engine's worker {}", options_.engine, what));
    };
    if (is_lost_) fail(Fault::kMachine, loss_.reason + " as it started");
    if (is_abandoned) fail(Fault::kCancelled, "is no longer wanted");
    if (clock_now() > deadline) {
      fail(Fault::kMachine, fmt::format("did not start in {:g} s", to_seconds(kTimeToStart)));
    }
    changed_.wait_until(mutex_, to_time_point(clock_now() + kLookWhileStartingEvery));
  }
}

void WorkerConnection::shut_down() {
  {
    const MutexLock lock(mutex_);
    is_shutting_down_ = true;
    const auto deadline = to_time_point(clock_now() + kTimeForSessionsToGo);
    while (sessions_ > 0 && !is_lost_ && changed_.wait_until(mutex_, deadline)) {
    }
    exits_by_itself_ = !is_lost_;
  }
  lose({.reason = "was shut down"}, false);
  monitor_.join();
}

std::shared_ptr<WorkerChannel> WorkerConnection::add_channel(const std::vector<int>& cores,
                                                             bool background,
                                                             std::vector<Descriptor> files,
                                                             int level) {
  auto channel = std::make_shared<WorkerChannel>(++last_number_);
  if (!*files.emplace(files.begin(), ::fcntl(channel->mailbox().file(), F_DUPFD_CLOEXEC, 0))) {
    throw ExecutionError(Fault::kMachine, "the server has too many open files");
  }
  {
    const MutexLock lock(mutex_);
    if (is_lost_) {
      throw ExecutionError(Fault::kInterrupted, failure_after(loss_, Fault::kInterrupted).message);
    }
    channels_[channel->id()] = channel;
  }
  send(ipc::AddChannel{channel->id(), cores, background, level}, std::move(files));
  return channel;
}

void WorkerConnection::send(const ipc::Command& command, std::vector<Descriptor> descriptors) {
  ipc::Packet packet{ipc::encode(command), std::move(descriptors)};
  const MutexLock lock(mutex_);
  if (is_lost_) return;
  unsent_.push_back(std::move(packet));
  flush();
  if (!unsent_.empty()) wake_monitor();
}

void WorkerConnection::flush() {
  while (!unsent_.empty() && ipc::send_packet(socket_.get(), unsent_.front(), MSG_DONTWAIT)) {
    unsent_.pop_front();
  }
}

void WorkerConnection::wake_monitor() const { ::eventfd_write(wakeup_.get(), 1); }

uint64_t WorkerConnection::add_session() {
  const MutexLock lock(mutex_);
  ++sessions_;
  return ++last_number_;
}

void WorkerConnection::close_session(uint64_t session) {
  send(ipc::CloseSession{session});
  const MutexLock lock(mutex_);
  --sessions_;
  changed_.notify_all();
}

void WorkerConnection::end(const std::string& reason, uint64_t culprit) {
  WorkerLoss loss{.reason = "was ended: " + reason, .is_certain = culprit != 0};
  if (culprit != 0) loss.suspects = {culprit};
  lose(std::move(loss), false);
}

std::vector<std::shared_ptr<WorkerChannel>> WorkerConnection::live_channels() {
  std::erase_if(channels_, [](const auto& entry) { return entry.second.expired(); });
  std::vector<std::shared_ptr<WorkerChannel>> live;
  for (const auto& [id, held] : channels_) {
    if (auto channel = held.lock()) live.push_back(std::move(channel));
  }
  return live;
}

void WorkerConnection::lose(WorkerLoss loss, bool blames_running) {
  const MutexLock lock(mutex_);
  if (is_lost_) return;
  loss_ = std::move(loss);
  is_lost_ = true;
  const bool is_excused = options().excuses_kills && loss_.reason.ends_with(death_by(SIGKILL));
  const Fault crash = is_excused ? Fault::kMachine : Fault::kCrashed;
  for (const auto& channel : live_channels()) {
    const uint64_t model = channel->model();
    const bool is_suspect = blames_running && channel->is_running();
    if (is_suspect && model != 0 && std::ranges::count(loss_.suspects, model) == 0) {
      loss_.suspects.push_back(model);
    }
    channel->cut(failure_after(loss_, is_suspect ? crash : Fault::kInterrupted));
  }
  unsent_.clear();
  changed_.notify_all();
  wake_monitor();
}

void WorkerConnection::monitor() {
  name_thread("worker-monitor");
  pin_thread(allowed_cores(::getpid()));
  std::optional<WorkerChild> child;
  try {
    child.emplace(std::vector<std::string>{options_.engine, gpu_.empty() ? "cpu" : gpu_,
                                           options_.background ? "background" : "normal"},
                  settings_, std::move(workers_socket_));
  } catch (const std::runtime_error& error) {
    const MutexLock lock(mutex_);
    start_failure_ = {Fault::kMachine, fmt::format("cannot start a worker: {}", error.what())};
    changed_.notify_all();
    return;
  }
  pid_ = child->pid();
  listen(*child);
  finish(*child);
}

// Until the worker is lost.
void WorkerConnection::listen(WorkerChild& child) {
  for (Time housekeeping = clock_now() + kHousekeepEvery; !is_lost_;) {
    pollfd watched[] = {{socket_.get(), POLLIN, 0}, {wakeup_.get(), POLLIN, 0}};
    {
      const MutexLock lock(mutex_);
      flush();
      if (!unsent_.empty()) watched[0].events |= POLLOUT;
    }
    ::poll(watched, std::size(watched), poll_timeout_until(housekeeping));
    eventfd_t wakeups = 0;
    if (watched[1].revents != 0) ::eventfd_read(wakeup_.get(), &wakeups);
    if ((watched[0].revents & ~POLLOUT) != 0) {
      if (receive()) continue;
      lose({.reason = child.wait(kTimeToExit).value_or("closed its connection")}, true);
    } else if (clock_now() >= housekeeping) {
      // A process that a model has forked may keep the socket open.
      if (const auto& ending = child.wait(0s)) lose({.reason = *ending}, true);
      trim_channels();
      housekeeping = clock_now() + kHousekeepEvery;
    }
  }
}

void WorkerConnection::trim_channels() {
  MutexLock lock(mutex_);
  const auto channels = live_channels();
  lock.unlock();
  for (const auto& channel : channels) channel->trim_if_idle();
}

// Acts on one notice. Returns false if the socket has closed instead.
bool WorkerConnection::receive() {
  const std::optional<ipc::Packet> packet = ipc::receive_packet(socket_.get(), false);
  if (!packet) return false;
  ipc::Notice notice;
  try {
    notice = ipc::decode_notice(packet->bytes);
  } catch (const ipc::MalformedMessage& error) {
    lose({.reason = fmt::format("was ended: it sent a malformed notice: {}", error.what())}, true);
    return true;
  }
  if (const auto* line = std::get_if<ipc::LogLine>(&notice)) {
    log::write(line->level, line->text);
  } else if (const auto* fault = std::get_if<ipc::GpuFault>(&notice)) {
    log::error("GPU {} has a fault: {}", gpu_index_, fault->reason);
    lose({.reason = "met a fault of its GPU: " + fault->reason,
          .gpu_fault = !gpu_.empty(),
          .is_foreign_fault = !gpu_.empty() && fault->is_foreign},
         !fault->is_foreign);
  } else if (const auto* lost = std::get_if<ipc::InterpreterLost>(&notice)) {
    lose({.reason = "lost its Python interpreter, which " + lost->how}, true);
  } else if (std::holds_alternative<ipc::Finalizing>(notice)) {
    is_finalizing_ = true;
  } else {
    const MutexLock lock(mutex_);
    if (const auto* refusal = std::get_if<ipc::ChannelRefused>(&notice)) {
      for (const auto& channel : live_channels()) {
        if (channel->id() == refusal->channel) channel->cut({Fault::kMemory, refusal->reason});
      }
    } else if (const auto* failure = std::get_if<ipc::Failure>(&notice)) {
      start_failure_ = *failure;
    } else {
      is_ready_ = is_ready_ || !start_failure_;
    }
    changed_.notify_all();
  }
  return true;
}

void WorkerConnection::finish(WorkerChild& child) {
  MutexLock lock(mutex_);
  const WorkerLoss loss = loss_;
  const bool exits_by_itself = exits_by_itself_;
  const bool is_reported = is_ready_ && !is_shutting_down_;
  // A fault may have left clients behind that nobody saw, and MPS takes no new one until they go.
  const bool awaits_clients =
      start_failure_ && start_failure_->message.ends_with("CUDA_ERROR_MPS_SERVER_NOT_READY");
  lock.unlock();

  if (exits_by_itself) {
    ::shutdown(socket_.get(), SHUT_WR);
    const auto deadline = [this, usual = clock_now() + kTimeToExit] {
      return is_finalizing_ ? usual + ipc::kTimeToFinalize : usual;
    };
    pollfd readable{socket_.get(), POLLIN, 0};
    while (clock_now() < deadline() && ::poll(&readable, 1, poll_timeout_until(deadline())) > 0 &&
           receive()) {
    }
    if (child.wait(deadline() - clock_now())) return;
  }
  const GpuRecovery recovery(gpu_);
  if (gpu_.empty()) child.kill();
  if (is_reported && options_.on_lost) options_.on_lost(loss);
  if (gpu_.empty()) return;
  // Killing a client of MPS that has work on the GPU may harm all the others.
  if (!child.wait(loss.gpu_fault ? kTimeToExit : 0s)) {
    for (const pid_t each : descendants_of(child.pid())) mps::terminate_client(each);
    mps::terminate_client(child.pid());
    child.kill();
    child.wait(kTimeToExit);
  }
  if (loss.gpu_fault || awaits_clients) recovery.end_clients(gpu_generation_);
}

}  // namespace cotenant
