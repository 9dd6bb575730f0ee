#include <algorithm>

#include "api/kserve/protocol.h"
#include "config/declaration.h"
#include "executor/exchange.h"
#include "tensor/classes.h"
#include "util/log.h"

namespace cotenant::api {
namespace {

constexpr size_t kCostOfRankingAnElement = 8;
constexpr size_t kLargestDirectRequest = 32 << 10;
constexpr const char* kClientLeft = "the client closed its connection";

Code code_for(RequestStatus status) {
  switch (status) {
    case RequestStatus::kInvalid:
      return Code::kInvalid;
    case RequestStatus::kFailed:
      return Code::kFailed;
    case RequestStatus::kQueueFull:
    case RequestStatus::kLate:
      return Code::kShed;
    case RequestStatus::kExpired:
      return Code::kExpired;
    default:
      return Code::kUnavailable;
  }
}

// Triton's HTTP status for each of gRPC's codes that a model can give.
Code code_for_models(int grpc_code) {
  constexpr std::pair<int, Code> kCodes[] = {{response_code::kNotFound, Code::kNotFound},
                                             {response_code::kUnimplemented, Code::kUnsupported},
                                             {response_code::kInternal, Code::kFailed},
                                             {response_code::kUnavailable, Code::kUnavailable}};
  const auto* found = std::ranges::find(kCodes, grpc_code, &std::pair<int, Code>::first);
  return found != std::end(kCodes) ? found->second : Code::kInvalid;
}

// A model that is code may leave out an output that was asked for.
void forget_absent_outputs(codecs::ReplyForm& form, const std::vector<Tensor>& outputs) {
  for (size_t i = form.forms.size(); form.forms.size() > outputs.size() && i-- > 0;) {
    if (std::ranges::count(outputs, form.outputs[i], &Tensor::name) > 0) continue;
    form.outputs.erase(form.outputs.begin() + static_cast<ptrdiff_t>(i));
    form.forms.erase(form.forms.begin() + static_cast<ptrdiff_t>(i));
  }
}

size_t bytes_in(const std::vector<Tensor>& tensors) {
  size_t bytes = 0;
  for (const Tensor& tensor : tensors) {
    bytes += is_scattered(tensor) ? size_of(fragments_of(tensor)) : tensor.data.size();
  }
  return bytes;
}

// A pipeline gathers its inputs, and a request to another server is written out from them.
bool copies_inputs(const Description& model) { return model.digest.empty(); }

}  // namespace

void InferCall::start(std::shared_ptr<Endpoint> endpoint, Time received, Time deadline) {
  size_t cost = decoding_cost();
  if (copies_inputs(endpoint->description())) cost += request_bytes() / Steps::kBytesCopiedPerCost;
  if (cost > Steps::kInlineCost && endpoint->refuse_if_full(*this)) return;
  receipt_ = {std::move(endpoint), received};
  const std::shared_ptr<InferCall> self = shared_from_this();
  protocol_.steps().run(
      memory_, cost,
      [self, deadline, cost] {
        if (cost <= Steps::kMediumCost || !self->is_abandoned()) {
          return self->decode_and_queue(deadline);
        }
        self->receipt_.endpoint->stats().count_arrival();
        self->send_failure({Code::kUnavailable, kClientLeft}, RequestStatus::kAbandoned);
      },
      [self](const std::exception_ptr& error) {
        if (failure_of(error).code == Code::kOverBudget) {
          self->receipt_.endpoint->stats().count_arrival();
        }
        self->give_up(error);
      });
}

void InferCall::decode_and_queue(Time deadline) {
  const std::shared_ptr<Endpoint> endpoint = receipt_.endpoint;
  size_t held = request_bytes();
  const bool may_run_directly = held <= kLargestDirectRequest && protocol_.has_one_request();
  memory_.reserve(held);
  codecs::InferRequest request = decode(endpoint->signature(), [this, &held](size_t more) {
    memory_.reserve(held = request_bytes() + more);
  });
  if (copies_inputs(endpoint->description())) memory_.reserve(held += bytes_in(request.inputs));
  memory_.shrink_to(held - release_request());
  form_ = std::move(request.reply);
  own_parameters_ = std::move(request.own_parameters);
  endpoint->infer(std::move(request.inputs), form_.outputs, receipt_.received,
                  {.priority = request.priority,
                   .expires = deadline,
                   .parameters = own_parameters_,
                   .id = form_.id ? std::string_view(*form_.id) : std::string_view(),
                   .timeout = request.timeout,
                   .memory = &memory_,
                   .max_reply_bytes = memory_.budget().largest_holding(),
                   .may_run_directly = may_run_directly},
                  shared_from_this());
}

// The outputs are charged before they wait for a thread, and their text before it is written.
void InferCall::respond(Outcome outcome, Receipt receipt) {
  receipt_ = std::move(receipt);
  if (outcome.is_too_large) {
    memory_.budget().count_refusal(false);
    return send_failure({Code::kTooLarge, std::move(outcome.message)}, outcome.status);
  }
  if (outcome.status != RequestStatus::kServed) {
    const Code code = outcome.code != 0 ? code_for_models(outcome.code) : code_for(outcome.status);
    return send_failure({code, std::move(outcome.message), outcome.code}, outcome.status);
  }
  forget_absent_outputs(form_, outcome.outputs);
  form_.parameters = std::move(outcome.parameters);
  outcome_ = std::move(outcome);
  size_t cost = encoding_cost(form_, outcome_.outputs);
  for (size_t i = 0; i < form_.forms.size(); ++i) {
    if (form_.forms[i].classes == 0) continue;
    cost += kCostOfRankingAnElement * outcome_.outputs[i].elements();
  }
  const std::shared_ptr<InferCall> self = shared_from_this();
  const auto give_up = [self](const std::exception_ptr& error) { self->give_up(error); };
  const auto encode = [self, cost] {
    if (cost <= Steps::kMediumCost || !self->is_abandoned()) return self->encode_and_send();
    self->send_failure({Code::kUnavailable, kClientLeft}, RequestStatus::kAbandoned);
  };
  const auto charge = [self, cost, encode, give_up] {
    const size_t bytes = bytes_in(self->outcome_.outputs);
    self->memory_.reserve(bytes);
    self->protocol_.steps().run(self->memory_, cost, encode, give_up);
  };
  protocol_.steps().run(memory_, 0, charge, give_up, Reservation::Wait::kInUse);
}

void InferCall::encode_and_send() {
  const Description& own = receipt_.endpoint->description();
  std::optional<Description> other_version;
  if (outcome_.version != 0 && outcome_.version != own.version) {
    other_version.emplace(own).version = outcome_.version;
  }
  std::vector<Tensor> ranked;
  for (size_t i = 0; i < form_.forms.size(); ++i) {
    if (form_.forms[i].classes == 0) continue;
    if (ranked.empty()) ranked = outcome_.outputs;
    ranked[i] = top_classes(ranked[i], form_.forms[i].classes, own.max_batch_size > 0,
                            labels_of(own.declaration.get(), ranked[i].name));
  }
  const std::vector<Tensor>& outputs = ranked.empty() ? outcome_.outputs : ranked;
  const size_t output_bytes = std::max(bytes_in(outcome_.outputs), bytes_in(ranked));
  memory_.reserve(output_bytes);
  const size_t kept =
      encode(other_version ? *other_version : own, form_, outputs,
             [this, output_bytes](size_t more) { memory_.reserve(output_bytes + more); });
  outcome_.outputs.clear();
  memory_.shrink_to(kept);
  std::exchange(receipt_, {}).record(outcome_);
  send();
}

void InferCall::give_up(const std::exception_ptr& error) {
  const Answer answer = protocol_.count_failure(error);
  if (answer.code == Code::kFailed) {
    log::error("a request to {} failed: {}", receipt_.endpoint->spec().name, answer.text);
  }
  send_failure(answer, answer.code == Code::kFailed       ? RequestStatus::kFailed
                       : answer.code == Code::kOverBudget ? RequestStatus::kQueueFull
                                                          : RequestStatus::kInvalid);
}

void InferCall::send_failure(const Answer& answer, RequestStatus status) {
  outcome_.outputs.clear();
  release_request();
  memory_.shrink_to(answer.text.size());
  fail(answer);
  std::exchange(receipt_, {}).record({status});
  send();
}

}  // namespace cotenant::api
