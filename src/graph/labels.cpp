#include "graph/labels.h"

#include <algorithm>
#include <numeric>

namespace cotenant::graph {

Labels numbered(size_t count, size_t first) {
  Labels labels(count);
  std::iota(labels.begin(), labels.end(), first);
  return labels;
}

Labels aligned(size_t rank, size_t whole) {
  if (rank > whole) give_up();
  return numbered(rank, whole - rank);
}

Labels leading(size_t rank, size_t first_across) {
  Labels labels = numbered(std::min(rank, first_across));
  labels.resize(rank, kAcross);
  return labels;
}

Labels except(size_t rank, const std::vector<size_t>& across) {
  Labels labels = numbered(rank);
  for (const size_t axis : across) labels.at(axis) = kAcross;
  return labels;
}

Labels part(const Labels& labels, size_t first, size_t end) {
  end = std::min(end, labels.size());
  if (first > end) give_up();
  return {labels.begin() + static_cast<ptrdiff_t>(first),
          labels.begin() + static_cast<ptrdiff_t>(end)};
}

Labels operator+(Labels a, const Labels& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

AxisMap alike(const Step& step, const Labels& labels) {
  return {.inputs = {labels}, .outputs = std::vector(step.node.outputs.size(), labels)};
}

AxisMap in_place(const Step& step, const Labels& labels) {
  AxisMap map = alike(step, labels);
  for (size_t axis = 0; axis < labels.size(); ++axis) map.lengths[axis] = step.shape(0)[axis];
  return map;
}

}  // namespace cotenant::graph
