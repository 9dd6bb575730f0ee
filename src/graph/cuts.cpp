#include "graph/cuts.h"

#include <algorithm>

namespace cotenant::graph {

bool Cut::is_whole() const {
  if (start != 0 || step != 1) return false;
  return end == of || end.is_at_least(of.constant().value_or(INT32_MAX));
}

std::optional<std::pair<int64_t, int64_t>> Cut::range() const {
  if (!of.constant() || !start.constant() || !end.constant()) return std::nullopt;
  const int64_t size = *of.constant();
  const int64_t stride = std::clamp(step.constant().value_or(0), -size - 1, size + 1);
  if (stride == 0) return std::nullopt;
  if (size == 0) return std::pair(0, 0);
  const auto placed = [&](const Dim& bound, int64_t least) {
    const int64_t index = *bound.constant();
    return std::clamp(index < 0 ? index + size : index, least, stride > 0 ? size : size - 1);
  };
  const int64_t first = placed(start, 0);
  const int64_t span = stride > 0 ? placed(end, 0) - first : first - placed(end, -1);
  return std::pair(first, (std::max<int64_t>(span, 0) + std::abs(stride) - 1) / std::abs(stride));
}

Dim Cut::length() const {
  if (is_whole()) return of;
  if (const auto known = range()) return known->second;
  if (start == 0 && step == 1 && end.is_at_least(0)) return shorter(of, end);
  return Dim::derived(id_of("cut"), {of, start, end, step}, 0);
}

std::vector<Cut> cuts_of(const Step& slice) {
  const Dims& shape = slice.shape(0);
  const Dims starts = slice.list("starts", 1).value_or(Dims());
  const Dims ends = slice.list("ends", 2).value_or(Dims());
  const auto axes = slice.axes(3, shape.size());
  const Dims steps = slice.list("steps", 4).value_or(Dims(starts.size(), 1));
  if (ends.size() != starts.size() || steps.size() != starts.size() ||
      (axes ? axes->size() != starts.size() : starts.size() > shape.size())) {
    give_up();
  }
  std::vector<Cut> cuts;
  for (size_t i = 0; i < starts.size(); ++i) {
    const size_t axis = axes ? (*axes)[i] : i;
    if (std::ranges::count(cuts, axis, &Cut::axis) > 0) give_up();
    // An exporter may write "to the end" as the number of all the tensor's elements.
    const bool is_to_end =
        steps[i].is_at_least(1) && exact_quotient(ends[i], shape[axis]).value_or(0).is_at_least(1);
    cuts.push_back({axis, shape[axis], starts[i], is_to_end ? shape[axis] : ends[i], steps[i]});
  }
  return cuts;
}

}  // namespace cotenant::graph
