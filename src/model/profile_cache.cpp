#include "model/profile_cache.h"

#include <fmt/ranges.h>

#include <unistd.h>

#include <cstdlib>

#include "config/profile_csv.h"
#include "device/host.h"
#include "util/cache_folder.h"
#include "util/files.h"
#include "util/log.h"
#include "util/python.h"
#include "util/text.h"

namespace cotenant {
namespace {

namespace fs = std::filesystem;

size_t digest(std::string_view bytes) { return std::hash<std::string_view>()(bytes); }

// An entry's companion holds its digest. A file cut short at a line's end would otherwise pass.
fs::path seal_of(fs::path entry) { return entry.replace_extension(".sum"); }

// Virtual environments share one program, so its path counts as well as its file.
std::string interpreter_identity() {
  fs::path program = python_program();
  const char* folders = std::getenv("PATH");
  for (const std::string_view folder : split(folders != nullptr ? folders : "", ':')) {
    const fs::path candidate = folder / program;
    if (!program.has_parent_path() && ::access(candidate.c_str(), X_OK) == 0) program = candidate;
  }
  return fmt::format("|{}|{}", fs::absolute(program).string(), file_stamp(program));
}

}  // namespace

fs::path cache_entry(const Model& model, const std::string& conditions, std::string_view ending) {
  static const std::string processor = processor_identity();
  std::string key = fmt::format("{}|{}|{}|{}|{}", model.digest(), model.engine_options(),
                                model.engine_identity(), processor, conditions);
  if (const ModelFile& file = model.file(); file.precision != static_cast<DataType>(0)) {
    key += fmt::format("|{}|{}", name_of(file.precision), file.channels_last ? "NHWC" : "NCHW");
  }
  if (model.runs_code()) key += interpreter_identity();
  return cache_folder() / "profiles" / fmt::format("{:016x}{}", digest(key), ending);
}

CachedProfile::CachedProfile(const Model& model, const std::string& conditions)
    : file_(cache_entry(model, conditions, ".csv")) {}

std::optional<std::vector<ProfileRow>> CachedProfile::load() const {
  const std::optional<std::string> content = try_read_file(file_);
  if (!content) return std::nullopt;
  try {
    if (try_read_file(seal_of(file_)) == std::to_string(digest(*content))) {
      return read_profile_rows(file_);
    }
  } catch (const InputError& error) {
    log::warn("{}", error.what());
  }
  log::warn("{} is damaged, and will be measured again", file_.string());
  return std::nullopt;
}

void CachedProfile::store(const std::vector<ProfileRow>& rows) const {
  try {
    fs::create_directories(file_.parent_path());
    const std::string content = format_profile_csv(rows);
    write_file(seal_of(file_), std::to_string(digest(content)));
    write_file(file_, content);
  } catch (const std::exception& error) {
    log::warn("cannot keep the profile for next time: {}", error.what());
  }
}

}  // namespace cotenant
