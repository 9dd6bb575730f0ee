#include "model/checked_inputs.h"

#include <algorithm>
#include <utility>

#include "util/text.h"

namespace cotenant {
namespace {

std::string advice_on_batch_axis(const Shape& sent, const TensorSpec& spec) {
  if (sent.size() + 1 == spec.shape.size()) {
    return "; the first axis is the batch, and is sent even when it is 1";
  }
  if (sent.size() == spec.shape.size() + 1 && !spec.any_rank) {
    return spec.most_rows > 0
               ? "; that includes the batch axis, which is implied in dims and sent once"
               : "; that is the whole shape, and no batch axis is to be added to it";
  }
  if (spec.most_rows > 0 && !sent.empty() && (sent[0] < 1 || sent[0] > spec.most_rows)) {
    return fmt::format("; the first axis is the batch, whose size must be from 1 to {}{}",
                       spec.most_rows, spec.shape[0] < 0 ? " (max_batch_size)" : "");
  }
  return "";
}

void check_input(const Tensor& input, const TensorSpec& spec) {
  if (input.type != spec.type) {
    throw InputError("input '{}': datatype is {}, and the model takes {}", spec.name,
                     name_of(input.type), name_of(spec.type));
  }
  if (spec.accepts(input.shape)) return;
  throw InputError("input '{}': shape is {}, and the model takes {}{}", spec.name,
                   format_shape(input.shape), format_shape(spec.shape),
                   advice_on_batch_axis(input.shape, spec));
}

}  // namespace

std::vector<Tensor> checked_inputs(std::vector<Tensor> inputs, const Signature& signature) {
  // The usual request has one input, which needs no ordering.
  if (inputs.size() == 1 && signature.inputs.size() == 1 &&
      inputs[0].name == signature.inputs[0].name) {
    check_input(inputs[0], signature.inputs[0]);
    return inputs;
  }
  std::vector<Tensor*> by_spec(signature.inputs.size());
  const Tensor* batched = nullptr;
  for (Tensor& input : inputs) {
    const auto spec = std::ranges::find(signature.inputs, input.name, &TensorSpec::name);
    if (spec == signature.inputs.end()) {
      throw InputError("inputs: the model has no input '{:.200}'{}", input.name,
                       suggestion(input.name, names_of(signature.inputs)));
    }
    check_input(input, *spec);
    if (std::exchange(by_spec[spec - signature.inputs.begin()], &input) != nullptr) {
      throw InputError("inputs: '{}' is given twice", input.name);
    }
    if (spec->most_rows == 0) continue;
    if (batched != nullptr && batched->shape[0] != input.shape[0]) {
      throw InputError(
          "input '{}': shape is {}, and that of '{}' is {}; the first axis is the batch, and must "
          "be the same in all",
          input.name, format_shape(input.shape), batched->name, format_shape(batched->shape));
    }
    batched = &input;
  }
  std::vector<Tensor> ordered;
  ordered.reserve(inputs.size());
  for (size_t i = 0; i < by_spec.size(); ++i) {
    if (by_spec[i] != nullptr) {
      ordered.push_back(std::move(*by_spec[i]));
    } else if (!signature.inputs[i].optional) {
      throw InputError("inputs: '{}' is missing", signature.inputs[i].name);
    }
  }
  return ordered;
}

}  // namespace cotenant
