#pragma once

#include <map>
#include <memory>
#include <optional>
#include <variant>

#include "policy/models/values.h"
#include "policy/replanning/replanner.h"
#include "policy/scheduling/layout.h"

// What goes into a ModelController. Each answer to an action is named after that action.
namespace cotenant {
namespace model_event {

// One Answer follows.
struct Requested {
  enum class Kind {
    kStart,      // Loads `names`, or without them all that the sources have.
    kLoad,       // Loads one name from the sources, or takes up a change to it.
    kLoadGiven,  // The same, for a definition that the driver holds.
    kUnload,
    kList,  // Learns which names the sources have.
    kPoll,  // The same, and then loads what is new or has changed, and unloads what has gone.
  };
  Ticket ticket = 0;
  Kind kind = Kind::kList;
  std::optional<std::vector<std::string>> names;
  bool with_stages = false;  // A pipeline's models are unloaded too, unless another uses them.
};

struct Listed {
  struct Name {
    std::string name;
    // These come only if they were asked for.
    std::string stamp;
    bool is_pipeline = false;
    std::optional<Failure> failure;  // Its definition cannot be read.
  };
  ChangeId change = 0;
  std::vector<Name> names;
  std::optional<Failure> failure;
};

struct Prepared {
  ChangeId change = 0;
  std::vector<LoadedModel> loaded;         // A name that has not changed is left out.
  std::map<std::string, Failure> skipped;  // Those that a start can do without.
  std::optional<Failure> failure;
};

struct Planned {
  ChangeId change = 0;
  std::shared_ptr<const PlanInput> input;
  NodePlan plan;
  std::optional<Failure> failure;
};

struct Observed {
  // So far, by planned name. Counts may start again.
  std::map<std::string, uint64_t> arrivals;
  std::map<std::string, Timeliness> timeliness;
  LiveCosts costs;
};

struct Reviewed {
  std::shared_ptr<Replanner> replanner;
  std::optional<NodePlan> plan;
  std::optional<Failure> failure;
};

struct WorkerStarted {
  WorkerId worker = 0;
};

// It died, was ended over a run, or did not start.
struct WorkerLost {
  WorkerId worker = 0;
  std::string reason;               // It follows "the worker".
  std::vector<VersionId> suspects;  // Those that it was running or opening.
  bool is_certain = false;          // It was ended over a run of the one suspect.
};

struct Opened {
  SessionId session = 0;
  std::optional<Failure> failure;
  bool was_interrupted = false;  // It is not open, only because its worker was lost.
};

// No batch uses the session any more.
struct Closed {
  SessionId session = 0;
};

// A servable that was withdrawn has answered its last request.
struct Drained {
  ServableId servable = 0;
};

// next_wake() has come. An early one does no harm.
struct Timer {};

}  // namespace model_event

using ModelEvent =
    std::variant<model_event::Requested, model_event::Listed, model_event::Prepared,
                 model_event::Planned, model_event::Observed, model_event::Reviewed,
                 model_event::WorkerStarted, model_event::WorkerLost, model_event::Opened,
                 model_event::Closed, model_event::Drained, model_event::Timer>;

}  // namespace cotenant
