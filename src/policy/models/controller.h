#pragma once

#include <list>

#include "policy/models/deployer.h"
#include "policy/models/name_table.h"
#include "policy/models/rate_control.h"

namespace cotenant {

struct ModelSettings {
  std::vector<DeviceSpec> devices;
  std::optional<Duration> replan_period;  // Without one, plans do not follow rates.
};

// Decides all that concerns one node's models: what is loaded, which plan is in place, and which
// worker runs what. A change goes through these phases, and nothing in it blocks:
//
//   list the sources, prepare the models, plan, open sessions and switch, drain what was replaced
//
// Changes to one name keep their order. Loads are prepared in turn, but one that has taken
// kPatience holds up no other. Only one change at a time is planned and switched to.
class ModelController {
 public:
  static constexpr Duration kPatience = std::chrono::seconds(2);

  explicit ModelController(const ModelSettings& settings);
  ModelController(const ModelController&) = delete;
  ModelController& operator=(const ModelController&) = delete;

  ModelActions step(const ModelEvent& event, Time now);

  // When a Timer is due.
  Time next_wake() const;

  const Deployer& deployer() const { return deployer_; }

 private:
  struct Change {
    enum class Kind { kStart, kLoad, kLoadGiven, kUnload, kList, kPoll, kSync, kRemove };
    enum class Phase { kQueued, kListing, kPreparing, kPrepared, kPlanning, kSwitching, kDraining };

    ChangeId id = 0;
    Kind kind = Kind::kList;
    Ticket ticket = 0;  // Zero if the controller began it.
    std::optional<std::vector<std::string>> names;
    bool with_stages = false;
    std::string stamp;      // What a poll saw.
    bool is_retry = false;  // The name's failure stays in view meanwhile.

    Phase phase = Phase::kQueued;
    Time began{0};
    std::vector<LoadId> added;
    std::vector<LoadId> proposed;
    LiveCosts costs;
    std::vector<ServableId> displaced;
    std::vector<LoadId> dropped;

    const std::string& name() const { return names->front(); }
    bool loads() const {
      return kind == Kind::kStart || kind == Kind::kLoad || kind == Kind::kLoadGiven ||
             kind == Kind::kSync;
    }
  };
  using Changes = std::list<Change>;

  // controller.cpp
  void on(const model_event::Observed& event);
  void on(const model_event::Reviewed& event);
  void on(const model_event::WorkerStarted& event) { deployer_.on(event, now_); }
  void on(const model_event::WorkerLost& event) { deployer_.on(event, now_, actions_); }
  void on(const model_event::Opened& event) { deployer_.on(event, now_, actions_); }
  void on(const model_event::Closed& event) { deployer_.on(event); }
  void on(const model_event::Drained& event);
  void on(const model_event::Timer& /*event*/) {}
  void settle();
  void release_loads();
  void report_names();
  void answer_drained();

  // changes.cpp
  void on(const model_event::Requested& event);
  void on(const model_event::Listed& event);
  void on(const model_event::Prepared& event);
  void on(const model_event::Planned& event);
  Change& add_change(Change::Kind kind, std::optional<std::vector<std::string>> names);
  Changes::iterator find_change(ChangeId id);
  void follow_sources(const std::vector<model_event::Listed::Name>& names);
  void begin_changes();
  bool may_begin(const Change& change);
  void begin(Changes::iterator change);
  void prepare(Change& change);
  bool plan_next_change();
  void plan(Change& change);
  void commit(Change& change, const Deployer::Target& target);
  void fail(Changes::iterator change, const Failure& failure);
  void note_failure(const Change& change, const std::string& name, const Failure& failure);
  void finish(Changes::iterator change, std::optional<Failure> failure = std::nullopt);

  Servables servables_;
  NameTable names_{servables_};
  Deployer deployer_;
  RateControl rates_;

  Changes changes_;
  ChangeId last_change_ = 0;
  bool wants_all_ = true;  // As against only the names that were asked for.
  bool names_are_stale_ = false;
  std::vector<ServableId> to_withdraw_;
  std::vector<std::pair<Ticket, std::optional<Failure>>> to_answer_;
  Time next_begin_ = kNever;

  // Of the step under way.
  Time now_{0};
  ModelActions actions_;
};

}  // namespace cotenant
