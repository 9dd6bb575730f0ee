#include "model/snapshot/private_file.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <cerrno>
#include <cstdlib>

#include "util/error.h"

namespace cotenant {

PrivateFile::PrivateFile(const std::filesystem::path& folder) {
  if (folder.empty()) {
    file_ = Descriptor(::memfd_create("cotenant-model", MFD_CLOEXEC));
  } else {
    // Not every file system has O_TMPFILE.
    std::string name = folder / "cotenant-model-XXXXXX";
    file_ = Descriptor(::mkostemp(name.data(), O_CLOEXEC));
    if (file_) ::unlink(name.c_str());
  }
  if (!file_) throw_errno("cannot make a copy of the model's files");
}

void PrivateFile::append(std::string_view bytes) {
  size_ += bytes.size();
  while (!bytes.empty()) {
    const ssize_t written = ::write(file_.get(), bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) throw_errno("cannot write a copy of the model's files");
    if (written > 0) bytes.remove_prefix(written);
  }
}

std::filesystem::path PrivateFile::path() const {
  return fmt::format("/proc/self/fd/{}", file_.get());
}

}  // namespace cotenant
