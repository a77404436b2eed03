#include <fcntl.h>
#include <unistd.h>

#include "bench/load/commands.h"
#include "bench/load/histogram.h"
#include "bench/load/meter.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/crypto/primitives.h"

namespace pssp::bench {

json::Object run_disk(const Options& options) {
  std::string path = concat(options.directory, "/pssp-bench-XXXXXX");
  const UniqueFd file(mkostemp(path.data(), O_APPEND | O_CLOEXEC));
  if (!file) throw_system_failure(concat("cannot create a file in ", printable(options.directory)));
  unlink(path.c_str());

  const std::string batch = crypto::random_bytes(options.batch * options.payload_bytes);
  Histogram latency;
  const Instant start = Clock::now() + options.warm_up;
  Instant first = kNever;
  Instant now = Clock::now();
  while (now < start + options.measured || latency.count() == 0) {
    write_all(file.get(), batch, path);
    if (fdatasync(file.get()) != 0) throw_system_failure(concat("cannot sync ", printable(path)));
    const Instant before = std::exchange(now, Clock::now());
    if (before < start) continue;
    first = std::min(first, before);
    latency.record(now - before);
  }
  const double seconds = in_seconds(now - first);
  return {{"perSecond", static_cast<double>(latency.count() * options.batch) / seconds},
          {"seconds", seconds},
          {"samples", latency.count()},
          {"microseconds", latency.to_json()}};
}

}  // namespace pssp::bench
