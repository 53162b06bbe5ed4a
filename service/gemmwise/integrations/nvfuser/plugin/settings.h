// What the environment and the CUDA driver say.
#pragma once

#include <dlfcn.h>
#include <strings.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <string>

#include "failure.h"

namespace gemmwise {

struct Settings {
  std::string url, token, certificates, gpu, backend;
  std::chrono::milliseconds timeout;
};

inline std::string variable(const char* name, const char* otherwise = "") {
  const char* value = std::getenv(name);
  std::string text = value ? value : "";
  text.erase(0, text.find_first_not_of(" \t\r\n"));
  text.erase(text.find_last_not_of(" \t\r\n") + 1);
  return text.empty() ? otherwise : text;
}

inline bool is_visible_ascii(const std::string& text) {
  return std::all_of(text.begin(), text.end(), [](char c) { return c > ' ' && c <= '~'; });
}

// 0 unless it is a number from 1 to `highest`.
inline long as_number(const std::string& digits, long highest) {
  const bool is_whole = digits.find_first_not_of("0123456789") == digits.npos;
  const long number = is_whole ? std::strtol(digits.c_str(), nullptr, 10) : 0;
  return number <= highest ? number : 0;
}

// No message repeats a URL that is refused, since it may hold a password.
inline std::string read_url() {
  std::string url = variable("GEMMWISE_URL");
  if (url.empty()) throw Failure("GEMMWISE_URL is not set; give the URL of `gemmwise serve`");
  if (strncasecmp(url.c_str(), "http://", 7) && strncasecmp(url.c_str(), "https://", 8)) {
    url.insert(0, "http://");
  }
  const size_t start = url.find("//") + 2;
  const std::string host = url.substr(start, url.find('/', start) - start);
  const size_t colon = host.find_last_of(":]");
  const bool has_port = colon != host.npos && host[colon] == ':';
  if (host.empty() || (has_port && !as_number(host.substr(colon + 1), 65535)) ||
      !is_visible_ascii(url) || url.find_first_of("@?#") != url.npos) {
    throw Failure("GEMMWISE_URL is not usable; give a URL such as http://127.0.0.1:8000");
  }
  return url.erase(url.find_last_not_of('/') + 1);
}

inline Settings read_settings() {
  const std::string url = read_url(), token = variable("GEMMWISE_TOKEN");
  if (!is_visible_ascii(token)) {
    throw Failure("GEMMWISE_TOKEN has characters that no token has; copy it again");
  }
  const long timeout = as_number(variable("GEMMWISE_NVFUSER_TIMEOUT_MS", "1000"), 600000);
  if (!timeout) {
    throw Failure("GEMMWISE_NVFUSER_TIMEOUT_MS is not usable; give a number from 1 to 600000");
  }
  return {
      url, token, variable("SSL_CERT_FILE"), variable("GEMMWISE_GPU"),
      variable("GEMMWISE_NVFUSER_BACKEND", "nvfuser"), std::chrono::milliseconds(timeout)};
}

template <typename... Arguments>
bool driver_succeeds(const char* name, Arguments... arguments) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL);
  void* const function = driver ? dlsym(driver, name) : nullptr;
  return function && reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) == 0;
}

// The name of the calling thread's device, or of the first one if the thread has no context.
inline std::string device_name() {
  int device = 0;
  char name[256] = {};
  if (driver_succeeds("cuInit", 0u) &&
      (driver_succeeds("cuCtxGetDevice", &device) || driver_succeeds("cuDeviceGet", &device, 0)) &&
      driver_succeeds("cuDeviceGetName", &name[0], int{sizeof name - 1}, device)) {
    return name;
  }
  throw Failure("the CUDA driver names no GPU; set GEMMWISE_GPU");
}

}  // namespace gemmwise
