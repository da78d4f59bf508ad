/* Who holds how much of each card: a file mapped into every process of the machine.
 *
 * Byte 0 of the file is locked as the ledger's mutex, and byte 1 + i by the owner of account i.
 * The operating system drops a lock when its owner dies, which frees that process's memory. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include "sim.h"

enum { MUTEX_BYTE = 0, FIRST_ACCOUNT_BYTE = 1 };

struct account {
  int pid;
  uint64_t bytes[MAX_CARDS];
};

static struct account *accounts, *mine;
static int file;
static pthread_mutex_t threads = PTHREAD_MUTEX_INITIALIZER;

static int lock_byte(int command, int type, int byte) {
  struct flock range = {.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
  while (fcntl(file, command, &range) && errno == EINTR) continue;
  return range.l_type;
}

static void after_fork(void) {
  mine = NULL;
  pthread_mutex_init(&threads, NULL);
}

static void open_ledger(void) {
  const char *path = sim_text("LEDGER", NULL);
  size_t size = MAX_PROCESSES * sizeof *accounts;
  file =
      path ? open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600) : memfd_create("gpusim", MFD_CLOEXEC);
  if (file < 0 || ftruncate(file, size)) {
    perror("gpusim: cannot open the ledger");
    abort();
  }
  accounts = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  pthread_atfork(NULL, NULL, after_fork);
}

static void lock(void) {
  pthread_mutex_lock(&threads);
  if (!accounts) open_ledger();
  lock_byte(F_SETLKW, F_WRLCK, MUTEX_BYTE);
  for (int i = 0; i < MAX_PROCESSES; i++) {
    if (!accounts[i].pid || &accounts[i] == mine) continue;
    bool owner_died = lock_byte(F_GETLK, F_WRLCK, FIRST_ACCOUNT_BYTE + i) == F_UNLCK;
    if (owner_died) accounts[i] = (struct account){0};
  }
}

static void unlock(void) {
  lock_byte(F_SETLK, F_UNLCK, MUTEX_BYTE);
  pthread_mutex_unlock(&threads);
}

static void open_account(void) {
  for (int i = 0; !mine && i < MAX_PROCESSES; i++) {
    if (accounts[i].pid) continue;
    lock_byte(F_SETLK, F_WRLCK, FIRST_ACCOUNT_BYTE + i);
    mine = &accounts[i];
    mine->pid = getpid();
  }
}

static uint64_t used(int card) {
  uint64_t sum = sim_card_number("RESERVED_MB", card, 0) * MIB + sim_driver_bytes();
  for (int i = 0; i < MAX_PROCESSES; i++) sum += accounts[i].bytes[card];
  return sum;
}

uint64_t sim_used(int card) {
  lock();
  uint64_t bytes = used(card);
  unlock();
  return bytes;
}

/* A negative amount gives memory back. */
int sim_charge(int card, int64_t bytes) {
  lock();
  open_account();
  bool fits = mine && (bytes <= 0 || used(card) + bytes <= sim_card_bytes(card));
  if (fits) mine->bytes[card] += bytes;
  unlock();
  return fits ? SUCCESS : CUDA_OUT_OF_MEMORY;
}

int sim_holders(int card, int *pids, uint64_t *bytes) {
  int count = 0;
  lock();
  for (int i = 0; i < MAX_PROCESSES; i++) {
    if (!accounts[i].bytes[card]) continue;
    pids[count] = accounts[i].pid;
    bytes[count++] = accounts[i].bytes[card];
  }
  unlock();
  return count;
}
