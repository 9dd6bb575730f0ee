#pragma once

#include <map>
#include <vector>

#include "model/model.h"
#include "model/timing.h"
#include "model/trial_workers.h"
#include "policy/profile.h"

namespace cotenant {

// Whether `max_batch` asks for batches of that size, as against only allowing them.
bool is_batch_asked_for(const Model& model);

// No larger batch is timed.
int largest_batch_to_time(const Model& model);

// As against a fault that the batch's size may have caused.
bool is_interruption(const std::runtime_error& error);

// Measures one model on slices of one device, by batch size and for each of its timed samples.
// The rest of the device meanwhile runs the same model: a stream to each core, or on a GPU one or
// two other slices. On cores, a model that is code is timed alone.
class SliceTimer {
 public:
  SliceTimer(const Model& model, const DeviceConfig& device, TrialWorkers& workers);

  enum class Company { kNeighbours, kAlone };

  // By rising shape and batch, with no model or device name. Every shape has every batch size.
  std::vector<ProfileRow> measure(SliceSize size, Company company = Company::kNeighbours);

  // The least that a run of one row, by itself, has spent launching, of the sizes measured so
  // far. On a small slice that may include waiting. Nothing on cores.
  std::optional<double> launch_ms() const { return launch_ms_; }

 private:
  // One batch size, on the samples that were still worth timing at it.
  struct Step {
    int batch = 1;
    std::map<size_t, Timing> by_sample;
    double memory_mib = 0;
    int neighbours = 0;  // On a GPU.
    std::optional<double> dram_util;
    std::optional<double> eager_launch_ms;  // If it was timed as graphs.
  };
  using Steps = std::vector<Step>;

  std::vector<TimedStream> open_streams(SliceSize size, bool with_neighbours) const;
  Steps time_one_process(SliceSize size);
  void give_batches(std::vector<TimedStream>& streams, const Step& step) const;
  std::shared_ptr<WorkerProcess> worker_at(const StreamSlot& slot) const;
  Steps time_steps(SliceSize size, Company company);
  void warm_step(const std::vector<TimedStream>& streams, Step& step) const;
  double time_alone(TimedStream stream);
  void add_gpu_neighbours(SliceSize size, double row_ms, std::vector<TimedStream>& streams) const;
  void time_step(std::vector<TimedStream>& streams, Step& step) const;
  bool is_worth_doubling(const Steps& steps, size_t sample) const;
  void measure_memory_alone(SliceSize size, Steps& steps) const;
  double memory_mib(WorkerProcess& worker, double bytes_before, double at_least_mib) const;
  std::vector<ProfileRow> rows_of(const Steps& steps, SliceSize size) const;
  bool on_gpu() const { return device_.spec.kind == DeviceKind::kCuda; }

  const Model& model_;
  const DeviceConfig& device_;
  TrialWorkers& workers_;
  std::shared_ptr<WorkerProcess> worker_;  // The one that the device's slices share.
  std::optional<Steps> one_core_steps_;    // With a stream on every core of the device.
  std::map<int, Steps> process_steps_;     // Of a model that is code, by a stream's cores.
  std::optional<double> launch_ms_;
};

}  // namespace cotenant
