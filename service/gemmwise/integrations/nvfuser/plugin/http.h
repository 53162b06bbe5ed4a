// As much of HTTP/1.1 as one GET needs, from Gemmwise or from a proxy in front of it.
#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "connection.h"
#include "failure.h"

namespace gemmwise {

struct Url {
  std::string authority, host, port, path;
};

struct Response {
  size_t status;
  std::string body;
};

inline bool starts_with(std::string_view text, std::string_view start) {
  return text.substr(0, start.size()) == start;
}

inline bool is_visible_ascii(std::string_view text) {
  for (char c : text) {
    if (c <= ' ' || c > '~') return false;
  }
  return true;
}

inline std::string trimmed(const std::string& text) {
  const size_t first = text.find_first_not_of(" \t\r\n");
  if (first == text.npos) return "";
  return text.substr(first, text.find_last_not_of(" \t\r\n") + 1 - first);
}

inline std::string lowered(std::string text) {
  for (char& c : text) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return text;
}

// npos if it is not one.
inline size_t as_number(const std::string& digits, int base = 10) {
  const char* allowed = base == 16 ? "0123456789abcdefABCDEF" : "0123456789";
  if (digits.empty() || digits.size() > 8 || digits.find_first_not_of(allowed) != digits.npos) {
    return digits.npos;
  }
  return std::stoul(digits, nullptr, base);
}

inline std::string percent_encoded(std::string_view text) {
  constexpr std::string_view plain =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-";
  constexpr char hex[] = "0123456789ABCDEF";
  std::string encoded;
  for (char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (plain.find(c) != plain.npos) {
      encoded += c;
    } else {
      encoded += {'%', hex[byte >> 4], hex[byte & 15]};
    }
  }
  return encoded;
}

// No message repeats the text, which may hold a password.
inline Url parse_url(std::string text) {
  if (starts_with(lowered(text), "https://")) {
    throw Failure("GEMMWISE_URL is https, but the plug-in has no TLS; give an http URL");
  }
  if (starts_with(lowered(text), "http://")) text.erase(0, text.find("//") + 2);

  Url url;
  url.authority = url.host = text.substr(0, text.find('/'));
  url.path = text.substr(url.authority.size());
  url.path.erase(url.path.find_last_not_of('/') + 1);
  url.port = "80";
  if (const size_t end = url.host.find_last_of(":]"); end != text.npos && url.host[end] == ':') {
    url.port = url.host.substr(end + 1);
    url.host.erase(end);
  }
  if (starts_with(url.host, "[") && url.host.back() == ']') {
    url.host = url.host.substr(1, url.host.size() - 2);
  }
  if (url.host.empty() || as_number(url.port) > 65535 || !is_visible_ascii(text) ||
      text.find_first_of("@?#") != text.npos) {
    throw Failure("GEMMWISE_URL is not usable; give a URL such as http://127.0.0.1:8000");
  }
  return url;
}

class ResponseReader {
 public:
  explicit ResponseReader(Connection& connection) : connection_(connection) {}

  Response read() {
    const std::string first = line();
    if (!starts_with(first, "HTTP/1.") || first.size() < 12) throw not_http();
    const size_t status = number(first.substr(9, 3));

    std::string length, coding;
    for (std::string header = line(); !header.empty(); header = line()) {
      const size_t colon = header.find(':');
      const std::string name = lowered(header.substr(0, colon));
      if (name == "content-length") length = trimmed(header.substr(colon + 1));
      if (name == "transfer-encoding") coding = lowered(trimmed(header.substr(colon + 1)));
    }
    if (coding == "chunked") return {status, chunks()};
    if (!length.empty()) return {status, bytes(number(length))};
    while (receive()) {
    }
    return {status, data_.substr(position_)};
  }

 private:
  static constexpr size_t largest = 64 * 1024;

  static Failure not_http() { return Failure("the answer is not HTTP"); }

  static size_t number(const std::string& digits, int base = 10) {
    const size_t value = as_number(digits, base);
    if (value == digits.npos) throw not_http();
    return value;
  }

  bool receive() {
    if (data_.size() > largest) throw Failure("the answer is too long to be Gemmwise's");
    return connection_.receive(data_);
  }

  void require_more() {
    if (!receive()) throw Failure("the answer was cut short");
  }

  std::string bytes(size_t count) {
    while (data_.size() - position_ < count) require_more();
    return data_.substr(std::exchange(position_, position_ + count), count);
  }

  std::string line() {
    while (data_.find("\r\n", position_) == data_.npos) require_more();
    const std::string content = bytes(data_.find("\r\n", position_) - position_);
    position_ += 2;
    return content;
  }

  std::string chunks() {
    std::string body;
    for (;;) {
      const std::string heading = line();
      const size_t size = number(trimmed(heading.substr(0, heading.find(';'))), 16);
      if (size == 0) return body;
      body += bytes(size);
      if (!line().empty()) throw not_http();
    }
  }

  Connection& connection_;
  std::string data_;
  size_t position_ = 0;
};

inline Response get(
    const Url& url, const std::string& target, const std::string& token,
    Clock::time_point deadline) {
  std::string request = "GET " + url.path + target + " HTTP/1.1\r\n";
  request += "Host: " + url.authority + "\r\nConnection: close\r\nAccept-Encoding: identity\r\n";
  if (!token.empty()) request += "Authorization: Bearer " + token + "\r\n";

  Connection connection(deadline);
  connection.open(url.host, url.port);
  connection.send_all(request + "\r\n");
  return ResponseReader(connection).read();
}

}  // namespace gemmwise
