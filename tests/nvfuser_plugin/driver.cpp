// Stands in for libcuda.so.1 on a machine with two GPUs, and for a name server that hangs.

#include <unistd.h>

#include <cstdio>
#include <cstdlib>

extern "C" {

int cuInit(unsigned) { return getenv("NO_DEVICE") ? 100 : 0; }

int cuCtxGetDevice(int* device) {
  if (!getenv("CURRENT_DEVICE")) return 201;
  *device = atoi(getenv("CURRENT_DEVICE"));
  return 0;
}

int cuDeviceGet(int* device, int ordinal) {
  *device = ordinal;
  return 0;
}

int cuDeviceGetName(char* name, int size, int device) {
  snprintf(name, size, "%s", device == 0 ? "NVIDIA A100-SXM4-80GB" : "NVIDIA H100 80GB HBM3");
  return 0;
}

// Takes effect only where the library is preloaded.
int getaddrinfo(const char*, const char*, const void*, void**) {
  for (;;) pause();
}
}
