/* The machine's description, from GPUSIM_* variables, and the trace file. */
#include <stdarg.h>
#include <unistd.h>

#include "sim.h"

const char *sim_text(const char *key, const char *fallback) {
  char name[64];
  snprintf(name, sizeof name, "GPUSIM_%s", key);
  const char *value = getenv(name);
  return value && *value ? value : fallback;
}

long sim_number(const char *key, long fallback) { return sim_card_number(key, 0, fallback); }

/* A per-card setting is a comma-separated list, whose last item serves the remaining cards. */
static const char *item(const char *list, int card) {
  for (const char *comma; card > 0 && (comma = strchr(list, ',')); card--) list = comma + 1;
  return list;
}

long sim_card_number(const char *key, int card, long fallback) {
  const char *list = sim_text(key, NULL);
  return list ? atol(item(list, card)) : fallback;
}

void sim_card_name(int card, char *name, size_t room) {
  const char *start = item(sim_text("NAME", "Simulated GPU"), card);
  snprintf(name, room, "%.*s", (int)strcspn(start, ","), start);
}

void sim_card_uuid(int card, char *uuid, size_t room) {
  const char *kind = sim_is_mig() && card < MAX_CARDS ? "MIG" : "GPU";
  snprintf(uuid, room, "%s-%08x-0000-0000-0000-000000000000", kind, card + 1);
}

bool sim_is_mig(void) { return sim_number("MIG", false); }
int sim_card_count(void) { return sim_number("COUNT", 1); }
uint64_t sim_card_bytes(int card) { return sim_card_number("MEM_MB", card, 8192) * MIB; }
uint64_t sim_driver_bytes(void) { return sim_number("CUDA_HIDDEN_MB", 0) * MIB; }
int sim_card_bus(int card) { return sim_is_mig() ? 1 : card + 1; }
int sim_capability_major(int card) { return sim_card_number("CC", card, 75) / 10; }
int sim_capability_minor(int card) { return sim_card_number("CC", card, 75) % 10; }
int sim_driver_cuda_version(void) { return sim_number("DRIVER_CUDA", 12080); }

/* Traces go to a file, so that stderr holds only TensorFlow's own words. */
void sim_trace(const char *format, ...) {
  const char *path = sim_text("TRACE", NULL);
  FILE *file = path ? fopen(path, "ae") : NULL;
  if (!file) return;
  va_list arguments;
  va_start(arguments, format);
  fprintf(file, "%d ", getpid());
  vfprintf(file, format, arguments);
  fputc('\n', file);
  va_end(arguments);
  fclose(file);
}

/* The body of every generated stub (see build.py). */
int sim_stub(const char *name, bool *traced, int status) {
  if (!*traced) sim_trace("STUB %s", name);
  *traced = true;
  return status;
}
