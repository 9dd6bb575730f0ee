#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

// What a fleet was asked to run. Times are seconds; utilisation is a fraction of one GPU.
namespace cotenant::fleet {

inline constexpr double kHour = 3600;
inline constexpr double kDay = 24 * kHour;

inline constexpr double kUsualGpuMemoryGib = 32;

// Moments closer than this are one, so that a job which ends at 0.1 + 0.2 frees its GPU for 0.3.
inline constexpr double kInstant = 1e-6;

// Sums may pass a limit by this much, so that ten tenths fit in one.
inline constexpr double kRounding = 1e-9;

enum class Kind : uint8_t { kInference, kTraining };

// A job's utilisation of each of its GPUs, and what a scheduler may know about it.
struct Load {
  double now = 0;
  double mean = 0;       // Over the job's life. First fit books this.
  double recent = 0;     // A moving average of earlier samples.
  double deviation = 0;  // How far from `recent` it is likely to be.

  static Load steady(double util) { return {util, util, util, 0}; }
};

struct Step {
  double offset_s = 0;  // From the job's start. The first is at 0.
  Load load;
};

struct Job {
  double start_s = 0;
  double duration_s = 0;  // Alone on its GPUs.
  double util = 0;        // The mean, for each GPU.
  double memory_gib = 0;  // For each GPU.
  int gpus = 1;
  Kind kind = Kind::kInference;
  uint16_t pool = 0;  // An index into Trace::pools, if that has any.

  // Where in Trace::steps its load over time is. Only inference has any: the samples of a training
  // job would not hold once it is slowed.
  uint32_t first_step = 0;
  uint32_t step_count = 0;

  double end_s() const { return start_s + duration_s; }
};

// The GPUs of one model and size that a trace was measured on.
struct Pool {
  std::string model;  // May be empty.
  double memory_gib = 0;
  double usable_gib = 0;  // Less what the driver reserves.
  int gpus = 0;
  bool may_be_larger = false;  // The size is only the most that was used.
};

inline constexpr size_t kMostPools = 1000;

struct Trace {
  std::vector<Job> jobs;
  std::vector<Step> steps;
  double gpu_memory_gib = kUsualGpuMemoryGib;  // With pools, the first one's.
  std::vector<Pool> pools;
  double least_end_s = 0;  // A part of a trace lasts as long as the whole.

  bool synthetic = false;
  std::vector<std::string> sources;
  std::vector<std::string> assumptions;
  std::map<std::string, int64_t> skipped;  // Rows, by the reason.

  std::span<const Step> steps_of(const Job& job) const {
    return std::span(steps).subspan(job.first_step, job.step_count);
  }

  double usable_gib(size_t pool) const {
    return pools.empty() ? gpu_memory_gib : pools[pool].usable_gib;
  }

  // Adds a job whose load follows `over_time`, or is steady if that is empty.
  void add(Job job, std::span<const Step> over_time);

  // Adds another trace's jobs, pools and notes. Jobs that have no pool join the first.
  void append(Trace other);

  // Sorts the jobs by start, and moves the first to time 0. A replay needs that.
  void normalise();

  // When the last job would end, if none were slowed.
  double end_s() const;
};

}  // namespace cotenant::fleet
