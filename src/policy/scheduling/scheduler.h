#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "policy/governor/governor.h"
#include "policy/live_cost.h"
#include "policy/scheduling/dispatcher.h"
#include "policy/scheduling/layout.h"
#include "policy/scheduling/recent_requests.h"
#include "policy/scheduling/request_history.h"

namespace cotenant {

// One machine's request path: it routes requests to slices, runs a dispatcher for each slice, and
// keeps each device's governor informed. The server and the simulator both drive it:
//
//   a request arrives    submit(), then take() on the slice that it names
//   a batch ends         finish() or requeue(), then take() on its slice
//   a batch makes calls  submit() each, suspend(), and resume() once they are answered
//   now and then         expire(), while requests wait or batches run
//   at gathering_ends()  end_gathering() on each slice, then take() where that says so
//   after any of these   drain dropped() and woken(); call governor(device).decide() and obey it
//   at Decision::wake    decide() again
//
// It is not thread-safe, and `now` must never go back.
class Scheduler {
 public:
  // A batch is overdue after this long, or after kOverdueFactor times what was expected if that is
  // longer. It is then set aside: it runs on, but its stream goes on with other batches.
  static constexpr Duration kOverdueAfter = std::chrono::seconds(5);
  static constexpr double kOverdueFactor = 10;

  // Clients that give up sooner would keep a stream for ever. So once a batch has failed after
  // kLongFailure, and kOverdueFactor times what was expected, only the factor holds for that
  // model's batches for kDistrust.
  static constexpr Duration kLongFailure = std::chrono::milliseconds(200);
  static constexpr Duration kDistrust = std::chrono::seconds(60);

  // For a request that waits for a worker, on no slice.
  static constexpr int kParked = -1;

  // Of a model that is code, named by the stream that it serves.
  struct Instance {
    int slice;
    int stream;
    auto operator<=>(const Instance&) const = default;
  };

  struct RunningBatch {
    uint64_t id;
    int stream;
    int model;  // -1 once that model has been removed.
    Time started;
    Time overdue_at;
    bool is_retry;
    bool is_set_aside = false;
    bool is_overdue = false;

    // The rest is for a batch of code, which holds an instance of its model until it ends.
    WorkerId worker = 0;               // The model's own. Zero for other batches.
    std::optional<Instance> instance;  // Nothing if the present layout has no use for it.
    Time deadline = kNever;
    Duration left{0};               // Of its expected time, when it was last put on its stream.
    std::vector<uint64_t> callers;  // The batches whose calls are in it.
    Time suspended_at = kNever;
    Duration off_core{0};  // The time that it was suspended, and pre-empted before that.
    Duration callees_time{0};
    bool calls_own_slice = false;  // Its latest call went there.

    bool is_suspended() const { return suspended_at != kNever; }
  };

  // A slice keeps its number for as long as its units and streams stay the same.
  struct SliceState {
    uint64_t serial;  // Unlike its number, no later slice has it.
    int device;
    SliceLayout layout;
    Dispatcher dispatcher;
    double stream_part;  // Of the device.
    int position = 0;    // Among the device's slices.
    std::vector<RunningBatch> running;
    bool is_retired = false;  // It has left the layout, and lasts until its batches end.
    bool is_blocked = false;  // A retired slice still runs a batch on its units.
  };

  struct SetAside {
    uint64_t batch;
    int slice;
    int stream;
  };

  struct Usage {
    uint64_t batches = 0;
    uint64_t rows = 0;
    Duration time{0};
  };

  enum class Health { kServing, kAwaitsWorker, kStuck };

  Scheduler(std::vector<DeviceSpec> devices, const GovernorSettings& settings, Time now);
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;

  // The layout must go on placing every model that has requests waiting. Those of the changed
  // devices are routed again. Batches that are running finish as usual.
  void adopt(const LayoutChange& change, Time now);

  // The numbers of the device's slices, in the order of their units.
  const std::vector<int>& slices_of(int device) const { return devices_[device].slices; }
  const SliceState& slice(int number) const { return *slices_[number]; }
  bool has_slice(int number) const { return slices_[number] && !slices_[number]->is_retired; }

  // Their indices, the most recently added last.
  const std::vector<int>& models() const { return model_order_; }
  const ModelSpec& spec(int model) const { return models_[model]->spec; }
  bool is_placed(int model) const { return !models_[model]->routes.empty(); }
  int waiting(int model) const { return models_[model]->waiting; }
  bool is_full(int model) const {
    return spec(model).max_queue > 0 && waiting(model) >= spec(model).max_queue;
  }

  // What the model's finished batches have taken so far.
  const Usage& usage(int model) const { return *models_[model]->usage; }

  // What the model's batches take, over what its profile says.
  double drift(int model) const;

  // A model's includes its runs as a stage of pipelines, and not those of a version it replaced.
  // The requests are the recent ones, or those from `since` on.
  LiveCosts live_costs(std::optional<Time> since = {}) const;

  // Whether any of the model's lanes can run a request, and if not, why.
  Health health(int model) const { return models_[model]->health; }
  int unhealthy_models() const { return unhealthy_models_; }

  // When the model's oldest overdue batch started, or kNever.
  Time overdue_since(int model) const { return models_[model]->overdue_since; }

  // The time that finished batches took, each weighted by its stream's part of the device.
  Duration busy_time(int device) const { return devices_[device].busy_time; }

  // `arrived` plus the model's SLO, or kNever.
  Time deadline(int model, Time arrived) const;

  // Queues a request of a placed model, and returns its slice or kParked; or nothing if the model's
  // queue is full. Ids must differ among the requests that are here at once.
  std::optional<int> submit(const Request& request, Time now);

  // The batch may be a piece of a request: see Batch::cut_from.
  bool take(int slice, Time now, Batch& batch, int stream = Dispatcher::kAnyStream);

  // When the first of a device's slices stops waiting for its batches to fill, or kNever.
  Time gathering_ends(int device) const;

  // When, after `now`, take() would first stage a batch on one of the device's slices, or kNever.
  Time staging_begins(int device, Time now) const;

  // Returns whether the slice was gathering and its time is up.
  bool end_gathering(int slice, Time now);

  // A batch that failed says nothing about time, and is not learned from.
  void finish(const Batch& batch, Time now, bool succeeded = true);

  // Ends a batch that was cut short, and queues its `unanswered` requests again. The first
  // `suspects` of them may have caused that, so each is tried once more on that device, with no
  // other request of its model beside it. One that is a suspect a second time is dropped.
  void requeue(const Batch& batch, std::span<const Request> unanswered, size_t suspects, Time now);

  // Sets a batch aside at once, if other models are on its slice. It is not overdue for that.
  void yield_stream(const Batch& batch, Time now);

  // A batch of code waits for the calls that it has submitted, and its stream goes on with other
  // batches. The wait is neither busy time nor a reason to be overdue. A call that could never run,
  // because every instance of its model waits for it, is dropped here or by expire().
  void suspend(const Batch& batch, Time now);

  // The batch is back on its stream at once. Its longest call ran for `callees_time`.
  void resume(const Batch& batch, Duration callees_time, Time now);

  // The worker's lanes take no more requests, until a layout gives them another.
  void lose_worker(WorkerId worker, Time now);

  // Drops the requests that have waited too long, and sets overdue batches aside.
  void expire(Time now);

  // The driver acts on each of these lists, and clears it: requests that were given up, slices
  // that may have a batch to take, and batches that were set aside or suspended.
  std::vector<Dropped>& dropped() { return dropped_; }
  std::vector<int>& woken() { return woken_; }
  std::vector<SetAside>& set_aside() { return set_aside_; }

  int device_count() const { return static_cast<int>(devices_.size()); }
  Governor& governor(int device) { return devices_[device].governor; }
  const Governor& governor(int device) const { return devices_[device].governor; }

 private:
  struct Route {
    int slice;
    int lane;
    Estimator* estimator;
    double weight = 0;
    double credit = 0;
    bool is_open = true;  // To ordinary requests.
  };

  struct ModelState {
    ModelSpec spec;
    std::shared_ptr<Usage> usage;
    // By kind of device and size. They outlive layouts, and so does what they learned.
    std::map<std::pair<const DeviceSpec*, SliceSize>, Estimator> estimators;
    RecentRequests recent;
    RequestHistory history;
    std::vector<Route> routes;
    std::optional<Lane> parked;  // Requests that no route takes now.
    int waiting = 0;
    bool has_retries = false;
    Health health = Health::kServing;
    Time overdue_since = kNever;
    Time distrusted_until{0};

    bool runs_code = false;
    bool has_called_elsewhere = false;  // Than on the caller's own slice.
    double own_ms = 0;                  // These two are decaying sums over its batches.
    double callees_ms = 0;
  };

  struct DeviceState {
    const DeviceSpec* spec;
    Governor governor;
    std::vector<int> slices;
    DeviceView view;  // As the governor was last given it.
    Duration busy_time{0};
    bool has_displaced_batches = false;  // Of code, whose models have left their slices.
  };

  // scheduler.cpp
  const Route* route(const Request& request, Time now);
  int enqueue(const Request& request, Time now);
  void enqueue_on(const Route& route, const Request& request, Time now);
  void learn_from(const Batch& batch, Duration took, bool was_suspended, Time now);
  void note_drops(std::optional<int> slice, size_t first, Time now);
  void report_outcome(int slice, const Request& request, Time answered, Time now);
  void tell_governor(int slice, Time now);
  LaneLayout& lane_of(const Route& route) const;

  // adoption.cpp
  void add_model(const AddedModel& added);
  void remove_model(int model);
  void lay_out(int device, const DeviceLayout& layout, Time now);
  int keep_or_add_slice(int device, const SliceLayout& layout);
  void set_lanes(int number, std::vector<LaneLayout> lanes);
  void weigh_routes(ModelState& model) const;
  DeviceView view_of(int device) const;
  void review_retired(int device);

  // recovery.cpp
  void reroute(int model, Time now);
  std::vector<Request> withdraw(int model);
  void place(int model, std::vector<Request> requests, Time now);
  bool can_run(int model, const Route& route) const;
  void review_health(int model);
  void park(const Request& request);
  void set_overdue_aside(int number, Time now);
  void free_stream(int number, RunningBatch& batch, Time now);
  Duration leave_stream(int number, const RunningBatch& batch, Time now);
  bool shares_instances(int model, const RunningBatch& batch) const;
  void reroute_sharers(int device, const RunningBatch& batch, Time now);

  // calls.cpp
  struct Wait;
  std::pair<int, RunningBatch*> find_running(uint64_t batch) const;
  void inherit_deadline(Request& call, Time now) const;
  void set_held(const RunningBatch& batch, bool is_held);
  void assign_instances(int device);
  void release_instance(int device, const RunningBatch& batch);
  std::vector<uint64_t> suspended_holders(const Route& route) const;
  std::vector<Wait> waits() const;
  void withdraw_call(const Wait& wait, Time now);
  void break_deadlocks(Time now);

  std::vector<DeviceSpec> specs_;
  std::optional<Duration> batch_wait_;
  std::vector<DeviceState> devices_;
  std::vector<std::unique_ptr<SliceState>> slices_;  // These two have null for a free number.
  std::vector<std::unique_ptr<ModelState>> models_;
  std::vector<int> model_order_;
  uint64_t slices_made_ = 0;
  uint64_t batches_taken_ = 0;
  int unhealthy_models_ = 0;

  SliceLoad load_;  // Kept only so that tell_governor() allocates nothing.
  std::vector<Dropped> dropped_;
  std::vector<int> woken_;
  std::vector<SetAside> set_aside_;
};

}  // namespace cotenant
