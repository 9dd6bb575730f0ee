#include "model/hub/hub_model.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "tensor/scattered.h"
#include "tensor/texts.h"
#include "util/json.h"

namespace cotenant {
namespace {

constexpr double kTokensOfLongSentence = 64;
constexpr size_t kImageBytesOfUnit = 1 << 20;

// Of a timed batch: by how much each pair of rows is longer and shorter than the mean.
constexpr std::array kLengthDeviations = {0.4, 0.6, 0.2, 0.5, 0.1, 0.3};

// A special token starts a row, and one ends each of its texts.
size_t tokens_of_row(std::span<const std::string_view> texts, int max_tokens) {
  int tokens = 1;
  for (const std::string_view text : texts) tokens += estimated_tokens(text, max_tokens) + 1;
  return std::min(tokens, max_tokens);
}

// The text, cut or repeated to about that many times its length, between two characters.
std::string stretched_text(std::string_view text, double factor) {
  if (factor == 1) return std::string(text);
  std::string twice = fmt::format("{0} {0}", text);
  auto length = static_cast<size_t>(factor * static_cast<double>(text.size()));
  while (length > 0 && (static_cast<unsigned char>(twice[length]) & 0xC0) == 0x80) --length;
  twice.resize(length);
  return twice;
}

}  // namespace

void HubModel::add_preparation(const std::string& name, ModelFile& file) const {
  const nlohmann::json none = nlohmann::json::array();
  const nlohmann::json config = {{"name", name},        {"backend", "python"},
                                 {"input", none},       {"output", none},
                                 {"max_batch_size", 0}, {"parameters", nlohmann::json::object()}};
  file.preparation = folder;
  file.context = {{"model_config", json_text(config)},
                  {"model_name", name},
                  {"model_version", "1"},
                  {"model_repository", folder.string()},
                  {"pad_id", std::to_string(pad_id)},
                  {"skips_padding", fmt::to_string(skips_padding)}};
}

std::string HubModel::why_batched() const {
  return task == HubTask::kImageClassification
             ? "it is a hub model, whose images are each brought to one size"
             : "it is a hub model, whose texts are padded by the mask";
}

double HubModel::row_size(const std::vector<Tensor>& request, int rows) const {
  const Tensor input = gathered(request.front());
  const std::vector<std::string_view> elements = split_bytes_elements(input.data).value();
  const size_t in_row = task == HubTask::kReranking ? 2 : 1;
  size_t total = 0;
  for (size_t first = 0; first + in_row <= elements.size(); first += in_row) {
    total += task == HubTask::kImageClassification
                 ? 1 + elements[first].size() / kImageBytesOfUnit
                 : tokens_of_row(std::span(elements).subspan(first, in_row), max_tokens);
  }
  return std::max(1.0, std::round(static_cast<double>(total) / rows));
}

uint64_t HubModel::size_class(double size) const {
  const double unit = task == HubTask::kImageClassification ? 1 : kTokensOfLongSentence;
  return std::bit_ceil(static_cast<uint64_t>(std::ceil(size / unit)));
}

std::vector<Tensor> HubModel::typical_batch(const std::vector<Tensor>& row, int rows) const {
  const Tensor input = gathered(row.front());
  const std::vector<std::string_view> elements = split_bytes_elements(input.data).value();
  // A text that grew past the limit would be cut, and not make up for the one that shrank.
  const double room = task == HubTask::kImageClassification ? 0 : max_tokens / row_size(row) - 1;
  std::string data;
  for (int i = 0; i < rows; ++i) {
    const bool has_partner = (i | 1) < rows;
    const double deviation =
        has_partner ? std::min(room, kLengthDeviations[i / 2 % kLengthDeviations.size()]) : 0;
    for (const std::string_view element : elements) {
      append_bytes_element(data,
                           stretched_text(element, 1 + (i % 2 == 0 ? deviation : -deviation)));
    }
  }
  Shape shape = input.shape;
  shape[0] = rows;
  return {Tensor::owning(input.name, input.type, std::move(shape), std::move(data))};
}

}  // namespace cotenant
