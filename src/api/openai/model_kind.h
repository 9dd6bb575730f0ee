#pragma once

#include "api/openai/text_request.h"

// What a model does, as its tensors show. A Python model, a pipeline or a model on another server
// is therefore served as a hub model is.
namespace cotenant::openai {

enum class ModelKind { kEmbedder, kReranker, kTextClassifier, kImageClassifier, kOther };

ModelKind kind_of(const Signature& model);

// The inputs for the request, and the outputs that its reply needs. Throws InputError if the model
// does not do that task or the request has a fault, or what `meter` throws.
codecs::InferRequest inference_for(const TextRequest& request, const Signature& model,
                                   const codecs::Meter& meter = codecs::unmetered);

}  // namespace cotenant::openai
