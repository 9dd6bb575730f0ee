#include "tensor/made_up.h"

#include <array>
#include <random>

#include "util/text.h"

namespace cotenant {
namespace {

struct Guess {
  int64_t image_side;
  int64_t length;
  std::optional<int> every_integer;
};

constexpr std::array<Guess, kInputGuesses> kGuesses = {{{224, 64},
                                                        {224, 64, 1},
                                                        {256, 16, 1},
                                                        {64, 8, 1},
                                                        {224, 16000, 1},
                                                        {3, 3, 1},
                                                        {1, 1, 1},
                                                        {32, 4, 0}}};

constexpr size_t kMostElements = size_t{1} << 26;

Shape shape_for(const TensorSpec& spec, const Guess& guess) {
  Shape shape = spec.shape;
  const bool image = shape.size() == 4;
  const bool channels_last = image && shape[3] >= 1 && shape[3] <= 4;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] >= 0) continue;
    if (axis == 0) {
      shape[axis] = 1;
    } else if (image) {
      shape[axis] = axis == 1 && !channels_last ? 3 : guess.image_side;
    } else {
      shape[axis] = guess.length;
    }
  }
  return count_elements(shape).value_or(SIZE_MAX) <= kMostElements ? shape : spec.shape_holding(0);
}

std::string data_for(const TensorSpec& spec, size_t count, const Guess& guess, double scale,
                     std::minstd_rand& random) {
  std::string data;
  if (spec.type == DataType::kBytes) {
    for (size_t i = 0; i < count; ++i) append_bytes_element(data, std::to_string(random() % 100));
    return data;
  }
  const std::string name = lowercase(spec.name);
  const auto named = [&](const char* word) { return name.find(word) != std::string::npos; };
  std::optional<int> constant;
  if (named("mask")) constant = 1;
  if (named("token_type") || named("segment")) constant = 0;
  with_element_type(spec.type, [&]<typename Element>(Element) {
    for (size_t i = 0; i < count; ++i) {
      double value = static_cast<double>(random() % 1024 + 1) / 1024;
      if (std::is_same_v<Element, bool>)
        value = value > 0.5 ? 1 : 0;
      else if (!std::is_integral_v<Element>)
        value *= scale;
      else
        value = guess.every_integer.value_or(value > 0.5 ? 2 : 1);
      const auto element = static_cast<Element>(constant ? *constant : value);
      data.append(reinterpret_cast<const char*>(&element), sizeof element);
    }
  });
  return data;
}

}  // namespace

std::vector<Tensor> made_up_inputs(const std::vector<TensorSpec>& specs, int guess, uint64_t seed,
                                   double scale) {
  std::minstd_rand random(seed * 7919 + 1);
  std::vector<Tensor> inputs;
  for (const TensorSpec& spec : specs) {
    if (spec.optional) continue;
    const Shape shape = shape_for(spec, kGuesses.at(guess));
    const size_t count = count_elements(shape).value_or(0);
    inputs.push_back(Tensor::owning(spec.name, spec.type, shape,
                                    data_for(spec, count, kGuesses[guess], scale, random)));
  }
  return inputs;
}

}  // namespace cotenant
