/*
 * Preloaded into the benchmark's server, this makes each read of table or index blocks wait as on network storage.
 * slow-disk.ts turns it on and off through a file that all of the server's processes map.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#define BLOCK_BYTES 8192
#define SECOND_NS 1000000000

/* slow-disk.ts knows this layout. */
struct disk {
  int64_t read_ns;    /* How long a read takes, however many blocks it has. 0 turns the disk off. */
  int64_t gap_ns;     /* The least time between the starts of two reads. */
  int64_t free_at_ns; /* When the next read may start. */
  int64_t reads;
};

static volatile struct disk *disk;

__attribute__((constructor)) static void map_control_file(void) {
  const char *path = getenv("BENCH_DISK_FILE");
  int file = path ? open(path, O_RDWR) : -1;
  if (file < 0) return;
  void *mapped = mmap(NULL, sizeof *disk, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (mapped != MAP_FAILED) disk = mapped;
  close(file);
  /* Otherwise the kernel adds up to 0.05 ms to each wait. */
  prctl(PR_SET_TIMERSLACK, 1);
}

/* Reads start in the order in which they are asked for, and then overlap. */
static int64_t queue_up(int64_t now_ns) {
  for (;;) {
    int64_t free_at_ns = disk->free_at_ns;
    int64_t start_ns = free_at_ns > now_ns ? free_at_ns : now_ns;
    if (__sync_bool_compare_and_swap(&disk->free_at_ns, free_at_ns, start_ns + disk->gap_ns)) return start_ns;
  }
}

static void take_time(size_t bytes) {
  if (!disk || disk->read_ns == 0 || bytes == 0 || bytes % BLOCK_BYTES != 0) return;
  __sync_fetch_and_add(&disk->reads, 1);
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  int64_t end_ns = queue_up((int64_t)now.tv_sec * SECOND_NS + now.tv_nsec) + disk->read_ns;
  struct timespec end = {end_ns / SECOND_NS, end_ns % SECOND_NS};
  /* A signal does not cut a real read short. */
  while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &end, NULL) == EINTR) continue;
}

ssize_t pread(int file, void *buffer, size_t bytes, off_t offset) {
  take_time(bytes);
  return syscall(SYS_pread64, file, buffer, bytes, offset);
}

ssize_t preadv(int file, const struct iovec *buffers, int count, off_t offset) {
  take_time(count > 0 ? buffers[0].iov_len : 0);
  return syscall(SYS_preadv, file, buffers, count, offset, 0);
}
