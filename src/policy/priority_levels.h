#pragma once

#include <optional>

#include "policy/profile.h"
#include "policy/workload.h"

// Models that share a slice run at priority levels, of which 0 is the highest. A batch starts on a
// stream that is running one of a lower level, and the kernel gives it the core. The dispatcher
// and the planner both assign levels by the rule here.
namespace cotenant {

inline constexpr int kPriorityLevels = 3;

// Only a stream of one core can be pre-empted: an engine's threads wait for each other, and a GPU
// finishes the kernels that it has been given.
inline bool can_preempt(const DeviceSpec& device, SliceSize size) {
  return device.kind == DeviceKind::kCpu && size.streams == size.units;
}

// Gives a slice's models their levels. Call next() for each by rising SLO, those without one last.
class LevelAssigner {
 public:
  explicit LevelAssigner(bool preempts) : preempts_(preempts) {}

  // `row_ms` is the time of a batch of one row, which cannot be split.
  int next(std::optional<double> slo_ms, double row_ms) {
    if (preempts_ && level_ + 1 < kPriorityLevels && blocks_tightest(slo_ms, row_ms)) {
      ++level_;
      tightest_slo_ms_ = 0;
    }
    if (tightest_slo_ms_ == 0 && slo_ms) {
      tightest_slo_ms_ = *slo_ms;
      spare_ms_ = *slo_ms - row_ms;
    }
    return level_;
  }

 private:
  static constexpr double kLooser = 2;
  static constexpr double kHarmlessBlock = 0.15;  // Of the time that the tightest model can wait.

  bool blocks_tightest(std::optional<double> slo_ms, double row_ms) const {
    if (tightest_slo_ms_ == 0) return false;
    return !slo_ms ||
           (*slo_ms >= kLooser * tightest_slo_ms_ && row_ms > kHarmlessBlock * spare_ms_);
  }

  bool preempts_;
  int level_ = 0;
  double tightest_slo_ms_ = 0;  // These two are of the first model of level_, once it has one.
  double spare_ms_ = 0;
};

}  // namespace cotenant
