#include "broker/persistence/store/schema.h"

#include <doctest/doctest.h>

#include "broker/persistence/store/store.h"
#include "common/base/file.h"
#include "unit/support/files.h"

namespace pssp::store {
namespace {

struct VersionOneFixture {
  VersionOneFixture() {
    write_private_file(path, "");
    change(R"sql(
      INSERT INTO principals VALUES (1, 'recorder', 'device-1', 'device', 'hash-1', 111),
                                    (2, 'viewer', 'viewer', 'service', 'hash-2', 222);
      INSERT INTO filters VALUES (1, 'publish', '/audio'), (1, 'subscribe', '/commands'),
                                 (2, 'subscribe', '/audio'), (2, 'subscribe', '/status/#');
      INSERT INTO audit VALUES (1, 111, 'web', 'provisionPrincipal', 'recorder', 'ok', '');
    )sql");
  }

  void change(const std::string& script) const {
    Database database(path, {});
    database.start_writing();
    migrate(database, 1);
    database.execute(script);
    database.finish();
  }

  uint64_t ask(const char* sql) const { return Database(path, {}).integer(sql); }

  test::TemporaryDirectory directory;
  std::string path = directory.file("pssp.db");
};

}  // namespace

TEST_CASE_FIXTURE(VersionOneFixture, "version 1 gains a broadcast grant for each subscribe filter") {
  REQUIRE(ask("PRAGMA user_version") == 1);
  Store store(path, {});
  CHECK(store.database.integer("PRAGMA user_version") == 3);

  const auth::Principal recorder = store.principals.find("recorder").value();
  CHECK(recorder.password_hash == "hash-1");
  CHECK(recorder.publish_filters == std::vector<std::string>{"/audio"});
  CHECK(recorder.grants == std::vector<auth::Grant>{{"/commands", ""}});
  CHECK(store.principals.find("viewer")->grants ==
        std::vector<auth::Grant>{{"/audio", ""}, {"/status/#", ""}});
  CHECK(store.audit.oldest_after(0, 10).at(0).actor == "web");

  std::vector<CursorKey> waiting;
  store.cursors.for_each([&](const SavedCursor& cursor) { waiting.push_back(cursor.key); });
  CHECK(waiting == std::vector<CursorKey>{{1, "/commands", ""}});
}

TEST_CASE_FIXTURE(VersionOneFixture, "a migration that fails half way leaves version 1") {
  change("CREATE TABLE cursors (in_the_way)");
  CHECK_THROWS_AS(Store(path, {}), StorageError);
  CHECK(ask("PRAGMA user_version") == 1);
  CHECK(ask("SELECT count(*) FROM sqlite_schema WHERE name = 'grants'") == 0);
}

TEST_CASE_FIXTURE(VersionOneFixture, "a newer or foreign file is refused untouched") {
  const char* reason = "is not a PSSP database";
  SUBCASE("newer") {
    change("PRAGMA user_version = 99");
    reason = "from a newer release";
  }
  SUBCASE("another program's") {
    change("PRAGMA application_id = 0");
  }
  SUBCASE("not SQLite's") {
    write_private_file(path, std::string(5000, 'x'), IfExists::replace);
  }
  const std::string before = read_file(path, kMiB);
  CHECK_THROWS_WITH(Store(path, {}), doctest::Contains(reason));
  CHECK(read_file(path, kMiB) == before);
}

}  // namespace pssp::store
