#pragma once

#include <unordered_set>

#include "job/run/tree.h"

namespace cotenant::job {

// Stops and continues a job's processes, without undoing a stop that someone else asked for.
class Freezer {
 public:
  // Stops those that it has not stopped yet, parents first. It never waits. It returns false if it
  // had to leave some running, and should be called again in a moment.
  bool freeze(const Descendants& descendants);

  // Continues them, parents last. One that its user has stopped as well stays stopped.
  void thaw();

  // Continues every one of these, whoever stopped it.
  void thaw_all(const Descendants& descendants);

  // Stops again any that someone has continued.
  void refreeze() const;

  bool is_frozen() const { return !frozen_.empty(); }

 private:
  bool must_wait_for_parent(const Descendant& child) const;

  std::vector<std::shared_ptr<const Process>> frozen_;
  std::unordered_set<pid_t> frozen_ids_;
};

}  // namespace cotenant::job
