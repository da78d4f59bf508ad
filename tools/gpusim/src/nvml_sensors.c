/* libnvidia-ml: sensors and Xid events. They are files in the folder SENSORS, named as in
 * "temperature.0" for card 0, so that a test can change them while TensorFlow runs. */
#include <limits.h>
#include <poll.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "nvml.h"

enum { ABSENT = -1, EVENT_XID = 0x8 };

static FILE *open_sensor(const char *name, Device device) {
  const char *folder = sim_text("SENSORS", NULL);
  if (!folder) return NULL;
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/%s.%d", folder, name, card_of(device));
  return fopen(path, "re");
}

/* The nth number in a sensor's file. */
static long nth_reading(const char *name, Device device, int n, long fallback) {
  FILE *file = open_sensor(name, device);
  if (!file) return fallback;
  long value;
  while (n >= 0 && fscanf(file, "%ld", &value) == 1) n--;
  fclose(file);
  return n < 0 ? value : fallback;
}

static long reading(const char *name, Device device, long fallback) {
  return nth_reading(name, device, 0, fallback);
}

int nvmlDeviceGetTemperature(Device device, int sensor, unsigned *celsius) {
  RETURN_IF_UNSUPPORTED();
  *celsius = reading("temperature", device, 45);
  return SUCCESS;
}

int nvmlDeviceGetTemperatureThreshold(Device device, int threshold, unsigned *celsius) {
  RETURN_IF_UNSUPPORTED();
  *celsius = reading("slowdown_temperature", device, 91);
  return SUCCESS;
}

struct utilization {
  unsigned gpu, memory;
};

int nvmlDeviceGetUtilizationRates(Device device, struct utilization *percent) {
  RETURN_IF_UNSUPPORTED();
  if (sim_is_mig()) return NVML_NOT_SUPPORTED;
  *percent = (struct utilization){.gpu = reading("utilization", device, 0)};
  return SUCCESS;
}

int nvmlDeviceGetPowerUsage(Device device, unsigned *milliwatts) {
  RETURN_IF_UNSUPPORTED();
  *milliwatts = reading("watts", device, 60) * 1000;
  return SUCCESS;
}

int nvmlDeviceGetEnforcedPowerLimit(Device device, unsigned *milliwatts) {
  RETURN_IF_UNSUPPORTED();
  *milliwatts = reading("limit_watts", device, 150) * 1000;
  return SUCCESS;
}

int nvmlDeviceGetCurrentClocksThrottleReasons(Device device, uint64_t *reasons) {
  RETURN_IF_UNSUPPORTED();
  *reasons = reading("throttle", device, 0);
  return SUCCESS;
}

/* Without the file the card has no ECC, like a GeForce. */
int nvmlDeviceGetTotalEccErrors(Device device, int type, int counter, uint64_t *count) {
  long errors = reading("ecc_errors", device, ABSENT);
  *count = errors;
  return errors == ABSENT ? NVML_NOT_SUPPORTED : SUCCESS;
}

/* The file "xid" lists a card's events. A set reports those added after it was registered. */
struct event_set {
  int changes; /* of the sensors' folder, so that waiting costs no CPU */
  bool registered[MAX_CARDS];
  int seen[MAX_CARDS];
};

struct event {
  Device device;
  uint64_t type, data;
};

int nvmlEventSetCreate(struct event_set **set) {
  RETURN_IF_UNSUPPORTED();
  *set = calloc(1, sizeof **set);
  (*set)->changes = inotify_init1(IN_CLOEXEC);
  inotify_add_watch((*set)->changes, sim_text("SENSORS", ""), IN_CLOSE_WRITE);
  return SUCCESS;
}

int nvmlEventSetFree(struct event_set *set) {
  close(set->changes);
  free(set);
  return SUCCESS;
}

int nvmlDeviceRegisterEvents(Device device, uint64_t types, struct event_set *set) {
  int card = card_of(device);
  set->registered[card] = types & EVENT_XID;
  while (nth_reading("xid", device, set->seen[card], ABSENT) != ABSENT) set->seen[card]++;
  return SUCCESS;
}

int nvmlEventSetWait(struct event_set *set, struct event *event, unsigned milliseconds) {
  while (true) {
    for (int card = 0; card < MAX_CARDS; card++) {
      if (!set->registered[card]) continue;
      long xid = nth_reading("xid", device_of(card), set->seen[card], ABSENT);
      if (xid == ABSENT) continue;
      set->seen[card]++;
      *event = (struct event){device_of(card), EVENT_XID, xid};
      return SUCCESS;
    }
    char changes[4096];
    if (poll(&(struct pollfd){set->changes, POLLIN}, 1, milliseconds) < 1) return NVML_TIMEOUT;
    if (read(set->changes, changes, sizeof changes) < 0) return NVML_TIMEOUT;
  }
}
#if VERSION >= 450
ALIAS(nvmlEventSetWait_v2, nvmlEventSetWait);
#endif
