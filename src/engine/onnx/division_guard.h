#pragma once

#include <cstdint>

namespace cotenant {

// ONNX Runtime 1.24 divides integers unchecked, and on x86 a zero divisor is a fatal signal: one
// request could end every model. While a guard lives, such a division is stepped over and noted.
class DivisionGuard {
 public:
  // `with_helpers` says that other threads work for this one.
  explicit DivisionGuard(bool with_helpers);
  ~DivisionGuard();
  DivisionGuard(const DivisionGuard&) = delete;
  DivisionGuard& operator=(const DivisionGuard&) = delete;

  // Throws InputError if a division has failed, since the results are then wrong.
  void check() const;

 private:
  uint64_t faults() const;

  bool with_helpers_;
  uint64_t faults_before_;
};

}  // namespace cotenant
