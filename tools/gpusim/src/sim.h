/* What every simulated library shares. libgpusim.so implements it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MIB (1024ull * 1024)
enum { MAX_CARDS = 8, MAX_PROCESSES = 128 };

/* Exports `target` under one more name. Callers may pass more arguments than it reads. */
#define ALIAS(name, target) extern __typeof__(target) name __attribute__((alias(#target)))

/* The driver API's result codes. Success is 0 in every library. */
enum {
  SUCCESS = 0,
  CUDA_INVALID_VALUE = 1,
  CUDA_OUT_OF_MEMORY = 2,
  CUDA_NOT_INITIALIZED = 3,
  CUDA_NO_DEVICE = 100,
  CUDA_INVALID_DEVICE = 101,
  CUDA_ECC_UNCORRECTABLE = 214,
  CUDA_NOT_FOUND = 500,
  CUDA_ILLEGAL_ADDRESS = 700,
  CUDA_LAUNCH_TIMEOUT = 702,
  CUDA_LAUNCH_FAILED = 719,
  CUDA_NOT_SUPPORTED = 801,
  CUDA_DRIVER_MISMATCH = 803,
  CUDA_UNKNOWN = 999,
};

#define RETURN_IF_ERROR(call)    \
  do {                           \
    int status_ = (call);        \
    if (status_) return status_; \
  } while (0)

/* settings.c. A "card" is numbered as NVML does; an "ordinal" is CUDA's number for it. */
const char *sim_text(const char *key, const char *fallback);
long sim_number(const char *key, long fallback);
long sim_card_number(const char *key, int card, long fallback);
int sim_card_count(void);
bool sim_is_mig(void);
uint64_t sim_card_bytes(int card);
uint64_t sim_driver_bytes(void);
void sim_card_name(int card, char *name, size_t room);
void sim_card_uuid(int card, char *uuid, size_t room);
int sim_card_bus(int card);
int sim_capability_major(int card);
int sim_capability_minor(int card);
int sim_driver_cuda_version(void);
void sim_trace(const char *format, ...) __attribute__((format(printf, 1, 2)));
int sim_stub(const char *name, bool *traced, int status);

/* ledger.c */
int sim_charge(int card, int64_t bytes);
uint64_t sim_used(int card);
int sim_holders(int card, int *pids, uint64_t *bytes);

/* faults.c */
void gpusim_inject(int code);
int sim_fault(void);
int sim_wait(void);
int sim_launch(void);
