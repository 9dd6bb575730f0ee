#include "model/snapshot/snapshot.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <mutex>
#include <system_error>

#include "config/declaration.h"
#include "model/snapshot/code_changes.h"
#include "model/snapshot/engine_choice.h"
#include "model/snapshot/onnx_file.h"
#include "model/snapshot/operator_library.h"
#include "util/files.h"
#include "util/log.h"

namespace cotenant {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> libraries_of(const ModelConfig& config) {
  if (!config.declaration) return {};
  std::vector<fs::path> libraries = config.declaration->operator_libraries;
  std::ranges::transform(libraries, libraries.begin(), find_library);
  return libraries;
}

std::string labels_in(const ModelConfig& config) {
  return config.declaration && !config.declaration->labels.empty()
             ? fmt::format("{}", config.declaration->labels)
             : "";
}

bool is_within(const fs::path& file, const fs::path& folder) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

// ONNX Runtime's rule, so that a model cannot give out any file that the server may read. In a
// Hugging Face cache, the model and its data are both links into one other folder.
void check_reach(const fs::path& model, const fs::path& location) {
  std::error_code error;
  const auto real = [&](const fs::path& path) { return fs::canonical(path, error); };
  const fs::path folder = fs::absolute(model).parent_path();
  const fs::path file = real(folder / location);
  if (error) throw InputError("{}", error.message());
  for (const fs::path& allowed : {real(folder), real(model).parent_path()}) {
    if (location.is_relative() && !allowed.empty() && is_within(file, allowed)) return;
  }
  throw InputError("it must lie in the model's folder, and be named from there");
}

template <typename Read>
auto naming(const char* kind, const fs::path& file, const Read& read) {
  try {
    return read();
  } catch (const FileBeingWritten&) {
    throw;
  } catch (const InputError& error) {
    throw InputError("its {} {}: {}", kind, file.string(), error.what());
  }
}

void read_data(SourceReader& reader, const fs::path& model, const std::string& location,
               PrivateFile* copy) {
  naming("external data", location, [&] {
    check_reach(model, location);
    reader.read(model.parent_path() / location, copy);
  });
}

std::string in_hexadecimal(std::string_view bytes) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text;
  for (const unsigned char byte : bytes) (text += kDigits[byte / 16]) += kDigits[byte % 16];
  return text;
}

// As Snapshot::modules().
std::string read_modules(SourceReader& reader, const ModelConfig& config) {
  std::string lines;
  if (!engine_of(config).runs_code) return lines;
  for (const fs::path& module : owners_files(config).modules) {
    PrivateFile copy("");
    naming("module", module, [&] { reader.read(module, &copy); });
    lines += fmt::format("{} {}\n", in_hexadecimal(module.native()),
                         in_hexadecimal(try_read_file(copy.path()).value_or("")));
  }
  return lines;
}

// Best first. /tmp is often in memory, where a copy cannot be paged out.
std::vector<fs::path> temporary_folders() {
  const char* chosen = std::getenv("TMPDIR");
  if (chosen != nullptr && *chosen != '\0') return {chosen};
  return {"/var/tmp", "/tmp"};
}

}  // namespace

Snapshot::Snapshot(const ModelConfig& config) {
  std::string failure;
  for (const fs::path& folder : temporary_folders()) {
    try {
      take(config, folder);
      return;
    } catch (const std::system_error& error) {
      failure = fmt::format("{}: {}", folder.string(), error.code().message());
    }
  }
  log::warn("model '{}' keeps the copy of its files in memory, since there is no room in {}",
            config.spec.name, failure);
  take(config, "");
}

void Snapshot::take(const ModelConfig& config, const fs::path& folder) {
  SourceReader reader;
  data_.reset();
  libraries_.clear();
  reader.read(config.path, &model_.emplace(folder));
  JoinedData joined;
  for (const std::string& location :
       engine_of(config).reads_onnx ? external_locations(path()) : std::set<std::string>()) {
    if (!data_) joined.file = data_.emplace(folder).path();
    const uint64_t offset = data_->size();
    read_data(reader, config.path, location, &*data_);
    joined.extents[location] = {offset, data_->size() - offset};
  }
  for (const fs::path& library : libraries_of(config)) {
    libraries_.push_back(
        naming("operator library", library, [&] { return copy_library(reader, library); }));
  }
  modules_ = read_modules(reader, config);
  reader.check_unchanged();
  digest_ = reader.digest(labels_in(config));
  if (!engine_of(config).reads_onnx) return;
  if (const auto rewritten = rewritten_model(path(), joined))
    model_.emplace(folder).append(*rewritten);
}

std::string digest_of(const ModelConfig& config) {
  SourceReader reader;
  reader.read(config.path, nullptr);
  for (const std::string& location :
       engine_of(config).reads_onnx ? external_locations(config.path) : std::set<std::string>()) {
    read_data(reader, config.path, location, nullptr);
  }
  for (const fs::path& library : libraries_of(config)) {
    naming("operator library", library, [&] { reader.read(library, nullptr); });
  }
  read_modules(reader, config);
  reader.check_unchanged();
  return reader.digest(labels_in(config));
}

std::vector<fs::path> files_of(const ModelConfig& config) {
  std::vector<fs::path> files = libraries_of(config);
  files.push_back(config.path);
  std::error_code unreadable;
  if (!engine_of(config).reads_onnx || !fs::is_regular_file(config.path, unreadable)) return files;

  struct Parsed {
    std::string stamp;
    std::set<std::string> locations;
  };
  static std::map<fs::path, Parsed> known;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (std::string stamp = file_stamp(config.path); known[config.path].stamp != stamp) {
    std::erase_if(known, [](const auto& entry) { return file_stamp(entry.first).empty(); });
    known[config.path] = {std::move(stamp), external_locations(config.path)};
  }
  for (const std::string& location : known[config.path].locations) {
    files.push_back(config.path.parent_path() / location);
  }
  return files;
}

}  // namespace cotenant
