#include "worker/engines/python/process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <system_error>

#include "util/clock.h"
#include "util/error.h"
#include "util/process_tree.h"
#include "util/scheduling.h"
#include "util/signals.h"
#include "util/text.h"

namespace cotenant::python {
namespace {

using namespace std::chrono_literals;

constexpr Duration kLookAtKeeperEvery = 1s;
constexpr Duration kTimeForKeeperToEnd = 2s;
constexpr Duration kInterruptEvery = 200ms;
constexpr size_t kLongestNotice = 16 << 10;
constexpr size_t kLongestLine = 8 << 10;

// The first byte of a notice, as in cotenant_model/notices.py.
constexpr char kStartedNotice = 'p';
constexpr char kRefusedNotice = 'r';
constexpr char kEndedNotice = 'x';
constexpr char kWarningNotice = 'w';
constexpr char kErrorNotice = 'e';

// As in cotenant_model/serving.py.
int interrupt_signal() { return SIGRTMAX - 1; }

// Returns the other end.
Descriptor connect_pair(Descriptor& ours, int type) {
  int ends[2] = {-1, -1};
  if (::socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends) != 0) throw_errno("socketpair");
  ours = Descriptor(ends[0]);
  return Descriptor(ends[1]);
}

Descriptor file_holding(std::string_view content) {
  Descriptor file(::memfd_create("cotenant-opening", MFD_CLOEXEC));
  if (!file || ::write(file.get(), content.data(), content.size()) != std::ssize(content)) {
    throw_errno("a file for the interpreter");
  }
  return file;
}

std::vector<char*> as_words(const std::vector<std::string>& texts) {
  std::vector<char*> words(texts.size() + 1);
  std::ranges::transform(texts, words.begin(),
                         [](const std::string& text) { return const_cast<char*>(text.c_str()); });
  return words;
}

}  // namespace

InterpreterProcess::InterpreterProcess(const Launch& launch, const std::vector<int>& cores)
    : launch_(launch), first_cores_(cores), wakeup_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (!wakeup_) throw_errno("eventfd");
  thread_ = launch.start_thread(
      [](void* self) { static_cast<InterpreterProcess*>(self)->run_thread(); }, this);
  if (thread_ == nullptr) throw std::bad_alloc();
  const MutexLock lock(mutex_);
  while (!has_started_ && !start_failure_) changed_.wait(mutex_);
  if (has_started_) return;
  launch.join_thread(thread_);
  std::rethrow_exception(start_failure_);
}

InterpreterProcess::~InterpreterProcess() {
  kill();
  launch_.join_thread(thread_);
}

// The interpreter inherits this thread's cores and priority. With long time slices, a model that
// initialises gives way at once to the runs of others.
void InterpreterProcess::run_thread() {
  name_thread("interpreter");
  pin_thread(first_cores_);
  set_thread_priority(0, 0, true);
  try {
    spawn();
  } catch (const std::exception&) {
    const MutexLock lock(mutex_);
    start_failure_ = std::current_exception();
    changed_.notify_all();
    return;
  }
  set_thread_priority(0, 0, false);
  pin_thread(allowed_cores(::getpid()));
  {
    const MutexLock lock(mutex_);
    has_started_ = true;
    changed_.notify_all();
  }
  watch();
  finish();
}

// In a group of its own, a terminal's Ctrl-C does not reach it. A session of its own would also
// give it its own share of the processor, whatever its priority.
void InterpreterProcess::spawn() {
  int ends[2] = {-1, -1};
  if (::pipe2(ends, O_CLOEXEC) != 0) throw_errno("pipe2");
  output_ = Descriptor(ends[0]);
  const Descriptor output(ends[1]);
  ::fcntl(output_.get(), F_SETFL, O_NONBLOCK);
  const Descriptor channel = connect_pair(channel_, SOCK_STREAM);
  const Descriptor notices = connect_pair(notices_, SOCK_SEQPACKET);
  const Descriptor description = file_holding(launch_.description);

  // Its descriptors from 1 on. Each is first moved out of the way of those numbers.
  const Descriptor* const inherited[] = {&output,  &output,      &channel,
                                         &notices, &description, &launch_.code};
  std::vector<Descriptor> moved;
  for (const Descriptor* file : inherited) {
    if (!moved.emplace_back(::fcntl(file->get(), F_DUPFD_CLOEXEC, std::size(inherited) + 1))) {
      throw_errno("a descriptor for the interpreter");
    }
  }
  const std::vector<char*> arguments = as_words(launch_.arguments);
  const std::vector<char*> environment = as_words(launch_.environment);
  posix_spawn_file_actions_t files;
  ::posix_spawn_file_actions_init(&files);
  for (int index = 0; index < std::ssize(moved); ++index) {
    ::posix_spawn_file_actions_adddup2(&files, moved[index].get(), index + 1);
  }
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  const int error = ::posix_spawnp(&keeper_, arguments[0], &files, &attributes, arguments.data(),
                                   environment.data());
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&files);
  if (error == ENOMEM || error == EAGAIN) throw std::bad_alloc();
  if (error != 0) {
    throw InputError("it needs Python, and '{}' cannot be started ({}); {}", arguments[0],
                     std::generic_category().message(error), kChooseInterpreter);
  }
}

// Until the keeper has ended, or is given up.
void InterpreterProcess::watch() {
  pollfd watched[] = {
      {notices_.get(), POLLIN, 0}, {output_.get(), POLLIN, 0}, {wakeup_.get(), POLLIN, 0}};
  while (true) {
    ::poll(watched, std::size(watched), interrupt_if_due());
    eventfd_t wakeups = 0;
    if (watched[2].revents != 0) ::eventfd_read(wakeup_.get(), &wakeups);
    if (watched[1].revents != 0 && !read_output()) watched[1].fd = -1;
    if (watched[0].revents != 0) {
      if (!read_notice()) return;
    } else {
      // If the keeper is killed, a process that the model has forked may keep the socket open.
      siginfo_t end{};
      ::waitid(P_PID, keeper_, &end, WEXITED | WNOHANG | WNOWAIT);
      if (end.si_pid != 0) return;
    }
    const MutexLock lock(mutex_);
    if (clock_now() >= give_up_at_) return;
  }
}

// Returns how many milliseconds the thread may sleep. The signal is sent under the lock, so it
// cannot reach a later run.
int InterpreterProcess::interrupt_if_due() {
  const MutexLock lock(mutex_);
  const Time now = clock_now();
  if (now >= interrupt_at_) {
    ::syscall(SYS_tgkill, pid(), pid(), interrupt_signal());
    interrupt_at_ = now + kInterruptEvery;
  }
  return static_cast<int>(to_ms(std::min(interrupt_at_ - now, kLookAtKeeperEvery))) + 1;
}

bool InterpreterProcess::read_notice() {
  std::array<char, kLongestNotice> buffer;
  const ssize_t count = ::recv(notices_.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
  if (count <= 0) return false;
  const char kind = buffer[0];
  const std::string_view text(buffer.data() + 1, count - 1);
  if (kind == kStartedNotice) {
    const MutexLock lock(mutex_);
    if (pid_ == 0) pid_ = static_cast<pid_t>(parse_integer(text).value_or(0));
    changed_.notify_all();
  } else if (kind == kRefusedNotice) {
    ending_.refusal = text;
  } else if (kind == kEndedNotice) {
    ending_.how = ending_of(static_cast<int>(parse_integer(text).value_or(0)));
  } else {
    const int32_t level = kind == kErrorNotice     ? COTENANT_ERROR
                          : kind == kWarningNotice ? COTENANT_WARNING
                                                   : COTENANT_INFO;
    for (const std::string_view line : split(text, '\n')) log_line(level, line);
  }
  return true;
}

bool InterpreterProcess::read_output() {
  std::array<char, kLongestLine> buffer;
  const ssize_t count = ::read(output_.get(), buffer.data(), buffer.size());
  if (count <= 0) return false;
  for (const char letter : std::span(buffer).first(count)) {
    if (letter != '\n') unfinished_line_ += letter;
    if (letter == '\n' || unfinished_line_.size() == kLongestLine) {
      log_output(std::exchange(unfinished_line_, {}));
    }
  }
  return true;
}

// A progress bar draws itself again after each carriage return.
void InterpreterProcess::log_output(std::string_view line) {
  line = line.substr(0, line.find_last_not_of('\r') + 1);
  line.remove_prefix(line.rfind('\r') + 1);
  if (!trim(line).empty()) ending_.last_line = trim(line);
  log_line(COTENANT_INFO, line);
}

void InterpreterProcess::log_line(int32_t level, std::string_view line) const {
  if (trim(line).empty()) return;
  launch_.host.log(level, fmt::format("{}: {}", launch_.name, printable(line)).c_str());
}

// The keeper has not been collected yet, so its group's number is still its own.
void InterpreterProcess::finish() {
  ::kill(-keeper_, SIGKILL);
  int status = 0;
  ::waitpid(keeper_, &status, 0);
  constexpr int kMostLastReads = 512;
  for (int reads = 0; reads < kMostLastReads && read_notice();) ++reads;
  if (ending_.how.empty()) ending_.how = ending_of(status);
  for (int reads = 0; reads < kMostLastReads && read_output();) ++reads;
  log_output(unfinished_line_);
  MutexLock lock(mutex_);
  has_ended_ = true;
  changed_.notify_all();
  ::shutdown(channel_.get(), SHUT_RDWR);
  if (!is_expected_to_live_) return;
  lock.unlock();
  launch_.host.report_death(ending_.how.c_str());
}

pid_t InterpreterProcess::wait_for_pid() {
  const MutexLock lock(mutex_);
  while (pid_ == 0 && !has_ended_) changed_.wait(mutex_);
  return pid_;
}

std::vector<pid_t> InterpreterProcess::threads() const {
  std::vector<pid_t> threads;
  if (has_ended_) return threads;
  for (const pid_t process : descendants_of(keeper_)) {
    std::ranges::copy(threads_of(process), std::back_inserter(threads));
  }
  return threads;
}

void InterpreterProcess::expect_to_live(bool expects) {
  const MutexLock lock(mutex_);
  is_expected_to_live_ = expects;
}

void InterpreterProcess::interrupt_from(Time time) {
  const MutexLock lock(mutex_);
  interrupt_at_ = time;
  if (time != kNever) ::eventfd_write(wakeup_.get(), 1);
}

std::optional<InterpreterProcess::Ending> InterpreterProcess::wait_for_end(Duration limit) {
  const auto deadline = to_time_point(clock_now() + limit);
  const MutexLock lock(mutex_);
  while (!has_ended_ && changed_.wait_until(mutex_, deadline)) {
  }
  return has_ended_ ? std::optional(ending_) : std::nullopt;
}

void InterpreterProcess::kill() {
  const MutexLock lock(mutex_);
  is_expected_to_live_ = false;
  give_up_at_ = std::min(give_up_at_, clock_now() + kTimeForKeeperToEnd);
  ::shutdown(notices_.get(), SHUT_WR);
}

}  // namespace cotenant::python
