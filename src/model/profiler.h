#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <vector>

#include "model/model.h"
#include "model/profiled_sizes.h"
#include "model/trial_workers.h"
#include "policy/profile.h"

namespace cotenant {

class SliceTimer;

// All that a model's samples and settings decide about what is timed.
std::string what_is_timed(const Model& model);

// Finds models' latency and memory by batch size, input shape and slice size, on one device.
class Profiler {
 public:
  // Called with true before the first measurement, to have jobs paused, and with false at the end.
  using Hold = std::function<void(bool)>;

  Profiler(const DeviceConfig& device, Hold hold, TrialWorkers& workers);
  ~Profiler();
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;

  // From the cache; or measured, if the device is idle; or else a quick estimate. It is not
  // idle while other models are `serving`. These throw InputError if the model hangs or crashes.
  std::vector<ProfileRow> obtain(const Model& model, bool serving);

  struct Measurement {
    std::vector<ProfileRow> rows;
    bool noisy;  // Other programs were using the device.
  };

  // Measures, unless it has just done so for a copy of the model. The result is cached unless it is
  // noisy.
  Measurement measure(const Model& model);

 private:
  std::vector<ProfileRow> obtain_once(const Model& model, bool serving);
  bool wait_until_idle();
  std::string conditions(const Model& model) const;
  Measurement measure_all_sizes(const Model& model);
  void measure_sizes(const Model& model, const std::vector<SliceSize>& sizes, SliceTimer& timer,
                     std::vector<ProfileRow>& rows);
  bool is_worth_own_workers(const Model& model, const SliceTimer& timer) const;
  std::vector<ProfileRow> estimate(const Model& model) const;
  std::vector<ProfileRow> estimate_code(const Model& model, bool may_run) const;
  std::vector<ProfileRow> estimate_on_gpu(const Model& model) const;
  bool on_gpu() const { return device_.spec.kind == DeviceKind::kCuda; }
  std::vector<ProfileRow> labelled(std::vector<ProfileRow> rows, const Model& model,
                                   std::optional<double> launch_ms = std::nullopt) const;

  const DeviceConfig& device_;
  Hold hold_;
  TrialWorkers& workers_;
  std::map<std::filesystem::path, Measurement> measured_;  // By cache entry.
  std::optional<bool> idle_;                               // Unknown until jobs have been held.
};

}  // namespace cotenant
