#pragma once

#include "executor/process/connection.h"

namespace cotenant {

// One request that has been written to a channel's mailbox.
struct WorkerCall {
  size_t bytes = 0;
  uint64_t model = 0;  // The one that it runs or opens, if any.
  bool may_need_room = false;
};

// Posts the request and waits for its reply within the limits, ending the worker if that is what it
// takes. Every fault comes back as a Failure. The caller must have taken the channel.
ipc::Reply call_worker(WorkerConnection& worker, WorkerChannel& channel, const WorkerCall& call,
                       const RunLimits& limits);

// The two halves of call_worker(), which different threads may call.
void post_call(WorkerChannel& channel, const WorkerCall& call);
ipc::Reply await_reply(WorkerConnection& worker, WorkerChannel& channel, const WorkerCall& call,
                       const RunLimits& limits);

// For a reply that is not the one expected. If it is no Failure either, the worker is ended.
ipc::Failure failure_in(WorkerConnection& worker, uint64_t model, ipc::Reply reply);

// Throws as throw_fault() does.
template <typename Expected>
Expected expect_reply(WorkerConnection& worker, uint64_t model, ipc::Reply reply) {
  if (auto* expected = std::get_if<Expected>(&reply)) return std::move(*expected);
  const ipc::Failure failure = failure_in(worker, model, std::move(reply));
  throw_fault(failure.fault, failure.message);
}

}  // namespace cotenant
