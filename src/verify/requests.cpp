#include "verify/requests.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "client/open_loop.h"
#include "client/remote_model.h"
#include "codecs/input_data.h"
#include "model/samples.h"
#include "tensor/made_up.h"
#include "tensor/texts.h"

namespace cotenant::verify {
namespace {

constexpr double kDeckSize = 1000;
constexpr int64_t kMostChannels = 4;
constexpr double kTokensOfSentence = 20;

using Inputs = std::vector<Tensor>;

struct InputSet {
  std::vector<Inputs> inputs;
  std::vector<size_t> deck;
  bool has_rows = false;  // The first axis is a batch.
};

client::Request request_to(const LocalServer& server, const std::string& name,
                           const Inputs& inputs) {
  return client::infer_request(server.target(), client::model_path(name), inputs, {}, true);
}

// The specs of the inputs of `usual`, with `rows` on a free first axis, and other free axes
// stretched by `factor`. An image keeps its channels.
std::vector<TensorSpec> stretched(const std::vector<TensorSpec>& specs, const Inputs& usual,
                                  int64_t rows, double factor) {
  std::vector<TensorSpec> result;
  for (const Tensor& tensor : usual) {
    TensorSpec& spec =
        result.emplace_back(*std::ranges::find(specs, tensor.name, &TensorSpec::name));
    for (size_t axis = 0; axis < spec.shape.size(); ++axis) {
      const int64_t length = tensor.shape[axis];
      if (spec.shape[axis] >= 0) continue;
      if (axis == 0) {
        spec.shape[axis] = rows;
      } else if (spec.shape.size() == 4 && length <= kMostChannels) {
        spec.shape[axis] = length;
      } else {
        spec.shape[axis] = std::max<int64_t>(1, std::llround(static_cast<double>(length) * factor));
      }
    }
  }
  return result;
}

// Inputs like those of that guess, in `rows` rows and with about `elements` elements in all.
Inputs sized_inputs(const std::vector<TensorSpec>& specs, int guess, int64_t rows,
                    double elements) {
  const Inputs usual = made_up_inputs(specs, guess, 1);
  const auto excess = [&](double factor) {
    double total = 0;
    for (const TensorSpec& spec : stretched(specs, usual, rows, factor)) {
      total += static_cast<double>(count_elements(spec.shape).value_or(SIZE_MAX));
    }
    return total - elements;
  };
  double low = 1e-5;
  double high = 1e5;
  while (high > low * (1 + 1e-9)) {
    const double middle = std::sqrt(low * high);
    (excess(middle) < 0 ? low : high) = middle;
  }
  const double factor = -excess(low) < excess(high) ? low : high;
  return made_up_inputs(stretched(specs, usual, rows, factor), guess, 1);
}

InputSet set_of_mix(const RequestMix& mix, bool has_rows,
                    const std::function<Inputs(const RequestKind&)>& inputs_for) {
  InputSet set{.has_rows = has_rows};
  for (const RequestKind& kind : mix) {
    const auto copies = static_cast<size_t>(std::max(1.0, std::round(kind.share * kDeckSize)));
    set.deck.insert(set.deck.end(), copies, set.inputs.size());
    set.inputs.push_back(inputs_for(kind));
  }
  return set;
}

// A hub model's profile gives a text's size in tokens.
InputSet made_up_hub_set(const Description& description, const RequestMix& mix, double profiled) {
  const TensorSpec& input = description.signature.inputs.front();
  uint64_t seed = 0;
  return set_of_mix(mix, description.is_batched, [&](const RequestKind& kind) -> Inputs {
    if (description.hub_task == HubTask::kImageClassification) {
      return {made_up_images(input, kind.rows)};
    }
    const double tokens = kind.size * (profiled > 0 ? profiled : kTokensOfSentence);
    return {made_up_texts(input, kind.rows, static_cast<int>(std::lround(tokens)), ++seed)};
  });
}

// A model that does not batch has only the size of a whole request in its mix. That may lie in a
// length or in rows, so each is tried with each guess until the model takes the largest kind.
InputSet made_up_set(const LocalServer& server, const Profiles& profiles,
                     const ModelConfig& model) {
  const std::string& name = model.spec.name;
  const Description description = server.description(name);
  const std::vector<TensorSpec>& specs = description.signature.inputs;
  const RequestMix& mix = profiles.mix(name);
  const RequestKind largest =
      std::ranges::max(mix, {}, [](const RequestKind& kind) { return kind.size; });
  const double profiled = profiles.largest_elements(name);
  if (description.hub_task != HubTask::kNone) return made_up_hub_set(description, mix, profiled);
  std::string first_refusal;
  for (int attempt = 0; attempt < 2 * kInputGuesses; ++attempt) {
    const int guess = attempt / 2;
    const bool grows_in_rows = attempt % 2 == 0;
    if (description.is_batched && grows_in_rows) continue;
    const auto usual = static_cast<double>(elements_of(made_up_inputs(specs, guess, 1)));
    const auto inputs_for = [&](const RequestKind& kind) {
      const double elements = kind.rows * kind.size * (profiled > 0 ? profiled : usual);
      const double rows = grows_in_rows ? std::ceil(elements / std::max(usual, 1.0) - 1e-3) : 1;
      return sized_inputs(specs, guess, std::max<int64_t>(kind.rows, std::llround(rows)), elements);
    };
    const client::Response response =
        server.target().fetch(request_to(server, name, inputs_for(largest)));
    if (response.status == 200) return set_of_mix(mix, description.is_batched, inputs_for);
    if (first_refusal.empty()) first_refusal = client::error_of(response);
  }
  throw InputError("{}: model '{}' refuses made-up inputs, so give it sample_inputs. It said: {}",
                   model.origin.text(), name, first_refusal);
}

InputSet model_inputs(const LocalServer& server, const Profiles& profiles,
                      const std::string& name) {
  const ModelConfig& model = *std::ranges::find_if(
      server.config().models, [&](const ModelConfig& each) { return each.spec.name == name; });
  if (model.sample_inputs.empty()) return made_up_set(server, profiles, model);
  const Description description = server.description(name);
  InputSet set{.inputs = codecs::read_input_data(model.sample_inputs, description.signature.inputs),
               .has_rows = description.is_batched};
  set.deck.resize(set.inputs.size());
  std::iota(set.deck.begin(), set.deck.end(), 0);
  return set;
}

// The tensor's first row, that many times.
Tensor with_rows(const Tensor& tensor, int64_t rows) {
  if (tensor.shape[0] == rows) return tensor;
  const Tensor row = slice_rows(tensor, 0, 1);
  return concatenate(std::vector<const Tensor*>(rows, &row));
}

// The first stage's requests, each with whatever inputs only later stages read.
InputSet pipeline_inputs(const LocalServer& server, const Profiles& profiles,
                         const PipelineConfig& pipeline) {
  const std::vector<StageSpec>& stages = pipeline.spec.stages;
  const InputSet first = model_inputs(server, profiles, stages[0].model);
  const std::vector<TensorSpec> wanted =
      server.description(pipeline.spec.whole.name).signature.inputs;
  InputSet set{std::vector<Inputs>(first.inputs.size()), first.deck};
  for (size_t stage = 0; stage < stages.size(); ++stage) {
    std::optional<InputSet> own = stage == 0 ? std::optional(first) : std::nullopt;
    const Wiring& wiring = pipeline.stage_inputs[stage];
    for (const TensorSpec& spec : server.description(stages[stage].model).signature.inputs) {
      const auto wired = wiring.find(spec.name);
      if (wired != wiring.end() && wired->second.stage >= 0) continue;
      const std::string& name = wired != wiring.end() ? wired->second.tensor : spec.name;
      if (std::ranges::count(wanted, name, &TensorSpec::name) == 0 ||
          std::ranges::count(set.inputs[0], name, &Tensor::name) > 0) {
        continue;
      }
      if (!own) own = model_inputs(server, profiles, stages[stage].model);
      for (size_t i = 0; i < set.inputs.size(); ++i) {
        const Inputs& source = own->inputs[i % own->inputs.size()];
        const auto tensor = std::ranges::find(source, spec.name, &Tensor::name);
        if (tensor == source.end()) continue;
        const bool shares_rows = first.has_rows && own->has_rows;
        set.inputs[i].push_back(shares_rows ? with_rows(*tensor, first.inputs[i][0].shape[0])
                                            : *tensor);
        set.inputs[i].back().name = name;
      }
    }
  }
  return set;
}

}  // namespace

RequestSet requests_for(const LocalServer& server, const Profiles& profiles,
                        const std::string& name) {
  const std::vector<PipelineConfig>& pipelines = server.config().pipelines;
  const auto pipeline = std::ranges::find_if(
      pipelines, [&](const PipelineConfig& each) { return each.spec.whole.name == name; });
  const InputSet set = pipeline != pipelines.end() ? pipeline_inputs(server, profiles, *pipeline)
                                                   : model_inputs(server, profiles, name);
  RequestSet result{.deck = set.deck};
  for (const Inputs& inputs : set.inputs) {
    result.requests.push_back(client::serialised(request_to(server, name, inputs)));
  }
  return result;
}

}  // namespace cotenant::verify
