#include "server/worker_table.h"

#include <thread>

#include "model/seating.h"
#include "server/failures.h"
#include "server/slice_sessions.h"
#include "util/clock.h"

namespace cotenant {
namespace {

constexpr Duration kFaultReportedWithin = std::chrono::milliseconds(200);

bool have_one_size(const StreamSlot& a, const StreamSlot& b) {
  return a.cores.size() == b.cores.size() && a.units == b.units;
}

}  // namespace

WorkerTable::WorkerTable(const Config& config, Runtime& runtime, JobHooks jobs,
                         std::shared_ptr<EventQueue> events)
    : config_(config), runtime_(runtime), jobs_(std::move(jobs)), events_(std::move(events)) {}

void WorkerTable::start(const model_action::StartWorker& action) {
  {
    const MutexLock lock(mutex_);
    workers_[action.worker] = nullptr;
  }
  const auto fail = [this, id = action.worker](const std::optional<Failure>& failure) {
    if (failure) events_->post(model_event::WorkerLost{id, "did not start: " + failure->reason});
  };
  fail(catch_failure([&] {
    threads_.start("start worker",
                   [this, action, fail] { fail(catch_failure([&] { launch(action); })); });
  }));
}

void WorkerTable::launch(const model_action::StartWorker& action) {
  const auto process = std::make_shared<WorkerProcess>(
      WorkerProcess::Options{.engine = action.engine,
                             .device = &config_.devices[action.device],
                             .on_lost = std::bind_front(&WorkerTable::report_loss, this, action),
                             .make_room = std::bind_front(jobs_.make_room, action.device),
                             .is_abandoned = [this] { return is_stopping_.load(); },
                             .size = action.size});
  const MutexLock lock(mutex_);
  // It may have been lost, and then ended, already.
  if (!workers_.contains(action.worker)) return;
  workers_[action.worker] = process;
  events_->post(model_event::WorkerStarted{action.worker});
}

// Under MPS, one slice's fault reaches the idle workers of the others, which take it for a job's.
void WorkerTable::report_loss(const model_action::StartWorker& started, const WorkerLoss& loss) {
  runtime_.lose_worker(started.worker);
  if (loss.is_foreign_fault) {
    if (started.size.own_worker) std::this_thread::sleep_for(kFaultReportedWithin);
    if (!has_had_own_fault(started.device)) jobs_.note_fault(started.device);
  } else if (loss.gpu_fault) {
    const MutexLock lock(mutex_);
    own_faults_[started.device] = clock_now();
  }
  events_->post(
      model_event::WorkerLost{started.worker, loss.reason, loss.suspects, loss.is_certain});
}

bool WorkerTable::has_had_own_fault(int device) const {
  const MutexLock lock(mutex_);
  const auto last = own_faults_.find(device);
  return last != own_faults_.end() && clock_now() - last->second < 3 * kFaultReportedWithin;
}

void WorkerTable::end(WorkerId id) {
  MutexLock lock(mutex_);
  std::shared_ptr<WorkerProcess> process = std::move(workers_.extract(id).mapped());
  lock.unlock();
  end_on_a_thread(std::move(process));
}

// If no thread can be started, the worker is ended on this one.
void WorkerTable::end_on_a_thread(std::shared_ptr<WorkerProcess> process) {
  catch_failure([&] { threads_.start("end worker", [process = std::move(process)] {}); });
}

void WorkerTable::open(const model_action::Open& action, std::shared_ptr<const Model> model) {
  MutexLock lock(mutex_);
  std::shared_ptr<WorkerProcess> worker = workers_.at(action.worker);
  opening_.insert(worker);
  lock.unlock();
  const auto report = [this, worker](model_event::Opened opened) {
    const MutexLock own(mutex_);
    opening_.erase(worker);
    events_->post(std::move(opened));
  };
  const std::optional<Failure> no_thread = catch_failure([&] {
    threads_.start("open session", [this, action, worker, model = std::move(model), report] {
      report(open_sessions(action, *worker, model));
    });
  });
  if (no_thread) report({action.session, no_thread});
}

model_event::Opened WorkerTable::open_sessions(const model_action::Open& action,
                                               WorkerProcess& worker,
                                               const std::shared_ptr<const Model>& model) {
  const DeviceConfig& device = config_.devices[action.place.device];
  std::vector<StreamSlot> all_slots;
  for (const SessionPlace& place : action.places) {
    std::ranges::copy(slots_of(device, place.first_unit, place.size),
                      std::back_inserter(all_slots));
  }
  OpenOptions options{action.rows, action.is_new, needs_shared_weights(all_slots), action.can_wait};
  model_event::Opened opened{action.session};
  opened.failure = catch_failure([&] {
    auto sessions = std::make_unique<SliceSessions>(SliceSessions{model});
    try {
      for (const StreamSlot& slot : slots_of(device, action.place.first_unit, action.place.size)) {
        options.planned_streams = static_cast<int>(std::ranges::count_if(
            all_slots, [&](const StreamSlot& other) { return have_one_size(slot, other); }));
        sessions->by_stream.push_back(model->open(worker, slot, options));
      }
    } catch (const ExecutionError& error) {
      opened.was_interrupted = error.fault() == Fault::kInterrupted;
      throw;
    }
    // The runtime holds them until they are to be closed, and each batch while it runs.
    runtime_.add_sessions(
        action.session, {sessions.release(), [events = events_, id = action.session](auto* closed) {
                           delete closed;
                           events->post(model_event::Closed{id});
                         }});
  });
  return opened;
}

WorkerTable::Process WorkerTable::process(WorkerId id) const {
  const MutexLock lock(mutex_);
  const auto found = workers_.find(id);
  if (found == workers_.end() || !found->second) return {};
  return {found->second->pid(), found->second->resident_memory()};
}

void WorkerTable::stop() {
  is_stopping_ = true;
  MutexLock lock(mutex_);
  for (const auto& worker : opening_) worker->end("the server is stopping");
  auto workers = std::exchange(workers_, {});
  lock.unlock();
  // Together, since each Python model may take seconds to finalize.
  for (auto& [id, process] : workers) end_on_a_thread(std::move(process));
  threads_.join();
}

}  // namespace cotenant
