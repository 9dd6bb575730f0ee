#pragma once

#include <list>
#include <thread>

#include "worker/engines/python/interpreter.h"

namespace cotenant::python {

// The interpreters of one model for slots of one size. Initialising a model may take minutes, so an
// interpreter is not tied to a slot: while one plan replaces another, the slots of both share as
// many as either needs, and each moves to the cores of the run that it is given. Thread-safe.
class InterpreterPool {
 public:
  // A session of the plug-in, which is known by its address.
  struct Slot {
    std::vector<int> cores;
  };

  // The one that serves this opening.
  static std::shared_ptr<InterpreterPool> of(const cotenant_opening& opening);

  explicit InterpreterPool(const cotenant_opening& opening) : launch_(opening) {}

  // Starts an interpreter, unless there is one for each slot or for each of the plan's streams.
  std::shared_ptr<const ModelDescription> add(const Slot& slot, size_t planned_streams);

  // Ends an interpreter, if there would be more than slots.
  void remove(const Slot& slot);

  // Waits for an interpreter that is free, and is then as Interpreter::execute().
  Responses execute(const Slot& slot, std::span<const cotenant_request> requests,
                    const cotenant_caller* caller, const std::stop_token& stop);

 private:
  struct Member {
    std::unique_ptr<Interpreter> interpreter;  // For whoever has made it busy.
    const Slot* slot = nullptr;                // The last that used it, unless that has gone.
    uint64_t last_use = 0;
    bool is_busy = false;
    bool keeps_level = false;  // It is being replaced, or could not be.
  };
  using Members = std::list<Member>;

  Members::iterator choose_free(const Slot* slot) REQUIRES(mutex_);
  void note_wait(const Slot& slot) REQUIRES(mutex_);

  // On a thread of its own. The interpreter takes the place of `replaced`, unless that is null.
  void start_another(const Slot& slot, Member* replaced) REQUIRES(mutex_);
  void start_and_add(const std::vector<int>& cores, const std::stop_token& stop);

  const Launch launch_;
  Mutex adding_;
  Mutex mutex_;
  Condition changed_;
  Members members_ GUARDED_BY(mutex_);
  std::shared_ptr<const ModelDescription> description_ GUARDED_BY(mutex_);
  size_t slots_ GUARDED_BY(mutex_) = 0;
  uint64_t uses_ GUARDED_BY(mutex_) = 0;
  std::optional<Time> short_since_ GUARDED_BY(mutex_);  // When a run first waited for one.
  bool is_starting_ GUARDED_BY(mutex_) = false;
  Member* replaced_ GUARDED_BY(mutex_) = nullptr;  // Null once it has been removed.
  std::jthread starter_ GUARDED_BY(mutex_);
};

}  // namespace cotenant::python
