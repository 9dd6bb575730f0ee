#include "model/length_check.h"

#include <algorithm>

namespace cotenant {

void LengthCheck::operator()(std::span<const Tensor> inputs) const {
  constexpr size_t kMostRemembered = 256;
  Shapes shapes;
  for (const Tensor& input : inputs) shapes.emplace_back(input.name, input.shape);
  // One input may be padded to another's length, and then a longer one is not the safer.
  const bool longer_is_safer =
      std::ranges::count_if(inputs, [](const Tensor& input) { return input.shape.size() > 1; }) < 2;
  const auto is_no_shorter = [](const auto& ours, const auto& known) {
    return ours.first == known.first &&
           std::ranges::equal(ours.second, known.second, std::greater_equal());
  };
  const auto vouches = [&](const Shapes& known) {
    return longer_is_safer ? std::ranges::equal(shapes, known, is_no_shorter) : shapes == known;
  };
  std::unique_lock lock(mutex_);
  if (std::ranges::any_of(passed_, vouches)) return;
  lock.unlock();
  graph::check_no_overrun(graph_, inputs);
  lock.lock();
  if (passed_.size() == kMostRemembered) passed_.erase(passed_.begin());
  passed_.push_back(std::move(shapes));
}

}  // namespace cotenant
