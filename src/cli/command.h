#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace CLI {
class App;
class Option;
}  // namespace CLI

// How a file of cli/commands/ declares its command. It keeps CLI11, which is slow to compile, in
// one source file.
namespace cotenant::cli {

enum ExitStatus { kSuccess = 0, kFailure = 1, kBadInput = 2, kNoPlan = 3, kPlanMissed = 4 };

// One declared argument, to refine.
class Argument {
 public:
  explicit Argument(CLI::Option* option) : option_(option) {}

  Argument& required();
  Argument& one_of(const std::vector<std::string>& choices);
  Argument& range(double least, double most);
  Argument& comma_separated();
  Argument& shown_as(const std::string& placeholder);
  // The option may stand without a value, and then has this one. `shown` follows its name in
  // --help.
  Argument& or_bare(const std::string& value, const std::string& shown);
  // Left out of --help and of completion.
  Argument& hidden();

 private:
  CLI::Option* option_;
};

class Arguments {
 public:
  explicit Arguments(CLI::App& app) : app_(app) {}

  // A name such as "-o,--output" is an option; a bare one is positional. What `value` holds now is
  // the default. Value is std::string, int, uint64_t or double, or an optional or vector of one.
  template <typename Value>
  Argument add(const std::string& name, Value& value, const std::string& help);

  void flag(const std::string& name, bool& value, const std::string& help);

  // Text for the end of --help.
  void footer(const std::string& text);

 private:
  CLI::App& app_;
};

class Command {
 public:
  virtual ~Command() = default;
  virtual void declare(Arguments& arguments) = 0;

  // Returns the exit status. An InputError becomes kBadInput, and any other exception kFailure.
  virtual int run() = 0;
};

// Makes a command known. Each command's file defines one of these at namespace scope.
struct Registration {
  Registration(std::string name, std::string summary, std::unique_ptr<Command> command);
};

// What a command takes, for shell completion. A positional argument has no names.
struct ArgumentSummary {
  std::vector<std::string> names;
  std::string help;
  bool takes_value = false;
  std::vector<std::string> choices;
};

struct CommandSummary {
  std::string name;
  std::string summary;
  std::vector<ArgumentSummary> arguments;
};

// Every command. `run` is listed without its arguments, which another program reads.
std::vector<CommandSummary> summarise_commands();

// Parses the command line, runs the command that it names, and returns the exit status.
int dispatch(int argc, char** argv);

}  // namespace cotenant::cli
