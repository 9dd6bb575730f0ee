#include "model/snapshot/source_reader.h"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <openssl/evp.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstring>
#include <memory>
#include <thread>

#include "util/files.h"

namespace cotenant {
namespace {

using namespace std::chrono_literals;

// A file whose writers cannot be seen counts as complete once it has not changed for this long.
constexpr std::chrono::nanoseconds kQuietTime = 1s;

// NFS, CIFS and SMB2, which refuse a lease for reasons other than a writer.
constexpr uint32_t kNetworkFileSystems[] = {0x6969, 0xFF534D42, 0xFE534D42};

class Sha256 {
 public:
  Sha256() {
    if (!context_ || EVP_DigestInit(context_.get(), EVP_sha256()) != 1) throw std::bad_alloc();
  }
  void add(std::string_view bytes) { EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()); }
  std::string finish() {
    std::array<unsigned char, 32> sum{};
    EVP_DigestFinal(context_.get(), sum.data(), nullptr);
    return fmt::format("{:02x}", fmt::join(sum, ""));
  }

 private:
  std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context_{EVP_MD_CTX_new(), EVP_MD_CTX_free};
};

enum class Writers { kNone, kSome, kUnknown };

// The kernel grants a read lease only on a file that no process has open for writing, and only to
// the file's owner and root.
Writers writers_of(int file) {
  struct statfs system{};
  if (::fstatfs(file, &system) != 0 ||
      std::ranges::count(kNetworkFileSystems, static_cast<uint32_t>(system.f_type)) > 0) {
    return Writers::kUnknown;
  }
  ::fcntl(file, F_SETSIG, SIGURG);  // A writer that comes now would send SIGIO, which is fatal.
  if (::fcntl(file, F_SETLEASE, F_RDLCK) != 0) {
    return errno == EAGAIN ? Writers::kSome : Writers::kUnknown;
  }
  ::fcntl(file, F_SETLEASE, F_UNLCK);
  return Writers::kNone;
}

void wait_out_quiet_time(const struct stat& status) {
  const auto changed = status.st_ctim.tv_sec * 1s + status.st_ctim.tv_nsec * 1ns;
  const auto age = std::chrono::system_clock::now().time_since_epoch() - changed;
  if (age > -kQuietTime) std::this_thread::sleep_for(kQuietTime - age);
}

[[noreturn]] void refuse_as_being_written(const std::filesystem::path& path) {
  throw FileBeingWritten("{} is being written; load the model when its writer has closed it",
                         path.string());
}

}  // namespace

std::string SourceReader::read(const std::filesystem::path& path, PrivateFile* copy) {
  stamps_.emplace_back(path, file_stamp(path));
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  struct stat status{};
  if (!file || ::fstat(file.get(), &status) != 0) throw InputError("{}", std::strerror(errno));
  if (S_ISDIR(status.st_mode)) {
    throw InputError("it is a folder; name the model's file, or a hub model's with a config.json");
  }
  if (!S_ISREG(status.st_mode)) throw InputError("it is not a regular file");
  const Writers writers = writers_of(file.get());
  if (writers == Writers::kSome) refuse_as_being_written(path);
  if (writers == Writers::kUnknown) wait_out_quiet_time(status);

  Sha256 sum;
  std::string block(std::clamp<size_t>(status.st_size, 4096, 1 << 20), '\0');
  while (const ssize_t count = ::read(file.get(), block.data(), block.size())) {
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw InputError("{}", std::strerror(errno));
    const std::string_view bytes(block.data(), count);
    sum.add(bytes);
    if (copy != nullptr) copy->append(bytes);
  }
  if (writers_of(file.get()) == Writers::kSome || file_stamp(path) != stamps_.back().second) {
    refuse_as_being_written(path);
  }
  std::string own = sum.finish();
  digests_ += own + '\n';
  return own;
}

void SourceReader::check_unchanged() const {
  for (const auto& [path, stamp] : stamps_) {
    if (file_stamp(path) != stamp) refuse_as_being_written(path);
  }
}

std::string SourceReader::digest(std::string_view more) const {
  Sha256 sum;
  sum.add(digests_);
  sum.add(more);
  return "sha256:" + sum.finish();
}

}  // namespace cotenant
