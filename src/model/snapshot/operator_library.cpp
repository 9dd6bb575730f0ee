#include "model/snapshot/operator_library.h"

#include <dlfcn.h>
#include <link.h>

#include <map>
#include <memory>
#include <mutex>

namespace cotenant {
namespace {

namespace fs = std::filesystem;

using Library = std::unique_ptr<void, int (*)(void*)>;

}  // namespace

fs::path find_library(const fs::path& name) {
  if (name.has_parent_path()) return name;
  static std::map<fs::path, fs::path> found;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (const auto known = found.find(name); known != found.end()) return known->second;
  const Library library(::dlopen(name.c_str(), RTLD_LAZY), ::dlclose);
  const link_map* loaded = nullptr;
  if (!library || ::dlinfo(library.get(), RTLD_DI_LINKMAP, static_cast<void*>(&loaded)) != 0)
    return name;
  return found[name] = loaded->l_name;
}

// The dynamic loader knows a library by its path for as long as it is loaded, which may be for
// good. So each content has one copy, which is never closed. It is in memory, since a temporary
// folder may forbid execution.
fs::path load_library(SourceReader& reader, const fs::path& library) {
  PrivateFile copy("");
  const std::string digest = reader.read(library, &copy);
  static auto& loaded = *new std::map<std::string, PrivateFile>;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (const auto known = loaded.find(digest); known != loaded.end()) return known->second.path();

  const auto load = [](const fs::path& path) { return ::dlopen(path.c_str(), RTLD_NOW); };
  if (load(copy.path()) == nullptr) {
    // What the library finds through $ORIGIN, its copy finds only among those already loaded.
    const Library original(load(fs::absolute(library)), ::dlclose);
    if (!original || load(copy.path()) == nullptr) throw InputError("{}", ::dlerror());
  }
  return loaded.emplace(digest, std::move(copy)).first->second.path();
}

}  // namespace cotenant
