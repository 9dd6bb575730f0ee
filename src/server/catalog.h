#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "policy/models/values.h"
#include "server/endpoint.h"
#include "util/shared_mutex.h"

namespace cotenant {

struct Definition;

using Endpoints = std::vector<std::shared_ptr<Endpoint>>;

struct Lookup {
  std::shared_ptr<Endpoint> endpoint;
  // Without one: whether the name is on its way, so that a client should try again (503) and not
  // give up (404), and what to tell it.
  bool is_coming = false;
  std::string message;
};

// The names that a server knows, and what answers for each. Thread-safe.
class Catalog {
 public:
  using State = ModelState;
  struct Entry {
    State state = State::kUnavailable;
    std::string reason;   // Why it is unavailable, or why its last load failed.
    bool failed = false;  // It was wanted and cannot be had, as against not being wanted.
    Endpoints versions;   // Newest first. There are some just when it is ready.
    std::shared_ptr<const Definition> definition;  // Of those versions.

    // As plans and reports name a version: the newest by its name, and others as NAME/VERSION.
    std::string name_of(const Endpoint& version) const;
  };

  // `version` is as the client wrote it. Empty means the newest.
  Lookup find(std::string_view name, std::string_view version = "") const;

  std::optional<Entry> entry(std::string_view name) const;
  std::map<std::string, Entry> entries() const;

  // Every version of every name that is ready.
  Endpoints endpoints() const;
  bool has_failures() const;

  void set(const std::string& name, Entry entry);
  void erase(const std::string& name);

 private:
  mutable SharedMutex mutex_;
  std::map<std::string, Entry, std::less<>> entries_ GUARDED_BY(mutex_);
};

// As the model repository extension spells it: READY, LOADING, UNLOADING or UNAVAILABLE.
std::string_view name_of(Catalog::State state);

}  // namespace cotenant
