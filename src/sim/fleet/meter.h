#pragma once

#include <vector>

namespace cotenant::fleet {

// A level, such as the GPUs in use, followed from time 0.
class Meter {
 public:
  explicit Meter(double bucket_s) : bucket_s_(bucket_s) {}

  // The level held from the last call until `time`.
  void record(double time, double level);

  // Adds another meter with the same buckets. The peaks add up, whenever each was.
  void add(const Meter& other);

  double hours() const;  // The level's integral.
  double peak() const { return peak_; }
  double bucket_s() const { return bucket_s_; }

  // The mean in each bucket of time.
  std::vector<double> means() const;

 private:
  double bucket_s_;
  double time_ = 0;
  double peak_ = 0;
  std::vector<double> sums_{0.0};
};

}  // namespace cotenant::fleet
