#include "model/hub/converter_process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <system_error>

#include "util/clock.h"
#include "util/descriptor.h"
#include "util/error.h"
#include "util/python.h"
#include "util/signals.h"
#include "util/text.h"

namespace cotenant {
namespace {

constexpr int kLookForAbandonEveryMs = 50;
constexpr Duration kBetweenRedraws = std::chrono::seconds(2);
constexpr size_t kLongestProgressLine = 2000;

struct ChildPipe {
  ChildPipe() {
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw_errno("a pipe for the converter");
    reader = Descriptor(ends[0]);
    writer = Descriptor(ends[1]);
  }

  // What there is to read, after poll() has said that there is. It closes at the end.
  std::string read() {
    std::string bytes(4096, '\0');
    const ssize_t count = ::read(reader.get(), bytes.data(), bytes.size());
    if (count == 0 || (count < 0 && errno != EINTR)) reader.close();
    bytes.resize(std::max<ssize_t>(count, 0));
    return bytes;
  }

  Descriptor reader;
  Descriptor writer;
};

// In a process group of its own, so that a terminal's Ctrl-C prints no traceback.
class ConverterChild {
 public:
  ConverterChild(std::vector<std::string> words, Descriptor output, Descriptor errors) {
    words.insert(words.begin(),
                 {python_program(), (python_packages() / "run_converter.py").string(),
                  std::to_string(::getpid())});
    std::vector<char*> pointers(words.size() + 1);
    std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });

    posix_spawn_file_actions_t files;
    ::posix_spawn_file_actions_init(&files);
    ::posix_spawn_file_actions_adddup2(&files, output.get(), STDOUT_FILENO);
    ::posix_spawn_file_actions_adddup2(&files, errors.get(), STDERR_FILENO);
    ::posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawnattr_t attributes;
    ::posix_spawnattr_init(&attributes);
    sigset_t none;
    ::sigemptyset(&none);
    ::posix_spawnattr_setsigmask(&attributes, &none);
    ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETPGROUP);
    const int error =
        ::posix_spawnp(&pid_, pointers[0], &files, &attributes, pointers.data(), environ);
    ::posix_spawnattr_destroy(&attributes);
    ::posix_spawn_file_actions_destroy(&files);
    if (error == 0) return;
    throw InputError(
        "a hub model needs Python, and '{}' cannot be started: {}; set $COTENANT_PYTHON to an "
        "interpreter",
        words[0], std::generic_category().message(error));
  }

  ~ConverterChild() {
    if (pid_ == 0) return;
    ::kill(-pid_, SIGKILL);
    wait();
  }
  ConverterChild(const ConverterChild&) = delete;
  ConverterChild& operator=(const ConverterChild&) = delete;

  std::string wait() {
    int status = 0;
    while (::waitpid(pid_, &status, 0) < 0 && errno == EINTR) {
    }
    pid_ = 0;
    return ending_of(status);
  }

 private:
  pid_t pid_ = 0;
};

class ProgressLines {
 public:
  explicit ProgressLines(const std::function<void(std::string_view)>& report) : report_(report) {}

  void add(std::string_view bytes) {
    for (const char byte : bytes) {
      if (byte == '\n' || byte == '\r') {
        end_line(byte == '\r');
      } else if (line_.size() < kLongestProgressLine) {
        line_ += byte;
      }
    }
  }

  const std::string& last() const { return last_; }

 private:
  void end_line(bool is_redrawn) {
    const std::string line(trim(std::exchange(line_, {})));
    if (line.empty() || (is_redrawn && clock_now() < next_redraw_)) return;
    next_redraw_ = clock_now() + kBetweenRedraws;
    report_(last_ = line);
  }

  const std::function<void(std::string_view)>& report_;
  std::string line_;
  std::string last_;
  Time next_redraw_{0};
};

}  // namespace

std::optional<ConverterRun> run_converter(const std::vector<std::string>& arguments,
                                          const std::function<void(std::string_view)>& report,
                                          const std::function<bool()>& is_abandoned) {
  ChildPipe output;
  ChildPipe errors;
  ConverterChild child(arguments, std::move(output.writer), std::move(errors.writer));
  ConverterRun run;
  ProgressLines progress(report);
  while (output.reader || errors.reader) {
    if (is_abandoned()) return std::nullopt;
    std::array<pollfd, 2> pipes = {{{output.reader.get(), POLLIN}, {errors.reader.get(), POLLIN}}};
    ::poll(pipes.data(), pipes.size(), kLookForAbandonEveryMs);
    if (pipes[0].revents != 0) run.output += output.read();
    if (pipes[1].revents != 0) progress.add(errors.read());
  }
  progress.add("\n");
  run.last_progress = progress.last();
  run.ending = child.wait();
  return run;
}

}  // namespace cotenant
