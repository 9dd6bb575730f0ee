#include "graph/value.h"

namespace cotenant::graph {

std::optional<std::vector<int64_t>> small_shape(const std::optional<Dims>& shape) {
  if (!shape) return std::nullopt;
  std::vector<int64_t> lengths;
  int64_t count = 1;
  for (const Dim& dim : *shape) {
    const int64_t length = dim.constant().value_or(-1);
    if (length < 0 || length > kMostElements) return std::nullopt;
    count *= length;
    if (count > kMostElements) return std::nullopt;
    lengths.push_back(length);
  }
  return lengths;
}

}  // namespace cotenant::graph
