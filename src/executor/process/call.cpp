#include "executor/process/call.h"

#include "util/clock.h"
#include "util/files.h"
#include "util/text.h"

namespace cotenant {
namespace {

using namespace std::chrono_literals;
using Turn = ipc::Mailbox::Turn;

constexpr Duration kPollEvery = 20ms;
constexpr Duration kTimeToStop = 1s;  // For an engine that has been asked to.
constexpr Duration kTimeToTake = 5s;  // For a worker of normal priority to take a request.

// A longer gap between polls means that the server was suspended, and its workers with it.
constexpr Duration kLongestGap = 1s;

// Waiting for a core stretches a limit by at most this much.
constexpr double kMostStretch = 5;
constexpr Duration kLeastStretch = 10s;

// Each time must have gained memory, by the eviction of a job.
constexpr int kMostRequestsForRoom = 1000;

// Applies the limits to a call that has not been answered at once.
class CallWatch {
 public:
  CallWatch(WorkerConnection& worker, WorkerChannel& channel, const RunLimits& limits)
      : worker_(worker), channel_(channel), limits_(limits), polled_at_(clock_now()) {}

  // How long the caller may sleep.
  Duration patience() const {
    const Duration left = limits_.max_time - elapsed_;
    return left > 0s ? std::min(left, kPollEvery) : kPollEvery;
  }

  void poll() {
    const Time now = clock_now();
    if (now - polled_at_ < patience()) return;
    elapsed_ += std::min(now - std::exchange(polled_at_, now), kLongestGap);
    // Compiling a model takes minutes, and has a limit of its own.
    if (limits_.excludes_core_waits && !verdict_ && channel_.mailbox().take_compiling()) {
      elapsed_ = 0s;
      first_core_waits_.clear();
    }
    if (!verdict_ || verdict_->fault == Fault::kCancelled) {
      if (is_overdue()) {
        stop({Fault::kTimedOut,
              fmt::format("it ran for longer than its limit of {:g} ms", to_ms(limits_.max_time))},
             0s);
      } else if (!verdict_ && limits_.is_abandoned && limits_.is_abandoned()) {
        stop({Fault::kCancelled, "it was cancelled"}, limits_.min_time_before_kill);
      }
    }
    const bool is_frozen = elapsed_ >= kTimeToTake && !limits_.excludes_core_waits &&
                           channel_.mailbox().turn() == Turn::kRequest;
    if (is_frozen || elapsed_ >= kill_after_) end_worker();
  }

  // The time since the last poll does not count.
  void skip() { polled_at_ = clock_now(); }

  // Why the run was asked to stop, if it was.
  const std::optional<ipc::Failure>& verdict() const { return verdict_; }

 private:
  bool is_overdue() {
    if (!limits_.excludes_core_waits && limits_.level == 0) return elapsed_ >= limits_.max_time;
    const ipc::Mailbox& mailbox = channel_.mailbox();
    Duration waited{0};
    for (const pid_t thread : {mailbox.worker_thread(), mailbox.delegate()}) {
      if (thread == 0) continue;
      const auto [first, is_new] = first_core_waits_.try_emplace(thread);
      if (is_new) first->second = core_wait(thread);
      if (elapsed_ >= limits_.max_time) waited += core_wait(thread) - first->second;
    }
    const Duration most = kLeastStretch + scaled(limits_.max_time, kMostStretch);
    return elapsed_ - std::clamp<Duration>(waited, 0s, most) >= limits_.max_time;
  }

  // The time that a thread has spent on a run queue, if the kernel counts it.
  static Duration core_wait(pid_t thread) {
    const std::string text =
        try_read_file(fmt::format("/proc/{0}/task/{0}/schedstat", thread)).value_or("");
    const std::vector<std::string_view> fields = split(text, ' ');
    return Duration(fields.size() < 2 ? 0 : parse_integer(fields[1]).value_or(0));
  }

  void stop(ipc::Failure verdict, Duration least_time) {
    verdict_ = std::move(verdict);
    kill_after_ = std::min(kill_after_, std::max(elapsed_ + kTimeToStop, least_time));
    channel_.mailbox().ask_to_stop();
    worker_.send(ipc::CheckForStop{channel_.id()});
  }

  // A worker that has not even taken the request is stuck for some other reason.
  void end_worker() {
    const bool has_started = channel_.is_running();
    if (channel_.mailbox().turn() == Turn::kReply || (has_started && !verdict_)) return;
    if (!has_started) verdict_ = {Fault::kInterrupted, "its worker did not respond"};
    channel_.cut(*verdict_);
    if (!has_started) return worker_.end("it did not respond", 0);
    worker_.end(verdict_->fault == Fault::kTimedOut
                    ? fmt::format("a run passed its limit of {:g} ms, and did not stop",
                                  to_ms(limits_.max_time))
                    : "a run was cancelled, and did not stop",
                channel_.model());
  }

  WorkerConnection& worker_;
  WorkerChannel& channel_;
  const RunLimits& limits_;
  Time polled_at_;
  Duration elapsed_{0};
  Duration kill_after_ = kNever;
  std::map<pid_t, Duration> first_core_waits_;
  std::optional<ipc::Failure> verdict_;
};

ipc::Failure reject_reply(WorkerConnection& worker, uint64_t model, const std::string& problem) {
  const std::string reason = "it sent a malformed reply: " + problem;
  worker.end(reason, model);
  return {Fault::kCrashed, "its worker was ended: " + reason};
}

ipc::Reply read_reply(ipc::Mailbox& mailbox, const RunLimits& limits) {
  try {
    ipc::Mailbox::Copy copy = mailbox.take_reply(limits.max_reply_bytes);
    return ipc::decode_reply(copy.bytes, std::move(copy.owner));
  } catch (const ExecutionError& error) {
    return ipc::Failure{error.fault(), error.what()};
  } catch (const std::bad_alloc&) {
    return ipc::Failure{Fault::kMemory, "the server has no memory for its answer"};
  }
}

// The run's limits hold while it waits for other models.
ipc::CallAnswers answers_to_calls(WorkerChannel& channel, CallWatch& watch,
                                  const RunLimits& limits) {
  if (!limits.answer_calls)
    return "other models can be called only while a request is being served";
  if (watch.verdict()) return "the caller was stopped";
  ipc::Mailbox::Copy copy = channel.mailbox().take_reply(limits.max_reply_bytes);
  return limits.answer_calls(ipc::decode_calls(copy.bytes, std::move(copy.owner)), [&] {
    watch.poll();
    return watch.verdict() || channel.is_cut();
  });
}

void answer_calls(WorkerChannel& channel, CallWatch& watch, const RunLimits& limits) {
  ipc::Mailbox& mailbox = channel.mailbox();
  const auto post = [&](const ipc::CallAnswers& answers) {
    mailbox.post_answers(ipc::encode(answers, mailbox.reply_space()));
  };
  try {
    post(answers_to_calls(channel, watch, limits));
  } catch (const ExecutionError& error) {
    post(error.fault() != Fault::kTooLarge
             ? std::string(error.what())
             : fmt::format("the calls are larger than the {} that server.memory_budget allows",
                           format_bytes(limits.max_reply_bytes)));
  } catch (const std::bad_alloc&) {
    post("the server has no memory for the calls");
  }
}

ipc::Reply watch_call(WorkerConnection& worker, WorkerChannel& channel, const WorkerCall& call,
                      const RunLimits& limits) {
  ipc::Mailbox& mailbox = channel.mailbox();
  CallWatch watch(worker, channel, limits);
  int requests_for_room = 0;
  for (Turn turn = mailbox.turn(); turn != Turn::kReply;) {
    if (channel.is_cut()) return watch.verdict().value_or(channel.why_cut());
    if (turn == Turn::kNeedsRoom) {
      if (++requests_for_room > kMostRequestsForRoom) {
        throw ipc::MalformedMessage("it asks for room without end");
      }
      const auto& make_room = worker.options().make_room;
      if (call.may_need_room && make_room) make_room(mailbox.room_needed());
      watch.skip();
      mailbox.pass(Turn::kRunning);
    } else if (turn == Turn::kCalling) {
      answer_calls(channel, watch, limits);
    } else {
      mailbox.wait_while(turn, watch.patience());
    }
    if (turn = mailbox.turn(); turn != Turn::kReply) watch.poll();
  }
  ipc::Reply reply = read_reply(mailbox, limits);
  if (watch.verdict()) return *watch.verdict();
  if (auto* failure = std::get_if<ipc::Failure>(&reply);
      failure != nullptr && failure->fault == Fault::kCancelled) {
    failure->fault = Fault::kModel;  // Nobody asked for that.
  }
  return reply;
}

}  // namespace

ipc::Reply call_worker(WorkerConnection& worker, WorkerChannel& channel, const WorkerCall& call,
                       const RunLimits& limits) {
  if (channel.is_cut()) return channel.why_cut();
  post_call(channel, call);
  return await_reply(worker, channel, call, limits);
}

void post_call(WorkerChannel& channel, const WorkerCall& call) {
  channel.set_model(call.model);
  channel.mailbox().post_request(call.bytes);
}

ipc::Reply await_reply(WorkerConnection& worker, WorkerChannel& channel, const WorkerCall& call,
                       const RunLimits& limits) {
  try {
    return watch_call(worker, channel, call, limits);
  } catch (const ipc::MalformedMessage& error) {
    return reject_reply(worker, call.model, error.what());
  }
}

ipc::Failure failure_in(WorkerConnection& worker, uint64_t model, ipc::Reply reply) {
  if (auto* failure = std::get_if<ipc::Failure>(&reply)) return std::move(*failure);
  return reject_reply(worker, model, "it is not what was asked for");
}

}  // namespace cotenant
