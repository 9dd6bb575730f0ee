#include "model/slice_timing.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "device/cuda/nvml.h"
#include "model/profiled_sizes.h"
#include "model/seating.h"
#include "model/time_limits.h"
#include "util/log.h"
#include "util/text.h"

namespace cotenant {
namespace {

using namespace std::chrono_literals;

// Past this latency, larger batches are measured only while they still save time for each row.
constexpr double kLongBatchMs = 50;
// Or past this, where requests have that many rows, or where there is no SLO: then only throughput
// counts, and savings too small for one doubling add up.
constexpr double kLongWantedBatchMs = 300;
constexpr double kLongestTimedBatchMs = 2000;
// The next batch may take twice as long, and must be well within `max_run_ms`.
constexpr double kMaxRunMargin = 4;
constexpr double kWorthwhileSaving = 0.9;
constexpr int kMostTimedRows = 1 << 16;
constexpr int kLeastRuns = 3;
constexpr int kNeighboursRows = 8;
constexpr double kBytesPerMiB = 1 << 20;

double rounded(double value) { return *parse_number(fmt::format("{:.4g}", value)); }

int most_sampled_rows(const Model& model) {
  int most = 1;
  for (const RequestKind& kind : model.sampled_requests()) most = std::max(most, kind.rows);
  return std::min(most, kMostTimedRows);
}

}  // namespace

bool is_batch_asked_for(const Model& model) {
  return model.config().spec.max_batch > 0 && !model.config().max_batch_is_bound;
}

int largest_batch_to_time(const Model& model) {
  const int configured = model.config().spec.max_batch;
  if (!model.batches()) return 1;
  if (is_batch_asked_for(model)) return configured;
  const int wanted = std::max(kUsualLargestBatch, most_sampled_rows(model));
  return configured > 0 ? std::min(configured, wanted) : wanted;
}

bool is_interruption(const std::runtime_error& error) {
  const auto* failure = dynamic_cast<const ExecutionError*>(&error);
  return failure != nullptr && failure->fault() == Fault::kInterrupted;
}

SliceTimer::SliceTimer(const Model& model, const DeviceConfig& device, TrialWorkers& workers)
    : model_(model),
      device_(device),
      workers_(workers),
      worker_(workers.get(model.engine_name(), device)) {}

// A one-core stream has the same neighbours whatever the size of its slice, so those are timed
// once.
std::vector<ProfileRow> SliceTimer::measure(SliceSize size, Company company) {
  if (model_.runs_code() && !on_gpu()) return rows_of(time_one_process(size), size);
  const int all_units = device_.spec.units;
  const bool has_one_core_streams = !on_gpu() && size.streams == size.units;
  if (has_one_core_streams && !one_core_steps_)
    one_core_steps_ = time_steps({all_units, all_units}, company);
  Steps steps = has_one_core_streams ? *one_core_steps_ : time_steps(size, company);
  if (!on_gpu() && size.units < all_units) measure_memory_alone(size, steps);
  return rows_of(steps, size);
}

// Each stream of a model that is code is a process, which may take long to start and much memory.
SliceTimer::Steps SliceTimer::time_one_process(SliceSize size) {
  const int cores = size.units / size.streams;
  if (!process_steps_.contains(cores)) {
    process_steps_.emplace(cores, time_steps({cores, 1}, Company::kAlone));
  }
  Steps steps = process_steps_.at(cores);
  for (Step& step : steps) step.memory_mib *= size.streams;
  return steps;
}

std::shared_ptr<WorkerProcess> SliceTimer::worker_at(const StreamSlot& slot) const {
  return slot.own_worker ? workers_.get(model_.engine_name(), device_, slot) : worker_;
}

// Sessions of their own, which then close: what the largest batch took is not held for ever, and
// memory is counted from the same start for every size.
std::vector<TimedStream> SliceTimer::open_streams(SliceSize size, bool with_neighbours) const {
  std::vector<TimedStream> streams;
  for (const StreamSlot& slot : slots_of(device_, 0, size)) {
    streams.push_back({&model_, open_for_timing(model_, *worker_at(slot), slot), slot});
  }
  for (int unit = size.units; with_neighbours && unit < device_.spec.units; ++unit) {
    const StreamSlot slot = slots_of(device_, unit, {1, 1}).front();
    streams.push_back(
        {&model_, open_for_timing(model_, *worker_, slot), slot, {model_.sample(1)}, true});
  }
  return streams;
}

void SliceTimer::give_batches(std::vector<TimedStream>& streams, const Step& step) const {
  std::vector<std::vector<Tensor>> batches;
  batches.reserve(step.by_sample.size());
  for (const auto& [sample, timing] : step.by_sample) {
    batches.push_back(model_.batch_of(model_.timed_samples()[sample].inputs, step.batch));
  }
  for (TimedStream& stream : streams) {
    if (!stream.is_neighbour) stream.batches = batches;
  }
}

double SliceTimer::memory_mib(WorkerProcess& worker, double bytes_before,
                              double at_least_mib) const {
  const double bytes = std::max(static_cast<double>(model_.file_bytes()),
                                static_cast<double>(worker.measure_memory(false)) - bytes_before);
  return std::max(at_least_mib, std::ceil(bytes / kBytesPerMiB));
}

void SliceTimer::warm_step(const std::vector<TimedStream>& streams, Step& step) const {
  for (const TimedStream& stream : streams) {
    if (stream.is_neighbour) continue;
    const GraphUse use = warm_on_gpu(model_, *stream.session, step.batch, step.batch,
                                     trial_opening_limits(model_, true));
    if (use.captured > 0) step.eager_launch_ms = rounded(to_ms(use.eager_launch_time));
  }
}

// Notes what launching takes, and returns the time of one row.
double SliceTimer::time_alone(TimedStream stream) {
  const auto typical = std::ranges::find_if(model_.timed_samples(), &TimedSample::is_typical);
  stream.batches = {model_.batch_of(typical->inputs, 1)};
  warm_streams({stream});
  const Timing timing = time_streams({stream}, kLeastRuns, 30ms).front().front();
  launch_ms_ = std::min(launch_ms_.value_or(HUGE_VAL), rounded(typical_of(timing.launch_ms)));
  return typical_of(timing.runs_ms);
}

// Their batches are large enough to load the memory system, and short enough not to hold up each
// step's end. A model that has no room beside itself is timed alone.
void SliceTimer::add_gpu_neighbours(SliceSize size, double row_ms,
                                    std::vector<TimedStream>& streams) const {
  const auto rows = static_cast<int>(std::bit_floor(static_cast<unsigned>(std::clamp<double>(
      kLongBatchMs / row_ms, 1, std::min(kNeighboursRows, largest_batch_to_time(model_))))));
  try {
    for (const StreamSlot& slot : neighbours_of(device_, size)) {
      TimedStream stream{&model_,
                         open_for_timing(model_, *worker_at(slot), slot),
                         slot,
                         {model_.sample(rows)},
                         true};
      warm_on_gpu(model_, *stream.session, rows, rows, trial_opening_limits(model_, true));
      streams.push_back(std::move(stream));
    }
  } catch (const InputError& error) {
    log::warn("{}: it is profiled without busy neighbours: {}", model_.name(), error.what());
  } catch (const ExecutionError& error) {
    if (error.fault() != Fault::kMemory && error.fault() != Fault::kModel) throw;
    log::warn("{}: it is profiled without busy neighbours: {}", model_.name(), error.what());
  }
}

SliceTimer::Steps SliceTimer::time_steps(SliceSize size, Company company) {
  const std::shared_ptr<WorkerProcess> worker = worker_at(slots_of(device_, 0, size).front());
  auto bytes_before = static_cast<double>(worker->measure_memory(true));
  std::vector<TimedStream> streams =
      open_streams(size, !on_gpu() && company == Company::kNeighbours);
  const std::vector<TimedSample>& samples = model_.timed_samples();
  const size_t typical = std::ranges::find_if(samples, &TimedSample::is_typical) - samples.begin();
  Steps steps;
  Step step;
  for (size_t sample = 0; sample < samples.size(); ++sample) step.by_sample[sample];
  while (step.by_sample.contains(typical)) {
    try {
      if (on_gpu()) warm_step(streams, step);
      if (on_gpu() && steps.empty()) {
        const double row_ms = time_alone(streams.front());
        const auto without = static_cast<double>(worker->measure_memory(false));
        if (company == Company::kNeighbours) add_gpu_neighbours(size, row_ms, streams);
        bytes_before += static_cast<double>(worker->measure_memory(false)) - without;
      }
      time_step(streams, step);
    } catch (const std::runtime_error& error) {
      if (steps.empty() || is_interruption(error)) throw;
      log::warn("{}: its batches stop at {} rows: {}", model_.name(), steps.back().batch,
                error.what());
      break;
    }
    step.memory_mib =
        memory_mib(*worker, bytes_before, steps.empty() ? 0 : steps.back().memory_mib);
    steps.push_back(std::move(step));
    step = {.batch = std::min(2 * steps.back().batch, largest_batch_to_time(model_))};
    for (const auto& [sample, timing] : steps.back().by_sample) {
      if (is_worth_doubling(steps, sample)) step.by_sample[sample];
    }
  }
  return steps;
}

// The first run of a shape plans its memory. A GPU's counters for one stream are read then too, as
// it has no gaps and no neighbour runs.
void SliceTimer::time_step(std::vector<TimedStream>& streams, Step& step) const {
  give_batches(streams, step);
  std::optional<nvml::Counters> counters;
  if (on_gpu()) {
    step.neighbours =
        static_cast<int>(std::ranges::count(streams, true, &TimedStream::is_neighbour));
    if (std::ssize(streams) == 1 + step.neighbours) counters.emplace(device_.gpu.uuid);
  }
  const bool counts = counters && counters->are_available();
  warm_streams(streams, counts ? nvml::Counters::kLeastTime : Duration::zero());
  if (const auto dram = counts ? counters->dram_utilisation() : std::nullopt) {
    step.dram_util = rounded(*dram);
  }
  for (const std::vector<Timing>& of_stream :
       time_streams(streams, kLeastRuns, step.batch == 1 ? 200ms : 60ms)) {
    auto pooled = step.by_sample.begin();
    for (const Timing& timing : of_stream) (pooled++)->second.add(timing);
  }
}

bool SliceTimer::is_worth_doubling(const Steps& steps, size_t sample) const {
  const auto row_ms = [&](const Step& step) {
    return typical_of(step.by_sample.at(sample).runs_ms) / step.batch;
  };
  const ModelSpec& spec = model_.config().spec;
  const Step& last = steps.back();
  const double batch_ms = row_ms(last) * last.batch;
  if (last.batch == largest_batch_to_time(model_) || batch_ms > kLongestTimedBatchMs) return false;
  if (kMaxRunMargin * batch_ms > to_ms(spec.max_run.value_or(kNever))) return false;
  if (batch_ms <= kLongBatchMs || steps.size() == 1) return true;
  if (row_ms(last) < kWorthwhileSaving * row_ms(steps[steps.size() - 2])) return true;
  if (!model_.timed_samples()[sample].is_typical) return false;
  const bool has_paid = row_ms(last) < kWorthwhileSaving * row_ms(steps.front());
  const bool is_wanted =
      last.batch < most_sampled_rows(model_) || (!spec.slo_ms && !on_gpu() && has_paid);
  return is_batch_asked_for(model_) || (is_wanted && batch_ms < kLongWantedBatchMs);
}

// The steps were timed beside neighbours, which took memory in the same worker.
void SliceTimer::measure_memory_alone(SliceSize size, Steps& steps) const {
  const auto bytes_before = static_cast<double>(worker_->measure_memory(true));
  std::vector<TimedStream> streams = open_streams(size, false);
  double mib = 0;
  for (Step& step : steps) {
    give_batches(streams, step);
    warm_streams(streams);
    step.memory_mib = mib = memory_mib(*worker_, bytes_before, mib);
  }
}

std::vector<ProfileRow> SliceTimer::rows_of(const Steps& steps, SliceSize size) const {
  std::vector<Timing> timings;
  for (const Step& step : steps) {
    for (const auto& [sample, timing] : step.by_sample) timings.push_back(timing);
  }
  const Scatter scatter(timings);
  std::vector<ProfileRow> rows;
  for (size_t sample = 0; sample < model_.timed_samples().size(); ++sample) {
    ProfileRow row{.shape = model_.timed_samples()[sample].shape, .size = size};
    row.spread = rounded(scatter.spread);
    for (const Step& step : steps) {
      // A sample stops being timed once its time grows in proportion to rows.
      double ms = row.latency_ms * step.batch / row.batch;
      if (const auto timed = step.by_sample.find(sample); timed != step.by_sample.end()) {
        ms = typical_of(timed->second.runs_ms) * scatter.mean_over_typical +
             front_process_ms(model_, device_, step.batch, timed->second.bytes);
      }
      // More rows never take less time, whatever the noise says.
      row.latency_ms = rounded(std::max(ms, row.latency_ms));
      row.memory_mib = step.memory_mib;
      row.dram_util = step.dram_util;
      row.neighbours = step.neighbours;
      row.eager_launch_ms = step.eager_launch_ms;
      // A padded batch takes as long as the size that it is padded to, which interpolation would
      // miss.
      if (on_gpu() && is_padded(model_) && row.batch + 1 < step.batch) {
        rows.emplace_back(row).batch = row.batch + 1;
      }
      row.batch = step.batch;
      rows.push_back(row);
    }
  }
  return rows;
}

}  // namespace cotenant
