#include "server/model_calls.h"

#include <algorithm>
#include <atomic>
#include <optional>
#include <utility>

#include "codecs/parameters.h"
#include "server/call_chain.h"
#include "server/memory_budget.h"
#include "util/error.h"

namespace cotenant {
namespace {

constexpr int kDeepestCall = 32;
constexpr Duration kAskToStopEvery = std::chrono::milliseconds(10);

ModelResponse call_error(int code, std::string message) { return {code, std::move(message)}; }

ModelResponse response_of(const std::string& model, Outcome outcome) {
  using enum RequestStatus;
  if (outcome.status == kServed) {
    return {.outputs = std::move(outcome.outputs), .parameters = std::move(outcome.parameters)};
  }
  if (outcome.code != 0) return {outcome.code, std::move(outcome.message)};
  // The caller's client may be shown this, and must not take it to be about its own request.
  if (outcome.status == kInvalid) {
    return call_error(response_code::kInvalidArgument,
                      fmt::format("the call to model '{}' is refused: {}", model, outcome.message));
  }
  return call_error(
      outcome.status == kFailed ? response_code::kInternal : response_code::kUnavailable,
      std::move(outcome.message));
}

// Models look for Triton's words.
ModelResponse not_ready(const std::string& model, const Lookup& lookup) {
  return call_error(lookup.is_coming ? response_code::kUnavailable : response_code::kNotFound,
                    fmt::format("Model {0:.200} - Error when running inference: Failed for execute "
                                "the inference request. Model '{0:.200}' is not ready. ({1})",
                                model, lookup.message));
}

size_t data_bytes(const std::vector<Tensor>& tensors) {
  size_t bytes = 0;
  for (const Tensor& tensor : tensors) bytes += tensor.data.size();
  return bytes;
}

// The calls that a batch makes at one time. Whoever gives the last answer puts the batch back on
// its stream, so a stream that ran the callee does not begin something else first. Thread-safe.
class CallRound {
 public:
  CallRound(Runtime& runtime, const Batch& batch, size_t calls)
      : runtime_(runtime), batch_(batch), responses_(calls), unanswered_(calls) {}

  bool is_given_up() const { return is_given_up_; }

  void answer(size_t index, ModelResponse response, Duration computing = {}) {
    MutexLock lock(mutex_);
    if (is_given_up_) return;
    responses_[index] = std::move(response);
    longest_ = std::max(longest_, computing);
    if (--unanswered_ > 0 || !is_suspended_) return;
    const Duration longest = longest_;
    lock.unlock();
    runtime_.resume(batch_, longest);
    lock.lock();
    is_suspended_ = false;
    lock.unlock();
    resumed_.notify_one();
  }

  // For the batch's thread, once every call has been made.
  std::vector<ModelResponse> await(const std::function<bool()>& must_stop) {
    MutexLock lock(mutex_);
    if (unanswered_ > 0) {
      lock.unlock();
      runtime_.suspend(batch_);  // This may answer some, and so may other threads meanwhile.
      lock.lock();
      is_suspended_ = true;
      if (unanswered_ == 0 || !wait_for_resumption(must_stop)) {
        const Duration longest = longest_;
        lock.unlock();
        runtime_.resume(batch_, longest);
        lock.lock();
      }
    }
    std::vector<ModelResponse> responses;
    responses.reserve(responses_.size());
    for (std::optional<ModelResponse>& response : responses_) {
      responses.push_back(response
                              ? *std::move(response)
                              : call_error(response_code::kCancelled, "the caller was stopped"));
    }
    return responses;
  }

 private:
  // Returns false if it gave the calls up instead.
  bool wait_for_resumption(const std::function<bool()>& must_stop) REQUIRES(mutex_) {
    while (is_suspended_) {
      if (resumed_.wait_until(mutex_, to_time_point(clock_now() + kAskToStopEvery))) continue;
      mutex_.unlock();
      const bool stops = must_stop();
      mutex_.lock();
      if (stops && unanswered_ > 0) {
        is_given_up_ = true;
        return false;
      }
    }
    return true;
  }

  Runtime& runtime_;
  const Batch& batch_;  // Valid until await() returns.
  std::atomic<bool> is_given_up_ = false;

  Mutex mutex_;
  Condition resumed_;
  std::vector<std::optional<ModelResponse>> responses_ GUARDED_BY(mutex_);
  size_t unanswered_ GUARDED_BY(mutex_);
  Duration longest_ GUARDED_BY(mutex_){0};
  bool is_suspended_ GUARDED_BY(mutex_) = false;
};

// One call's way to its endpoint and back. Its inputs, and then its outputs, are charged to the
// callee's account.
class PendingCall : public Responder, public std::enable_shared_from_this<PendingCall> {
 public:
  PendingCall(std::shared_ptr<CallRound> round, size_t index, ModelCall call, MemoryBudget* budget)
      : round_(std::move(round)), index_(index), call_(std::move(call)) {
    if (budget != nullptr) memory_.emplace(*budget).set_account(call_.model);
  }

  void start(const std::shared_ptr<Endpoint>& endpoint, RequestOptions options) {
    constexpr int64_t kLongestTimeoutUs = kNever.count() / 2000;
    options.timeout =
        std::chrono::microseconds(std::clamp<int64_t>(call_.timeout_us, 0, kLongestTimeoutUs));
    options.id = call_.request.id;
    options.parameters = call_.request.parameters;
    if (memory_) {
      options.memory = &*memory_;
      options.max_reply_bytes = memory_->budget().largest_holding();
    }
    with_memory(data_bytes(call_.request.inputs), [this, endpoint, options, received = clock_now()](
                                                      std::optional<Outcome> refusal) {
      if (!refusal) {
        return endpoint->infer(std::move(call_.request.inputs), std::move(call_.request.outputs),
                               received, options, shared_from_this());
      }
      endpoint->stats().count_arrival();
      finish(*std::move(refusal), {endpoint, received});
    });
  }

  bool is_abandoned() override { return round_->is_given_up(); }

  void respond(Outcome outcome, Receipt receipt) override {
    const size_t bytes = data_bytes(outcome.outputs);
    with_memory(bytes, [this, outcome = std::move(outcome),
                        receipt = std::move(receipt)](std::optional<Outcome> refusal) mutable {
      finish(refusal ? *std::move(refusal) : std::move(outcome), receipt);
    });
  }

 private:
  // Calls `then`, now or on another thread, with nothing once it holds that much memory.
  template <typename Then>
  void with_memory(size_t bytes, Then then) {
    try {
      if (memory_) memory_->reserve(bytes);
    } catch (const OverBudget& shortage) {
      return memory_->wait(shortage, Reservation::Wait::kInUse,
                           [self = shared_from_this(), shortage,
                            then = std::move(then)](const std::exception_ptr& refusal) mutable {
                             if (!refusal) return then(std::nullopt);
                             self->memory_->budget().count_refusal(shortage.can_ever_fit());
                             then(Outcome{shortage.can_ever_fit() ? RequestStatus::kQueueFull
                                                                  : RequestStatus::kInvalid,
                                          shortage.what()});
                           });
    }
    then(std::nullopt);
  }

  void finish(Outcome outcome, const Receipt& receipt) {
    receipt.record(outcome);
    const Duration computing = outcome.timings.computing;
    round_->answer(index_, response_of(call_.model, std::move(outcome)), computing);
  }

  std::shared_ptr<CallRound> round_;
  size_t index_;
  ModelCall call_;
  std::optional<Reservation> memory_;
};

// What a batch's calls take over from its requests.
struct CallTerms {
  explicit CallTerms(const Work& work) {
    CallChain chain{.batch = work.batch.id, .depth = 1};
    for (const Task& task : work.tasks) {
      const RequestOptions& own = task.options;
      if (own.called_by) chain.depth = std::max(chain.depth, own.called_by->depth + 1);
      if (own.priority > 0 && (options.priority == 0 || own.priority < options.priority)) {
        options.priority = own.priority;
      }
      if (own.memory != nullptr) budget = &own.memory->budget();
    }
    options.called_by = std::make_shared<CallChain>(chain);
  }

  RequestOptions options;
  MemoryBudget* budget = nullptr;
};

// Returns the response if the call ends here. Otherwise its endpoint is in `lookup`.
std::optional<ModelResponse> answer_at_once(ModelCall& call, const Lookup& lookup, int depth) {
  if (!lookup.endpoint) return not_ready(call.model, lookup);
  if (call.asks_readiness) {
    if (lookup.endpoint->can_serve()) return ModelResponse();
    return not_ready(call.model, {nullptr, true, "it waits for its worker, or is stuck in a run"});
  }
  if (depth > kDeepestCall) {
    return call_error(response_code::kInvalidArgument,
                      fmt::format("the call to model '{}' is refused: calls may be nested {} deep",
                                  call.model, kDeepestCall));
  }
  try {
    call.request.parameters = codecs::checked_parameters(call.request.parameters);
  } catch (const InputError& error) {
    return call_error(response_code::kInvalidArgument, error.what());
  }
  return std::nullopt;
}

}  // namespace

std::vector<ModelResponse> make_calls(Runtime& runtime, const FindModel& find, const Work& work,
                                      std::vector<ModelCall> calls,
                                      const std::function<bool()>& must_stop) {
  const CallTerms terms(work);
  const auto round = std::make_shared<CallRound>(runtime, work.batch, calls.size());
  for (size_t index = 0; index < calls.size(); ++index) {
    ModelCall& call = calls[index];
    const Lookup lookup = find(call.model, call.version < 0 ? "" : std::to_string(call.version),
                               !call.asks_readiness);
    if (auto response = answer_at_once(call, lookup, terms.options.called_by->depth)) {
      round->answer(index, *std::move(response));
    } else {
      std::make_shared<PendingCall>(round, index, std::move(call), terms.budget)
          ->start(lookup.endpoint, terms.options);
    }
  }
  return round->await(must_stop);
}

}  // namespace cotenant
