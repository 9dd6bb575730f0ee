#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "util/error.h"
#include "util/time.h"

namespace YAML {
class Node;
}

namespace cotenant {

// A value in a YAML file, which knows where it stands. Every accessor throws an InputError that
// names the file, the line and the key if the value is not what was asked for.
class YamlValue {
 public:
  static YamlValue read(const std::filesystem::path& file);

  // `label` stands where a file's name would.
  static YamlValue parse(const std::string& content, const std::string& label);

  // A value that another kind of file holds as text. `embedded` reads text in brackets as a list or
  // a map.
  static YamlValue of_text(const std::string& key, const std::string& text, const Origin& origin);
  static YamlValue embedded(const std::string& key, const std::string& text, const Origin& origin);

  const Origin& origin() const { return origin_; }
  const std::string& key() const { return key_; }
  [[noreturn]] void fail(const std::string& cause) const;

  bool is_list() const;
  bool is_map() const;

  // The value and all that is under it, as YAML.
  std::string written() const;

  std::string text() const;
  std::string text_or_empty() const;
  bool boolean() const;
  double number(double least, double most) const;
  double positive(double most = 1e12) const;
  int integer(int least, int most = 1 << 30) const;
  uint64_t bytes() const;
  std::filesystem::path path() const;  // Resolved against the file's folder.
  std::vector<YamlValue> list() const;
  std::vector<YamlValue> entries() const;  // Of a map whose keys are the user's own.

  // The index of the value among the names, in any case.
  size_t choice(const std::vector<std::string>& names) const;

 private:
  friend class YamlSection;
  YamlValue(const YAML::Node& node, Origin origin, std::string key);
  std::string found() const;

  std::shared_ptr<const YAML::Node> node_;
  Origin origin_;
  std::string key_;
};

// A map with known keys. Any other key is an error that suggests the nearest one.
class YamlSection {
 public:
  YamlSection(const YamlValue& map, const std::vector<std::string>& known_keys);
  YamlSection(const Origin& origin, std::vector<YamlValue> entries);

  // Nothing where the key is absent or has no value.
  std::optional<YamlValue> find(const std::string& key) const;
  YamlValue get(const std::string& key) const;

 private:
  YamlValue map_;
  std::vector<YamlValue> entries_;
};

}  // namespace cotenant
