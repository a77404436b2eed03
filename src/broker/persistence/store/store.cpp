#include "broker/persistence/store/store.h"

#include "broker/persistence/store/schema.h"

namespace pssp::store {
namespace {

Database& brought_up_to_date(Database& database) {
  check_schema(database);
  database.start_writing();
  migrate(database);
  return database;
}

}  // namespace

void Store::initialize(const std::string& path, const Options& options) {
  Database database(path, options);
  database.start_writing();
  migrate(database);
  database.finish();
}

Store::Store(const std::string& path, const Options& options)
    : database(path, options), log(brought_up_to_date(database), options) {}

}  // namespace pssp::store
