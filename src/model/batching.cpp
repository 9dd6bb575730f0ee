#include "model/batching.h"

#include <algorithm>

namespace cotenant {

uint64_t shape_key(const std::vector<Tensor>& inputs) {
  uint64_t key = inputs.size();
  const auto mix = [&](uint64_t value) {
    key = (key ^ value) * 0x9E3779B97F4A7C15;
    key ^= key >> 29;
  };
  for (const Tensor& input : inputs) {
    mix(input.shape.size());
    for (size_t axis = 1; axis < input.shape.size(); ++axis) mix(input.shape[axis]);
  }
  return key;
}

std::vector<Tensor> join_inputs(Requests requests) {
  std::vector<Tensor> joined;
  std::vector<const Tensor*> parts(requests.size());
  for (size_t input = 0; input < requests.front()->size(); ++input) {
    for (size_t i = 0; i < requests.size(); ++i) {
      parts[i] = &(*requests[i])[input];
      const Shape& own = parts[i]->shape;
      const Shape& first = parts[0]->shape;
      // Keys are hashes, and two shapes could share one.
      if (!std::equal(own.begin() + 1, own.end(), first.begin() + 1, first.end())) {
        throw InputError("requests of different shapes cannot share a batch");
      }
    }
    joined.push_back(concatenate(parts));
  }
  return joined;
}

std::vector<std::vector<Tensor>> run_together(const Session& session, Requests requests,
                                              const std::vector<std::string>& outputs) {
  const std::vector<Tensor> joined = join_inputs(requests);
  std::vector<std::vector<Tensor>> answers(requests.size());
  for (const Tensor& output : session.run(joined, outputs)) {
    if (output.shape.empty() || output.shape[0] != joined[0].shape[0]) {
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
