#include "broker/persistence/store/store.h"

#include "broker/persistence/store/migration.h"
#include "broker/persistence/store/schema.h"
#include "broker/persistence/store/system_disk.h"

namespace pssp::store {
namespace {

// Returns the real folder, unless the options have a stand-in for it.
std::unique_ptr<Disk> open_up_to_date(Database& database, const Options& options) {
  auto real = options.disk == nullptr ? std::make_unique<SystemDisk>(database.path(), options) : nullptr;
  bring_up_to_date(database, real ? *real : *options.disk, options);
  database.start_overwriting();
  return real;
}

}  // namespace

void Store::initialize(const std::string& path, const Options& options) {
  Database database(path, options);
  database.start_writing();
  migrate(database);
  database.finish();
}

Store::Store(const std::string& path, const Options& given)
    : options(given),
      database(path, options),
      system_disk_(open_up_to_date(database, options)),
      disk(system_disk_ ? *system_disk_ : *options.disk) {
  writer.recover();
}

uint64_t Store::erase(Transaction& transaction, std::vector<std::string> filters,
                      std::optional<uint64_t> before_unix_ms, std::string_view actor, Now now) {
  const uint64_t after_all_us = std::max(now.unix_us, writer.last_unix_us()) + 1;
  const uint64_t before_us = before_unix_ms ? std::min(*before_unix_ms * 1000, after_all_us) : after_all_us;
  return erasures.add(
      transaction,
      {.filters = std::move(filters),
       .requested_unix_ms = now.unix_ms(),
       .before_unix_us = before_us,
       .before_offset = before_us > writer.last_unix_us() ? writer.next_offset() : log.find_time(before_us),
       .end_offset = writer.next_offset()},
      actor);
}

void Store::wait_until(const std::function<bool()>& is_over) {
  for (committer.wait_until_durable(); !is_over(); committer.wait_until_durable()) disk.wait();
}

void Store::wait_until_idle() {
  wait_until([this] { return disk.is_idle(); });
}

}  // namespace pssp::store
