/* libcuda: which cards a process sees, and what they say about themselves. */
#include <pthread.h>
#include <unistd.h>

#include "driver.h"

static int cards[MAX_CARDS]; /* by ordinal */
static int device_count, init_pid, init_status;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

/* CUDA numbers the fastest card first unless told otherwise. CUDA_ORDER stands for that. */
static int card_at(int position) {
  const char *order = getenv("CUDA_DEVICE_ORDER");
  bool by_bus = order && !strcmp(order, "PCI_BUS_ID");
  return by_bus ? position : sim_card_number("CUDA_ORDER", position, position);
}

/* One entry of CUDA_VISIBLE_DEVICES, a number or the start of a UUID. -1 if it names no card. */
static int named_card(const char *entry) {
  if (!strncmp(entry, "GPU-", 4) || !strncmp(entry, "MIG-", 4)) {
    for (int card = 0; card < sim_card_count(); card++) {
      char uuid[64];
      sim_card_uuid(card, uuid, sizeof uuid);
      if (!strncmp(entry, uuid, strcspn(entry, ","))) return card;
    }
    return -1;
  }
  char *end;
  long position = strtol(entry, &end, 10);
  return end == entry || position < 0 || position >= sim_card_count() ? -1 : card_at(position);
}

static void list_devices(void) {
  const char *entry = getenv("CUDA_VISIBLE_DEVICES");
  sim_trace("cuInit CUDA_VISIBLE_DEVICES=%s", entry ? entry : "(unset)");
  while (device_count < (sim_is_mig() ? 1 : sim_card_count())) { /* one instance per process */
    int card = entry ? named_card(entry) : card_at(device_count);
    if (card < 0) break;
    cards[device_count++] = card;
    if (!entry) continue;
    entry += strcspn(entry, ",");
    if (*entry) entry++;
  }
}

int driver_init(void) {
  pthread_mutex_lock(&mutex);
  if (!init_pid) {
    list_devices();
    init_status = sim_number("INIT_ERROR", device_count ? SUCCESS : CUDA_NO_DEVICE);
    init_pid = getpid();
  }
  pthread_mutex_unlock(&mutex);
  return init_pid == getpid() ? init_status : CUDA_NOT_INITIALIZED; /* CUDA does not survive fork */
}
ALIAS(cuInit, driver_init);

int driver_device_count(void) { return device_count; }
int driver_card(int ordinal) { return cards[ordinal]; }

int driver_check_ordinal(int ordinal) {
  return ordinal >= 0 && ordinal < device_count ? SUCCESS : CUDA_INVALID_DEVICE;
}

size_t driver_total_bytes(int ordinal) {
  return sim_card_bytes(cards[ordinal]) - sim_driver_bytes();
}

/* Apart from the settings, the figures are those of a small Turing card. */
int driver_attribute(int attribute, int ordinal) {
  switch (attribute) {
    case COMPUTE_CAPABILITY_MAJOR: return sim_capability_major(cards[ordinal]);
    case COMPUTE_CAPABILITY_MINOR: return sim_capability_minor(cards[ordinal]);
    case PCI_BUS_ID: return sim_card_bus(cards[ordinal]);
    case VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
    case UNIFIED_ADDRESSING: return true;
    case MAX_THREADS_PER_BLOCK:
    case MAX_THREADS_PER_MULTIPROCESSOR:
    case MAX_BLOCK_DIM_X:
    case MAX_BLOCK_DIM_Y: return 1024;
    case MAX_BLOCK_DIM_Z: return 64;
    case MAX_PITCH:
    case MAX_GRID_DIM_X: return INT32_MAX;
    case MAX_GRID_DIM_Y:
    case MAX_GRID_DIM_Z: return 65535;
    case MAX_SHARED_MEMORY_PER_BLOCK: return 48 * 1024;
    case MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
    case MAX_SHARED_MEMORY_PER_MULTIPROCESSOR:
    case TOTAL_CONSTANT_MEMORY:
    case MAX_REGISTERS_PER_BLOCK:
    case MAX_REGISTERS_PER_MULTIPROCESSOR: return 64 * 1024;
    case WARP_SIZE: return 32;
    case TEXTURE_ALIGNMENT: return 512;
    case MULTIPROCESSOR_COUNT: return 24;
    case MAX_BLOCKS_PER_MULTIPROCESSOR: return 16;
    case CLOCK_RATE: return 1590000;
    case MEMORY_CLOCK_RATE: return 6001000;
    case GLOBAL_MEMORY_BUS_WIDTH: return 192;
    case L2_CACHE_SIZE: return 1536 * 1024;
    default: return 0;
  }
}

/* A private interface, which only NVIDIA's own runtime uses. */
int cuGetExportTable(void) { return CUDA_NOT_SUPPORTED; }

int cuDriverGetVersion(int *version) {
  *version = sim_driver_cuda_version();
  return SUCCESS;
}

int cuDeviceGetCount(int *count) {
  *count = device_count;
  return init_pid && !driver_init() ? SUCCESS
                                    : CUDA_NOT_INITIALIZED; /* also after a failed start */
}

int cuDeviceGet(int *device, int ordinal) {
  *device = ordinal;
  return driver_check_ordinal(ordinal);
}

int cuDeviceGetName(char *name, int room, int ordinal) {
  RETURN_IF_ERROR(driver_check_ordinal(ordinal));
  sim_card_name(cards[ordinal], name, room);
  return SUCCESS;
}

int cuDeviceTotalMem_v2(size_t *bytes, int ordinal) {
  RETURN_IF_ERROR(driver_check_ordinal(ordinal));
  *bytes = driver_total_bytes(ordinal);
  return SUCCESS;
}

int cuDeviceGetAttribute(int *value, int attribute, int ordinal) {
  RETURN_IF_ERROR(driver_check_ordinal(ordinal));
  *value = driver_attribute(attribute, ordinal);
  return SUCCESS;
}

int cuDeviceComputeCapability(int *major, int *minor, int ordinal) {
  RETURN_IF_ERROR(cuDeviceGetAttribute(major, COMPUTE_CAPABILITY_MAJOR, ordinal));
  return cuDeviceGetAttribute(minor, COMPUTE_CAPABILITY_MINOR, ordinal);
}

int cuDeviceGetPCIBusId(char *id, int room, int ordinal) {
  RETURN_IF_ERROR(driver_check_ordinal(ordinal));
  snprintf(id, room, "0000:%02x:00.0", sim_card_bus(cards[ordinal]));
  return SUCCESS;
}

int cuDeviceCanAccessPeer(int *can) {
  *can = false;
  return SUCCESS;
}

/* CUdevprop is a row of ints, in this order. */
int cuDeviceGetProperties(int *properties, int ordinal) {
  static const int fields[] = {
      MAX_THREADS_PER_BLOCK,
      MAX_BLOCK_DIM_X,
      MAX_BLOCK_DIM_Y,
      MAX_BLOCK_DIM_Z,
      MAX_GRID_DIM_X,
      MAX_GRID_DIM_Y,
      MAX_GRID_DIM_Z,
      MAX_SHARED_MEMORY_PER_BLOCK,
      TOTAL_CONSTANT_MEMORY,
      WARP_SIZE,
      MAX_PITCH,
      MAX_REGISTERS_PER_BLOCK,
      CLOCK_RATE,
      TEXTURE_ALIGNMENT,
  };
  for (size_t i = 0; i < sizeof fields / sizeof *fields; i++) {
    RETURN_IF_ERROR(cuDeviceGetAttribute(&properties[i], fields[i], ordinal));
  }
  return SUCCESS;
}
