#include "broker/persistence/offline.h"

#include <filesystem>

#include "broker/persistence/engine.h"
#include "broker/persistence/store/draft.h"
#include "common/base/log.h"
#include "common/base/text.h"

namespace pssp::persistence {
namespace {

constexpr size_t kOfflinePageSize = 500;

template <typename Action>
json::Object run_action(Engine& engine, const std::string& actor, Action action) {
  messages::Done done = engine.manage({0, actor, std::move(action)}, Now::read());
  engine.store().wait_until_idle();
  if (const auto* error = std::get_if<wire::Error>(&done.outcome)) throw Failure(error->message);
  return std::get<json::Object>(std::move(done.outcome));
}

void add_principal(Engine& engine, const std::string& actor, const auth::PrincipalSpec& spec,
                   const std::string& password_hash) {
  if (const std::optional<wire::Error> refusal = spec.validate()) throw Failure(refusal->message);
  run_action(engine, actor,
             messages::Provision{.spec = spec, .password_hash = password_hash, .fail_if_exists = true});
}

}  // namespace

// An engine without network threads.
struct OfflineStore::LoneEngine {
  explicit LoneEngine(const config::Config& config)
      : engine(std::make_shared<const config::Config>(config), no_cores, no_limit, Now::read()) {}

  io::Doorbell nobody;
  messages::StorageLinks no_cores{nobody, {}};
  messages::MemoryBudget no_limit{INT64_MAX};
  Engine engine;
};

void OfflineStore::create(const config::Config& config, const auth::PrincipalSpec& administrator,
                          const std::string& password_hash, const std::string& actor) {
  const std::string& path = config.storage.sqlite_path;
  const store::Lock lock(path);
  store::Draft draft(path);
  const std::string folder = store::log_folder_of(path);
  if (std::error_code absent; !std::filesystem::is_empty(folder, absent) && !absent) {
    throw Failure(concat("the folder ", printable(folder),
                         " holds the messages of an earlier database, and was left untouched: put that "
                         "database back, or move the folder away"));
  }
  config::Config draft_config = config;
  draft_config.storage.sqlite_path = draft.path();
  store::Store::initialize(draft.path(), {});
  {
    const auto lone = std::make_unique<LoneEngine>(draft_config);
    add_principal(lone->engine, actor, administrator, password_hash);
    if (!lone->engine.store().database.finish())
      throw Failure(concat("the disk that holds ", printable(path), " is full"));
  }
  draft.publish();
}

OfflineStore::OfflineStore(const config::Config& config, std::string actor)
    : lock_(store::Lock::of_existing(config.storage.sqlite_path)),
      lone_(std::make_unique<LoneEngine>(config)),
      actor_(std::move(actor)) {}

OfflineStore::~OfflineStore() {
  if (has_failed_) return;
  try {
    lone_->engine.store().database.finish();
  } catch (const store::StorageError& error) {
    // Every change is committed, and the next start finds it in the WAL.
    log::warning("the last checkpoint failed", {{"cause", error.what()}});
  }
}

// Nothing more may be written after a failed sync, not even the last checkpoint.
template <typename Change>
auto OfflineStore::guarded(Change change) {
  try {
    return change();
  } catch (const store::StorageError&) {
    has_failed_ = true;
    throw;
  }
}

void OfflineStore::add(const auth::PrincipalSpec& spec, const std::string& password_hash) {
  guarded([&] { add_principal(lone_->engine, actor_, spec, password_hash); });
}

bool OfflineStore::rotate(const std::string& client_id, const std::string& password_hash) {
  if (!find(client_id)) return false;
  guarded([&] { run_action(lone_->engine, actor_, messages::RotatePassword{client_id, password_hash}); });
  return true;
}

bool OfflineStore::remove(const std::string& client_id) {
  return guarded([&] {
    return run_action(lone_->engine, actor_, messages::DeletePrincipal{client_id}).boolean("deleted");
  });
}

std::optional<auth::Principal> OfflineStore::find(const std::string& client_id) {
  return lone_->engine.store().principals.find(client_id);
}

void OfflineStore::for_each_principal(const std::function<void(const auth::Principal&)>& visit) {
  store::PrincipalTable& principals = lone_->engine.store().principals;
  for (auto page = principals.client_ids("", kOfflinePageSize); !page.empty();
       page = principals.client_ids(page.back(), kOfflinePageSize)) {
    for (const std::string& client_id : page) visit(principals.find(client_id).value());
  }
}

void OfflineStore::for_each_audit_entry(const std::function<void(const json::Object&)>& visit) {
  store::AuditTrail& audit = lone_->engine.store().audit;
  for (auto page = audit.oldest_after(0, kOfflinePageSize); !page.empty();
       page = audit.oldest_after(page.back().id, kOfflinePageSize)) {
    for (const store::AuditEntry& entry : page) visit(entry.to_json());
  }
}

}  // namespace pssp::persistence
