#include "executor/process/worker_process.h"

#include "executor/process/call.h"
#include "executor/process/worker_session.h"
#include "util/process_tree.h"

namespace cotenant {
namespace {

// Either may wait for a GPU's driver.
constexpr Duration kTimeToAnswer = std::chrono::seconds(120);

template <typename Expected>
Expected ask_worker(WorkerConnection& worker, const ipc::Request& request) {
  const auto channel = worker.add_channel({}, false);
  const size_t bytes = ipc::encode(request, channel->mailbox().request_space());
  return expect_reply<Expected>(
      worker, 0, call_worker(worker, *channel, {bytes}, {.max_time = kTimeToAnswer}));
}

}  // namespace

WorkerProcess::WorkerProcess(Options options)
    : connection_(std::make_shared<WorkerConnection>(std::move(options))) {}

WorkerProcess::~WorkerProcess() { connection_->shut_down(); }

std::shared_ptr<ChannelPool> WorkerProcess::pool_for(const StreamSlot& slot) {
  const MutexLock lock(mutex_);
  std::erase_if(pools_, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<ChannelPool> pool = pools_[slot].lock();
  if (!pool) pools_[slot] = pool = std::make_shared<ChannelPool>(connection_, slot);
  return pool;
}

std::shared_ptr<Session> WorkerProcess::open(const ModelFile& file, const StreamSlot& slot,
                                             const SessionOptions& options) {
  const std::shared_ptr<ChannelPool> pool = pool_for(slot);
  auto session = std::make_shared<WorkerSession>(connection_, pool, file, slot, options);
  pool->prepare();
  return session;
}

pid_t WorkerProcess::pid() const { return connection_->pid(); }

bool WorkerProcess::is_lost() const { return connection_->is_lost(); }

void WorkerProcess::end(const std::string& reason) { connection_->end(reason, 0); }

uint64_t WorkerProcess::resident_memory() const {
  return is_lost() ? 0 : resident_memory_of_tree(pid());
}

Duration WorkerProcess::cpu_time() const {
  return is_lost() ? Duration::zero() : cpu_time_of_tree(pid());
}

uint64_t WorkerProcess::measure_memory(bool trims) {
  return ask_worker<ipc::MemoryReply>(*connection_, ipc::MemoryRequest{trims}).bytes;
}

std::string WorkerProcess::why_no_gpu() {
  return ask_worker<ipc::GpuCheckReply>(*connection_, ipc::GpuCheckRequest{}).problem;
}

}  // namespace cotenant
