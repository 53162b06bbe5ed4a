// What the environment and the CUDA driver say.
#pragma once

#include <dlfcn.h>

#include <chrono>
#include <cstdlib>
#include <string>

#include "failure.h"
#include "http.h"

namespace gemmwise {

struct Settings {
  Url url;
  std::string token, gpu, backend;
  std::chrono::milliseconds timeout;
};

inline std::string variable(const char* name, const char* otherwise = "") {
  const char* value = std::getenv(name);
  const std::string text = trimmed(value ? value : "");
  return text.empty() ? otherwise : text;
}

inline Settings read_settings() {
  const std::string url = variable("GEMMWISE_URL"), token = variable("GEMMWISE_TOKEN");
  if (url.empty()) throw Failure("GEMMWISE_URL is not set; give the URL of `gemmwise serve`");
  if (!is_visible_ascii(token)) {
    throw Failure("GEMMWISE_TOKEN has characters that no token has; copy it again");
  }
  const size_t timeout = as_number(variable("GEMMWISE_NVFUSER_TIMEOUT_MS", "1000"));
  if (timeout < 1 || timeout > 600000) {
    throw Failure("GEMMWISE_NVFUSER_TIMEOUT_MS is not usable; give a number from 1 to 600000");
  }
  return {
      parse_url(url), token, variable("GEMMWISE_GPU"),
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
