#pragma once

#include <google/protobuf/text_format.h>

#include <filesystem>
#include <string>
#include <vector>

#include "model_config.pb.h"
#include "util/error.h"

namespace cotenant::repository {

// Where one message of a configuration was written, for errors.
class MessageLocation {
 public:
  using Tree = google::protobuf::TextFormat::ParseInfoTree;
  MessageLocation(Origin origin, const google::protobuf::Descriptor* type, const Tree* tree);

  const Origin& origin() const { return origin_; }
  bool has(const std::string& field) const { return line_of(field) > 0; }

  // The field's line if it was written, or else the message's.
  Origin of(const std::string& field) const;

  // `index` is for a repeated field.
  MessageLocation inside(const std::string& field, int index = -1) const;

  // "FILE:LINE: FIELD: CAUSE", which fail() throws.
  std::string error(const std::string& field, const std::string& cause) const;
  [[noreturn]] void fail(const std::string& field, const std::string& cause) const;

 private:
  int line_of(const std::string& field) const;

  Origin origin_;
  const google::protobuf::Descriptor* type_;
  const Tree* tree_;  // Null where lines are unknown.
};

// One model's configuration, parsed.
class ConfigFile {
 public:
  // Reads the folder's configs/`config_name`.pbtxt, or else its config.pbtxt, if it has either.
  // `json`, if it is not empty, stands in for those. Throws InputError.
  ConfigFile(std::filesystem::path model_folder, std::string config_name, const std::string& json);

  // The stored configuration of another model of the repository.
  ConfigFile sibling(const std::string& model) const {
    return {folder_.parent_path() / model, config_name_, ""};
  }

  bool is_from_request() const { return is_from_request_; }
  const inference::ModelConfig& message() const { return message_; }
  const std::filesystem::path& folder() const { return folder_; }
  std::string name() const { return folder_.filename(); }

  MessageLocation top() const { return {origin_, inference::ModelConfig::descriptor(), &tree_}; }
  Origin origin_of_parameter(const std::string& key) const;

  // Equal for files that differ only in layout and comments.
  std::string canonical_text() const;

  // A configuration from a request may name no file outside the model's folder. Throws InputError.
  void check_reach(const std::filesystem::path& file, const std::string& field) const;

 private:
  void parse_text(const std::string& text);

  std::filesystem::path folder_;
  std::string config_name_;
  Origin origin_;
  bool is_from_request_;
  std::vector<std::string> lines_;
  inference::ModelConfig message_;
  MessageLocation::Tree tree_;
};

}  // namespace cotenant::repository
