#include "model/code_model.h"

#include <algorithm>

#include "codecs/parameters.h"
#include "model/batching.h"

namespace cotenant {
namespace {

// Triton takes the batch and the free axes from the model's shape by position, and checks nothing.
Shape as_client_sees(const Tensor& output, const DeclaredTensor& declared, bool has_batch_axis) {
  const Shape& own = output.shape;
  const size_t skipped = has_batch_axis && !own.empty() ? 1 : 0;
  Shape shape(own.begin(), own.begin() + static_cast<ptrdiff_t>(skipped));
  const Shape inner = declared.reshape.value_or(Shape());
  size_t axis = 0;
  for (const int64_t length : declared.dims) {
    while (length < 0 && inner[axis] >= 0) ++axis;
    const size_t from = length < 0 ? skipped + axis++ : own.size();
    shape.push_back(from < own.size() ? own[from] : length);
  }
  if (count_elements(shape) == output.elements()) return shape;
  throw InputError("output '{}' is {}, and its reshape says {}", output.name, format_shape(own),
                   format_shape(inner));
}

}  // namespace

CodeModel::CodeModel(const ModelConfig& config)
    : declaration_(config.declaration),
      interface_(declared_signature(*declaration_), declaration_.get()) {}

uint64_t CodeModel::batch_key(const std::vector<Tensor>& inputs) const {
  if (std::ranges::none_of(declaration_->inputs, &DeclaredTensor::is_ragged)) {
    return shape_key(inputs);
  }
  std::vector<Tensor> outline = inputs;
  for (Tensor& input : outline) {
    const auto declared =
        std::ranges::find(declaration_->inputs, input.name, &DeclaredTensor::name);
    if (declared->is_ragged) input.shape.clear();
  }
  return shape_key(outline);
}

std::vector<ModelResponse> CodeModel::run_each(const Session& session,
                                               std::vector<ModelRequest> requests,
                                               const RunLimits& limits) const {
  for (ModelRequest& request : requests) {
    request.inputs = interface_.to_model(std::move(request.inputs));
  }
  std::vector<ModelResponse> responses = session.run_each(requests, limits);
  for (size_t i = 0; i < requests.size(); ++i) {
    try {
      if (responses[i].code == 0) fit_to_request(requests[i], responses[i]);
    } catch (const InputError& error) {
      responses[i] = {response_code::kInternal, error.what()};
    }
  }
  return responses;
}

void CodeModel::fit_to_request(const ModelRequest& request, ModelResponse& response) const {
  response.parameters = codecs::checked_parameters(response.parameters);
  std::vector<Tensor> given = std::exchange(response.outputs, {});
  for (const std::string& name : request.outputs) {
    const auto output = std::ranges::find(given, name, &Tensor::name);
    if (output == given.end()) continue;
    const DeclaredTensor& declared =
        *std::ranges::find(declaration_->outputs, name, &DeclaredTensor::name);
    if (declared.reshape) output->shape = as_client_sees(*output, declared, has_batch_axis());
    response.outputs.push_back(std::move(*output));
  }
}

std::vector<Tensor> CodeModel::run_listed(const Session& session, const std::vector<Tensor>& batch,
                                          RunLimits limits) const {
  const ModelRequest blank{.outputs = names_of(interface_.signature().outputs)};
  std::vector<ModelRequest> requests = {blank};
  for (const Tensor& input : batch) {
    if (&input != batch.data() && input.name == batch.front().name) requests.push_back(blank);
    requests.back().inputs.push_back(input);
  }
  bool has_called = false;
  limits.answer_calls = [&](const std::vector<ModelCall>& calls, const auto& /*must_stop*/) {
    has_called = true;
    return std::vector<ModelResponse>(
        calls.size(),
        {response_code::kInternal, "this is a trial at load, in which no other model serves"});
  };
  std::vector<ModelResponse> responses = run_each(session, std::move(requests), limits);
  if (has_called) throw CallInTrial();
  std::vector<Tensor> outputs;
  for (ModelResponse& response : responses) {
    if (response.code != 0) throw InputError("{}", response.error);
    std::ranges::move(response.outputs, std::back_inserter(outputs));
  }
  return outputs;
}

}  // namespace cotenant
