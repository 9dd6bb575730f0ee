#include "worker/host/channel_server.h"

#include <set>

#include "device/cuda/gpu.h"
#include "device/cuda/nvml.h"
#include "util/background.h"
#include "util/process_tree.h"
#include "util/scheduling.h"
#include "worker/host/mailbox_caller.h"
#include "worker/host/notices.h"

namespace cotenant {
namespace {

using Turn = ipc::Mailbox::Turn;

thread_local ipc::Mailbox* served_mailbox = nullptr;

// While one lives, its mailbox is among those whose request opens a model.
class OpeningChannel {
 public:
  explicit OpeningChannel(ipc::Mailbox& mailbox) : mailbox_(mailbox) {
    const MutexLock lock(mutex);
    mailboxes.insert(&mailbox_);
  }
  ~OpeningChannel() {
    const MutexLock lock(mutex);
    mailboxes.erase(&mailbox_);
  }
  OpeningChannel(const OpeningChannel&) = delete;
  OpeningChannel& operator=(const OpeningChannel&) = delete;

  static inline Mutex mutex;
  static inline std::set<ipc::Mailbox*> mailboxes GUARDED_BY(mutex);

 private:
  ipc::Mailbox& mailbox_;
};

Descriptor take_first(std::vector<Descriptor>& descriptors) {
  if (descriptors.empty()) throw std::runtime_error("it has too many open files");
  Descriptor first = std::move(descriptors.front());
  descriptors.erase(descriptors.begin());
  return first;
}

uint64_t used_memory(const WorkerState& state) {
  if (state.gpu_uuid.empty()) return resident_memory_of_tree(::getpid());
  if (state.gpu != nullptr) return state.gpu->info().memory_bytes - state.gpu->free_memory();
  const nvml::Memory memory = nvml::memory(state.gpu_uuid).value_or(nvml::Memory{});
  return memory.total - memory.free;
}

}  // namespace

ChannelServer::ChannelServer(WorkerState& state, std::vector<Descriptor> descriptors)
    : state_(state), mailbox_(take_first(descriptors)), files_(std::move(descriptors)) {}

void ChannelServer::serve(const ipc::AddChannel& settings) {
  const auto answer_all = [&] {
    name_thread(settings.background ? "loader" : "stream");
    if (!settings.cores.empty()) pin_thread(settings.cores);
    if (settings.level > 0) {
      prepare_normal_priority();
      make_thread_preemptible(settings.level);
    }
    served_mailbox = &mailbox_;
    mailbox_.attach_thread();
    for (Turn turn = mailbox_.turn(); turn != Turn::kClosed && !is_closed_;
         turn = mailbox_.turn()) {
      if (turn == Turn::kRequest) {
        mailbox_.post_reply(answer());
      } else {
        mailbox_.wait_while(turn);
      }
    }
  };
  if (settings.background) {
    in_background(answer_all);
  } else {
    answer_all();
  }
}

void ChannelServer::ask_for_room(uint64_t bytes) {
  if (served_mailbox != nullptr) served_mailbox->wait_for_room(bytes);
}

void ChannelServer::report_compiling() {
  const MutexLock lock(OpeningChannel::mutex);
  for (ipc::Mailbox* mailbox : OpeningChannel::mailboxes) mailbox->report_compiling();
}

void ChannelServer::report_delegate(pid_t process) {
  if (served_mailbox != nullptr) served_mailbox->report_delegate(process);
}

void ChannelServer::check_for_stop() {
  const MutexLock lock(mutex_);
  if (mailbox_.is_asked_to_stop()) stop_.request_stop();
}

void ChannelServer::close() {
  is_closed_ = true;
  mailbox_.ask_to_stop();
  check_for_stop();
  mailbox_.pass(Turn::kClosed);
}

std::stop_token ChannelServer::begin_request() {
  const MutexLock lock(mutex_);
  if (stop_.stop_requested()) stop_ = {};
  if (mailbox_.is_asked_to_stop()) stop_.request_stop();
  return stop_.get_token();
}

// Returns the length of the reply, which it has written.
size_t ChannelServer::answer() {
  state_.reclaimer.note_request();
  try {
    return ipc::encode(handle(ipc::decode_request(mailbox_.take_request())),
                       mailbox_.reply_space());
  } catch (const std::exception&) {
    if (state_.gpu != nullptr && state_.gpu->fault()) report_fault_and_exit(*state_.gpu);
    return ipc::encode(current_failure(), mailbox_.reply_space());
  }
}

ipc::Reply ChannelServer::handle(const ipc::Request& request) {
  if (const auto* run = std::get_if<ipc::RunRequest>(&request)) {
    return state_.models.run(*run, begin_request());
  }
  if (const auto* each = std::get_if<ipc::EachRequest>(&request)) {
    MailboxCaller caller(mailbox_, is_closed_);
    return state_.models.run_each(*each, begin_request(), caller.get());
  }
  if (const auto* open = std::get_if<ipc::OpenRequest>(&request)) {
    const OpeningChannel opening(mailbox_);
    return state_.models.open(*open, std::move(files_));
  }
  if (const auto* capture = std::get_if<ipc::CaptureRequest>(&request)) {
    return state_.models.capture(*capture);
  }
  if (const auto* proof = std::get_if<ipc::ProofRequest>(&request)) {
    return state_.models.prove_rows(*proof);
  }
  if (const auto* memory = std::get_if<ipc::MemoryRequest>(&request)) {
    if (memory->trims) state_.reclaimer.flush().wait();
    return ipc::MemoryReply{used_memory(state_)};
  }
  return ipc::GpuCheckReply{state_.engine.why_no_gpu()};
}

}  // namespace cotenant
