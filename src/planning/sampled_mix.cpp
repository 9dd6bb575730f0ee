#include "planning/sampled_mix.h"

#include <algorithm>
#include <map>

#include "codecs/input_data.h"
#include "codecs/sampled_inputs.h"
#include "config/hub_source.h"
#include "model/hub/hub_model.h"
#include "policy/request_mix.h"
#include "util/log.h"
#include "util/text.h"

namespace cotenant {
namespace {

// What a model's profile says of its inputs.
struct ProfiledInputs {
  bool batches = false;
  size_t row_axes = 1;  // Of the input that has the most.
};

ProfiledInputs profiled_inputs(const Profiles& profiles, const std::string& model) {
  ProfiledInputs inputs;
  for (const ProfileRow& row : profiles.rows()) {
    if (row.model != model) continue;
    inputs.batches |= row.batch > 1;
    for (const std::string_view input : split(row.shape, '+')) {
      inputs.row_axes = std::max<size_t>(inputs.row_axes, std::ranges::count(input, 'x') + 1);
    }
  }
  return inputs;
}

// Takes the batch axis off the inputs, if they have one, and returns its length.
int take_rows(std::vector<TensorSpec>& inputs, size_t row_axes) {
  const auto has_more_axes = [&](const TensorSpec& input) { return input.shape.size() > row_axes; };
  const auto batched = std::ranges::find_if(inputs, has_more_axes);
  if (batched == inputs.end()) return 1;
  const int64_t rows = batched->shape.front();
  for (TensorSpec& input : inputs) {
    if (!input.shape.empty() && input.shape.front() == rows) input.shape.erase(input.shape.begin());
  }
  return static_cast<int>(std::clamp<int64_t>(rows, 1, 1 << 20));
}

void pad_to_bucket(std::vector<TensorSpec>& row, const PadConfig& pad) {
  for (TensorSpec& input : row) {
    const bool is_listed = pad.inputs.empty() || std::ranges::count(pad.inputs, input.name) > 0;
    if (!is_listed || pad.axis > std::ssize(input.shape)) continue;
    int64_t& length = input.shape[pad.axis - 1];
    const auto bucket = std::ranges::lower_bound(pad.buckets, length);
    if (bucket != pad.buckets.end()) length = *bucket;
  }
}

// With sizes in elements.
std::vector<RequestKind> sampled_kinds(const ModelConfig& model, const ProfiledInputs& profiled) {
  std::vector<RequestKind> kinds;
  std::map<std::map<std::string, Shape>, uint64_t> numbers;
  for (std::vector<TensorSpec>& inputs : codecs::sampled_requests(model.sample_inputs)) {
    RequestKind& kind = kinds.emplace_back(RequestKind{.size = 0});
    if (profiled.batches) kind.rows = take_rows(inputs, profiled.row_axes);
    if (profiled.batches && model.pad) pad_to_bucket(inputs, *model.pad);
    std::map<std::string, Shape> shapes;
    for (const TensorSpec& input : inputs) {
      if (input.any_rank) throw InputError("input '{}' is base64 without a shape", input.name);
      kind.size += static_cast<double>(count_elements(input.shape).value_or(0));
      shapes[input.name] = input.shape;
    }
    kind.size = std::max(kind.size, 1.0);
    kind.shape = numbers.try_emplace(shapes, numbers.size()).first->second;
  }
  return kinds;
}

// The model is not downloaded, so its task follows from its samples, and its limit is the usual
// one.
std::vector<RequestKind> sampled_hub_kinds(const ModelConfig& model, bool batches) {
  constexpr int kUsualMaxTokens = 512;
  const std::vector<TensorSpec> written = codecs::sampled_inputs(model.sample_inputs);
  if (written.size() != 1) throw InputError("a hub model has one input, `text` or `image`");
  const TensorSpec& first = written.front();
  const bool has_pairs = first.shape.size() == 2 && first.shape[1] == 2;
  const HubModel hub{.task = first.name == "image" ? HubTask::kImageClassification
                             : has_pairs           ? HubTask::kReranking
                                                   : HubTask::kEmbedding,
                     .max_tokens = kUsualMaxTokens};
  const TensorSpec input{first.name, DataType::kBytes, has_pairs ? Shape{-1, 2} : Shape{-1},
                         !has_pairs};
  std::vector<RequestKind> kinds;
  for (const std::vector<Tensor>& request : codecs::read_input_data(model.sample_inputs, {input})) {
    const Shape& shape = request.front().shape;
    const int rows =
        batches && !shape.empty() ? static_cast<int>(std::max<int64_t>(shape[0], 1)) : 1;
    const double size = hub.row_size(request, rows);
    kinds.push_back({rows, size, hub.size_class(size)});
  }
  return kinds;
}

}  // namespace

void add_sampled_mix(const ModelConfig& model, Profiles& profiles) try {
  const std::string& name = model.spec.profile.empty() ? model.spec.name : model.spec.profile;
  if (model.sample_inputs.empty() || profiles.has_mix(name)) return;
  const ProfiledInputs profiled = profiled_inputs(profiles, name);
  profiles.set_mix(name,
                   mix_relative_to(is_hub_model(model) ? sampled_hub_kinds(model, profiled.batches)
                                                       : sampled_kinds(model, profiled),
                                   profiles.largest_elements(name)));
} catch (const InputError& error) {
  log::warn("{}: sample_inputs: {}; so each request is taken as one row of the profiled shape",
            model.samples_origin.text(), error.what());
}

}  // namespace cotenant
