#pragma once

#include <array>
#include <optional>
#include <vector>

#include "policy/governor/allowance.h"
#include "policy/governor/harm.h"
#include "policy/priority_levels.h"

namespace cotenant {

// Protects one slice from jobs, under `slo`. It counts the time that jobs run beside each stream in
// that stream's busy period. Once the local allowance is spent, or a deadline is at risk, jobs must
// leave the stream's units. Where they can do that and run on, a remote allowance then begins, and
// they must pause once that is spent too. An allowance is
//
//     budget * spare time / harm
//
// with the spare time and the harm of the priority level that has the stream.
class SliceGuard {
 public:
  // What jobs are doing, and can be made to do.
  struct Jobs {
    Time awake_until = Time::min();  // kNever while they are let run.
    Duration pause_delay{0};
    bool can_vacate = false;
  };

  // What the slice asks of them.
  struct Demand {
    bool is_busy = false;
    std::optional<Reason> vacate;  // Set if they must leave any of its streams.
    std::optional<Reason> pause;
    Time wake = kNever;
  };

  // `jobs` must outlive the guard, and advance() must be called before it changes.
  SliceGuard(const DeviceView& view, int slice, int first_unit, int device_units, const Jobs& jobs,
             Time now);

  void restart(Time now);
  void advance(Time now);

  // Whether the jobs' share has any of its units.
  void set_reached(bool reached) { is_reached_ = reached; }

  void on_load(const SliceLoad& load, Time now);
  void on_caught_up(int stream, Time now);
  void on_batch(const BatchReport& batch, Time now);

  // Adds the units that jobs must leave to `vacated`. A demand stays until its stream's busy period
  // ends.
  Demand demand(Time now, UnitSet& vacated);

  BudgetTuner& tuner() { return tuner_; }

  // Raises `state` to this slice's figures.
  void add_to(ControlState& state, Time now) const;

 private:
  template <typename Value>
  using ByLevel = std::array<Value, kPriorityLevels>;

  struct Level {
    Duration spare{0};  // The least of its models'. Zero if none has an SLO.
    HarmEstimator harm;
  };

  struct BusyPeriod {
    ByLevel<Exposure> spent{};
    std::optional<Reason> vacate;
    std::optional<Reason> pause;
    Time vacated_at = kNever;  // When jobs will have left.
  };

  struct Stream {
    uint8_t levels = 0;
    int top_level = 0;
    std::optional<BusyPeriod> period;
    ByLevel<Exposure> of_batch{};
  };

  Duration local_allowance(int level, double budget) const;
  Duration remote_allowance(int level, double budget) const;
  bool is_harmless(double harm) const;
  bool is_remote_harmless(int level) const;
  Time spent_at(const Stream& stream, Duration Exposure::* kind, double budget, Time now) const;
  std::optional<Reason> check(const Stream& stream, Duration Exposure::* kind, bool pauses,
                              Time now, Time& wake);
  void review(Stream& stream, Time now, Time& wake);

  const Jobs* jobs_;
  int first_unit_;
  int units_;
  bool is_reached_ = true;
  ByLevel<Level> levels_;
  std::vector<Stream> streams_;
  int busy_streams_ = 0;
  Time safe_until_ = kNever;
  Time advanced_to_;
  BudgetTuner tuner_;
};

}  // namespace cotenant
