#include "util/files.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "util/descriptor.h"
#include "util/error.h"

namespace cotenant {
namespace {

bool write_all(int fd, std::string_view content) {
  while (!content.empty()) {
    const ssize_t written = ::write(fd, content.data(), content.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) content.remove_prefix(written);
  }
  return true;
}

}  // namespace

std::optional<std::string> try_read_file(const std::filesystem::path& path) {
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return std::nullopt;
  std::string content;
  char buffer[16384];
  while (true) {
    const ssize_t count = ::read(file.get(), buffer, sizeof buffer);
    if (count == 0) return content;
    if (count > 0) content.append(buffer, count);
    if (count < 0 && errno != EINTR) return std::nullopt;
  }
}

void write_file(const std::filesystem::path& path, std::string_view content) {
  namespace fs = std::filesystem;
  std::error_code error;
  // A device or a pipe, such as /dev/stdout, is written through. A link keeps pointing at its file.
  const bool in_place = fs::exists(path, error) && !fs::is_regular_file(path, error);
  const fs::path resolved = in_place ? path : fs::weakly_canonical(path, error);
  const fs::path& target = resolved.empty() ? path : resolved;
  const std::string draft =
      in_place ? target.string() : fmt::format("{}.{}.part", target.string(), ::getpid());

  const Descriptor file(::open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (!file) throw InputError("{}: cannot write: {}", path.string(), std::strerror(errno));
  if (write_all(file.get(), content) &&
      (in_place || ::rename(draft.c_str(), target.c_str()) == 0)) {
    return;
  }
  const int cause = errno;
  if (!in_place) ::unlink(draft.c_str());
  errno = cause;
  throw_errno(path.string() + ": cannot write");
}

std::string file_stamp(const std::filesystem::path& path) {
  struct stat file{};
  if (::stat(path.c_str(), &file) != 0) return "";
  return fmt::format("{}:{}:{}.{}:{}.{}", file.st_ino, file.st_size, file.st_mtim.tv_sec,
                     file.st_mtim.tv_nsec, file.st_ctim.tv_sec, file.st_ctim.tv_nsec);
}

void raise_descriptor_limit() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

std::filesystem::path program_folder() {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path();
}

}  // namespace cotenant
