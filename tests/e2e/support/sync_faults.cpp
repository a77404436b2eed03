// Preloaded into the broker to make its disk misbehave. While the folder $PSSP_SYNC_FAULTS holds a file named
//   stall: a sync waits, and creates the file "stalled" to say so;
//   fail:  a sync fails with EIO.

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

namespace {

const int kSwitches = [] {
  const char* folder = secure_getenv("PSSP_SYNC_FAULTS");
  return folder == nullptr ? -1 : open(folder, O_DIRECTORY | O_CLOEXEC);
}();

bool is_on(const char* name) {
  return faccessat(kSwitches, name, F_OK, 0) == 0;
}

int faulty_sync(long system_call, int descriptor) {
  if (is_on("stall")) close(openat(kSwitches, "stalled", O_CREAT | O_WRONLY | O_CLOEXEC, 0600));
  while (is_on("stall")) usleep(5000);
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
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
