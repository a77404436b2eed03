// The migration from schema 2, on a disk that fails at each of its operations in turn. The files are a real
// release's, and tests/e2e/broker/durability/test_upgrade.py checks what a migration without a fault
// delivers.

#include <doctest/doctest.h>

#include "broker/persistence/store/checksum.h"
#include "broker/persistence/store/schema.h"
#include "broker/persistence/store/store.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "simulation/faulty_disk.h"

namespace pssp::store {
namespace {

using test::FaultyDisk;
using Fault = FaultyDisk::Fault;

constexpr const char* kSimulatedPath = "/simulated/pssp.db";

// Copying what SQLite will not read, for every fault, would take much of the time.
std::string without_stale_frames(std::string wal) {
  constexpr size_t kFrameBytes = 24 + kBlockBytes;
  size_t end = 32;
  while (end + kFrameBytes <= wal.size() && wal.compare(end + 8, 8, wal, 16, 8) == 0) end += kFrameBytes;
  wal.resize(end + kFrameBytes);
  return wal;
}

class OldFiles {
 public:
  explicit OldFiles(const std::string& name) {
    log::configure(log::Level::error, log::Format::text);
    const std::string path = concat(PSSP_SCHEMA_TWO_FOLDER, '/', name);
    by_path_[kSimulatedPath] = read_file(path, 64 * kMiB);
    if (path_exists(path + "-wal"))
      by_path_[concat(kSimulatedPath, "-wal")] = without_stale_frames(read_file(path + "-wal", 64 * kMiB));
  }

  void copy_to_simulated_disk() const {
    sqlite3_vfs* vfs = sqlite3_vfs_find(FaultyDisk::kName);
    for (const auto& [path, contents] : by_path_) {
      std::vector<sqlite3_int64> memory(vfs->szOsFile);
      auto* file = reinterpret_cast<sqlite3_file*>(memory.data());
      vfs->xOpen(vfs, path.c_str(), file, 0, nullptr);
      file->pMethods->xWrite(file, contents.data(), static_cast<int>(contents.size()), 0);
      file->pMethods->xSync(file, 0);
    }
  }

 private:
  std::map<std::string, std::string> by_path_;
};

Options options_on(FaultyDisk& disk) {
  return {.vfs = FaultyDisk::kName, .disk = &disk, .segment_messages = 8};
}

// All that subscribers and producers can learn from the store.
std::string describe(Store& store) {
  std::string text;
  std::vector<Posting> postings;
  for (Offset from = 1; from < store.log.end();) from = store.log.scan("#", from, 100, postings);
  for (Offset from = 1; from < store.log.end();) from = store.log.scan("$dead/#", from, 100, postings);
  for (const Posting& posting : postings) {
    const RowPtr row = store.rows.read_now(posting.offset);
    REQUIRE(row != nullptr);
    const Record record = row->record(posting.offset);
    text += concat(record.offset, ' ', record.sequence, ' ', checksum(record.content, 0), '\n');
  }
  for (Query query = store.database.query(
           "SELECT id || hex(state) FROM cursors UNION ALL SELECT client_id FROM online UNION ALL "
           "SELECT name FROM sqlite_schema");
       query.next();) {
    text += query.text(0) + '\n';
  }
  return concat(text, "mark ", store.marks.find({1, "producer"}).publish_id());
}

// Null if the start failed.
std::optional<std::string> start_and_describe(FaultyDisk& disk) {
  std::optional<Store> store;
  try {
    store.emplace(kSimulatedPath, options_on(disk));
    store->wait_until_idle();
  } catch (const Failure&) {
    return std::nullopt;
  }
  disk.cancel_plan();
  if (disk.has_failed()) return std::nullopt;
  return describe(*store);
}

void fail_at_each_operation(const std::string& name, std::initializer_list<Fault> faults) {
  const OldFiles files(name);
  std::string expected;
  uint64_t operations = 0;
  {
    FaultyDisk disk(0);
    files.copy_to_simulated_disk();
    const uint64_t before = disk.operations();
    expected = start_and_describe(disk).value();
    operations = disk.operations() - before;
  }
  REQUIRE(operations > 20);
  REQUIRE(expected.ends_with("mark 62"));

  for (const Fault fault : faults) {
    for (uint64_t operation = 1; operation <= operations; ++operation) {
      CAPTURE(static_cast<int>(fault));
      CAPTURE(operation);
      FaultyDisk disk(operation);
      files.copy_to_simulated_disk();
      disk.plan(fault, disk.operations() + operation);
      start_and_describe(disk);
      disk.restart();
      // What the first attempt left unsynced is lost during the second.
      disk.plan(Fault::power_loss, disk.operations() + 1 + (operation * 7 % operations));
      start_and_describe(disk);
      disk.restart();
      disk.cancel_plan();
      Store store(kSimulatedPath, options_on(disk));
      store.wait_until_idle();
      REQUIRE(describe(store) == expected);
      REQUIRE(disk.list()->files.size() == store.log.segments().size());
    }
  }
}

}  // namespace

TEST_CASE("a database that SIGKILL left is migrated whole after a kill at any point") {
  fail_at_each_operation("killed.db", {Fault::process_kill});
}

TEST_CASE("a backup is migrated whole after a kill at any point") {
  fail_at_each_operation("backup.db", {Fault::process_kill});
}

TEST_CASE("a database whose segments need new numbers is migrated whole after any fault") {
  fail_at_each_operation("salvaged.db", {Fault::power_loss, Fault::no_space, Fault::io_error});
}

TEST_CASE("a copy from the middle of a migration does not destroy the folder of the finished one") {
  FaultyDisk disk(1);
  const OldFiles files("salvaged.db");
  files.copy_to_simulated_disk();
  const LogKey key = Store(kSimulatedPath, options_on(disk)).committer.key();
  disk.restart();
  const Disk::Listing before = disk.list().value();

  const std::string copy = "/simulated/copy.db";
  disk.create(copy);
  {
    Database database(copy, options_on(disk));
    database.start_writing();
    migrate(database, 2);
    database.execute("CREATE TABLE log_key_copy (log_key, complement); INSERT INTO log VALUES (1, '')");
    database.run("INSERT INTO log_key_copy VALUES (?, 0)", static_cast<uint64_t>(key));
  }
  CHECK_THROWS_WITH(Store(copy, options_on(disk)), doctest::Contains("another database"));
  CHECK(disk.list()->files == before.files);
}

}  // namespace pssp::store
