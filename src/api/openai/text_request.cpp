#include "api/openai/text_request.h"

#include <algorithm>
#include <cmath>

#include "codecs/json_object.h"

namespace cotenant::openai {
namespace {

using codecs::Json;

// A string, or an object with one in `text`.
std::optional<std::string_view> text_in(Json value) {
  std::string_view text;
  if (value.get(text) == simdjson::SUCCESS || value["text"].get(text) == simdjson::SUCCESS) {
    return text;
  }
  return std::nullopt;
}

[[noreturn]] void refuse_as_text(const std::string& field, Json value) {
  throw InputError("{}: expected a string, or an object with a string in 'text', found {}", field,
                   codecs::kind_of(value));
}

bool has_token_ids(Json input) {
  Json first;
  return input.at(0).get(first) == simdjson::SUCCESS &&
         (first.is_number() || first.at(0).is_number());
}

std::vector<std::string_view> texts_in(simdjson::dom::array list, std::string_view key) {
  if (list.size() == 0) throw InputError("{}: the list is empty", key);
  if (list.size() > kMostTexts) {
    throw InputError("{}: a request may have at most {} texts", key, kMostTexts);
  }
  std::vector<std::string_view> texts;
  texts.reserve(list.size());
  for (const Json item : list) {
    const std::optional<std::string_view> text = text_in(item);
    if (!text) refuse_as_text(fmt::format("{}[{}]", key, texts.size()), item);
    texts.push_back(*text);
  }
  return texts;
}

void keep_texts(TextRequest& request, const std::vector<std::string_view>& texts) {
  size_t size = 0;
  for (const std::string_view text : texts) size += sizeof(uint32_t) + text.size();
  std::string data;
  data.reserve(size);
  for (const std::string_view text : texts) append_bytes_element(data, text);
  request.count = std::ssize(texts);
  request.texts = std::make_shared<const std::string>(std::move(data));
}

// Zero if it is absent. Some writers cannot tell 3 from 3.0.
int64_t read_count(const codecs::Object& body, std::string_view key) {
  if (!body.find(key)) return 0;
  const auto count = body.as<double>(key, "a whole number");
  if (count < 1 || count != std::trunc(count)) {
    throw InputError("{}: expected a whole number from 1 up, found {}", key, count);
  }
  return static_cast<int64_t>(std::min(count, 0x1p53));
}

void read_embedding_fields(TextRequest& request, const codecs::Object& body) {
  const Json input = body.get("input");
  if (has_token_ids(input)) {
    throw InputError(
        "input: token ids belong to one tokenizer, so send the text itself; in LangChain, give "
        "OpenAIEmbeddings check_embedding_ctx_length=False");
  }
  if (const std::optional<std::string_view> text = text_in(input)) {
    keep_texts(request, {*text});
  } else {
    const auto list = body.as<simdjson::dom::array>("input", "a string or a list of strings");
    keep_texts(request, texts_in(list, "input"));
  }
  if (body.find("encoding_format")) {
    const auto format = body.as<std::string_view>("encoding_format", "'float' or 'base64'");
    request.wants_base64 = format == "base64";
    if (!request.wants_base64 && format != "float") {
      throw InputError("encoding_format: expected 'float' or 'base64', found '{:.40}'", format);
    }
  }
  request.dimensions = read_count(body, "dimensions");
}

void read_rerank_fields(TextRequest& request, const codecs::Object& body) {
  const Json query = body.get("query");
  const std::optional<std::string_view> text = text_in(query);
  if (!text) refuse_as_text("query", query);
  request.query = *text;
  keep_texts(request, texts_in(body.as<simdjson::dom::array>("documents", "a list"), "documents"));
  request.top_n = read_count(body, "top_n");
  if (body.find("return_documents")) {
    request.returns_documents = body.as<bool>("return_documents", "a boolean");
  }
}

}  // namespace

TextRequest read_request(TextTask task, const codecs::BodyBuffer& body, size_t max_nesting,
                         const codecs::Meter& meter) {
  const size_t size = body.view().size();
  if (size == 0) throw InputError("the body is empty; expected a JSON object");
  // A length takes the place of each text's quotes and comma, and one byte more.
  meter(size + size / 3 + (size > codecs::kLongJson ? codecs::kParserBytesPerByte * size : 0));
  const codecs::Document document(body.view(), max_nesting);
  const codecs::Object root(document.root(), "");
  TextRequest request{task, std::string(root.as<std::string_view>("model", "a string"))};
  try {
    task == TextTask::kEmbed ? read_embedding_fields(request, root)
                             : read_rerank_fields(request, root);
  } catch (const InputError& error) {
    request.fault = error.what();
  }
  return request;
}

void check_dimensions(const TextRequest& request, int64_t width) {
  if (request.dimensions <= width) return;
  throw InputError("dimensions: is {}, and the vectors of model '{}' have only {}",
                   request.dimensions, request.model, width);
}

}  // namespace cotenant::openai
