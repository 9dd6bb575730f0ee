#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <tuple>

#include "config/model_config.h"
#include "executor/process/worker_process.h"
#include "util/mutex.h"

namespace cotenant {

// Scratch workers in which models are tried and profiled, so that a load cannot harm a worker that
// serves. They end with this object. It serves one load at a time, since a model that crashes would
// be blamed on any other that ran beside it.
class TrialWorkers {
 public:
  using MakeRoom = std::function<void(int device, uint64_t bytes)>;

  // `devices` have been resolved; with none, models are tried on this process's cores. With
  // `background` the workers have a low priority. `make_room` is as in WorkerProcess::Options.
  explicit TrialWorkers(std::vector<DeviceConfig> devices = {}, bool background = false,
                        MakeRoom make_room = {});

  // The devices that the model may use, by number. GPUs that are short of memory come last, so that
  // trials and measurements evict no job while another GPU has room.
  std::vector<int> devices_by_room(const ModelConfig& model) const;

  // Where a model is tried: the first GPU of those, or else cores.
  const DeviceConfig& device_for(const ModelConfig& model) const;

  // Starts the worker if there is none or it was lost. All sets of cores share one, and so do a
  // GPU's slots unless they have their own. Throws as throw_fault() does.
  std::shared_ptr<WorkerProcess> get(const std::string& engine, const DeviceConfig& device,
                                     const StreamSlot& slot = {});

  // The processor time that they have used, those that have gone included.
  Duration cpu_time() const;

  // From any thread. The load under way fails at once with an ExecutionError, as later ones do.
  void abort();
  bool is_aborted() const { return is_aborted_; }

 private:
  // The engine, the GPU's UUID if any, and the first unit and the units of a slice's own worker.
  using Key = std::tuple<std::string, std::string, int, int>;

  std::vector<DeviceConfig> devices_;
  DeviceConfig cores_;
  bool background_;
  MakeRoom make_room_;
  std::atomic<bool> is_aborted_ = false;
  mutable Mutex mutex_;
  std::map<Key, std::shared_ptr<WorkerProcess>> workers_ GUARDED_BY(mutex_);
};

}  // namespace cotenant
