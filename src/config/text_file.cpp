#include "config/text_file.h"

#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "util/error.h"

namespace cotenant {
namespace {

using namespace std::string_view_literals;

constexpr unsigned kBlockBytes = 1U << 16;
constexpr size_t kLongestLine = size_t{64} << 20;
constexpr size_t kLargestWholeFile = size_t{256} << 20;
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

void append_utf8(std::string& text, char32_t point) {
  const int trailing = point < 0x80 ? 0 : point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
  constexpr unsigned kLead[] = {0, 0xC0, 0xE0, 0xF0};
  text += static_cast<char>(kLead[trailing] | (point >> (6 * trailing)));
  for (int i = trailing - 1; i >= 0; --i) {
    text += static_cast<char>(0x80 | ((point >> (6 * i)) & 0x3F));
  }
}

bool is_utf8(std::string_view text) {
  for (size_t i = 0; i < text.size();) {
    const auto lead = static_cast<unsigned char>(text[i++]);
    if (lead < 0x80) continue;
    if (lead < 0xC2 || lead > 0xF4) return false;
    // These bounds rule out overlong forms, surrogates and what lies past Unicode's end.
    unsigned least = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    unsigned most = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    for (int left = lead < 0xE0 ? 1 : lead < 0xF0 ? 2 : 3; left > 0; --left) {
      if (i == text.size()) return false;
      const auto byte = static_cast<unsigned char>(text[i++]);
      if (byte < least || byte > most) return false;
      least = 0x80;
      most = 0xBF;
    }
  }
  return true;
}

std::string from_windows_1252(std::string_view text) {
  // Bytes 0x80 to 0x9F. All others are their own code points.
  constexpr std::u16string_view kIrregular =
      u"€\uFFFD‚ƒ„…†‡ˆ‰Š‹Œ\uFFFDŽ\uFFFD\uFFFD‘’“”•–—˜™š›œ\uFFFDžŸ";
  std::string utf8;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    append_utf8(utf8, byte >= 0x80 && byte < 0xA0 ? kIrregular[byte - 0x80] : byte);
  }
  return utf8;
}

}  // namespace

LineReader::LineReader(const std::filesystem::path& path)
    : name_(path.string()), file_(gzopen(path.c_str(), "rbe"), gzclose) {
  if (!file_) throw InputError("{}: {}", name_, std::generic_category().message(errno));
}

bool LineReader::read_block() {
  const size_t kept = raw_.size();
  raw_.resize(kept + kBlockBytes);
  const int count = gzread(file_.get(), raw_.data() + kept, kBlockBytes);
  int status = Z_OK;
  gzerror(file_.get(), &status);
  if (status == Z_ERRNO) throw InputError("{}: {}", name_, std::generic_category().message(errno));
  if (status != Z_OK) throw InputError("{}: the gzip data is damaged or cut short", name_);
  raw_.resize(kept + count);
  return count > 0;
}

LineReader::Encoding LineReader::detect_encoding() const {
  if (raw_.starts_with("PK\x03\x04") || raw_.starts_with("\xD0\xCF\x11\xE0")) {
    throw InputError("{}: this is a workbook or an archive; save it as text, such as CSV", name_);
  }
  if (raw_.starts_with("\xFF\xFE\0\0"sv) || raw_.starts_with("\0\0\xFE\xFF"sv)) {
    throw InputError("{}: this is UTF-32; save it as UTF-8", name_);
  }
  // Without a mark, UTF-16 shows in the zero half of each ASCII character.
  const size_t pairs = std::min<size_t>(raw_.size() / 2, 256);
  size_t zeros[2] = {0, 0};
  for (size_t i = 0; i < 2 * pairs; ++i) zeros[i % 2] += raw_[i] == '\0' ? 1 : 0;
  if (raw_.starts_with("\xFF\xFE") || (zeros[1] > pairs / 2 && zeros[0] < zeros[1] / 4)) {
    return Encoding::kUtf16Little;
  }
  if (raw_.starts_with("\xFE\xFF") || (zeros[0] > pairs / 2 && zeros[1] < zeros[0] / 4)) {
    return Encoding::kUtf16Big;
  }
  return Encoding::kBytes;
}

void LineReader::decode_utf16() {
  const size_t high = encoding_ == Encoding::kUtf16Big ? 0 : 1;
  const auto unit_at = [&](size_t i) {
    return static_cast<char32_t>(static_cast<unsigned char>(raw_[i + high]) << 8 |
                                 static_cast<unsigned char>(raw_[i + 1 - high]));
  };
  size_t i = 0;
  for (; i + 2 <= raw_.size(); i += 2) {
    char32_t point = unit_at(i);
    if ((point & 0xFC00) == 0xD800) {
      if (i + 4 > raw_.size()) break;  // Its other half is in the next block.
      if (const char32_t low = unit_at(i + 2); (low & 0xFC00) == 0xDC00) {
        point = 0x10000 + ((point & 0x3FF) << 10 | (low & 0x3FF));
        i += 2;
      }
    }
    append_utf8(text_, point >= 0xD800 && point <= 0xDFFF ? U'\uFFFD' : point);
  }
  raw_.erase(0, i);
}

void LineReader::unify_line_ends(size_t from) {
  if (!after_return_ && text_.find('\r', from) == std::string::npos) return;
  size_t kept = from;
  for (size_t i = from; i < text_.size(); ++i) {
    const char c = text_[i];
    if (c != '\n' || !after_return_) text_[kept++] = c == '\r' ? '\n' : c;
    after_return_ = c == '\r';
  }
  text_.resize(kept);
}

bool LineReader::decode_block() {
  if (!read_block()) return false;
  if (!encoding_) encoding_ = detect_encoding();
  const size_t from = text_.size();
  if (encoding_ == Encoding::kBytes) {
    text_ += raw_;
    raw_.clear();
  } else {
    decode_utf16();
  }
  unify_line_ends(from);
  if (const size_t zero = text_.find('\0', from); zero != std::string::npos) {
    const auto line = line_number_ + 1 + std::count(text_.data(), text_.data() + zero, '\n');
    throw InputError("{}:{}: this is not a text file: it holds a zero byte", name_, line);
  }
  return true;
}

bool LineReader::next(std::string_view& line) {
  size_t end = text_.find('\n', position_);
  while (end == std::string::npos) {
    text_.erase(0, position_);
    position_ = 0;
    const size_t searched = text_.size();
    if (searched > kLongestLine) {
      throw InputError("{}:{}: the line is too long", name_, line_number_ + 1);
    }
    if (!decode_block()) {
      if (text_.empty()) return false;
      text_ += '\n';
    }
    end = text_.find('\n', searched);
  }
  line = std::string_view(text_).substr(position_, end - position_);
  position_ = end + 1;
  ++line_number_;
  // Files that were joined with `cat` have a mark on later lines too.
  while (line.starts_with(kByteOrderMark)) line.remove_prefix(kByteOrderMark.size());
  if (line.ends_with('\x1A')) line.remove_suffix(1);  // The end-of-file mark of DOS.
  if (!is_utf8(line)) line = transcoded_ = from_windows_1252(line);
  return true;
}

std::string read_text_file(const std::filesystem::path& path) {
  LineReader reader(path);
  std::string text;
  for (std::string_view line; reader.next(line);) {
    text += line;
    text += '\n';
    if (text.size() > kLargestWholeFile)
      throw InputError("{}: the file is too large", path.string());
  }
  return text;
}

}  // namespace cotenant
