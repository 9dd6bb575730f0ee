#pragma once

#include "faults/fake_host.h"
#include "faults/job_crowd.h"

namespace cotenant::testing {

// A made-up machine that drives a Node and a Scheduler as the server does: clients, batches that
// crash or hang, and jobs. Each step is checked against its own records, and a broken rule throws
// std::logic_error.
class World {
 public:
  static constexpr Duration kMaxRun = std::chrono::seconds(8);

  // A request may be this long in decoding, and so join its queue behind younger ones. It expires
  // only with them.
  static constexpr Duration kSlowestDecoding = std::chrono::milliseconds(300);

  enum class Nature { kSound, kCrashes, kHangs };
  enum class Fate { kServed, kRefused, kDropped, kFailed };
  struct Outcome {
    Fate fate;
    VersionId version;
    Time at;
  };

  struct Setup {
    std::vector<DeviceSpec> devices = {{.kind = DeviceKind::kCpu}};
    GovernorSettings governor;
    std::optional<Duration> replan_period;
    bool has_jobs = false;
    uint64_t seed = 1;
  };

  World(const Setup& setup, Counts& counts);

  // A batch of it takes `fixed_ms`, and `row_ms` for each row on one unit.
  FakeHost::Source& add_source(ModelSpec spec, double fixed_ms, double row_ms, double mib = 0);

  Ticket change(model_event::Requested::Kind kind, const std::string& name = "");

  // Sends a request to what the name leads to. Returns its id, or zero if that is nothing.
  uint64_t send(const std::string& name, Nature nature = Nature::kSound, Request request = {});
  void set_rate(const std::string& name, double rate);
  void kill_worker(WorkerId worker);

  void run_for(Duration length);

  // The whole machine stands still, as under a snapshot, and every timer fires late.
  void stall(Duration length);

  // Returns the least part of a model's requests that was on time.
  double attainment_over(Duration length);

  // Stops the arrivals, and checks that all work ends and nothing is left over.
  void drain();

  Time now() const { return now_; }
  Random& random() { return random_; }
  Scheduler& scheduler() { return scheduler_; }
  FakeHost& host() { return host_; }
  const Outcome& outcome(uint64_t request) const { return outcomes_.at(request); }
  bool has_outcome(uint64_t request) const { return outcomes_.contains(request); }

  struct Client {
    double rate = 0;
    double slowness = 1;  // Of the model's batches.
    Time next_arrival = kNever;
    uint64_t sent = 0;
    uint64_t on_time = 0;
  };
  struct Device {
    bool profiling = false;
    bool forwarding = false;
    Time wake = kNever;
    Time last_awake{0};
  };
  std::map<std::string, Client> clients;
  std::vector<Device> devices;
  bool is_erratic = false;  // Requests vary in every way, and batches in their times.

 private:
  struct Pending {
    Request request;
    Client* client;
    ServableId servable;
    VersionId version;
    Nature nature;
    bool is_running = false;
    int crashes = 0;
    bool may_be_blamed = false;  // Something else has cut its second try short, or may yet.
  };
  struct Running {
    Batch batch;
    int device;
    uint64_t serial;
    Nature nature;
    bool is_set_aside = false;
  };
  using Runs = std::multimap<Time, Running>;  // By when they end.

  void require(bool holds, const char* rule) const;
  double between(double least, double most);  // Evenly in the logarithm.

  void start_batches();
  void note_piece(const Batch& batch);
  void check_batch(const Batch& batch, int device, const SliceLayout& slice);
  Duration time_of(const Batch& batch, Nature nature);
  void end_batch(const Running& run);
  void cut_short(const Running& run, bool suspected);
  void lose_worker(WorkerId worker, const Running* culprit);
  void expire();
  void take_news();
  void conclude(uint64_t request, Fate fate);

  void step_jobs(const JobEvent& event);
  Decision tell_governor(const job_action::TellGovernor& news);
  void govern(int device);
  void check_jobs() const;

  Setup setup_;
  Counts& counts_;
  Random random_;
  Time now_ = std::chrono::hours(1);
  Scheduler scheduler_;
  Node node_;
  FakeHost host_;
  std::optional<JobCrowd> crowd_;

  std::map<uint64_t, Pending> pending_;
  std::map<uint64_t, Outcome> outcomes_;
  std::map<int, int> waiting_;  // By queue.
  Runs running_;
  std::map<JobId, std::vector<int>> job_devices_;
  uint64_t last_id_ = 0;
  Time next_expiry_ = now_;
};

}  // namespace cotenant::testing
