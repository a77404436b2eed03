// Preloaded into the broker to make its disk misbehave. While the folder $PSSP_SYNC_FAULTS holds a file named
//   stall: a sync waits, and creates the file "stalled" to say so;
//   stall-backup: the same, but only for a backup that is in the middle of copying;
//   stall-freeing: the same, but only for cutting a file of the log;
//   fail:  a sync fails with EIO.
// With PSSP_DIE_AT_FOLDER_SYNC=N, the process is killed when it syncs a folder for the Nth time.

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <string_view>

namespace {

const int kSwitches = [] {
  const char* folder = secure_getenv("PSSP_SYNC_FAULTS");
  return folder == nullptr ? -1 : open(folder, O_DIRECTORY | O_CLOEXEC);
}();

bool is_on(const char* name) {
  return faccessat(kSwitches, name, F_OK, 0) == 0;
}

void wait_while_on(const char* name) {
  if (is_on(name)) close(openat(kSwitches, "stalled", O_CREAT | O_WRONLY | O_CLOEXEC, 0600));
  while (is_on(name)) usleep(5000);
}

bool is_thread(std::string_view wanted) {
  std::array<char, 16> name{};
  prctl(PR_GET_NAME, name.data());
  return std::string_view(name.data()) == wanted;
}

void die_if_due(int descriptor) {
  static std::atomic<long> folder_syncs = 0;
  const char* last = secure_getenv("PSSP_DIE_AT_FOLDER_SYNC");
  struct stat status{};
  if (last == nullptr || fstat(descriptor, &status) != 0 || !S_ISDIR(status.st_mode)) return;
  if (++folder_syncs == std::strtol(last, nullptr, 10)) kill(getpid(), SIGKILL);
}

int faulty_sync(long system_call, int descriptor) {
  die_if_due(descriptor);
  wait_while_on("stall");
  if (system_call == SYS_fdatasync && is_thread("pssp-backup")) wait_while_on("stall-backup");
  if (is_on("fail")) {
    errno = EIO;
    return -1;
  }
  return static_cast<int>(syscall(system_call, descriptor));
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's names are reserved ones.
extern "C" int fsync(int descriptor) {
  return faulty_sync(SYS_fsync, descriptor);
}

extern "C" int fdatasync(int descriptor) {
  return faulty_sync(SYS_fdatasync, descriptor);
}

extern "C" int ftruncate64(int descriptor, off64_t bytes) {
  if (is_thread("pssp-folder")) wait_while_on("stall-freeing");
  return static_cast<int>(syscall(SYS_ftruncate, descriptor, bytes));
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
