#pragma once

#include <cstdint>
#include <string>
#include <vector>

// What the controller knows of models. The driver keeps the rest under the same ids, none of which
// is zero or used twice.
namespace cotenant {

using Ticket = uint64_t;      // A caller's request for a change. The driver chooses it.
using LoadId = uint64_t;      // A definition, loaded. The driver chooses it.
using VersionId = uint64_t;   // One version of a load. The driver chooses it.
using ChangeId = uint64_t;    // A change of models, whether or not a caller waits for it.
using ServableId = uint64_t;  // What answers for a name: a load, with those of its stages.

struct LoadedVersion {
  VersionId id = 0;
  std::string planned_name;  // The model's name for the newest version, and else NAME/VERSION.
  std::string engine;
  VersionId same_timings_as = 0;  // An earlier version whose profile it took over, if any.
  bool runs_code = false;         // It shares no worker.
};

struct LoadedModel {
  LoadId id = 0;
  std::string name;
  std::string stamp;  // Of its settings and its files. Empty if they cannot be compared.
  double stated_rate = 0;
  std::vector<LoadedVersion> versions;  // Those that run on this node's slices.
  std::vector<std::string> stages;      // For a pipeline, the model of each stage.
};

// Why a step of a change failed. The kind says whether, and when, the same is tried again.
struct Failure {
  enum class Kind {
    kRefused,   // The request or the model is at fault.
    kNoRoom,    // The model does not fit beside what runs now.
    kAbsent,    // The server that is to run the model does not have it ready.
    kNotYet,    // A file is still being written.
    kInternal,  // The machine is at fault, or a worker.
  };
  Kind kind = Kind::kRefused;
  std::string reason;
};

// As the model repository extension has them.
enum class ModelState { kReady, kLoading, kUnloading, kUnavailable };

struct NameStatus {
  ModelState state = ModelState::kUnavailable;
  std::string reason;       // Why it is unavailable, or why its last load failed.
  bool failed = false;      // It is wanted and cannot be had, as against not being wanted.
  ServableId servable = 0;  // There is one just when it is ready.
  bool operator==(const NameStatus&) const = default;
};

}  // namespace cotenant
