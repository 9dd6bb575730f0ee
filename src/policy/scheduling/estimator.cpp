#include "policy/scheduling/estimator.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

namespace cotenant {
namespace {

constexpr int kRowClasses = 21;
constexpr int kFarthestSizeClass = 24;  // On either side of size 1.
constexpr int kSizeClasses = 2 * kFarthestSizeClass + 1;
constexpr int kMostTabulatedRows = 1024;

// In batches.
constexpr int kClassMemory = 32;
constexpr int kCommonMemory = 24;
constexpr int kSpreadMemory = 256;
constexpr int kSettledAfter = 4;

// Drift is a mean over this much batch time, within these counts of batches. At first the profile
// counts as a few batches.
constexpr double kDriftMemoryMs = 1000;
constexpr double kLeastDriftMemory = 32;
constexpr double kMostDriftMemory = 1024;
constexpr double kProfileWeight = 16;

// One batch that the machine held up must not make the next ones look hopeless.
constexpr double kLargestSurprise = 2;

int row_class_of(int rows) {
  const auto width = std::bit_width(static_cast<unsigned>(std::max(rows, 1) - 1));
  return std::min(static_cast<int>(width), kRowClasses - 1);
}

// The nearest whole number to 2 log2(size).
int size_class_of(double size) {
  if (size == 1) return 0;
  return std::clamp(std::ilogb(size * size * std::numbers::sqrt2), -kFarthestSizeClass,
                    kFarthestSizeClass);
}

size_t class_index(int row_class, int size_class) {
  return row_class * kSizeClasses + size_class + kFarthestSizeClass;
}

}  // namespace

Estimator::Estimator(const Curve& curve)
    : curve_(curve), variance_(curve.spread() * curve.spread()) {
  for (int rows = 0; rows <= std::min(curve.max_batch(), kMostTabulatedRows); ++rows) {
    ms_by_rows_.push_back(curve.latency_ms(rows));
  }
}

double Estimator::spread() const { return std::sqrt(variance_); }

double Estimator::profiled_ms(int rows, double size) const {
  return size == 1 && rows < std::ssize(ms_by_rows_) ? ms_by_rows_[rows]
                                                     : curve_.latency_ms(rows, size);
}

size_t Estimator::nearest(int row_class, int size_class) const {
  return nearest_by_class_.empty() ? 0 : nearest_by_class_[class_index(row_class, size_class)];
}

// Past the profile's largest batch, a factor mostly undoes the curve's guess for that many rows, so
// batches of fewer rows do not borrow it.
void Estimator::add_correction(const Correction& correction) {
  const auto added = static_cast<uint16_t>(corrections_.size());
  corrections_.push_back(correction);
  nearest_by_class_.resize(size_t{kRowClasses} * kSizeClasses);
  const bool is_past_profile = correction.row_class > row_class_of(curve_.max_batch());
  for (int row = is_past_profile ? correction.row_class : 0; row < kRowClasses; ++row) {
    for (int size = -kFarthestSizeClass; size <= kFarthestSizeClass; ++size) {
      const auto distance = [&](const Correction& from) {
        return std::abs(from.row_class - row) + std::abs(from.size_class - size);
      };
      uint16_t& source = nearest_by_class_[class_index(row, size)];
      if (distance(correction) < distance(corrections_[source])) source = added;
    }
  }
}

Duration Estimator::predict(int rows, double size) const {
  const Correction& correction = corrections_[nearest(row_class_of(rows), size_class_of(size))];
  return from_ms(profiled_ms(rows, size) * common_factor_ * correction.factor);
}

void Estimator::learn(int rows, double size, Duration took) {
  const double profiled = profiled_ms(rows, size);
  if (profiled <= 0 || took <= Duration::zero()) return;
  const int row_class = row_class_of(rows);
  const int size_class = size_class_of(size);
  Correction& known = corrections_[nearest(row_class, size_class)];
  const double predicted = profiled * common_factor_ * known.factor;
  double surprise = to_ms(took) / predicted;
  if (known.size_class == size_class) surprise = std::min(surprise, kLargestSurprise);

  if (modelled_ms_ == 0) live_ms_ = modelled_ms_ = kProfileWeight * profiled;
  const double kept =
      1 - 1 / std::clamp(kDriftMemoryMs / predicted, kLeastDriftMemory, kMostDriftMemory);
  live_ms_ = kept * live_ms_ + surprise * predicted;
  modelled_ms_ = kept * modelled_ms_ + profiled;

  const double error = surprise - 1;
  if (known.row_class != row_class || known.size_class != size_class) {
    // A borrowed factor that was about right counts as one batch.
    const int samples = surprise * kLargestSurprise > 1 && surprise <= kLargestSurprise ? 2 : 1;
    add_correction({row_class, size_class, known.factor * (1 + error / samples), samples});
    return;
  }
  known.samples = std::min(known.samples + 1, kClassMemory);
  known.factor *= 1 + error / known.samples;
  if (known.samples <= kSettledAfter) return;
  common_factor_ *= 1 + error / kCommonMemory;
  variance_ += (error * error - variance_) / kSpreadMemory;
}

}  // namespace cotenant
