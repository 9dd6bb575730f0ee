#include "executor/process/worker_session.h"

#include <fcntl.h>
#include <sched.h>

#include <system_error>

#include "executor/process/call.h"
#include "executor/process/child.h"
#include "util/clock.h"

namespace cotenant {
namespace {

// In the order that ipc::OpenRequest states.
std::vector<Descriptor> descriptors_of(const ModelFile& file) {
  std::vector<std::filesystem::path> paths = {file.path};
  if (!file.external_data.empty()) paths.push_back(file.external_data);
  paths.insert(paths.end(), file.operator_libraries.begin(), file.operator_libraries.end());
  if (paths.size() >= ipc::kMostDescriptors) {
    throw InputError("a model may have at most {} operator libraries", ipc::kMostDescriptors - 3);
  }
  std::vector<Descriptor> descriptors;
  for (const std::filesystem::path& path : paths) {
    if (descriptors.emplace_back(::open(path.c_str(), O_RDONLY | O_CLOEXEC))) continue;
    throw ExecutionError(Fault::kMachine,
                         fmt::format("cannot open the copy of {}: {}", file.source.string(),
                                     std::generic_category().message(errno)));
  }
  return descriptors;
}

// Nothing unless the reply has just those outputs.
std::optional<RunResult> result_in(ipc::Reply& reply, const std::vector<std::string>& outputs) {
  auto* answer = std::get_if<ipc::RunReply>(&reply);
  if (answer == nullptr || !std::ranges::equal(answer->outputs, outputs, {}, &Tensor::name)) {
    return std::nullopt;
  }
  return RunResult{.outputs = std::move(answer->outputs),
                   .was_replayed = answer->was_replayed,
                   .cpu_time = answer->cpu_time,
                   .launch_time = answer->launch_time};
}

class WorkerRun : public StartedRun {
 public:
  // `core` is that of the worker's thread, or negative if it may be any.
  WorkerRun(WorkerConnection& worker, ChannelPool::Lease channel, const WorkerCall& call,
            const std::vector<std::string>& outputs, int core)
      : worker_(worker), channel_(std::move(channel)), call_(call), outputs_(outputs), core_(core) {
    post_call(*channel_, call_);
  }

  // Any other reply stays in the mailbox, for finish() to read again and act on.
  bool succeeds_within(Duration patience, uint64_t max_reply_bytes) override {
    if (!is_answered_by(clock_now() + patience)) return false;
    try {
      ipc::Mailbox::Copy copy = channel_->mailbox().take_reply(max_reply_bytes);
      ipc::Reply reply = ipc::decode_reply(copy.bytes, std::move(copy.owner));
      result_ = result_in(reply, outputs_);
    } catch (const std::exception&) {
      return false;
    }
    return result_.has_value();
  }

  RunResult finish(const RunLimits& limits) override {
    if (!result_) {
      ipc::Reply reply = await_reply(worker_, *channel_, call_, limits);
      result_ = result_in(reply, outputs_);
      if (!result_) {
        const ipc::Failure failure = failure_in(worker_, call_.model, std::move(reply));
        throw_fault(failure.fault, failure.message);
      }
    }
    return *std::move(result_);
  }

 private:
  // A core that has gone idle takes as long to wake as a brief run lasts. So this spins, unless the
  // worker may need the core.
  bool is_answered_by(Time end) const {
    const ipc::Mailbox& mailbox = channel_->mailbox();
    for (auto turn = mailbox.turn(); turn != ipc::Mailbox::Turn::kReply; turn = mailbox.turn()) {
      const Duration left = end - clock_now();
      if (left <= Duration::zero()) return false;
      if (core_ < 0 || core_ == ::sched_getcpu()) mailbox.wait_while(turn, left);
    }
    return true;
  }

  WorkerConnection& worker_;
  ChannelPool::Lease channel_;
  WorkerCall call_;
  const std::vector<std::string>& outputs_;
  int core_;
  std::optional<RunResult> result_;
};

}  // namespace

WorkerSession::WorkerSession(std::shared_ptr<WorkerConnection> worker,
                             std::shared_ptr<ChannelPool> channels, const ModelFile& file,
                             const StreamSlot& slot, const SessionOptions& options)
    : worker_(std::move(worker)),
      channels_(std::move(channels)),
      number_(worker_->add_session()),
      model_(file.id),
      cores_(slot.cores),
      is_on_gpu_(slot.on_gpu()),
      background_(options.background),
      is_timed_(options.is_timed) {
  try {
    open(file, slot, options);
  } catch (...) {
    worker_->close_session(number_);  // It may have opened after its time was up.
    throw;
  }
}

WorkerSession::~WorkerSession() { worker_->close_session(number_); }

void WorkerSession::open(const ModelFile& file, const StreamSlot& slot,
                         const SessionOptions& options) {
  const auto channel = worker_->add_channel(cores_, background_, descriptors_of(file));
  ipc::OpenRequest request{
      number_, file, slot, options.padded_rows, options.shares_weights, options.planned_streams};
  // No green context can confine another process, as that of a model that is code.
  if (const GpuInfo& gpu = worker_->gpu();
      slot.on_gpu() && !slot.own_worker && slot.units < gpu.units) {
    request.file.context["gpu_percent"] = std::to_string(percent_of(gpu, slot.units));
  }
  const size_t bytes = ipc::encode(request, channel->mailbox().request_space());
  info_ = expect_reply<SessionInfo>(
      *worker_, model_, call_worker(*worker_, *channel, {bytes, model_, true}, options.limits));
}

// A thread cannot leave a low priority, so one that warms in the background never serves.
void WorkerSession::warm(std::span<const std::vector<Tensor>> batches,
                         const std::vector<std::string>& outputs, bool pads,
                         const RunLimits& limits) {
  if (batches.empty()) return;
  const auto own = background_ ? worker_->add_channel(cores_, true) : nullptr;
  const ChannelPool::Lease shared = own ? nullptr : channels_->take();
  for (const std::vector<Tensor>& batch : batches) {
    const ipc::RunHeader header{number_, pads ? ipc::RunKind::kWarmPadded : ipc::RunKind::kWarm,
                                &batch == &batches.back()};
    const RunResult result = run_on(own ? *own : *shared, header, batch, outputs, limits);
    if (result.fault) throw_fault(*result.fault, result.message);
  }
}

// The call names no model, since one whose capture ends a worker is not captured again, and so need
// not be isolated.
GraphUse WorkerSession::capture(std::span<const Tensor> batch, std::span<const Tensor> check,
                                const std::vector<std::string>& outputs, const RunLimits& limits) {
  const auto channel = worker_->add_channel(cores_, background_);
  const ipc::CaptureRequest request{
      number_, outputs, {batch.begin(), batch.end()}, {check.begin(), check.end()}};
  const size_t bytes = ipc::encode(request, channel->mailbox().request_space());
  return expect_reply<GraphUse>(*worker_, model_,
                                call_worker(*worker_, *channel, {bytes, 0, true}, limits));
}

ipc::RunHeader WorkerSession::header_for(const RunLimits& limits) const {
  return {.session = number_,
          .kind = is_timed_ ? ipc::RunKind::kTimedRun : ipc::RunKind::kRun,
          .level = limits.is_bulk ? -1 : limits.level};
}

void WorkerSession::run(std::span<const Tensor> inputs, const std::vector<std::string>& outputs,
                        const RunLimits& limits, Done done) const {
  RunResult result;
  try {
    result = run_on(*channels_->take(limits.level), header_for(limits), inputs, outputs, limits);
  } catch (const ExecutionError& error) {
    result = {error.fault(), error.what()};
  } catch (const std::bad_alloc&) {
    result = {Fault::kMemory, "the server has no memory to run it"};
  }
  done(std::move(result));
}

std::vector<ModelResponse> WorkerSession::run_each(std::span<const ModelRequest> requests,
                                                   const RunLimits& limits) const {
  const ChannelPool::Lease channel = channels_->take(limits.level);
  const size_t bytes =
      ipc::encode_each(header_for(limits), requests, channel->mailbox().request_space());
  ipc::Reply reply = call_worker(*worker_, *channel, {bytes, model_}, limits);
  if (auto* each = std::get_if<ipc::EachReply>(&reply);
      each != nullptr && each->responses.size() == requests.size()) {
    return std::move(each->responses);
  }
  const ipc::Failure failure = failure_in(*worker_, model_, std::move(reply));
  throw_fault(failure.fault, failure.message);
}

std::unique_ptr<StartedRun> WorkerSession::start(std::span<const Tensor> inputs,
                                                 const std::vector<std::string>& outputs,
                                                 int level) const {
  ChannelPool::Lease channel = channels_->take(level);
  const size_t bytes = ipc::encode_run({number_, ipc::RunKind::kRun}, outputs, inputs,
                                       channel->mailbox().request_space());
  return std::make_unique<WorkerRun>(*worker_, std::move(channel), WorkerCall{bytes, model_},
                                     outputs, cores_.empty() ? -1 : cores_.front());
}

ProofResult WorkerSession::prove_rows(const ProofQuery& query, const RunLimits& limits) const {
  const ChannelPool::Lease channel = channels_->take();
  const size_t bytes =
      ipc::encode(ipc::ProofRequest{number_, query}, channel->mailbox().request_space());
  return expect_reply<ProofResult>(*worker_, model_,
                                   call_worker(*worker_, *channel, {bytes, model_}, limits));
}

RunResult WorkerSession::run_on(WorkerChannel& channel, const ipc::RunHeader& header,
                                std::span<const Tensor> inputs,
                                const std::vector<std::string>& outputs,
                                const RunLimits& limits) const {
  const bool warms = header.kind >= ipc::RunKind::kWarm;
  const size_t bytes = ipc::encode_run(header, outputs, inputs, channel.mailbox().request_space());
  ipc::Reply reply = call_worker(*worker_, channel, {bytes, model_, is_on_gpu_}, limits);
  if (warms && std::holds_alternative<ipc::RunReply>(reply)) return {};
  if (std::optional<RunResult> result = result_in(reply, outputs)) return *std::move(result);
  ipc::Failure failure = failure_in(*worker_, model_, std::move(reply));
  return {failure.fault, std::move(failure.message)};
}

}  // namespace cotenant
