#include <algorithm>
#include <cstdint>
#include <stdexcept>
#include <utility>

#include "dialects.h"

// As much of HTTP/2 (RFC 9113) as a unary call needs. Replies' headers are not decoded: a call that
// brings a message was served, since a refusal has only trailers.
namespace cotenant::bench {
namespace {

enum Type {
  kData = 0,
  kHeaders = 1,
  kReset = 3,
  kSettings = 4,
  kPing = 6,
  kGoAway = 7,
  kWindowUpdate = 8
};
enum Flag { kEndStream = 1, kAck = 1, kEndHeaders = 4 };
enum Setting { kInitialWindow = 4, kLargestFrame = 5 };

constexpr size_t kFrameHead = 9;
constexpr size_t kMessageHead = 5;
constexpr int64_t kFirstWindow = 65'535;
constexpr int64_t kOwnWindow = 1 << 30;

std::string big_endian(uint64_t value, int bytes) {
  std::string text;
  while (bytes-- > 0) text += static_cast<char>(value >> (8 * bytes));
  return text;
}

uint32_t number_in(std::string_view bytes) {
  uint32_t value = 0;
  for (const unsigned char byte : bytes) value = value << 8 | byte;
  return value;
}

void add_frame(std::string& out, Type type, int flags, uint32_t stream, std::string_view payload) {
  out += big_endian(payload.size() << 16 | type << 8 | flags, 5);
  out += big_endian(stream, 4);
  out += payload;
}

// The first call enters four fields in the connection's table, and later ones give their indices.
std::string_view call_headers(bool first) {
  static const std::string kFirst = [] {
    const auto counted = [](std::string_view text) { return big_endian(text.size(), 1) += text; };
    return "\x83\x86\x44" + counted("/inference.GRPCInferenceService/ModelInfer") + '\x41' +
           counted("localhost") + '\x5f' + counted("application/grpc") + '\x40' + counted("te") +
           counted("trailers");
  }();
  return first ? kFirst : std::string_view("\x83\x86\xc1\xc0\xbf\xbe");
}

class Grpc : public Dialect {
 public:
  explicit Grpc(std::string_view message) : message_(message) {}

  void ask(std::string& out) override {
    const bool first = stream_ == 0;
    greet(out);
    stream_ += first ? 1 : 2;
    is_open_ = true;
    stream_window_ = initial_window_;
    unsent_ = kMessageHead + message_.size();
    reply_.clear();
    add_frame(out, kHeaders, kEndHeaders, stream_, call_headers(first));
    send_data(out);
  }

  std::optional<Answer> hear(std::string& in, std::string& out) override {
    greet(out);
    const bool was_open = is_open_;
    std::string_view rest = in;
    while (rest.size() >= kFrameHead) {
      const size_t size = number_in(rest.substr(0, 3));
      if (rest.size() < kFrameHead + size) break;
      on_frame(rest[3], rest[4], number_in(rest.substr(5, 4)), rest.substr(kFrameHead, size), out);
      rest.remove_prefix(kFrameHead + size);
    }
    in.erase(0, in.size() - rest.size());
    if (is_open_) send_data(out);
    if (is_open_ || !was_open) return std::nullopt;
    if (reply_.size() < kMessageHead) return Answer{false, ""};
    return Answer{true, std::string_view(reply_).substr(kMessageHead)};
  }

 private:
  void greet(std::string& out) {
    if (std::exchange(has_greeted_, true)) return;
    out += "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
    add_frame(out, kSettings, 0, 0, big_endian(kInitialWindow, 2) + big_endian(kOwnWindow, 4));
    add_frame(out, kWindowUpdate, 0, 0, big_endian(kOwnWindow, 4));
  }

  void send_data(std::string& out) {
    while (unsent_ > 0) {
      const int64_t room = std::min({window_, stream_window_, largest_frame_, unsent_});
      const bool first = unsent_ > std::ssize(message_);
      if (room <= 0 || (first && room < static_cast<int64_t>(kMessageHead))) return;
      const int flags = room == unsent_ ? kEndStream : 0;
      if (first) {
        add_frame(
            out, kData, flags, stream_,
            big_endian(message_.size(), kMessageHead) += message_.substr(0, room - kMessageHead));
      } else {
        add_frame(out, kData, flags, stream_, message_.substr(message_.size() - unsent_, room));
      }
      window_ -= room;
      stream_window_ -= room;
      unsent_ -= room;
    }
  }

  void on_frame(int type, int flags, uint32_t stream, std::string_view payload, std::string& out) {
    if (type == kGoAway) throw std::runtime_error("the server closes a connection");
    if (type == kPing && (flags & kAck) == 0) add_frame(out, kPing, kAck, 0, payload);
    if (type == kSettings && (flags & kAck) == 0) on_settings(payload, out);
    if (type == kWindowUpdate && stream == 0) window_ += number_in(payload);
    if (stream != stream_) return;
    if (type == kWindowUpdate) stream_window_ += number_in(payload);
    if (type == kReset || (type == kHeaders && (flags & kEndStream) != 0)) is_open_ = false;
    if (type != kData) return;
    reply_ += payload;
    received_ += std::ssize(payload);
    if (received_ < kOwnWindow / 2) return;
    add_frame(out, kWindowUpdate, 0, 0, big_endian(received_, 4));
    received_ = 0;
  }

  void on_settings(std::string_view settings, std::string& out) {
    for (; settings.size() >= 6; settings.remove_prefix(6)) {
      const uint32_t setting = number_in(settings.substr(0, 2));
      const int64_t value = number_in(settings.substr(2, 4));
      if (setting == kLargestFrame) largest_frame_ = value;
      if (setting != kInitialWindow) continue;
      stream_window_ += value - initial_window_;
      initial_window_ = value;
    }
    add_frame(out, kSettings, kAck, 0, "");
  }

  std::string_view message_;
  std::string reply_;
  uint32_t stream_ = 0;
  bool has_greeted_ = false;
  bool is_open_ = false;
  int64_t unsent_ = 0;
  int64_t received_ = 0;  // Since the server was last given more room.
  int64_t window_ = kFirstWindow;
  int64_t stream_window_ = 0;
  int64_t initial_window_ = kFirstWindow;
  int64_t largest_frame_ = 16'384;
};

}  // namespace

std::unique_ptr<Dialect> speak_grpc(std::string_view message) {
  return std::make_unique<Grpc>(message);
}

}  // namespace cotenant::bench
