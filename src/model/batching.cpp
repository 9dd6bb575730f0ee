#include "model/batching.h"

#include <algorithm>

#include "tensor/scattered.h"

namespace cotenant {

uint64_t shape_key(const std::vector<Tensor>& inputs) {
  uint64_t key = inputs.size();
  const auto mix = [&](uint64_t value) {
    key = (key ^ value) * 0x9E3779B97F4A7C15;
    key ^= key >> 29;
  };
  for (const Tensor& input : inputs) {
    mix(std::hash<std::string>()(input.name));
    mix(input.shape.size());
    for (size_t axis = 1; axis < input.shape.size(); ++axis) mix(input.shape[axis]);
  }
  return key;
}

std::vector<Tensor> join_inputs(Requests requests) {
  // Keys are hashes, and two shapes could share one.
  const auto are_alike = [](const Tensor& a, const Tensor& b) {
    return a.name == b.name &&
           std::equal(a.shape.begin() + 1, a.shape.end(), b.shape.begin() + 1, b.shape.end());
  };
  for (const std::vector<Tensor>* request : requests) {
    if (!std::ranges::equal(*request, *requests.front(), are_alike)) {
      throw InputError("requests of different shapes cannot share a batch");
    }
  }
  std::vector<Tensor> joined;
  std::vector<const Tensor*> parts(requests.size());
  for (size_t input = 0; input < requests.front()->size(); ++input) {
    for (size_t i = 0; i < requests.size(); ++i) parts[i] = &(*requests[i])[input];
    joined.push_back(chained(parts));
  }
  return joined;
}

std::vector<std::vector<Tensor>> split_outputs(const std::vector<Tensor>& outputs,
                                               Requests requests) {
  int64_t all_rows = 0;
  for (const std::vector<Tensor>* request : requests) all_rows += request->front().shape[0];
  std::vector<std::vector<Tensor>> answers(requests.size());
  for (const Tensor& output : outputs) {
    if (output.shape.empty() || output.shape[0] != all_rows) {
      throw InputError("output '{}' has no batch axis", output.name);
    }
    int64_t first = 0;
    for (size_t i = 0; i < requests.size(); ++i) {
      const int64_t rows = requests[i]->front().shape[0];
      answers[i].push_back(slice_rows(output, first, rows));
      first += rows;
    }
  }
  return answers;
}

}  // namespace cotenant
