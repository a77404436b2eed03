#include "broker/persistence/store/lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "common/base/failure.h"
#include "common/base/text.h"

namespace pssp::store {

Lock Lock::of_existing(const std::string& sqlite_path) {
  if (access(sqlite_path.c_str(), F_OK) == 0) return Lock(sqlite_path);
  if (errno != ENOENT) throw_system_failure("cannot open " + printable(sqlite_path));
  throw Failure(concat("there is no database at ", printable(sqlite_path), ": run pssp-broker setup first"));
}

Lock::Lock(const std::string& sqlite_path) {
  const std::string path = sqlite_path + ".lock";
  const std::string action = "cannot lock " + printable(path);
  file_.reset(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  if (!file_) throw_system_failure(action);
  if (flock(file_.get(), LOCK_EX | LOCK_NB) == 0) return;
  if (errno != EWOULDBLOCK) throw_system_failure(action);
  throw Failure(concat("the database is in use: a running broker or another command holds the lock ",
                       printable(path), ". Use the management API (pssp admin), or stop the broker first"));
}

}  // namespace pssp::store
