#include <doctest/doctest.h>
#include <sys/stat.h>

#include "common/base/encoding.h"
#include "unit/broker/config/fixture.h"

namespace pssp::config {
namespace {

using namespace std::chrono_literals;
using Strings = std::vector<std::string>;

std::string text_of(const Key& key) {
  return to_base64url(as_view(key));
}

TEST_CASE("a listener and a database are enough") {
  const Folder folder;
  const auto [config, warnings] = folder.load_text(kMinimal);
  CHECK(warnings.empty());
  REQUIRE(config.listeners.size() == 1);
  CHECK(config.listeners[0].security == Security::aes_only);
  CHECK(text_of(config.listeners[0].static_private_key) == kDataKey);
  CHECK(config.storage.sqlite_path == folder.file("pssp.db"));
  CHECK(!config.management);
  CHECK(!config.metrics_bind);
  CHECK(!folder.load_text(kMinimal + "[management]\nenabled = false").config.management);
}

TEST_CASE("every tuning key reaches its setting") {
  const Config config = Folder()
                            .load_text(kMinimal + R"(
    [runtime]
    cores = [3, 2]
    hash_workers = 5
    persistence_core = 1
    control_core = 0
    busy_poll_microseconds = 50
    io = "epoll"
    [retention]
    max_bytes = 20_000_000_000
    max_age_seconds = 11
    when_full = "refuse"
    carry_over_bytes = 12
    unused_cursor_seconds = 13
    audit_max_age_seconds = 14
    audit_max_rows = 15
    [limits]
    max_payload_bytes = 21
    max_unacked_publishes = 22
    max_unacked_bytes = 2300
    max_connections = 24
    max_pending_logins = 25
    login_timeout_seconds = 26
    connections_per_principal = 27
    subscriptions_per_principal = 28
    cursors_per_principal = 29
    max_topics = 30
    memory_budget_bytes = 31_000_000
    [passwords]
    chosen_memory_kib = 41
    chosen_passes = 42
    generated_memory_kib = 43
    generated_passes = 44
    [[groups]]
    name = "g"
    dispatch = "by_topic"
    ack_timeout_seconds = 51
    max_processing_seconds = 52
    max_attempts = 53
    [presence]
    kinds = ["worker"]
    [log]
    level = "warning"
    format = "json")")
                            .config;
  CHECK(config.runtime == Runtime{{3, 2}, 0, 5, 1, 0, 50us, IoBackend::epoll});
  const Retention& retention = config.retention;
  CHECK(std::tie(retention.max_bytes, retention.max_age, retention.when_full, retention.carry_over_bytes,
                 retention.unused_cursor, retention.audit_max_age, retention.audit_max_rows) ==
        std::tuple(20'000'000'000U, 11s, WhenFull::refuse, 12U, 13s, 14s, 15U));
  const Limits& limits = config.limits;
  CHECK(std::tie(limits.max_payload_bytes, limits.max_unacked_publishes, limits.max_unacked_bytes,
                 limits.max_connections, limits.max_pending_logins, limits.login_timeout,
                 limits.connections_per_principal, limits.subscriptions_per_principal,
                 limits.cursors_per_principal, limits.max_topics, limits.memory_budget_bytes) ==
        std::tuple(21U, 22U, 2300U, 24U, 25U, 26s, 27U, 28U, 29U, 30U, 31'000'000U));
  const auto [chosen, generated] = config.passwords;
  CHECK(std::tie(chosen.memory_kib, chosen.passes, generated.memory_kib, generated.passes) ==
        std::tuple(41U, 42U, 43U, 44U));
  const Group group = config.group("g");
  CHECK(std::tie(group.dispatch, group.ack_timeout, group.max_processing, group.max_attempts) ==
        std::tuple(Dispatch::by_topic, 51s, 52s, 53U));
  CHECK(config.presence_kinds == std::vector{auth::Kind::worker});
  CHECK(config.log_level == log::Level::warning);
  CHECK(config.log_format == log::Format::json);
}

TEST_CASE("defaults make room for what is set") {
  const Config config = Folder()
                            .load_text(kMinimal +
                                       "[limits]\nmax_payload_bytes = 67108864\n"
                                       "[[groups]]\nname = \"g\"\nack_timeout_seconds = 7200")
                            .config;
  CHECK(config.limits.max_unacked_bytes == 64 * kMiB);
  CHECK(config.group("g").max_processing == 7200s);
}

TEST_CASE("sizes and times take units, and the first retention rule that matches applies") {
  const Config config = Folder()
                            .load_text(kMinimal + R"(
    [retention]
    max_bytes = "20 GiB"
    max_age_seconds = "1d"
    retained_max_bytes = "1MB"
    [[retention.rules]]
    filter = "d/+/state"
    keep_last = true
    [[retention.rules]]
    filter = "d/#"
    max_age_seconds = "30d"
    [[rate_limits]]
    bytes_per_second = "64kB"
    [limits]
    sessions_per_principal = 3
    [mqtt]
    max_inflight = 4
    [push]
    grace_milliseconds = "1.5s"
    claim_seconds = "2m"
  )")
                            .config;
  const Retention& retention = config.retention;
  CHECK(retention.max_bytes == 20'480 * kMiB);
  CHECK(retention.dead_letter_max_bytes == 2048 * kMiB);
  CHECK(retention.retained_max_bytes == 1'000'000);
  CHECK(retention.rule_for("d/1/state")->keep_last);
  CHECK(retention.max_age_of("d/1/state") == 24h);
  CHECK(retention.max_age_of("d/1/audio") == 720h);
  CHECK(retention.max_age_of("other") == 24h);
  CHECK(retention.longest_age() == 720h);
  CHECK(config.rate_limits.at(0).bytes_per_second == 64'000);
  CHECK(config.limits.sessions_per_principal == 3);
  CHECK(config.mqtt.max_inflight == 4);
  CHECK(config.push.grace == 1500ms);
  CHECK(config.push.claim == 120s);
}

TEST_CASE("an entry with a star for the device's level loads as it is written") {
  const auto [config, warnings] = Folder().load_text(kWithManagement + kServiceEntry + R"(
    enabled = true
    permissions = ["principal.provision", "principal.delete"]
    principal_kinds = ["device"]
    client_id_patterns = ["ox-device-*"]
    username_patterns = ["device-*"]
    allowed_delivery_modes = ["broadcast"]
    allowed_share_groups = []
    publish_topic_patterns = [
      "/api/devices/*/heartbeat",
      "/api/devices/*/audio/chunks",
    ]
    subscribe_topic_patterns = ["/api/devices/*/commands"]
  )");
  CHECK(warnings.empty());
  const Service& web = config.management->allowed_services.at(0);
  CHECK(web.permissions == Strings{"principal.provision", "principal.delete"});
  CHECK(web.publish_topic_patterns == Strings{"/api/devices/*/heartbeat", "/api/devices/*/audio/chunks"});
  CHECK(web.subscribe_topic_patterns == Strings{"/api/devices/*/commands"});
  CHECK_FALSE(web.allows_narrowable);
}

TEST_CASE("the example configuration loads once its keys are filled in") {
  std::string text = read_file("deploy/pssp.aes-only.example.toml", kMiB);
  const Folder folder;
  CHECK(folder.refusal(text).find("placeholder") != std::string::npos);
  text = replaced(text, "REPLACE_WITH_DATA_PRIVATE_KEY", kDataKey);
  text = replaced(text, "REPLACE_WITH_MANAGEMENT_PRIVATE_KEY", kManagementKey);
  text = replaced(text, "REPLACE_WITH_WEB_SERVICE_PUBLIC_KEY", kServiceKey);
  const auto [config, warnings] =
      folder.load_text(replaced(text, "REPLACE_WITH_DEPLOYMENT_PUBLIC_KEY", kServiceKey));
  CHECK(warnings.empty());
  CHECK(config.listeners.at(0).advertised_address == Address{"broker.example.com", 6688});
  CHECK(config.storage.backup_directory == "/var/lib/pssp/backups");
  CHECK(config.metrics_bind == Address{"127.0.0.1", 6691});
  CHECK(text_of(config.management->static_private_key) == kManagementKey);
  const Service& web = config.management->allowed_services.at(0);
  CHECK(web.service_id == "oxrecorder-webservice");
  CHECK(text_of(web.ed25519_public_key) == kServiceKey);
  CHECK(web.permissions == Strings{"principal.provision", "principal.delete", "message.erase"});
  CHECK(web.principal_kinds == std::vector{auth::Kind::device});
  CHECK(web.client_id_patterns == Strings{"ox-device-*"});
  CHECK(web.username_patterns == Strings{"device-*"});
  CHECK(std::tie(web.allows_broadcast, web.allows_shared) == std::tuple(true, false));
  CHECK(web.publish_topic_patterns ==
        Strings{"/api/devices/{id}/heartbeat", "/api/devices/{id}/audio/chunks"});
  CHECK(web.subscribe_topic_patterns == Strings{"/api/devices/{id}/commands"});
  CHECK(config.management->allowed_services.at(1).allowed_share_groups == Strings{"audio-workers"});
}

TEST_CASE("files are read as editors and other tools write them") {
  const Folder folder;
  std::string windows = "\xEF\xBB\xBF";
  for (const char character : kWithManagement)
    windows += character == '\n' ? "\r\n" : std::string(1, character);
  CHECK(text_of(folder.load_text(windows).config.management->static_private_key) == kManagementKey);

  const auto data_key = [&](const std::string& text) {
    return text_of(folder.load_text(text).config.listeners.at(0).static_private_key);
  };
  const std::string from_file = replaced(kMinimal, " = \"" + kDataKey, "_file = \"keys/data");
  for (const std::string& spelling :
       {kManagementKey + "=", to_base64(from_base64url(kManagementKey).value())}) {
    CHECK(data_key(replaced(kMinimal, kDataKey, spelling)) == kManagementKey);
    folder.write("keys/data", concat("\xEF\xBB\xBF", spelling, " \t\r\n\n"));
    CHECK(data_key(from_file) == kManagementKey);
  }
}

TEST_CASE("IPv6 and host names are addresses, and a wildcard is advertised as loopback") {
  const auto advertised = [](const std::string& bind) {
    const Loaded loaded = Folder().load_text(replaced(kMinimal, "127.0.0.1:6688", bind));
    CHECK(loaded.config.listeners.at(0).bind.to_string() == bind);
    return loaded.config.listeners.at(0).advertised_address.to_string();
  };
  CHECK(advertised("[::1]:7") == "[::1]:7");
  CHECK(advertised("localhost:7") == "localhost:7");
  CHECK(advertised("0.0.0.0:7") == "127.0.0.1:7");
  CHECK(advertised("[::]:7") == "[::1]:7");
}

TEST_CASE("a secret that others can read gets one warning") {
  const Folder folder;
  const auto warnings_when_readable = [&](const std::string& text, const std::string& name) {
    CHECK(folder.load_text(text).warnings.empty());
    chmod(folder.file(name).c_str(), 0644);
    return load(folder.file("pssp.toml")).warnings;
  };
  const Strings inline_keys = warnings_when_readable(kWithManagement, "pssp.toml");
  REQUIRE(inline_keys.size() == 1);
  CHECK(inline_keys[0].ends_with("chmod 600 " + folder.file("pssp.toml")));

  folder.write("data.key", kDataKey);
  const std::string from_file = replaced(kMinimal, " = \"" + kDataKey, "_file = \"data.key");
  CHECK(warnings_when_readable(from_file, "pssp.toml").empty());
  CHECK(warnings_when_readable(from_file, "data.key").at(0).ends_with(folder.file("data.key")));
}

TEST_CASE("a service that can manage no principal gets a warning") {
  const Strings warnings = Folder()
                               .load_text(kWithManagement + kServiceEntry + R"(
    permissions = ["principal.provision"]
    principal_kinds = ["device"]
    client_id_patterns = ["*"])")
                               .warnings;
  REQUIRE(warnings.size() == 1);
  CHECK(warnings[0].find("username_patterns: is empty") != std::string::npos);
}

TEST_CASE("a misspelt {id} gets a warning") {
  const auto [config, warnings] = Folder().load_text(kWithManagement + kServiceEntry + R"(
    publish_topic_patterns = ["devices/{id}/state"]
    subscribe_topic_patterns = ["devices/{clientId}/commands"]
  )");
  REQUIRE(warnings.size() == 1);
  CHECK(warnings[0].find("subscribe_topic_patterns: has a level in braces") != std::string::npos);
}

TEST_CASE("a device may create a tenth of max_topics, or 1,000 if that is more") {
  const auto per_device = [](const std::string& keys) {
    return Folder().load_text(kMinimal + "[limits]\n" + keys).config.limits.max_topics_per_device;
  };
  CHECK(per_device("") == 100'000);
  CHECK(per_device("") == Limits().max_topics_per_device);
  CHECK(per_device("max_topics = 25_000") == 2500);
  CHECK(per_device("max_topics = 9_000") == 1000);
  CHECK(per_device("max_topics_per_device = 3") == 3);
}

TEST_CASE("only an ordered group has a window for each topic") {
  const std::string group = kMinimal + "[[groups]]\nname = \"g\"\n";
  const std::string ordered = group + "dispatch = \"by_topic\"\n";
  const Folder folder;
  CHECK(folder.load_text(ordered).config.group("g").max_inflight_per_topic == 1);
  CHECK(folder.load_text(ordered + "max_inflight_per_topic = 8").config.group("g").max_inflight_per_topic ==
        8);
  CHECK(folder.refusal(ordered + "max_inflight_per_topic = 1025").find("from 1 to 1024") !=
        std::string::npos);
  CHECK(folder.refusal(group + "max_inflight_per_topic = 8")
            .starts_with("pssp.toml:8: groups.max_inflight_per_topic: needs dispatch"));
}

TEST_CASE("a reload keeps what needs a restart, and names it") {
  const Config running = Folder().load_text(kWithManagement + kServiceEntry).config;
  Config next = running;
  next.limits.max_topics = 5;
  next.listeners[0].certificate_file = "renewed.pem";
  next.management->allowed_services[0].enabled = false;

  SUBCASE("nothing does") {
    CHECK(keep_restart_settings(running, next).empty());
  }
  SUBCASE("single settings") {
    next.listeners[0].static_private_key[5] ^= 1;
    next.storage.sqlite_path = "other.db";
    next.runtime.cores = {1};
    next.management->bind.port = 1;
    next.metrics_bind = Address{"::1", 2};
    CHECK(keep_restart_settings(running, next) == Strings{"listeners.static_private_key",
                                                          "storage.sqlite_path", "runtime.cores",
                                                          "management.bind", "metrics.bind"});
  }
  SUBCASE("a new listener ahead of the old") {
    next.listeners.insert(next.listeners.begin(), Listener{.bind = {"::1", 3}});
    CHECK(keep_restart_settings(running, next) == Strings{"listeners"});
  }

  CHECK(next.limits.max_topics == 5);
  CHECK(!next.management->allowed_services.at(0).enabled);
  CHECK(std::exchange(next.listeners.at(0).certificate_file, "") == "renewed.pem");
  CHECK(next.listeners == running.listeners);
  CHECK(next.storage == running.storage);
  CHECK(next.runtime == running.runtime);
  CHECK(next.management->bind == running.management->bind);
  CHECK(!next.metrics_bind);
}

TEST_CASE("turning management off by a reload leaves no service") {
  const Folder folder;
  const Config running = folder.load_text(kWithManagement + kServiceEntry).config;
  Config next = folder.load_text(kMinimal).config;
  CHECK(keep_restart_settings(running, next) == Strings{"management.enabled"});
  REQUIRE(next.management);
  CHECK(next.management->allowed_services.empty());
}

}  // namespace
}  // namespace pssp::config
