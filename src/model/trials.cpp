#include "model/trials.h"

#include <algorithm>

#include "model/batching.h"
#include "model/interface.h"
#include "tensor/made_up.h"

namespace cotenant {

std::vector<Tensor> other_request(const std::vector<Tensor>& inputs, double scale,
                                  const Runner& run) {
  std::vector<Tensor> other = inputs;
  for (Tensor& input : other) {
    const Tensor original = input;
    for (uint64_t seed = 2; seed < 10 && input.data == original.data; ++seed) {
      input = made_up_inputs({{input.name, input.type, input.shape}}, 0, seed, scale).front();
    }
  }
  try {
    run(other);
  } catch (const InputError&) {
    // Its integers have a meaning that made-up ones miss.
    for (size_t i = 0; i < other.size(); ++i) {
      if (!name_of(other[i].type).starts_with("FP")) other[i] = inputs[i];
    }
  }
  return other;
}

bool rows_are_independent(const std::vector<Tensor>& row, const Runner& run) {
  // On another scale, a mean or a maximum over the batch cannot come out the same by chance.
  constexpr double kOtherScale = 8;
  try {
    const std::vector<Tensor> other = other_request(row, kOtherScale, run);
    const std::vector<const std::vector<Tensor>*> requests = {&row, &other, &row};
    const auto together = split_outputs(run(join_inputs(requests)), requests);
    for (size_t i = 0; i < requests.size(); ++i) {
      if (!std::ranges::equal(run(*requests[i]), together[i], are_same_answer)) return false;
    }
    return true;
  } catch (const InputError&) {
    return false;
  } catch (const WrongOutput&) {
    return false;
  }
}

}  // namespace cotenant
