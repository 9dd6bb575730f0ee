#include "model/snapshot/code_files.h"

#include <algorithm>
#include <deque>
#include <set>

#include "config/declaration.h"
#include "util/files.h"
#include "util/text.h"

namespace cotenant {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMostCodeEntries = 10'000;
constexpr uint64_t kMostModuleBytes = 16 << 20;

bool is_there(const fs::path& path) {
  std::error_code unknown;
  return fs::exists(path, unknown);
}

bool is_left_behind(const fs::path& path) {
  const std::string name = path.filename();
  return name.starts_with('.') || name.ends_with('~') || name.ends_with(".pyc") ||
         name == "__pycache__" || name == "site-packages";
}

// The first components of the modules that a line imports.
std::vector<std::string_view> imported_by(std::string_view line) {
  line = trim(line);
  std::vector<std::string_view> names;
  if (line.starts_with("import ")) names = split(line.substr(7), ',');
  if (line.starts_with("from ")) names = {line.substr(5)};
  if (line.starts_with("from . import ")) names = split(line.substr(14), ',');
  for (std::string_view& name : names) {
    name.remove_prefix(std::min(name.find_first_not_of(" .("), name.size()));
    name = name.substr(0, name.find_first_of(" .;#)"));
  }
  return names;
}

// Breadth first, so that a limit leaves out what lies deepest.
class CodeFinder {
 public:
  explicit CodeFinder(const fs::path& code) : code_(code), seen_{code} {}

  void skip(const fs::path& path) { seen_.insert(path); }

  void add(const fs::path& path, bool only_modules = false) {
    for (std::deque<fs::path> waiting = {path}; !waiting.empty(); waiting.pop_front()) {
      const fs::path& next = waiting.front();
      std::error_code error;
      const fs::file_status status = fs::status(next, error);
      if (fs::is_regular_file(status) && (!only_modules || next.extension() == ".py")) {
        add_file(next);
      } else if (fs::is_directory(status) && !is_there(next / "pyvenv.cfg") &&
                 !is_there(next / "conda-meta") && seen_.insert(next).second) {
        std::ranges::move(entries_in(next), std::back_inserter(waiting));
      }
    }
  }

  // What a string may mean beside the code: "vocab.txt", "/vocab.txt", "{here}/vocab.txt".
  void add_named(std::string_view text) {
    text.remove_prefix(text.rfind('}') + 1);
    const fs::path name = fs::path(text).relative_path().lexically_normal();
    if (name.empty() || std::ranges::any_of(name, is_left_behind) || !named_.insert(name).second) {
      return;
    }
    add(code_.parent_path() / (name.has_filename() ? name : name.parent_path()));
    add(code_.parent_path() / (name.string() + ".py"));
  }

  void add_what_code_names() {
    add_named_in(code_);
    // The list grows meanwhile, as modules name others.
    for (size_t read = 0; read < found_.modules.size();) {
      add_named_in(fs::path(found_.modules[read++]));
    }
  }

  CodeFiles finish() && {
    std::ranges::sort(found_.modules);
    std::ranges::sort(found_.data);
    return std::move(found_);
  }

 private:
  std::vector<fs::path> entries_in(const fs::path& folder) {
    std::vector<fs::path> entries;
    std::error_code error;
    for (fs::directory_iterator entry(folder, error), end;
         !error && entry != end && listed_ < kMostCodeEntries; entry.increment(error), ++listed_) {
      if (!is_left_behind(entry->path())) entries.push_back(entry->path());
    }
    return entries;
  }

  void add_file(const fs::path& file) {
    if (!seen_.insert(file).second) return;
    std::error_code unknown;
    const uint64_t size = fs::file_size(file, unknown);
    const bool is_module = file.extension() == ".py" && size <= kMostModuleBytes - module_bytes_;
    if (is_module) module_bytes_ += size;
    (is_module ? found_.modules : found_.data).push_back(file);
  }

  void add_named_in(const fs::path& module) {
    std::error_code unknown;
    if (fs::file_size(module, unknown) > kMostModuleBytes) return;
    std::string text = try_read_file(module).value_or("");
    std::ranges::replace(text, '\'', '"');
    for (const std::string_view line : split(text, '\n')) {
      for (const std::string_view name : imported_by(line)) {
        if (name.empty() || !imported_.emplace(name).second) continue;
        const fs::path package = code_.parent_path() / name;
        add(package.string() + ".py");
        add(package, !is_there(package / "__init__.py"));
      }
      const std::vector<std::string_view> pieces = split(line, '"');
      for (size_t i = 1; i + 1 < pieces.size(); ++i) add_named(pieces[i]);
    }
  }

  fs::path code_;
  std::set<fs::path> seen_;
  std::set<fs::path> named_;
  std::set<std::string> imported_;
  size_t listed_ = 0;
  uint64_t module_bytes_ = 0;
  CodeFiles found_;
};

}  // namespace

CodeFiles find_code_files(const ModelConfig& config) {
  CodeFinder finder(fs::absolute(config.path));
  if (!config.declaration || config.declaration->folder.empty()) {
    if (config.declaration) {
      for (const auto& [key, value] : config.declaration->parameters) finder.add_named(value);
    }
    finder.add_what_code_names();
    return std::move(finder).finish();
  }
  const fs::path folder = fs::absolute(config.declaration->folder);
  finder.add(folder / std::to_string(config.version));
  finder.skip(folder / "config.pbtxt");
  finder.skip(folder / "configs");
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (parse_integer(entry->path().filename().native())) finder.skip(entry->path());
  }
  finder.add(folder);
  return std::move(finder).finish();
}

}  // namespace cotenant
