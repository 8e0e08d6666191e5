/* A libcuda.so.1 that answers as the variable MOCK_DRIVER says: "version status devices". */
#include <stdio.h>
#include <stdlib.h>

static int setting(int index) {
  int values[3];
  sscanf(getenv("MOCK_DRIVER"), "%d %d %d", &values[0], &values[1], &values[2]);
  return values[index];
}

int cuDriverGetVersion(int *version) { return *version = setting(0), 0; }
int cuInit(unsigned flags) { return setting(1); }
int cuDeviceGetCount(int *count) { return *count = setting(2), 0; }
int cuGetErrorString(int status, const char **text) { return *text = "mock trouble", 0; }
