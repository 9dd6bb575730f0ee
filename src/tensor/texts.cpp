#include "tensor/texts.h"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "util/text.h"

namespace cotenant {
namespace {

// Vocabularies hold common words whole, and cut longer words and numbers into pieces.
constexpr int kLettersOfWholeWord = 9;
constexpr int kLettersOfPiece = 3;
constexpr int kDigitsOfPiece = 3;
constexpr size_t kMostBytesOfToken = 32;  // With the white space before it.

constexpr int kQueryTokens = 8;

constexpr std::string_view kProse =
    "The morning train left the station a few minutes late, and most of the people on it did not "
    "seem to mind. A woman near the window read about the history of glass, while her son counted "
    "the boats on the river. How long does it take to learn a new language? Good bread needs only "
    "flour, water, salt and a great deal of patience. The company reported higher sales this year, "
    "although its costs also grew faster than expected. Please send the documents before Friday, "
    "so that we can review them together. Heavy rain is likely in the north, with clear skies "
    "elsewhere by the evening. The film was far too long, but the music was wonderful.";

enum class ByteKind { kBlank, kLetter, kDigit, kContinuation, kOther };

ByteKind kind_of_byte(unsigned char byte) {
  if (byte <= ' ') return ByteKind::kBlank;
  if ((byte | 0x20) >= 'a' && (byte | 0x20) <= 'z') return ByteKind::kLetter;
  if (byte >= '0' && byte <= '9') return ByteKind::kDigit;
  return (byte & 0xC0) == 0x80 ? ByteKind::kContinuation : ByteKind::kOther;
}

// A BMP file, which needs no compression, of a colour gradient.
std::string gradient_bitmap() {
  constexpr uint32_t kSide = 256;
  constexpr uint32_t kHeaderBytes = 54;
  constexpr uint32_t kPixelBytes = 3 * kSide * kSide;
  constexpr uint32_t kOnePlaneOf24Bits = 1 | 24 << 16;
  constexpr uint32_t kFields[] = {kHeaderBytes + kPixelBytes,
                                  0,
                                  kHeaderBytes,
                                  40,
                                  kSide,
                                  kSide,
                                  kOnePlaneOf24Bits,
                                  0,
                                  kPixelBytes,
                                  0,
                                  0,
                                  0,
                                  0};
  std::string file = "BM";
  file.append(reinterpret_cast<const char*>(kFields), sizeof kFields);
  for (uint32_t y = 0; y < kSide; ++y) {
    for (uint32_t x = 0; x < kSide; ++x) {
      for (const uint32_t value : {x, y, (x + y) / 2}) file += static_cast<char>(value);
    }
  }
  return file;
}

Shape shape_with_rows(const TensorSpec& input, int rows) {
  Shape shape = input.shape_holding(0);
  std::ranges::replace(shape, 0, 1);
  if (!shape.empty() && input.shape[0] < 0) shape[0] = rows;
  return shape;
}

}  // namespace

// A mark, and any character outside ASCII, counts as a token. That is right for Chinese, and for
// other scripts in an English vocabulary. A multilingual one needs fewer.
int estimated_tokens(std::string_view text, int most) {
  int tokens = 0;
  int run = 0;
  ByteKind before = ByteKind::kBlank;
  for (const char byte : text.substr(0, kMostBytesOfToken * std::max(most, 0))) {
    const ByteKind kind = kind_of_byte(byte);
    run = kind == before ? run + 1 : 0;
    before = kind;
    const int beyond_word = run - kLettersOfWholeWord;
    const bool starts_token =
        kind == ByteKind::kOther || (kind == ByteKind::kDigit && run % kDigitsOfPiece == 0) ||
        (kind == ByteKind::kLetter &&
         (run == 0 || (beyond_word >= 0 && beyond_word % kLettersOfPiece == 0)));
    if (starts_token && ++tokens == most) break;
  }
  return tokens;
}

std::string made_up_text(int tokens, uint64_t seed) {
  static const std::vector<std::string_view> words = split(kProse, ' ');
  std::string text;
  for (size_t next = seed * 37; text.empty() || tokens > 0; ++next) {
    const std::string_view word = words[next % words.size()];
    if (!text.empty()) text += ' ';
    text += word;
    tokens -= estimated_tokens(word, static_cast<int>(word.size()));
  }
  return text;
}

Tensor made_up_texts(const TensorSpec& input, int rows, int tokens, uint64_t seed) {
  const Shape shape = shape_with_rows(input, rows);
  const bool has_query = shape.size() == 2 && shape[1] == 2;
  const int query_tokens = std::min(kQueryTokens, tokens / 3);
  const int text_tokens = has_query ? tokens - query_tokens - 3 : tokens - 2;
  std::string data;
  for (size_t i = 0; i < count_elements(shape).value_or(0); ++i) {
    append_bytes_element(data, has_query && i % 2 == 0 ? made_up_text(query_tokens, seed)
                                                       : made_up_text(text_tokens, seed + i));
  }
  return Tensor::owning(input.name, DataType::kBytes, shape, std::move(data));
}

Tensor made_up_images(const TensorSpec& input, int rows) {
  const Shape shape = shape_with_rows(input, rows);
  const std::string file = gradient_bitmap();
  std::string data;
  for (size_t i = 0; i < count_elements(shape).value_or(0); ++i) append_bytes_element(data, file);
  return Tensor::owning(input.name, DataType::kBytes, shape, std::move(data));
}

std::optional<std::string> with_row_of_whole(std::string_view message, int64_t first_row) {
  constexpr std::string_view kStart = "row ";
  const size_t colon = message.find(':');
  if (!message.starts_with(kStart) || colon == std::string_view::npos) return std::nullopt;
  const auto row = parse_integer(message.substr(kStart.size(), colon - kStart.size()));
  if (!row) return std::nullopt;
  return fmt::format("{}{}{}", kStart, first_row + *row, message.substr(colon));
}

}  // namespace cotenant
