#include "broker/commands/offline_commands.h"

#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "broker/auth/password.h"
#include "broker/commands/input.h"
#include "broker/persistence/listings.h"
#include "broker/persistence/offline.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/console/console.h"
#include "common/wire/topic.h"

namespace pssp::commands {
namespace {

using persistence::OfflineStore;

std::string user_name(uid_t user) {
  const passwd* entry = getpwuid(user);
  return entry == nullptr ? concat(user) : printable(entry->pw_name);
}

struct Password {
  std::string text;
  std::string hash;
  bool is_generated = false;
};

Password make_password(const OfflineOptions& options, const config::Passwords& costs) {
  const bool is_generated = !options.password_from_stdin;
  const std::string text = is_generated ? auth::generate_password() : read_password();
  const config::HashCost& cost = is_generated ? costs.generated : costs.chosen;
  return {text, auth::hash_password(text, cost.memory_kib, cost.passes), is_generated};
}

// A password that its owner chose is not shown again.
void print_credentials(const OfflineOptions& options, const auth::PrincipalSpec& spec,
                       const Password& password) {
  if (options.json) {
    json::Object credentials{{"clientId", spec.client_id}, {"username", spec.username}};
    if (password.is_generated) credentials.set("password", password.text);
    console::print(credentials.dump());
    return;
  }
  console::print(concat("client ID: ", spec.client_id, "\nusername:  ", spec.username));
  if (password.is_generated) console::print("password:  " + password.text);
  if (!options.profile.path.empty()) console::print("profile:   " + printable(options.profile.path));
  if (password.is_generated)
    console::remark("The password is shown this once: the database holds only its hash.");
}

template <typename T>
void add_once(std::vector<T>& list, const T& entry) {
  if (std::find(list.begin(), list.end(), entry) == list.end()) list.push_back(entry);
}

auth::Grant parse_shared_grant(const std::string& text) {
  const size_t equals = text.find('=');
  if (equals == 0 || equals == std::string::npos) {
    throw Failure(concat("--shared takes GROUP=FILTER, but got \"", printable(text), '"'));
  }
  return {.filter = text.substr(equals + 1), .share_group = text.substr(0, equals)};
}

auth::PrincipalSpec make_spec(const std::string& client_id, const PrincipalOptions& options) {
  auth::PrincipalSpec spec{
      .client_id = client_id,
      .username = options.username.empty() ? client_id : options.username,
      .kind = auth::parse_kind(options.kind).value(),
  };
  for (const std::string& filter : options.publish) add_once(spec.publish_filters, filter);
  for (const std::string& filter : options.subscribe) add_once(spec.subscribe_filters, filter);
  for (const std::string& filter : options.broadcast) add_once(spec.grants, {.filter = filter});
  for (const std::string& filter : options.narrowable)
    add_once(spec.grants, {.filter = filter, .narrowable = true});
  for (const std::string& text : options.shared) add_once(spec.grants, parse_shared_grant(text));
  if (spec.grants.empty()) spec.grants = auth::broadcast_grants(spec.subscribe_filters);
  for (const auth::Grant& grant : spec.grants) {
    const auto covers_it = [&](const std::string& filter) { return wire::covers(filter, grant.filter); };
    if (!wire::is_valid_filter(grant.filter) || std::ranges::none_of(spec.subscribe_filters, covers_it)) {
      spec.subscribe_filters.push_back(grant.filter);
    }
  }
  if (const std::optional<wire::Error> refusal = spec.validate()) throw Failure(refusal->message);
  return spec;
}

[[noreturn]] void throw_no_such_principal(const std::string& client_id) {
  throw Failure(
      concat("there is no principal \"", printable(client_id), "\"; `principal list` shows them all"));
}

auth::Principal require_principal(OfflineStore& store, const std::string& client_id) {
  std::optional<auth::Principal> principal = store.find(client_id);
  if (!principal) throw_no_such_principal(client_id);
  return std::move(*principal);
}

// Streams one JSON array, an element a line.
class ArrayPrinter {
 public:
  void add(const json::Object& element) {
    console::print(held_.empty() ? "[" : held_ + ',');
    held_ = element.dump();
  }
  void finish() const { console::print(held_.empty() ? "[]" : held_ + "\n]"); }

 private:
  std::string held_;
};

}  // namespace

std::string audit_actor() {
  return "offline:" + user_name(getuid());
}

config::Config load_for_database(const std::string& config_path) {
  config::Config config = load_config(config_path);
  const std::string directory = parent_directory(config.storage.sqlite_path);
  if (struct stat status{}; geteuid() == 0 && stat(directory.c_str(), &status) == 0 && status.st_uid != 0) {
    const std::string owner = user_name(status.st_uid);
    console::remark(concat("pssp-broker: warning: ", printable(directory), " belongs to ", owner,
                           ", who cannot open files that root creates there; use runuser -u ", owner,
                           " -- pssp-broker ..."));
  }
  return config;
}

void setup(const OfflineOptions& options) {
  const config::Config config = load_for_database(options.config_path);
  const auth::PrincipalSpec administrator{
      .client_id = "admin",
      .username = "admin",
      .kind = auth::Kind::administrator,
      .publish_filters = {"#"},
      .subscribe_filters = {"#", "$dead/#", "$presence/#"},
  };
  const Password password = make_password(options, config.passwords);
  // A database that exists is the better complaint, and create() makes it.
  const bool is_new = !path_exists(config.storage.sqlite_path);
  ProfileOutput profile(config, is_new ? options.profile : ProfileOptions(), administrator, password.text,
                        IfExists::fail);
  OfflineStore::create(config, administrator, password.hash, audit_actor());
  profile.publish();
  print_credentials(options, administrator, password);
}

void add_principal(const OfflineOptions& options, const PrincipalOptions& principal) {
  const auth::PrincipalSpec spec = make_spec(options.client_id, principal);
  const config::Config config = load_for_database(options.config_path);
  OfflineStore store(config, audit_actor());
  if (store.find(spec.client_id)) {
    throw Failure(concat("the principal ", spec.client_id, " already exists; rotate it, or delete it first"));
  }
  const Password password = make_password(options, config.passwords);
  ProfileOutput profile(config, options.profile, spec, password.text, IfExists::fail);
  store.add(spec, password.hash);
  profile.publish();
  print_credentials(options, spec, password);
}

void rotate_principal(const OfflineOptions& options) {
  const config::Config config = load_for_database(options.config_path);
  OfflineStore store(config, audit_actor());
  const auth::Principal principal = require_principal(store, options.client_id);
  const Password password = make_password(options, config.passwords);
  ProfileOutput profile(config, options.profile, principal, password.text, IfExists::replace);
  store.rotate(principal.client_id, password.hash);
  profile.publish();
  print_credentials(options, principal, password);
}

void delete_principal(const OfflineOptions& options) {
  const config::Config config = load_for_database(options.config_path);
  if (!OfflineStore(config, audit_actor()).remove(options.client_id))
    throw_no_such_principal(options.client_id);
  console::print("deleted " + printable(options.client_id));
}

void list_principals(const OfflineOptions& options) {
  const config::Config config = load_for_database(options.config_path);
  OfflineStore store(config, audit_actor());
  if (options.json) {
    ArrayPrinter array;
    store.for_each_principal(
        [&](const auth::Principal& principal) { array.add(persistence::describe_principal(principal)); });
    array.finish();
    return;
  }
  console::Table rows = {{"CLIENT ID", "KIND", "USERNAME", "CREATED"}};
  store.for_each_principal([&](const auth::Principal& principal) {
    rows.push_back({printable(principal.client_id), std::string(auth::to_string(principal.kind)),
                    printable(principal.username), console::format_time(principal.created_unix_ms)});
  });
  console::print_table(rows);
}

void show_principal(const OfflineOptions& options) {
  const config::Config config = load_for_database(options.config_path);
  OfflineStore store(config, audit_actor());
  const auth::Principal principal = require_principal(store, options.client_id);
  if (options.json) {
    console::print(persistence::describe_principal(principal).dump());
    return;
  }
  console::Table rows = {
      {"client ID:", printable(principal.client_id)},
      {"username:", printable(principal.username)},
      {"kind:", std::string(auth::to_string(principal.kind))},
      {"created:", console::format_time(principal.created_unix_ms)},
  };
  if (principal.expires_unix_ms != 0)
    rows.push_back({"expires:", console::format_time(principal.expires_unix_ms)});
  for (const std::string& filter : principal.publish_filters) rows.push_back({"publish:", printable(filter)});
  for (const std::string& filter : principal.subscribe_filters)
    rows.push_back({"subscribe:", printable(filter)});
  for (const auth::Grant& grant : principal.grants) {
    std::string text = printable(concat(grant.share_group, grant.is_shared() ? "=" : "", grant.filter));
    if (grant.narrowable) text += ", narrowable";
    if (grant.not_before_unix_ms != 0)
      text += ", not before " + console::format_time(grant.not_before_unix_ms);
    rows.push_back({grant.is_shared() ? "shared:" : "broadcast:", std::move(text)});
  }
  console::print_table(rows);
}

void print_audit_trail(const OfflineOptions& options) {
  const config::Config config = load_for_database(options.config_path);
  OfflineStore store(config, audit_actor());
  if (options.json) {
    ArrayPrinter array;
    store.for_each_audit_entry([&](const json::Object& entry) { array.add(entry); });
    array.finish();
    return;
  }
  // The trail may be long, so it is not gathered to be aligned.
  store.for_each_audit_entry([](const json::Object& entry) {
    std::string line = console::format_time(entry.integer("at"));
    for (const std::string_view member : {"actor", "action", "target", "outcome", "detail"}) {
      const json::Value* value = entry.find(member);
      const std::string text = value == nullptr     ? ""
                               : value->if_string() ? *value->if_string()
                                                    : value->dump();
      line += "  " + (text.empty() ? "-" : printable(text, 64 * kKiB));
    }
    console::print(line);
  });
}

}  // namespace pssp::commands
