#include "api/openai/model_kind.h"

#include <algorithm>

#include "codecs/raw_data.h"
#include "tensor/numbers.h"
#include "util/url.h"

namespace cotenant::openai {
namespace {

// Null unless it is the model's one required input, and is BYTES.
const TensorSpec* sole_input(const Signature& model, std::string_view name) {
  const auto found = std::ranges::find(model.inputs, name, &TensorSpec::name);
  const auto is_beside = [&](const TensorSpec& spec) { return spec.optional || spec.name == name; };
  return found != model.inputs.end() && found->type == DataType::kBytes &&
                 std::ranges::all_of(model.inputs, is_beside)
             ? &*found
             : nullptr;
}

const TensorSpec* output_spec(const Signature& model, std::string_view name) {
  const auto found = std::ranges::find(model.outputs, name, &TensorSpec::name);
  return found == model.outputs.end() ? nullptr : &*found;
}

bool gives_reals(const Signature& model, std::string_view name) {
  const TensorSpec* output = output_spec(model, name);
  return output != nullptr && is_real(output->type);
}

[[noreturn]] void refuse_kind(const TextRequest& request, ModelKind kind) {
  const std::string infer = fmt::format("/v2/models/{}/infer", percent_encoded(request.model));
  const auto error = [&](const char* what, std::string_view route) {
    return InputError("model: '{}' is {}; send its requests to POST {}", request.model, what,
                      route);
  };
  switch (kind) {
    case ModelKind::kEmbedder:
      throw error("an embedding model", "/v1/embeddings");
    case ModelKind::kReranker:
      throw error("a reranker", "/v1/rerank");
    case ModelKind::kTextClassifier:
      throw error("a text classifier", infer);
    case ModelKind::kImageClassifier:
      throw error("an image classifier", infer);
    default:
      throw error(request.task == TextTask::kEmbed
                      ? "not an embedding model, which takes the BYTES tensor 'text' and gives "
                        "'embedding'"
                      : "not a reranker, which takes the BYTES tensor 'text' of shape [N, 2] and "
                        "gives 'score'",
                  infer);
  }
}

// A model with a batch axis has each text in a row of one.
Tensor single_texts(const TextRequest& request, const TensorSpec& spec) {
  const bool has_rows = !spec.any_rank && spec.shape.size() == 2;
  return {spec.name, DataType::kBytes, has_rows ? Shape{request.count, 1} : Shape{request.count},
          *request.texts, request.texts};
}

Tensor text_pairs(const TextRequest& request, const TensorSpec& spec, const codecs::Meter& meter) {
  const size_t size =
      request.texts->size() + request.count * (sizeof(uint32_t) + request.query.size());
  meter(size);
  std::string data;
  data.reserve(size);
  for (std::string_view rest = *request.texts; !rest.empty();) {
    append_bytes_element(data, request.query);
    append_bytes_element(data, codecs::take_bytes_element(rest).value());
  }
  return Tensor::owning(spec.name, DataType::kBytes, {request.count, 2}, std::move(data));
}

}  // namespace

ModelKind kind_of(const Signature& model) {
  const bool has_labels = output_spec(model, "label") != nullptr;
  if (has_labels && sole_input(model, "image") != nullptr) return ModelKind::kImageClassifier;
  const TensorSpec* text = sole_input(model, "text");
  if (text == nullptr) return ModelKind::kOther;
  if (gives_reals(model, "embedding")) return ModelKind::kEmbedder;
  if (gives_reals(model, "score") && text->shape.size() == 2 && text->shape[1] == 2) {
    return ModelKind::kReranker;
  }
  return has_labels ? ModelKind::kTextClassifier : ModelKind::kOther;
}

codecs::InferRequest inference_for(const TextRequest& request, const Signature& model,
                                   const codecs::Meter& meter) {
  const bool embeds = request.task == TextTask::kEmbed;
  if (const ModelKind kind = kind_of(model);
      kind != (embeds ? ModelKind::kEmbedder : ModelKind::kReranker)) {
    refuse_kind(request, kind);
  }
  if (!request.fault.empty()) throw InputError("{}", request.fault);
  const TensorSpec& text = *sole_input(model, "text");
  if (text.most_rows > 0 && request.count > text.most_rows) {
    throw InputError("{}: has {} texts, and the max_batch_size of model '{}' is {}",
                     embeds ? "input" : "documents", request.count, request.model, text.most_rows);
  }
  codecs::InferRequest inference{
      {embeds ? single_texts(request, text) : text_pairs(request, text, meter)}};
  inference.reply.outputs.emplace_back(embeds ? "embedding" : "score");
  if (const TensorSpec* tokens = output_spec(model, "tokens");
      tokens != nullptr && (tokens->type == DataType::kInt64 || tokens->type == DataType::kInt32)) {
    inference.reply.outputs.push_back(tokens->name);
  }
  if (embeds) {
    const Shape& shape = output_spec(model, "embedding")->shape;
    if (shape.size() == 2 && shape[1] > 0) check_dimensions(request, shape[1]);
  }
  return inference;
}

}  // namespace cotenant::openai
