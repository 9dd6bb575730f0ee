#pragma once

#include <string>
#include <vector>

namespace cotenant::client {

// A server, and the headers that every request to it carries.
class Target {
 public:
  // `url` is [http://][USER:PASSWORD@]HOST[:PORT][/PREFIX][?QUERY], and each header is
  // "Name: value". Throws InputError, which calls the URL `field`.
  Target(const std::string& url, const std::vector<std::string>& headers,
         const std::string& field = "--url");

  // For messages, so without the user, the password and the query.
  const std::string& url() const { return url_; }
  const std::string& host() const { return host_; }
  const std::string& port() const { return port_; }

  // A whole HTTP/1.1 request. `headers` are whole lines.
  std::string request(const char* method, const std::string& path, const std::string& headers = "",
                      const std::string& body = "") const;

  // For text from the server, which may repeat the request's password or query.
  std::string without_secrets(std::string text) const;

 private:
  std::string url_;
  std::string host_;
  std::string port_;
  std::string prefix_;
  std::string query_;
  std::string headers_;
  std::vector<std::string> secrets_;
};

// /v2/models/NAME, with the name percent-encoded.
std::string model_path(const std::string& name);

}  // namespace cotenant::client
