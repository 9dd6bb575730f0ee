#include "util/signals.h"

#include <sys/wait.h>

#include <csignal>
#include <utility>

#include "util/text.h"

namespace cotenant {
namespace {

constexpr std::pair<std::string_view, int> kSignals[] = {
    {"SIGHUP", SIGHUP},   {"SIGINT", SIGINT},   {"SIGQUIT", SIGQUIT}, {"SIGILL", SIGILL},
    {"SIGABRT", SIGABRT}, {"SIGBUS", SIGBUS},   {"SIGFPE", SIGFPE},   {"SIGKILL", SIGKILL},
    {"SIGUSR1", SIGUSR1}, {"SIGSEGV", SIGSEGV}, {"SIGUSR2", SIGUSR2}, {"SIGPIPE", SIGPIPE},
    {"SIGALRM", SIGALRM}, {"SIGTERM", SIGTERM}, {"SIGXCPU", SIGXCPU}};

}  // namespace

std::optional<int> parse_signal(std::string_view text) {
  if (const auto number = parse_integer(text)) {
    return *number > 0 && *number < NSIG ? std::optional<int>(*number) : std::nullopt;
  }
  const std::string typed = lowercase(trim(text));
  for (const auto& [name, signal] : kSignals) {
    if (typed == lowercase(name) || typed == lowercase(name.substr(3))) return signal;
  }
  return std::nullopt;
}

std::string signal_name(int signal) {
  for (const auto& [name, number] : kSignals) {
    if (number == signal) return std::string(name);
  }
  return "signal " + std::to_string(signal);
}

std::string death_by(int signal) { return "died of " + signal_name(signal); }

std::string ending_of(int status) {
  return WIFSIGNALED(status) ? death_by(WTERMSIG(status))
                             : "exited with status " + std::to_string(WEXITSTATUS(status));
}

}  // namespace cotenant
