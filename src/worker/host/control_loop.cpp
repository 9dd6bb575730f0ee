#include "worker/host/control_loop.h"

#include <cstdlib>

#include "executor/process/ipc/packets.h"
#include "util/clock.h"
#include "worker/host/notices.h"
#include "worker/sessions/delegation.h"

namespace cotenant {
namespace {

// A client of MPS must not exit with work on the GPU, so that is waited for longer.
constexpr Duration kTimeToFinishOnGpu = std::chrono::seconds(4);
constexpr Duration kTimeToFinishOnCores = std::chrono::seconds(1);

// A channel lives as long as its thread.
using ChannelServers = std::map<uint64_t, std::weak_ptr<ChannelServer>>;

void forget_ended(ChannelServers& channels) {
  std::erase_if(channels, [](const auto& entry) { return entry.second.expired(); });
}

void start_channel(WorkerState& state, const ipc::AddChannel& settings,
                   std::vector<Descriptor> descriptors, ChannelServers& channels) {
  const auto refuse = [number = settings.channel](const std::exception& error) {
    notify_front(ipc::ChannelRefused{
        number, fmt::format("its worker cannot start a thread: {}", error.what())});
  };
  try {
    const auto channel = std::make_shared<ChannelServer>(state, std::move(descriptors));
    std::thread([channel, settings, refuse] {
      try {
        channel->serve(settings);
      } catch (const std::exception& error) {
        refuse(error);
      }
    }).detach();
    forget_ended(channels);
    channels[settings.channel] = channel;
  } catch (const std::exception& error) {
    refuse(error);
  }
}

// A run that failed meanwhile would not count as a crash. So it waits, and the front process ends
// this one as it would any worker that is lost.
[[noreturn]] void report_lost_interpreter(const std::string& how) {
  notify_front(ipc::InterpreterLost{how});
  while (true) ::pause();
}

[[noreturn]] void finish_and_exit(WorkerState& state, ChannelServers& channels) {
  const Time deadline =
      clock_now() + (state.gpu_uuid.empty() ? kTimeToFinishOnCores : kTimeToFinishOnGpu);
  for (; !channels.empty() && clock_now() < deadline; forget_ended(channels)) {
    for (const auto& [number, held] : channels) {
      if (const auto channel = held.lock()) channel->close();
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  // Closing removes the temporary files of shared weights.
  state.reclaimer.release_all(state.models.remove_all());
  const bool finalizes = state.engine.runs_code();
  if (finalizes) notify_front(ipc::Finalizing{});
  state.reclaimer.flush().wait_until(
      to_time_point(finalizes ? deadline + ipc::kTimeToFinalize : deadline));
  std::_Exit(EXIT_SUCCESS);  // Engines' threads may still use static objects.
}

}  // namespace

void obey_front(WorkerState& state) {
  listen_to_delegation({ChannelServer::report_delegate,
                        state.engine.runs_code() ? report_lost_interpreter : nullptr});
  ChannelServers channels;
  while (std::optional<ipc::Packet> packet = ipc::receive_packet(ipc::kControlDescriptor, true)) {
    const ipc::Command command = ipc::decode_command(packet->bytes);
    if (const auto* add = std::get_if<ipc::AddChannel>(&command)) {
      start_channel(state, *add, std::move(packet->descriptors), channels);
    } else if (const auto* close = std::get_if<ipc::CloseSession>(&command)) {
      state.reclaimer.release(state.models.remove(close->session));
    } else if (const auto channel = channels[std::get<ipc::CheckForStop>(command).channel].lock()) {
      channel->check_for_stop();
    }
  }
  finish_and_exit(state, channels);
}

}  // namespace cotenant
