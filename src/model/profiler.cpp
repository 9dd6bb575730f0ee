#include "model/profiler.h"

#include <algorithm>
#include <cmath>
#include <future>
#include <thread>

#include "model/code_model.h"
#include "model/profile_cache.h"
#include "model/seating.h"
#include "model/shared_core.h"
#include "model/slice_timing.h"
#include "model/time_limits.h"
#include "model/timing.h"
#include "policy/arrangement.h"
#include "policy/request_mix.h"
#include "util/log.h"
#include "util/plural.h"

namespace cotenant {
namespace {

using namespace std::chrono_literals;

constexpr double kLongestEstimatedBatchMs = 2000;
constexpr double kUntimedGuessMs = 0.1;
// Of an estimate: what each further row takes, as a part of what the first does.
constexpr double kUntimedRowCost = 0.7;
// Of an estimate: how a batch's speed grows with the cores that share it.
constexpr double kParallelExponent = 0.7;
constexpr double kUntimedCodeMs = 1;
constexpr double kMiB = 1 << 20;

// Of one row, or of the largest batch, which may not have been timed.
double estimated_ms(int batch, double one_ms, std::optional<double> largest_ms) {
  return batch > 1 ? largest_ms.value_or(one_ms * (1 + kUntimedRowCost * (batch - 1))) : one_ms;
}

// A capture that ends its worker leaves the model to be measured as it will then be served.
template <typename Measure>
auto again_without_graphs(const Model& model, const Measure& measure) {
  while (true) {
    const bool used_graphs = model.uses_graphs();
    try {
      return measure();
    } catch (const ExecutionError& error) {
      if (model.uses_graphs() == used_graphs) fail_load(model, error);
    }
  }
}

}  // namespace

std::string what_is_timed(const Model& model) {
  std::string text = fmt::format("batches to {}, asked {}, {:.2g} rows a request, shapes",
                                 largest_batch_to_time(model), is_batch_asked_for(model),
                                 std::max(mean_rows(model.sampled_requests()), 1.0));
  for (const TimedSample& sample : model.timed_samples()) {
    text += fmt::format(" {} of {}{}", sample.shape, elements_of(sample.inputs),
                        sample.is_typical ? " typical" : "");
  }
  if (const auto& max_run = model.config().spec.max_run) {
    text += fmt::format(", within {} ms", to_ms(*max_run));
  }
  return text;
}

Profiler::Profiler(const DeviceConfig& device, Hold hold, TrialWorkers& workers)
    : device_(device), hold_(std::move(hold)), workers_(workers) {}

Profiler::~Profiler() {
  if (idle_) hold_(false);
}

// Jobs that outlived an earlier server need a moment to come back and be paused.
bool Profiler::wait_until_idle() {
  if (idle_) return *idle_;
  hold_(true);
  idle_ = false;
  // NVML's figure may be a second old, and then still counts this process's own work.
  for (int tries = 0; tries < (on_gpu() ? 10 : 5) && !*idle_; ++tries) {
    const IdleCheck check(device_, workers_);
    std::this_thread::sleep_for(200ms);
    idle_ = check.others_were_idle();
  }
  return *idle_;
}

std::string Profiler::conditions(const Model& model) const {
  std::string text = fmt::format("{}, of {} units", what_is_timed(model), device_.spec.units);
  for (const SliceSize size : sizes_to_profile(device_.spec)) {
    text += fmt::format(", {}/{}{}", size.units, size.streams, size.own_worker ? " own" : "");
  }
  if (on_gpu()) {
    const GpuInfo& gpu = device_.gpu;
    text += fmt::format(", on {} with {} SMs in units of {}, driver {}, graphs {}", gpu.name,
                        gpu.sms, gpu.sms_per_unit, gpu.driver_version, model.uses_graphs());
    text += fmt::format(", {}, MPS {}, at most {} slices", name_of(device_.spec.arrangement),
                        device_.spec.has_mps, device_.spec.max_slices);
  }
  return text;
}

std::vector<ProfileRow> Profiler::labelled(std::vector<ProfileRow> rows, const Model& model,
                                           std::optional<double> launch_ms) const {
  for (ProfileRow& row : rows) {
    row.model = model.name();
    row.device = device_.spec.name;
    if (launch_ms) row.launch_ms = std::min(*launch_ms, row.latency_ms);
  }
  return rows;
}

// Code may answer a request once and fail on it the next time.
std::vector<ProfileRow> Profiler::obtain(const Model& model, bool serving) try {
  return again_without_graphs(model, [&] { return obtain_once(model, serving); });
} catch (const std::runtime_error& error) {
  const auto* failure = dynamic_cast<const ExecutionError*>(&error);
  if (!model.runs_code() || (failure != nullptr && failure->fault() != Fault::kModel)) throw;
  log::warn("{}: it is not profiled, so its cost comes from live traffic: {}", model.name(),
            error.what());
  return estimate_code(model, false);
}

std::vector<ProfileRow> Profiler::obtain_once(const Model& model, bool serving) {
  if (!model.has_sample()) return estimate(model);
  if (auto rows = CachedProfile(model, conditions(model)).load()) {
    log::info("{}: using its cached profile", model.name());
    return labelled(*std::move(rows), model);
  }
  if (serving) return estimate(model);
  if (wait_until_idle()) return measure_all_sizes(model).rows;
  log::warn("{}: other programs are using its {}, so it starts from an estimate, not a profile",
            model.name(), on_gpu() ? "GPU" : "cores");
  return estimate(model);
}

Profiler::Measurement Profiler::measure(const Model& model) {
  const auto key = [&] { return cache_entry(model, conditions(model), ""); };
  if (const auto copy = measured_.find(key()); copy != measured_.end()) {
    return {labelled(copy->second.rows, model), copy->second.noisy};
  }
  Measurement made = again_without_graphs(model, [&] { return measure_all_sizes(model); });
  measured_.emplace(key(), made);
  return made;
}

Profiler::Measurement Profiler::measure_all_sizes(const Model& model) {
  const bool was_idle = wait_until_idle();
  const IdleCheck check(device_, workers_);
  std::vector<ProfileRow> rows;
  SliceTimer timer(model, device_, workers_);
  measure_sizes(model, sizes_to_profile(device_.spec), timer, rows);
  add_shared_core(model, device_, workers_, rows);
  bool is_whole = true;
  try {
    if (is_worth_own_workers(model, timer)) {
      std::vector<ProfileRow> own;
      measure_sizes(model, own_worker_sizes(device_.spec), timer, own);
      std::ranges::move(own, std::back_inserter(rows));
    }
  } catch (const ExecutionError& error) {
    if (error.fault() != Fault::kMachine && error.fault() != Fault::kMemory) throw;
    log::warn("{}: it is not profiled with a worker for each slice: {}", model.name(),
              error.what());
    is_whole = false;
  }
  rows = labelled(std::move(rows), model, timer.launch_ms());
  const bool noisy = !was_idle || (!on_gpu() && !check.others_were_idle());
  if (noisy) {
    log::warn("{}: other programs used its {} meanwhile, so this is a noisy estimate, not cached",
              model.name(), on_gpu() ? "GPU" : "cores");
  } else if (is_whole) {
    CachedProfile(model, conditions(model)).store(rows);
  }
  return {std::move(rows), noisy};
}

bool Profiler::is_worth_own_workers(const Model& model, const SliceTimer& timer) const {
  return on_gpu() && device_.spec.has_mps && device_.spec.arrangement == Arrangement::kAuto &&
         own_worker_sizes(device_.spec).front().units < device_.spec.units &&
         !model.uses_graphs() && timer.launch_ms() > kHarmlessLaunchMs;
}

// A worker takes seconds to start on a GPU, so those of the slices start together.
void Profiler::measure_sizes(const Model& model, const std::vector<SliceSize>& sizes,
                             SliceTimer& timer, std::vector<ProfileRow>& rows) {
  std::vector<std::future<void>> starting;
  for (const SliceSize size : sizes) {
    if (!on_gpu() || !size.own_worker) continue;
    starting.push_back(std::async(std::launch::async, [&, size] {
      workers_.get(model.engine_name(), device_, slots_of(device_, 0, size).front());
    }));
  }
  for (std::future<void>& start : starting) start.get();
  for (const SliceSize& size : sizes) {
    log::info("{}: profiling {} of {}: {}, {}{}", model.name(), &size - sizes.data() + 1,
              sizes.size(), counted(size.units, on_gpu() ? "unit" : "core"),
              counted(size.streams, "stream"), size.own_worker ? ", in its own worker" : "");
    try {
      std::ranges::move(timer.measure(size), std::back_inserter(rows));
    } catch (const ExecutionError& error) {
      if (!on_gpu() || size.streams == 1 || error.fault() != Fault::kMemory) throw;
      log::warn("{}: the GPU has no room for it on {} streams", model.name(), size.streams);
    }
  }
}

// From the smallest slice and the largest. Between them, time is a fixed part and a part that the
// units share. Several streams are taken to gain nothing. Models may be serving, so no slice has
// neighbours or its own worker.
std::vector<ProfileRow> Profiler::estimate_on_gpu(const Model& model) const {
  const std::vector<SliceSize> sizes = sizes_to_profile(device_.spec);
  const int fewest = sizes.front().units;
  const int most = sizes.back().units;
  SliceTimer timer(model, device_, workers_);
  const std::vector<ProfileRow> slow = timer.measure({fewest, 1}, SliceTimer::Company::kAlone);
  const std::vector<ProfileRow> fast =
      fewest == most ? slow : timer.measure({most, 1}, SliceTimer::Company::kAlone);
  std::vector<ProfileRow> rows;
  for (const SliceSize size : sizes) {
    const double slowness =
        fewest == most ? 0 : (1.0 / size.units - 1.0 / most) / (1.0 / fewest - 1.0 / most);
    for (const ProfileRow& on_most : fast) {
      const auto on_fewest = std::ranges::find_if(slow, [&](const ProfileRow& row) {
        return row.batch == on_most.batch && row.shape == on_most.shape;
      });
      if (on_fewest == slow.end()) continue;
      rows.push_back({.shape = on_most.shape,
                      .size = {size.units, size.streams},
                      .batch = on_most.batch,
                      .latency_ms = size.streams *
                                    std::lerp(on_most.latency_ms, on_fewest->latency_ms, slowness),
                      .memory_mib = size.streams * on_most.memory_mib.value_or(0),
                      .spread = on_most.spread,
                      .eager_launch_ms = on_most.eager_launch_ms});
    }
  }
  return labelled(std::move(rows), model, timer.launch_ms());
}

// Code may hold its stream without computing, so this goes by the clock: by the quickest of a few
// runs. It is taken to gain nothing from more cores.
std::vector<ProfileRow> Profiler::estimate_code(const Model& model, bool may_run) const {
  const int largest = largest_batch_to_time(model);
  const std::optional<Duration>& slow_run = model.code()->findings.slow_run;
  double one_ms = slow_run ? to_ms(*slow_run) : kUntimedCodeMs;
  std::optional<double> largest_ms;
  std::string shape;
  if (may_run && model.has_sample()) {
    const StreamSlot slot = slots_of(device_, 0, {on_gpu() ? device_.spec.units : 1, 1}).front();
    const std::shared_ptr<WorkerProcess> worker = workers_.get(model.engine_name(), device_);
    const std::shared_ptr<Session> session = open_for_timing(model, *worker, slot);
    const TimedSample& sample =
        *std::ranges::find_if(model.timed_samples(), &TimedSample::is_typical);
    const auto least_ms = [&](int rows) {
      const TimedStream stream{&model, session, slot, {model.batch_of(sample.inputs, rows)}};
      return std::ranges::min(time_streams({stream}, 2, 50ms).front().front().runs_ms);
    };
    shape = sample.shape;
    one_ms = least_ms(1);
    if (largest > 1 && one_ms * largest < kLongestEstimatedBatchMs) {
      largest_ms = std::clamp(least_ms(largest), one_ms, one_ms * largest);
    }
  }
  std::vector<ProfileRow> rows;
  for (const SliceSize size : sizes_to_profile(device_.spec)) {
    for (const int batch : {1, largest}) {
      rows.push_back(
          {.shape = shape,
           .size = size,
           .batch = batch,
           .latency_ms =
               estimated_ms(batch, one_ms, largest_ms) + front_process_ms(model, device_, batch, 0),
           .memory_mib = size.streams * static_cast<double>(model.loaded_bytes()) / kMiB});
    }
  }
  if (may_run && model.has_sample()) add_shared_core(model, device_, workers_, rows);
  return labelled(std::move(rows), model);
}

// By the processor time of a few runs of the typical sample on one core, which other work disturbs
// little. The largest batch is run once, for its time and its memory, unless that would take long.
std::vector<ProfileRow> Profiler::estimate(const Model& model) const {
  if (model.runs_code()) return estimate_code(model, true);
  if (on_gpu() && model.has_sample()) return estimate_on_gpu(model);
  double one_ms = kUntimedGuessMs;
  std::optional<double> largest_ms;
  uint64_t batch_bytes = 0;
  size_t row_bytes = 0;
  std::string shape;
  int largest = largest_batch_to_time(model);
  if (model.has_sample()) {
    const StreamSlot slot{.cores = {device_.cores.front()}};
    const std::shared_ptr<WorkerProcess> worker = workers_.get(model.engine_name(), device_);
    const TimedSample& sample =
        *std::ranges::find_if(model.timed_samples(), &TimedSample::is_typical);
    const std::shared_ptr<Session> session = open_for_timing(model, *worker, slot);
    const std::vector<TimedStream> streams = {
        {&model, session, slot, {model.batch_of(sample.inputs, 1)}}};
    warm_streams(streams);
    const Timing timing = time_streams(streams, 5, 100ms).front().front();
    one_ms = typical_of(timing.cpu_ms);
    row_bytes = timing.bytes;
    shape = sample.shape;
    try {
      if (one_ms * largest < kLongestEstimatedBatchMs) {
        const uint64_t before = worker->measure_memory(true);
        const RunResult result = session->run_and_wait(model.batch_of(sample.inputs, largest),
                                                       model.output_names(), timing_limits(model));
        largest_ms = std::clamp(to_ms(result.cpu_time), one_ms, one_ms * largest);
        batch_bytes = std::max(worker->resident_memory(), before) - before;
      }
    } catch (const std::runtime_error& error) {
      if (largest == 1 || is_interruption(error)) throw;
      log::warn("{}: its batches stop at 1 row: {}", model.name(), error.what());
      largest = 1;
    }
  }
  std::vector<ProfileRow> rows;
  for (const SliceSize size : sizes_to_profile(device_.spec)) {
    const double speed =
        one_ms < 1 ? 1 : std::pow(1.0 * size.units / size.streams, kParallelExponent);
    for (const int batch : {1, largest}) {
      rows.push_back(
          {.shape = shape,
           .size = size,
           .batch = batch,
           .latency_ms = estimated_ms(batch, one_ms, largest_ms) / speed +
                         front_process_ms(model, device_, batch, batch * row_bytes),
           .memory_mib =
               static_cast<double>(model.loaded_bytes() + (batch > 1 ? batch_bytes : 0)) / kMiB});
    }
  }
  return labelled(std::move(rows), model);
}

}  // namespace cotenant
