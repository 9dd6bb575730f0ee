#include "worker/engines/python/interpreter.h"

#include <poll.h>

#include <csignal>

#include "util/clock.h"
#include "util/error.h"
#include "util/scheduling.h"
#include "util/signals.h"

namespace cotenant::python {
namespace {

constexpr Duration kLookAtOpeningEvery = std::chrono::milliseconds(100);
constexpr Duration kSlowOpening = std::chrono::seconds(15);
constexpr Duration kTimeToFinalize = std::chrono::seconds(10);
constexpr Duration kTimeToBeSeenDead = std::chrono::seconds(5);

// An exception from nowhere may leave a model's state half changed. So it is raised only shortly
// before the server would end the worker, which is a second after it has asked for a stop.
constexpr Duration kInterruptAfter = std::chrono::milliseconds(600);

constexpr cotenant_response kNoCaller = {
    .code = 14,  // UNAVAILABLE
    .error = "other models can be called only while a request is being served",
    .parameters = "{}"};

}  // namespace

ModelDescription::ModelDescription(Message opened)
    : message(std::move(opened)),
      config(message.take_text()),
      inputs(message.take_descriptions()),
      outputs(message.take_descriptions()) {
  if (message.kind() != MessageKind::kOpened) throw MalformedReply("it is out of turn");
}

Interpreter::Interpreter(const Launch& launch, std::vector<int> cores, const std::stop_token& stop)
    : launch_(launch), cores_(std::move(cores)), process_(launch, cores_) {
  await_opening(stop);
  try {
    description_ = std::make_shared<ModelDescription>(receive());
  } catch (const ChannelClosed&) {
    fail_to_open();
  } catch (const MalformedReply& error) {
    throw InputError("its Python interpreter {}", error.what());
  }
  process_.wait_for_pid();
  // Some libraries pin their threads to cores of their own choice.
  for (const pid_t thread : process_.threads()) {
    pin_thread(cores_, thread);
    set_thread_priority(thread, 0, false);
  }
  process_.expect_to_live(true);
}

// Counting the looks leaves out the time for which the server was suspended.
void Interpreter::await_opening(const std::stop_token& stop) {
  pollfd readable{process_.channel(), POLLIN, 0};
  const int timeout = static_cast<int>(to_ms(kLookAtOpeningEvery));
  for (Duration waited{0}; ::poll(&readable, 1, timeout) <= 0;) {
    if (stop.stop_requested()) throw Cancelled();
    waited += kLookAtOpeningEvery;
    if (waited >= launch_.max_initialize) {
      throw InputError(
          "it was not initialised within {:g} s; to allow more, set max_initialize_s in its "
          "engine_options",
          to_seconds(launch_.max_initialize));
    }
    const std::string note = launch_.name + " is still initialising";
    launch_.report_progress(waited == kSlowOpening ? note.c_str() : nullptr);
  }
}

void Interpreter::fail_to_open() {
  const auto ending = process_.wait_for_end(kTimeToBeSeenDead);
  if (!ending) throw InputError("its Python interpreter {}", ChannelClosed().what());
  if (!ending->refusal.empty()) throw InputError("{}", ending->refusal);
  // That is most often the kernel's doing, for lack of memory.
  if (ending->how == death_by(SIGKILL)) {
    throw std::runtime_error(
        fmt::format("its Python interpreter {} as the model was initialised", ending->how));
  }
  if (process_.pid() != 0) {
    throw InputError("its Python interpreter {} as the model was initialised", ending->how);
  }
  throw InputError("'{}' {} as it started; {}{}{}", launch_.arguments[0], ending->how,
                   kChooseInterpreter,
                   ending->last_line.empty() ? "" : ". It said: ", ending->last_line);
}

Interpreter::~Interpreter() {
  process_.expect_to_live(false);
  try {
    MessageWriter(MessageKind::kFinalize).send(process_.channel());
  } catch (const ChannelClosed&) {
    return;
  }
  if (process_.wait_for_end(kTimeToFinalize)) return;
  launch_.host.log(COTENANT_WARNING, fmt::format("{}: finalize did not return within {:g} s",
                                                 launch_.name, to_seconds(kTimeToFinalize))
                                         .c_str());
}

void Interpreter::move_to(const std::vector<int>& cores) {
  if (cores == cores_) return;
  cores_ = cores;
  for (const pid_t thread : process_.threads()) pin_thread(cores_, thread);
}

bool Interpreter::set_level(int level) {
  if (level == level_) return true;
  if (!set_thread_priority(process_.pid(), level, level > 0)) return level > level_;
  level_ = level;
  for (const pid_t thread : process_.threads()) set_thread_priority(thread, level, level > 0);
  return true;
}

Message Interpreter::receive() {
  return {process_.channel(), launch_.allocate, launch_.deallocate};
}

Responses Interpreter::execute(std::span<const cotenant_request> requests,
                               const cotenant_caller* caller, const std::stop_token& stop) {
  launch_.host.delegate(process_.pid());
  try {
    std::optional<Responses> responses;
    {
      const std::stop_callback on_stop(
          stop, [this] { process_.interrupt_from(clock_now() + kInterruptAfter); });
      responses.emplace(exchange(requests, caller));
    }
    if (!stop.stop_requested()) return *std::move(responses);
  } catch (const ChannelClosed& error) {
    const auto ending = process_.wait_for_end(kTimeToBeSeenDead);
    fail(ending ? ending->how : error.what());
  } catch (const MalformedReply& error) {
    fail(error.what());
  } catch (const std::bad_alloc&) {
    fail("sent more than there is memory for");  // It may be left waiting for an answer.
  }
  process_.interrupt_from(kNever);
  throw Cancelled();
}

Responses Interpreter::exchange(std::span<const cotenant_request> requests,
                                const cotenant_caller* caller) {
  MessageWriter writer(MessageKind::kRequests);
  writer.put(requests);
  writer.send(process_.channel());
  Message message = receive();
  for (; message.kind() == MessageKind::kCalls; message = receive()) {
    answer(message.take_calls(), caller);
  }
  std::vector<cotenant_response> responses = message.take_responses();
  if (message.kind() != MessageKind::kResponses || responses.size() != requests.size()) {
    throw MalformedReply("it is not a response to each request");
  }
  return {std::move(message), std::move(responses)};
}

void Interpreter::answer(std::span<const cotenant_call> calls, const cotenant_caller* caller) {
  const std::vector<cotenant_response> refusals(caller == nullptr ? calls.size() : 0, kNoCaller);
  const cotenant_response* responses =
      caller != nullptr ? caller->call(caller->context, calls.data(), calls.size())
                        : refusals.data();
  MessageWriter writer(MessageKind::kResponses);
  writer.put(std::span(responses, calls.size()));
  writer.send(process_.channel());
}

void Interpreter::fail(const std::string& how) {
  launch_.host.report_death(how.c_str());
  process_.kill();
  process_.wait_for_end(kTimeToBeSeenDead);
  throw std::runtime_error("its Python interpreter " + how);
}

}  // namespace cotenant::python
