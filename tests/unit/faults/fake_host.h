#pragma once

#include <functional>
#include <map>
#include <set>

#include "policy/arrivals.h"
#include "policy/node/node.h"
#include "policy/scheduling/scheduler.h"

namespace cotenant::testing {

// How often each thing has happened, so that a test can see that its rules were put to work.
using Counts = std::map<std::string, uint64_t>;

// Stands in for all that the server does for a Node about models: sources, loading, planning and
// workers. Each step takes a while, and may fail. It keeps its own records, and throws
// std::logic_error when an action does not square with them.
class FakeHost {
 public:
  struct Source {
    ModelSpec spec;
    std::vector<ProfileRow> profile;
    std::vector<std::string> stages;  // A pipeline has them, and no profile.
    int revision = 1;
    Duration load_time = std::chrono::milliseconds(20);
    std::optional<Failure> failure;
    bool runs_code = false;
  };
  struct Worker {
    int device = 0;
    bool is_up = false;
    bool is_dead = false;
    std::optional<VersionId> opening;
    SliceSize size{0, 0};           // Of the slice whose own it is.
    std::optional<int> first_unit;  // Of that slice, once it has opened a session.
  };
  struct Session {
    SessionPlace place;
    WorkerId worker = 0;
    int batches = 0;
    bool is_closing = false;
  };
  struct Servable {
    LoadId load = 0;
    std::map<std::string, int> queues;
    int requests = 0;
    bool is_withdrawn = false;
  };

  FakeHost(std::vector<DeviceSpec> devices, Node& node, Scheduler& scheduler, const Time& now,
           Random& random, Counts& counts);

  Ticket request(model_event::Requested event);
  void lose_worker(model_event::WorkerLost loss);

  // These pair up: a batch uses a session, and a request a servable.
  void use_session(SessionId id, bool begins);
  void use_servable(ServableId id, bool begins);

  Time next_wake() const;
  void advance();

  // The version that runs a queue of the scheduler.
  VersionId version_of(int queue) const { return queue_versions_.at(queue); }
  const Source& source_of(VersionId version) const { return loads_.at(version); }

  // The worker that a model's first lane has now.
  WorkerId worker_of(const std::string& name) const;

  // Throws if a change is unanswered, or anything is left that nothing serves with.
  void check_settled() const;

  std::map<std::string, Source> sources;
  double failure_odds = 0;  // Of each step.
  std::set<int> broken_devices;
  bool opens_fail = false;

  std::map<std::string, NameStatus> statuses;
  std::map<Ticket, std::optional<Failure>> answers;
  std::map<WorkerId, Worker> workers;
  std::map<SessionId, Session> sessions;
  std::map<ServableId, Servable> servables;
  std::map<std::string, uint64_t> arrivals;
  std::map<int, int> adoptions;  // By device.
  Plan plan;

 private:
  void require(bool holds, const char* rule) const;
  bool fails() { return random_.uniform() < failure_odds; }
  void after(Duration longest, std::function<ModelEvent()> outcome);
  void add_load(const std::string& name, const std::vector<LoadId>& current,
                model_event::Prepared& prepared);
  std::optional<Failure> fill_input(const model_action::MakePlan& action, PlanInput& input) const;

  void carry_out(const model_action::List& action);
  void carry_out(const model_action::Prepare& action);
  void carry_out(const model_action::MakePlan& action);
  void carry_out(const model_action::Observe& action);
  void carry_out(const model_action::Review& action);
  void carry_out(const model_action::StartWorker& action);
  void carry_out(const model_action::EndWorker& action);
  void carry_out(const model_action::Open& action);
  void carry_out(const model_action::Close& action);
  void carry_out(const model_action::Adopt& action);
  void carry_out(const model_action::PlanChanged& action);
  void carry_out(const model_action::Publish& action);
  void carry_out(const model_action::Withdraw& action);
  void carry_out(const model_action::SetStatus& action);
  void carry_out(const model_action::Release& action);
  void carry_out(const model_action::Answer& action);
  void carry_out(const model_action::Log& /*action*/) {}

  std::vector<DeviceSpec> devices_;
  Node& node_;
  Scheduler& scheduler_;
  const Time& now_;
  Random& random_;
  Counts& counts_;

  std::multimap<Time, std::function<ModelEvent()>> agenda_;
  std::map<LoadId, Source> loads_;  // A load's one version has the load's id.
  std::map<int, VersionId> queue_versions_;
  Ticket last_ticket_ = 0;
  LoadId last_load_ = 0;
};

}  // namespace cotenant::testing
