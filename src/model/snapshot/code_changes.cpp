#include "model/snapshot/code_changes.h"

#include <unistd.h>

#include <algorithm>
#include <set>

#include "model/snapshot/private_file.h"
#include "util/files.h"
#include "util/mutex.h"
#include "util/text.h"

namespace cotenant {
namespace {

namespace fs = std::filesystem;

fs::path without_links(const fs::path& path) {
  std::error_code unknown;
  return fs::weakly_canonical(path, unknown);
}

std::set<fs::path> changed_between(const FileStamps& before, const FileStamps& after) {
  std::vector<std::pair<fs::path, std::string>> different;
  std::ranges::set_symmetric_difference(before, after, std::back_inserter(different));
  std::set<fs::path> files;
  for (const auto& [file, stamp] : different) files.insert(file);
  return files;
}

class CodeWatch {
 public:
  static CodeWatch& get() {
    static CodeWatch watch;
    return watch;
  }

  std::string journal() const {
    return fmt::format("/proc/{}/fd/{}", ::getpid(), journal_.path().filename().string());
  }

  // A write is in the journal before it is made, so that is read after the files are looked at.
  template <typename Files>
  void drop_written(Files& files) {
    const MutexLock lock(mutex_);
    read_journal();
    std::erase_if(files, [&](const fs::path& file) {
      mutex_.assert_held();
      return is_written(file);
    });
  }

  uint64_t generation(const fs::path& model, FileStamps stamps) {
    const MutexLock lock(mutex_);
    read_journal();
    if (!models_.contains(model)) {
      std::erase_if(models_, [](const auto& entry) { return file_stamp(entry.first).empty(); });
    }
    Seen& seen = models_[model];
    bool is_changed = seen.generation == 0;
    for (const fs::path& file : changed_between(seen.stamps, stamps)) {
      is_changed = is_changed || !is_written(file);
    }
    if (is_changed) seen.generation = ++generations_;
    seen.stamps = std::move(stamps);
    return seen.generation;
  }

  void note_changed_in_trial(const fs::path& model, std::set<fs::path> files) {
    const MutexLock lock(mutex_);
    std::set<fs::path>& last = models_[model].changed_in_trial;
    for (const fs::path& file : files) {
      if (last.contains(file)) written_.insert(without_links(file));
    }
    last = std::move(files);
  }

 private:
  struct Seen {
    FileStamps stamps;
    uint64_t generation = 0;
    std::set<fs::path> changed_in_trial;
  };

  void read_journal() REQUIRES(mutex_) {
    std::error_code unknown;
    if (fs::file_size(journal_.path(), unknown) == journal_bytes_) return;
    const std::string text = try_read_file(journal_.path()).value_or("");
    for (size_t end = 0; (end = text.find('\0', journal_bytes_)) != std::string::npos;) {
      written_.insert(text.substr(journal_bytes_, end - journal_bytes_));
      journal_bytes_ = end + 1;
    }
  }

  // A folder that a model made is its own, with all that it holds.
  bool is_written(const fs::path& file) const REQUIRES(mutex_) {
    if (written_.empty()) return false;
    for (fs::path path = without_links(file); path.has_relative_path(); path = path.parent_path()) {
      if (written_.contains(path)) return true;
    }
    return false;
  }

  const PrivateFile journal_{""};
  Mutex mutex_;
  size_t journal_bytes_ GUARDED_BY(mutex_) = 0;
  std::set<fs::path> written_ GUARDED_BY(mutex_);
  std::map<fs::path, Seen> models_ GUARDED_BY(mutex_);
  uint64_t generations_ GUARDED_BY(mutex_) = 0;
};

}  // namespace

std::string journal_of_writes() { return CodeWatch::get().journal(); }

CodeFiles owners_files(const ModelConfig& config) {
  CodeFiles files = find_code_files(config);
  CodeWatch::get().drop_written(files.modules);
  CodeWatch::get().drop_written(files.data);
  return files;
}

FileStamps stamps_of(const std::vector<fs::path>& files) {
  FileStamps stamps;
  for (const fs::path& file : files) stamps[file] = file_stamp(file);
  return stamps;
}

uint64_t code_generation(const ModelConfig& config) {
  const CodeFiles files = find_code_files(config);
  FileStamps stamps = stamps_of(files.modules);
  stamps.merge(stamps_of(files.data));
  return CodeWatch::get().generation(config.path, std::move(stamps));
}

FileStamps note_trial(const ModelConfig& config, const FileStamps& before) {
  FileStamps after = stamps_of(owners_files(config).data);
  const std::set<fs::path> changed = changed_between(before, after);
  CodeWatch::get().note_changed_in_trial(config.path, changed);
  for (const fs::path& file : changed) after.erase(file);
  return after;
}

}  // namespace cotenant
