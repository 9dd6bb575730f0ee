#pragma once

#include <atomic>
#include <span>
#include <string>
#include <vector>

#include "executor/process/ipc/mailbox.h"
#include "executor/process/ipc/messages.h"
#include "worker/engines/plugin.h"

namespace cotenant {

// Takes one run's calls to other models to the front process, through the mailbox of that run.
class MailboxCaller {
 public:
  // Calls fail once `is_closed` is set.
  MailboxCaller(ipc::Mailbox& mailbox, const std::atomic<bool>& is_closed)
      : mailbox_(mailbox), is_closed_(is_closed) {}
  MailboxCaller(const MailboxCaller&) = delete;
  MailboxCaller& operator=(const MailboxCaller&) = delete;

  const cotenant_caller* get() const { return &caller_; }

 private:
  static const cotenant_response* call(void* context, const cotenant_call* calls, size_t count);
  ipc::CallAnswers exchange(std::span<const cotenant_call> calls);

  ipc::Mailbox& mailbox_;
  const std::atomic<bool>& is_closed_;
  const cotenant_caller caller_{this, call};

  // The latest responses. Their tensors' data is in the mailbox.
  ipc::CallAnswers answers_;
  std::vector<std::vector<cotenant_tensor>> outputs_;
  std::vector<cotenant_response> responses_;
};

}  // namespace cotenant
