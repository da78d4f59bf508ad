/* libnvidia-ml: who is on a card. Drivers (-DVERSION=470) differ in these calls and their rows. */
#include "nvml.h"

enum {
  ROW_V1 = 16,                          /* the pid and the size */
  ROW_V2 = 24,                          /* and two MIG ids */
  ROW_V3 = VERSION == 535 ? 32 : ROW_V2 /* early releases of 535 added a field */
};

static int list(Device device, unsigned *count, char *rows, size_t row_size) {
  if (strstr(sim_text("NVML_UNSUPPORTED", ""), "Processes")) return NVML_NOT_SUPPORTED;
  if (device == MIG_PARENT) return NVML_NO_PERMISSION;
  int pids[MAX_PROCESSES];
  uint64_t bytes[MAX_PROCESSES];
  unsigned room = *count;
  *count = sim_holders(card_of(device), pids, bytes);
  /* A crowd of small processes that only NVML knows of, with the pids from 1 on. */
  for (int pid = 1; pid <= sim_number("CROWD", 0) && *count < MAX_PROCESSES; pid++) {
    pids[*count] = pid + card_of(device) * MAX_PROCESSES;
    bytes[(*count)++] = MIB;
  }
  if (*count > room) return NVML_INSUFFICIENT_SIZE;
  for (unsigned i = 0; i < *count; i++) {
    uint64_t *row = memset(rows + i * row_size, 0xff, row_size);
    row[0] = pids[i] + sim_number("PID_OFFSET", 0);
    if (!sim_number("WDDM", false)) row[1] = bytes[i]; /* Windows' display driver withholds it */
  }
  return SUCCESS;
}

#define DEFINE_CALLS(suffix, row_size)                                                           \
  int nvmlDeviceGetComputeRunningProcesses##suffix(Device device, unsigned *count, char *rows) { \
    return list(device, count, rows, row_size);                                                  \
  }                                                                                              \
  int nvmlDeviceGetGraphicsRunningProcesses##suffix(Device device, unsigned *count) {            \
    *count = 0;                                                                                  \
    return SUCCESS;                                                                              \
  }

DEFINE_CALLS(, ROW_V1)
#if VERSION >= 450
DEFINE_CALLS(_v2, ROW_V2)
#endif
#if VERSION >= 510
DEFINE_CALLS(_v3, ROW_V3)
#endif
