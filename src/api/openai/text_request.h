#pragma once

#include <memory>
#include <string>

#include "codecs/infer_body.h"

// The bodies of /v1/embeddings and /v1/rerank. No message here quotes a client's text.
namespace cotenant::openai {

enum class TextTask { kEmbed, kRerank };

inline constexpr size_t kMostTexts = 100'000;

struct TextRequest {
  TextTask task = TextTask::kEmbed;
  std::string model;

  // What is wrong with the other fields, if anything. It is reported once the model has been found,
  // so that the model's statistics count it.
  std::string fault;

  int64_t count = 0;
  std::shared_ptr<const std::string> texts;  // The inputs or the documents, as BYTES data.

  bool wants_base64 = false;
  int64_t dimensions = 0;  // Zero means all.

  std::string query;
  int64_t top_n = 0;  // Zero means all.
  bool returns_documents = false;

  // The memory that it holds.
  size_t bytes() const { return model.size() + query.size() + (texts ? texts->size() : 0); }
};

// Throws InputError if the body is not a JSON object that names a model, or what `meter` throws.
TextRequest read_request(TextTask task, const codecs::BodyBuffer& body, size_t max_nesting,
                         const codecs::Meter& meter = codecs::unmetered);

// Throws InputError if the request asks for more dimensions than the model's `width`.
void check_dimensions(const TextRequest& request, int64_t width);

}  // namespace cotenant::openai
