#include "config/yaml_section.h"

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <set>

#include "config/text_file.h"
#include "util/text.h"

namespace cotenant {
namespace {

// Editors and web pages put no-break spaces where YAML needs plain ones.
std::string with_plain_spaces(std::string text) {
  constexpr std::string_view kNoBreakSpaceBytes = "\xC2\xA0";
  for (size_t at = 0; (at = text.find(kNoBreakSpaceBytes, at)) != std::string::npos;) {
    text.replace(at, kNoBreakSpaceBytes.size(), " ");
  }
  return text;
}

// yaml-cpp reports these far from their cause, or reads another structure than was meant.
void refuse_tab_indents(const std::string& text, const std::string& file) {
  int number = 0;
  for (const std::string_view line : split(text, '\n')) {
    ++number;
    const size_t start = line.find_first_not_of(" \t");
    if (start != std::string_view::npos && line[start] != '#' && line.find('\t') < start) {
      throw InputError("{}:{}: YAML is indented with spaces, and this line has a tab", file,
                       number);
    }
  }
}

// "12,5" is twelve and a half. "1,250" could be either of two numbers, and so is none.
std::optional<double> parse_decimal(std::string text) {
  const size_t comma = text.find(',');
  if (comma != std::string::npos && (text.size() - comma != 4 || text.starts_with("0,"))) {
    text[comma] = '.';
  }
  std::erase(text, '_');
  return parse_number(text);
}

// Bounds what a document becomes once its aliases are written out. A few lines can stand for
// billions of values, or for a value that holds itself, and whatever reads them would never end.
class ExpansionLimit {
 public:
  ExpansionLimit(const std::string& text, std::string file)
      : values_left_(kFreeValues + kValuesPerByte * std::ssize(text)), file_(std::move(file)) {}

  void check(const YAML::Node& node, int depth = 0) {
    values_left_ -= 1 + (node.IsScalar() ? std::ssize(node.Scalar()) / kBytesPerValue : 0);
    if (depth > kDeepest)
      fail(node, "an alias or merge key refers to itself, or values nest too deeply");
    if (values_left_ < 0) fail(node, "aliases and merge keys multiply this into too many values");
    for (const auto& child : node) {
      if (node.IsMap()) {
        check(child.first, depth + 1);
        check(child.second, depth + 1);
      } else {
        check(child, depth + 1);
      }
    }
  }

 private:
  static constexpr int kDeepest = 200;
  static constexpr ptrdiff_t kFreeValues = 200'000;
  static constexpr ptrdiff_t kValuesPerByte = 4;
  static constexpr ptrdiff_t kBytesPerValue = 64;

  [[noreturn]] void fail(const YAML::Node& node, const char* cause) const {
    throw InputError("{}: {}", Origin{file_, node.Mark().line + 1}.text(), cause);
  }

  ptrdiff_t values_left_;
  std::string file_;
};

}  // namespace

YamlValue::YamlValue(const YAML::Node& node, Origin origin, std::string key)
    : node_(std::make_shared<YAML::Node>(node)), origin_(std::move(origin)), key_(std::move(key)) {}

YamlValue YamlValue::read(const std::filesystem::path& file) {
  return parse(read_text_file(file), file.string());
}

YamlValue YamlValue::parse(const std::string& content, const std::string& label) {
  const std::string text = with_plain_spaces(content);
  refuse_tab_indents(text, label);
  try {
    std::vector<YAML::Node> documents;
    for (const YAML::Node& document : YAML::LoadAll(text)) {
      if (!document.IsNull()) documents.push_back(document);
    }
    if (documents.empty()) throw InputError("{}: the file is empty", label);
    if (documents.size() > 1) {
      throw InputError("{}:{}: a second YAML document starts here; the file must hold one", label,
                       documents[1].Mark().line + 1);
    }
    ExpansionLimit(text, label).check(documents[0]);
    return {documents[0], {label, documents[0].Mark().line + 1}, ""};
  } catch (const YAML::Exception& error) {
    const auto last_line = static_cast<int>(split(trim(text), '\n').size());
    throw InputError("{}:{}: this is not valid YAML: {}", label,
                     std::clamp(error.mark.line + 1, 1, last_line), error.msg);
  }
}

YamlValue YamlValue::of_text(const std::string& key, const std::string& text,
                             const Origin& origin) {
  return {YAML::Node(text), origin, key};
}

YamlValue YamlValue::embedded(const std::string& key, const std::string& text,
                              const Origin& origin) {
  const std::string value(trim(text));
  if (!value.starts_with('{') && !value.starts_with('[')) return of_text(key, value, origin);
  try {
    // The empty lines give its parts the file's own line numbers.
    const YAML::Node node = YAML::Load(std::string(std::max(origin.line - 1, 0), '\n') + value);
    ExpansionLimit(value, origin.file).check(node);
    return {node, origin, key};
  } catch (const YAML::Exception& error) {
    throw InputError("{}: {}: this is not valid YAML: {}", origin.text(), key, error.msg);
  }
}

void YamlValue::fail(const std::string& cause) const {
  throw InputError("{}: {}{}{}", origin_.text(), key_, key_.empty() ? "" : ": ", cause);
}

bool YamlValue::is_list() const { return node_->IsSequence(); }
bool YamlValue::is_map() const { return node_->IsMap(); }

std::string YamlValue::found() const {
  if (node_->IsScalar()) return fmt::format("'{}'", node_->Scalar());
  if (node_->IsNull()) return "nothing";
  return is_list() ? "a list" : "a map";
}

std::string YamlValue::written() const { return YAML::Dump(*node_); }

std::string YamlValue::text() const {
  if (!node_->IsScalar() || node_->Scalar().empty()) fail("expected text, found " + found());
  return node_->Scalar();
}

std::string YamlValue::text_or_empty() const {
  return node_->IsScalar() ? node_->Scalar() : text();
}

bool YamlValue::boolean() const {
  bool value = false;
  if (!YAML::convert<bool>::decode(*node_, value)) fail("expected true or false, found " + found());
  return value;
}

double YamlValue::number(double least, double most) const {
  const auto value = node_->IsScalar() ? parse_decimal(node_->Scalar()) : std::nullopt;
  if (!value) fail("expected a plain number such as 1250 or 12.5, found " + found());
  if (*value < least) fail(fmt::format("must be at least {}, found {}", least, found()));
  if (*value > most) fail(fmt::format("must be at most {}, found {}", most, found()));
  return *value;
}

double YamlValue::positive(double most) const {
  const double value = number(-HUGE_VAL, most);
  if (value <= 0) fail("must be above 0, found " + found());
  return value;
}

int YamlValue::integer(int least, int most) const {
  const double value = number(least, most);
  if (value != std::floor(value)) fail("expected a whole number, found " + found());
  return static_cast<int>(value);
}

uint64_t YamlValue::bytes() const {
  const auto value = node_->IsScalar() ? parse_bytes(node_->Scalar()) : std::nullopt;
  if (!value) fail("expected a size such as 512M or 8GiB, found " + found());
  return *value;
}

std::filesystem::path YamlValue::path() const {
  const std::string written = text();
  const char* home = std::getenv("HOME");
  if (written.starts_with("~/") && home != nullptr) return home + written.substr(1);
  return std::filesystem::path(origin_.file).parent_path() / written;
}

std::vector<YamlValue> YamlValue::list() const {
  if (!is_list()) fail("expected a list, found " + found());
  std::vector<YamlValue> items;
  for (const YAML::Node& item : *node_) {
    const int line = item.IsNull() ? origin_.line : item.Mark().line + 1;
    items.push_back({item, {origin_.file, line}, key_});
  }
  return items;
}

std::vector<YamlValue> YamlValue::entries() const {
  if (!is_map()) fail("expected keys with values, found " + found());
  std::vector<YamlValue> own;
  std::vector<YamlValue> merged;
  std::set<std::string> keys;
  for (const auto& pair : *node_) {
    const YamlValue entry(pair.second, {origin_.file, pair.first.Mark().line + 1},
                          pair.first.Scalar());
    if (!keys.insert(entry.key_).second) entry.fail("this key is given twice");
    if (entry.key_ != "<<") {
      own.push_back(entry);
      continue;
    }
    // YAML's merge key.
    for (const YamlValue& source : entry.is_list() ? entry.list() : std::vector{entry}) {
      std::ranges::copy(source.entries(), std::back_inserter(merged));
    }
  }
  for (const YamlValue& entry : merged) {
    if (keys.insert(entry.key_).second) own.push_back(entry);
  }
  return own;
}

size_t YamlValue::choice(const std::vector<std::string>& names) const {
  const auto chosen = std::ranges::find(names, lowercase(text()));
  if (chosen == names.end())
    fail(fmt::format("unknown value {}{}", found(), suggestion(text(), names)));
  return chosen - names.begin();
}

YamlSection::YamlSection(const YamlValue& map, const std::vector<std::string>& known_keys)
    : map_(map), entries_(map.entries()) {
  for (const YamlValue& entry : entries_) {
    if (std::ranges::find(known_keys, entry.key()) == known_keys.end()) {
      throw InputError("{}: unknown key '{}'{}", entry.origin().text(), entry.key(),
                       suggestion(entry.key(), known_keys));
    }
  }
}

YamlSection::YamlSection(const Origin& origin, std::vector<YamlValue> entries)
    : map_(YAML::Node(), origin, ""), entries_(std::move(entries)) {}

std::optional<YamlValue> YamlSection::find(const std::string& key) const {
  const auto entry = std::ranges::find(entries_, key, &YamlValue::key);
  if (entry == entries_.end() || entry->node_->IsNull()) return std::nullopt;
  return *entry;
}

YamlValue YamlSection::get(const std::string& key) const {
  std::optional<YamlValue> value = find(key);
  if (!value) map_.fail(fmt::format("'{}' is missing", key));
  return *std::move(value);
}

}  // namespace cotenant
