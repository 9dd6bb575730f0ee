#include "server/stream.h"

#include <algorithm>

#include "model/code_model.h"
#include "model/seating.h"
#include "server/code_requests.h"
#include "server/slice_sessions.h"
#include "server/split_request.h"
#include "tensor/texts.h"
#include "util/log.h"
#include "util/post_batch.h"
#include "util/scheduling.h"

namespace cotenant {
namespace {

// Only a request that has waited this long is worth a system call to see if its client is there.
constexpr Duration kLongWait = std::chrono::milliseconds(20);

// Each of these two is a floor, for batches that are expected to take under a tenth of it.
constexpr Duration kDefaultMaxRun = std::chrono::seconds(60);
// Until then a cancelled run is not worth a worker, nor one client's leaving the others' batch.
constexpr Duration kLongRun = std::chrono::seconds(2);

// A network thread waits for a direct run no longer than this, and copies no larger reply.
constexpr Duration kDirectPatience = std::chrono::microseconds(250);
constexpr uint64_t kLargestDirectReply = 64 << 10;

// An encoded reply waits for those of the rest of its batch for about this long at most.
constexpr Duration kLongestReplyHold = std::chrono::microseconds(200);

// Merely handing so large a request to its worker would hold the stream for tenths of a second.
bool is_bulky(const Work& work) {
  constexpr size_t kBulkyElements = size_t{1} << 24;
  if (work.tasks.size() != 1) return false;
  size_t elements = 0;
  for (const Tensor& input : work.tasks.front().inputs) elements += input.elements();
  return elements >= kBulkyElements;
}

// Runs one batch, and answers each of its tasks unless it is cut short.
class BatchRun {
 public:
  BatchRun(const Runtime& runtime, const StreamId& stream, Work& work,
           AnswerCalls answer_calls = {})
      : runtime_(runtime),
        device_(stream.device),
        work_(work),
        answer_calls_(std::move(answer_calls)),
        model_(*work.sessions->model),
        session_(*work.sessions->by_stream[stream.stream]) {}

  BatchEnd run() && {
    left_.reserve(work_.tasks.size());
    for (size_t i = 0; i < work_.tasks.size(); ++i) left_.push_back(i);
    if (!work_.started) drop_abandoned(kLongWait);
    if (model_.runs_code()) {
      if (!left_.empty()) run_each();
    } else if (left_.size() < 2 || !run_joined()) {
      run_singly();
    }
    end_.unanswered = std::move(left_);
    return std::move(end_);
  }

 private:
  Task& task(size_t index) const { return work_.tasks[index]; }

  Duration at_least(Duration floor) const {
    return std::max(floor, scaled(work_.batch.expected, Scheduler::kOverdueFactor));
  }

  RunLimits limits(std::function<bool()> is_abandoned) const {
    return {.max_time = model_.config().spec.max_run.value_or(at_least(kDefaultMaxRun)),
            .is_abandoned = std::move(is_abandoned),
            .min_time_before_kill = at_least(kLongRun),
            .level = work_.batch.level,
            .is_bulk = work_.batch.requests.front().is_bulk,
            .max_reply_bytes = task(left_.front()).options.max_reply_bytes};
  }

  void drop_abandoned(Duration after_wait) {
    std::erase_if(left_, [&](size_t index) {
      const Task& each = task(index);
      if (work_.batch.started - each.arrived < after_wait || !each.is_abandoned()) return false;
      each.done({RequestStatus::kAbandoned, "the client closed its connection"});
      return true;
    });
  }

  // A batch that overstays may do so because of a request whose client has given up on it. Code
  // may have side effects, so its other requests are not run again for that.
  bool is_batch_abandoned() const {
    const auto is_gone = [&](size_t index) { return task(index).is_abandoned(); };
    return !model_.runs_code() && clock_now() - work_.batch.started > at_least(kLongRun)
               ? std::ranges::any_of(left_, is_gone)
               : std::ranges::all_of(left_, is_gone);
  }

  // Whether what is left of the batch goes back to its queue. `running` of its tasks were.
  bool is_cut_short(const ExecutionError& error, size_t running) {
    const Fault fault = error.fault();
    end_.reason = error.what();
    end_.lost_worker = fault == Fault::kCrashed || fault == Fault::kInterrupted;
    if (fault == Fault::kCrashed || (fault == Fault::kTimedOut && running > 1))
      end_.suspects = running;
    if (fault == Fault::kCancelled) {
      if (const Duration took = clock_now() - work_.batch.started;
          took > at_least(Scheduler::kLongFailure)) {
        log::warn("a run of {} was cancelled after {:.1f} s, where {:.3g} ms was expected",
                  model_.name(), to_seconds(took), to_ms(work_.batch.expected));
      }
      drop_abandoned(Duration::zero());
    }
    return end_.lost_worker || end_.suspects > 0 || fault == Fault::kCancelled;
  }

  // Returns false if the batch failed, which may be one request's doing.
  bool run_joined() {
    std::vector<const std::vector<Tensor>*> inputs;
    inputs.reserve(left_.size());
    std::vector<std::string> wanted;
    for (const size_t index : left_) {
      inputs.push_back(&task(index).inputs);
      for (const std::string& name : task(index).outputs) {
        if (std::ranges::count(wanted, name) == 0) wanted.push_back(name);
      }
    }
    std::vector<std::vector<Tensor>> answers;
    try {
      answers = model_.run_together(session_, inputs, wanted, limits([this] {
                                      return is_batch_abandoned() || runtime_.cancels_runs();
                                    }));
    } catch (const InputError&) {
      return false;
    } catch (const std::exception& error) {
      const auto* fault = dynamic_cast<const ExecutionError*>(&error);
      if (fault != nullptr && fault->fault() == Fault::kTooLarge) return false;
      if (fault != nullptr && is_cut_short(*fault, left_.size())) return true;
      log::warn("model {} failed on a batch, whose requests now run singly: {}", model_.name(),
                error.what());
      return false;
    }
    PostBatch replies(kLongestReplyHold);
    for (size_t i = 0; i < left_.size(); ++i) {
      Outcome outcome;
      if (task(left_[i]).outputs == wanted) {
        outcome.outputs = std::move(answers[i]);
      } else {
        for (const std::string& name : task(left_[i]).outputs) {
          outcome.outputs.push_back(*std::ranges::find(answers[i], name, &Tensor::name));
        }
      }
      answer(left_[i], std::move(outcome), i == 0);
    }
    end_.succeeded = left_.size() == work_.tasks.size();
    left_.clear();
    return true;
  }

  // Code may have side effects, so a request runs again only if its run was cut short.
  void run_each() {
    std::vector<Outcome> outcomes;
    try {
      std::vector<ModelRequest> requests;
      requests.reserve(left_.size());
      for (const size_t index : left_) requests.push_back(request_of(task(index)));
      RunLimits own_limits =
          limits([this] { return is_batch_abandoned() || runtime_.cancels_runs(); });
      own_limits.answer_calls = answer_calls_;
      for (ModelResponse& response :
           model_.code()->run_each(session_, std::move(requests), own_limits)) {
        outcomes.push_back(outcome_of(std::move(response)));
      }
    } catch (const ExecutionError& error) {
      if (is_cut_short(error, left_.size())) return;
      outcomes.assign(left_.size(), outcome_of_fault(error));
    } catch (const std::exception& error) {
      outcomes.assign(left_.size(), failure(error));
    }
    const auto is_served = [](const Outcome& each) {
      return each.status == RequestStatus::kServed;
    };
    end_.succeeded = left_.size() == work_.tasks.size() && std::ranges::all_of(outcomes, is_served);
    PostBatch replies(kLongestReplyHold);
    for (size_t i = 0; i < left_.size(); ++i) answer(left_[i], std::move(outcomes[i]), i == 0);
    left_.clear();
  }

  void run_singly() {
    while (!left_.empty()) {
      const size_t index = left_.front();
      std::optional<Outcome> outcome = run_alone(task(index));
      if (!outcome) return;
      end_.succeeded = outcome->status == RequestStatus::kServed && work_.tasks.size() == 1;
      left_.erase(left_.begin());
      answer(index, *std::move(outcome), true);
    }
  }

  // Nothing if the batch is cut short. An engine reports some failures of its own just as it does a
  // bad input.
  std::optional<Outcome> run_alone(const Task& alone) {
    const RunLimits own_limits =
        limits([this, &alone] { return alone.is_abandoned() || runtime_.cancels_runs(); });
    try {
      if (const std::unique_ptr<StartedRun> started = std::move(work_.started)) {
        return Outcome{.outputs = model_.finish(*started, alone.inputs, own_limits)};
      }
      return Outcome{.outputs = model_.run(session_, alone.inputs, alone.outputs, own_limits)};
    } catch (const InputError& error) {
      if (model_.fails_on_sample(session_, own_limits)) return failure(error);
      return Outcome{RequestStatus::kInvalid,
                     fmt::format("inputs: model '{}' refused them: {}", model_.name(),
                                 in_clients_terms(alone, error))};
    } catch (const ExecutionError& error) {
      if (is_cut_short(error, 1)) return std::nullopt;
      return outcome_of_fault(error);
    } catch (const std::exception& error) {
      return failure(error);
    }
  }

  // A piece's error counts from the piece's first row.
  std::string in_clients_terms(const Task& refused, const InputError& error) const {
    const Task::Part& part = refused.part;
    if (!part.of) return error.what();
    if (model_.hub() != nullptr) {
      if (auto renumbered = with_row_of_whole(error.what(), part.first_row)) return *renumbered;
    }
    try {
      model_.check_indices_of(part.of->inputs());
    } catch (const InputError& of_whole) {
      return of_whole.what();
    }
    return fmt::format("in rows {} to {}, run by themselves: {}", part.first_row,
                       part.first_row + part.rows - 1, error.what());
  }

  Outcome outcome_of_fault(const ExecutionError& error) const {
    if (error.fault() == Fault::kTooLarge) return reply_too_large(model_.name(), error.what());
    return failure(error, error.fault() == Fault::kTimedOut ? "; max_run_ms sets that" : "");
  }

  Outcome failure(const std::exception& error, const char* advice = "") const {
    log::error("model {} failed: {}{}", model_.name(), error.what(), advice);
    return {RequestStatus::kFailed,
            fmt::format("model '{}' failed: {}{}", model_.name(), error.what(), advice)};
  }

  void answer(size_t index, Outcome outcome, bool leads_batch) const {
    const Task& answered = task(index);
    const Time now = clock_now();
    const Duration awake =
        work_.beside_jobs ? runtime_.jobs_awake(device_) - answered.jobs_awake_before : Duration(0);
    outcome.timings = {.queued = work_.batch.started - answered.arrived,
                       .computing = now - work_.batch.started,
                       .beside_jobs = std::clamp(awake, Duration(0), now - answered.arrived),
                       .rows = work_.batch.requests[index].rows,
                       .leads_batch = leads_batch};
    answered.done(std::move(outcome));
  }

  const Runtime& runtime_;
  int device_;
  Work& work_;
  AnswerCalls answer_calls_;
  const Model& model_;
  const Session& session_;
  std::vector<size_t> left_;  // The tasks that have no answer yet.
  BatchEnd end_;
};

// Whatever keeps the run from starting happens again in BatchRun, which answers for it.
bool succeeds_at_once(DirectRun& direct) {
  Work& work = direct.work;
  Task& task = work.tasks.front();
  SplitRequest::fill_inputs(task);
  try {
    work.started = work.sessions->model->start(*work.sessions->by_stream[direct.stream.stream],
                                               task.inputs, task.outputs, work.batch.level);
  } catch (const std::exception&) {
    return false;
  }
  const uint64_t most_bytes = std::min(kLargestDirectReply, task.options.max_reply_bytes);
  return work.started && work.started->succeeds_within(kDirectPatience, most_bytes);
}

void finish_direct_run(Runtime& runtime, DirectRun& direct) {
  runtime.finish(direct.stream, direct.work, BatchRun(runtime, direct.stream, direct.work).run());
}

}  // namespace

void serve_stream(Runtime& runtime, const DeviceConfig& device, const StreamId& stream,
                  const FindModel& find) {
  const StreamSlot slot = slots_of(device, stream.first_unit, stream.size)[stream.stream];
  if (!slot.on_gpu()) pin_thread({slot.cores.front()});
  Work work;
  const auto answer_calls =
      std::bind_front(make_calls, std::ref(runtime), std::cref(find), std::cref(work));
  for (; runtime.next(stream, work); work.tasks.clear(), work.sessions.reset()) {
    for (Task& task : work.tasks) SplitRequest::fill_inputs(task);
    if (is_bulky(work)) runtime.yield_stream(work.batch);
    if (!runtime.finish(stream, work,
                        BatchRun(runtime, stream, work, std::cref(answer_calls)).run()))
      return;
  }
}

void run_directly(Runtime& runtime, DirectRun& direct) {
  if (succeeds_at_once(direct)) return finish_direct_run(runtime, direct);
  runtime.hand_over(std::move(direct));
}

void serve_overruns(Runtime& runtime) {
  while (std::optional<DirectRun> direct = runtime.next_overrun()) {
    finish_direct_run(runtime, *direct);
  }
}

}  // namespace cotenant
