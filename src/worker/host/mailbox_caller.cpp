#include "worker/host/mailbox_caller.h"

#include "worker/sessions/instance.h"

namespace cotenant {
namespace {

constexpr Duration kLookForCloseEvery = std::chrono::milliseconds(250);

ModelCall call_of(const cotenant_call& call) {
  const cotenant_request& request = call.request;
  return {call.model,
          call.version,
          call.timeout_us,
          call.asks_readiness != 0,
          {tensors_of(request.inputs, nullptr),
           {request.output_names, request.output_names + request.output_count},
           request.id,
           std::string(members_of(request.parameters))}};
}

}  // namespace

ipc::CallAnswers MailboxCaller::exchange(std::span<const cotenant_call> calls) {
  using Turn = ipc::Mailbox::Turn;
  if (calls.size() > ipc::kMostCalls) {
    return fmt::format("a model may make at most {} calls at once", ipc::kMostCalls);
  }
  std::vector<ModelCall> own;
  own.reserve(calls.size());
  for (const cotenant_call& call : calls) own.push_back(call_of(call));
  mailbox_.post_calls(ipc::encode(own, mailbox_.reply_space()));
  while (mailbox_.turn() == Turn::kCalling && !is_closed_) {
    mailbox_.wait_while(Turn::kCalling, kLookForCloseEvery);
  }
  if (mailbox_.turn() != Turn::kRunning) return "the server is stopping";
  return ipc::decode_answers(mailbox_.take_answers());
}

const cotenant_response* MailboxCaller::call(void* context, const cotenant_call* calls,
                                             size_t count) {
  MailboxCaller& self = *static_cast<MailboxCaller*>(context);
  try {
    self.answers_ = self.exchange({calls, count});
  } catch (const std::exception& error) {
    self.answers_ = error.what();
  }
  if (const auto* refusal = std::get_if<std::string>(&self.answers_)) {
    self.responses_.assign(count, {response_code::kUnavailable, refusal->c_str(), {}, "{}"});
    return self.responses_.data();
  }
  self.outputs_.clear();
  self.responses_.clear();
  for (ModelResponse& response : std::get<std::vector<ModelResponse>>(self.answers_)) {
    const auto& outputs = self.outputs_.emplace_back(views_of(response.outputs));
    response.parameters = as_object(response.parameters);
    self.responses_.push_back({response.code,
                               response.error.c_str(),
                               {outputs.data(), outputs.size()},
                               response.parameters.c_str()});
  }
  return self.responses_.data();
}

}  // namespace cotenant
