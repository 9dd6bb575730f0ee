#include "model/padding.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "util/text.h"

namespace cotenant {
namespace {

std::optional<double> parse_fill(const std::string& text) {
  const std::string word = lowercase(text);
  if (word.empty() || word == "false") return 0;
  if (word == "true") return 1;
  if (word == "inf" || word == ".inf") return HUGE_VAL;
  if (word == "-inf" || word == "-.inf") return -HUGE_VAL;
  return parse_number(word);
}

// Nothing if the type has no such value.
std::optional<std::string> element_of(const std::string& text, DataType type) {
  if (type == DataType::kBytes) {
    std::string element;
    append_bytes_element(element, text);
    return element;
  }
  const std::optional<double> parsed = parse_fill(text);
  if (!parsed) return std::nullopt;
  const double value = *parsed;
  return with_element_type(type, [&]<typename Element>(Element) -> std::optional<std::string> {
    if constexpr (std::is_integral_v<Element>) {
      using Limits = std::numeric_limits<Element>;
      if (value != std::floor(value) || value < static_cast<double>(Limits::min()) ||
          value >= std::ldexp(1, Limits::digits)) {
        return std::nullopt;
      }
    }
    const auto element = static_cast<Element>(value);
    return std::string(reinterpret_cast<const char*>(&element), sizeof element);
  });
}

}  // namespace

Tensor resize_axis(const Tensor& tensor, size_t axis, int64_t length, std::string_view fill,
                   int64_t start) {
  const int64_t old_length = tensor.shape[axis];
  if (old_length == length && start == 0) return tensor;
  const auto at = tensor.shape.begin() + static_cast<ptrdiff_t>(axis);
  const size_t blocks = count_elements({tensor.shape.begin(), at}).value_or(0);
  const size_t step = count_elements({at + 1, tensor.shape.end()}).value_or(0);

  std::vector<size_t> offsets;  // Of the elements of BYTES, and their end.
  if (tensor.type == DataType::kBytes) {
    offsets.push_back(0);
    const auto elements =
        split_bytes_elements(tensor.data).value_or(std::vector<std::string_view>());
    for (const std::string_view element : elements) {
      offsets.push_back(offsets.back() + sizeof(uint32_t) + element.size());
    }
  }
  const auto offset_of = [&](size_t index) {
    return offsets.empty() ? index * element_size(tensor.type) : offsets.at(index);
  };
  const size_t kept = std::min(old_length - start, length) * step;
  std::string data;
  data.reserve(blocks * length * step * element_size(tensor.type));
  for (size_t block = 0; block < blocks; ++block) {
    const size_t first = (block * old_length + start) * step;
    data += tensor.data.substr(offset_of(first), offset_of(first + kept) - offset_of(first));
    for (size_t added = kept; added < length * step; ++added) data += fill;
  }
  Shape shape = tensor.shape;
  shape[axis] = length;
  return Tensor::owning(tensor.name, tensor.type, std::move(shape), std::move(data));
}

Padding::Padding(PadConfig config, const Signature& signature, const std::vector<Tensor>& sample,
                 const Runner& run)
    : config_(std::move(config)) {
  try {
    choose_inputs(signature.inputs);
    if (common_length(sample) == 0) {
      throw InputError(
          "the inputs to pad differ in length; list those that go together in `inputs`");
    }
    try_on(sample, run);
    try_parts_of(sample, run);
    // A fill of zero leaves a maximum alone only while the other values are above it.
    std::vector<Tensor> negative = other_request(sample, -1, run);
    for (size_t i = 0; i < sample.size(); ++i) {
      if (!name_of(sample[i].type).starts_with("FP")) negative[i] = sample[i];
    }
    if (std::ranges::equal(negative, sample, {}, &Tensor::data, &Tensor::data)) return;
    try_on(negative, run);
    try_parts_of(negative, run);
  } catch (const InputError& error) {
    throw InputError("{}: pad: {}", config_.origin.text(), error.what());
  }
}

void Padding::choose_inputs(const std::vector<TensorSpec>& inputs) {
  const size_t axis = config_.axis;
  const auto is_free = [&](const TensorSpec& input) {
    return input.any_rank || (axis < input.shape.size() && input.shape[axis] < 0);
  };
  std::vector<std::string> named = config_.inputs;
  for (const auto& [name, fill] : config_.fills) named.push_back(name);
  for (const std::string& name : named) {
    const auto input = std::ranges::find(inputs, name, &TensorSpec::name);
    if (input == inputs.end()) {
      throw InputError("the model has no input '{}'{}", name, suggestion(name, names_of(inputs)));
    }
    if (!is_free(*input)) {
      throw InputError("'{}' is {}, which has no free axis {}; axis 0 is the batch", name,
                       format_shape(input->shape), axis);
    }
  }
  for (const TensorSpec& input : inputs) {
    const bool is_listed = std::ranges::count(config_.inputs, input.name) > 0;
    if (config_.inputs.empty() ? !is_free(input) : !is_listed) continue;
    const auto own = config_.fills.find(input.name);
    const std::string& text = own != config_.fills.end() ? own->second : config_.usual_fill;
    const std::optional<std::string> element = element_of(text, input.type);
    if (!element) {
      throw InputError("fill: '{}' is {}, which cannot hold '{}'", input.name, name_of(input.type),
                       text);
    }
    fills_[input.name] = *element;
  }
  if (fills_.empty()) throw InputError("no input has a free axis {}; axis 0 is the batch", axis);
}

void Padding::try_on(std::vector<Tensor> request, const Runner& run) {
  int64_t length = common_length(request);
  int64_t longer = length + length / 2 + 1;
  std::vector<Tensor> padded;
  try {
    padded = run(resized(request, longer));
  } catch (const InputError&) {
    if (length == 1) throw;
    // The sample may be as long as the model allows.
    longer = std::exchange(length, length / 2);
    request = resized(request, length);
    padded = run(resized(request, longer));
  }
  const std::vector<Tensor> plain = run(request);
  for (size_t i = 0; i < plain.size(); ++i) {
    std::vector<size_t> axes;
    for (size_t axis = 1; axis < std::min(plain[i].shape.size(), padded[i].shape.size()); ++axis) {
      if (plain[i].shape[axis] == length && padded[i].shape[axis] == longer) axes.push_back(axis);
    }
    trimmed_axes_.emplace(plain[i].name, std::move(axes));
  }
  compare(plain, std::move(padded), length);
  shortest_ = std::min(shortest_, length);
}

// A fill shows most in a short request: the largest of two values is the fill's far more often than
// the largest of twenty.
void Padding::try_parts_of(const std::vector<Tensor>& request, const Runner& run) {
  constexpr int64_t kEveryLengthUpTo = 4;
  constexpr int64_t kPartsOfShortest = 6;
  const int64_t whole = common_length(request);
  int64_t parts = kPartsOfShortest;
  for (int64_t length = 1; length < std::min<int64_t>(whole, config_.buckets.back());
       length += length < kEveryLengthUpTo ? 1 : length / 2) {
    const int64_t longest =
        std::min<int64_t>(*std::ranges::upper_bound(config_.buckets, length), whole);
    for (int64_t first = 0, tried = 0; first + length <= whole && tried < parts; first += length) {
      const std::optional<std::vector<Tensor>> part = part_of(request, first, length);
      if (!part) continue;
      std::vector<Tensor> plain;
      try {
        plain = run(*part);
      } catch (const InputError&) {
        break;  // It is shorter than a kernel, say.
      }
      compare(plain, run(resized(*part, tried++ % 2 == 0 ? longest : length + 1)), length);
      shortest_ = std::min(shortest_, length);
    }
    if (shortest_ <= length) parts = length < kEveryLengthUpTo ? 2 : 1;
  }
}

// Nothing if the part is the request's own padding, as where its mask is 0 throughout.
std::optional<std::vector<Tensor>> Padding::part_of(std::vector<Tensor> request, int64_t first,
                                                    int64_t length) const {
  for (Tensor& input : request) {
    const auto fill = fills_.find(input.name);
    if (fill == fills_.end()) continue;
    const auto is_all_fill = [&](const Tensor& tensor) {
      const Tensor none = resize_axis(tensor, config_.axis, 0, "");
      return resize_axis(none, config_.axis, tensor.shape[config_.axis], fill->second).data ==
             tensor.data;
    };
    Tensor part = resize_axis(input, config_.axis, length, "", first);
    if (is_all_fill(part) && !is_all_fill(input)) return std::nullopt;
    input = std::move(part);
  }
  return request;
}

void Padding::compare(const std::vector<Tensor>& plain, std::vector<Tensor> padded,
                      int64_t length) const {
  trim(padded, length);
  for (size_t i = 0; i < plain.size(); ++i) {
    if (are_same_answer(plain[i], padded[i])) continue;
    throw InputError(
        "padding changes output '{}' of a request of length {}; the model must ignore what `fill` "
        "adds, as it does where an attention mask is 0",
        plain[i].name, length);
  }
}

int64_t Padding::common_length(const std::vector<Tensor>& inputs) const {
  std::optional<int64_t> length;
  for (const Tensor& input : inputs) {
    if (!fills_.contains(input.name)) continue;
    if (config_.axis >= std::ssize(input.shape)) return 0;
    if (length.value_or(input.shape[config_.axis]) != input.shape[config_.axis]) return 0;
    length = input.shape[config_.axis];
  }
  return length.value_or(0);
}

int64_t Padding::length_of(const std::vector<Tensor>& inputs) const {
  const int64_t length = common_length(inputs);
  return length >= shortest_ && length <= config_.buckets.back() ? length : 0;
}

std::vector<Tensor> Padding::outline(std::vector<Tensor> inputs) const {
  const int64_t length = length_of(inputs);
  if (length == 0) return inputs;
  for (Tensor& input : inputs) {
    if (!fills_.contains(input.name)) continue;
    input.shape[config_.axis] = *std::ranges::lower_bound(config_.buckets, length);
  }
  return inputs;
}

std::vector<Tensor> Padding::resized(std::vector<Tensor> inputs, int64_t length) const {
  for (Tensor& input : inputs) {
    const auto fill = fills_.find(input.name);
    if (fill != fills_.end()) input = resize_axis(input, config_.axis, length, fill->second);
  }
  return inputs;
}

void Padding::trim(std::vector<Tensor>& outputs, int64_t length) const {
  for (Tensor& output : outputs) {
    for (const size_t axis : trimmed_axes_.at(output.name)) {
      if (axis >= output.shape.size() || output.shape[axis] < length) {
        throw InputError("output '{}' does not follow the length of the inputs", output.name);
      }
      output = resize_axis(output, axis, length, "");
    }
  }
}

}  // namespace cotenant
