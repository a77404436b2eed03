#include <doctest/doctest.h>

#include "common/base/encoding.h"
#include "unit/broker/config/fixture.h"

namespace pssp::config {
namespace {

// Every refusal is one line, starts with its place, and shows no private key.
void check_refused(const std::string& text, const std::string& place, const std::string& advice) {
  const std::string message = Folder().refusal(text);
  INFO(message);
  CHECK(message.starts_with(place));
  CHECK(message.find(advice) != std::string::npos);
  CHECK(message.find('\n') == std::string::npos);
  CHECK(message.find(kDataKey.substr(4, 12)) == std::string::npos);
  CHECK(message.find(kManagementKey.substr(4, 12)) == std::string::npos);
}

void check_service_refused(const std::string& key, const std::string& value, const std::string& advice) {
  check_refused(concat(kWithManagement, kServiceEntry, key, " = ", value),
                concat("pssp.toml:12: management.allowed_services.", key, ": "), advice);
}

TEST_CASE("an unknown key is refused with the nearest known one") {
  check_refused(replaced(kMinimal, "sqlite_path", "sqlit_path"),
                "pssp.toml:2: storage.sqlit_path: ", "did you mean sqlite_path?");
  check_refused(kMinimal + "[managment]\n", "pssp.toml:6: managment: ", "did you mean management?");
  check_refused(kMinimal + "[limits]\nMAX_TOPICS = 1",
                "pssp.toml:7: limits.MAX_TOPICS: ", "mean max_topics?");
  check_refused(kMinimal + "[log]\nzebra_crossing = 1", "pssp.toml:7: ", "keys here are level, format");
  check_refused(kMinimal + "\"a\\nb\" = 1", "pssp.toml:6: listeners.a\\nb: ", "unknown key");
  check_service_refused("permission", "[]", "did you mean permissions?");
}

TEST_CASE("a wrong type or range is refused") {
  const auto check = [](const std::string& table, const std::string& key, const std::string& value,
                        const std::string& advice) {
    check_refused(concat(kMinimal, '[', table, "]\n", key, " = ", value),
                  concat("pssp.toml:7: ", table, '.', key, ": "), advice);
  };
  check("limits", "max_topics", "\"5\"", "must be a whole number, not text");
  check("limits", "max_topics", "5.0", "not a fraction");
  check("limits", "max_topics", "-1", "from 1 to");
  check("limits", "max_topics", "4294967297", "from 1 to");
  check("limits", "max_topics", "99999999999999999999999", "from 1 to");
  check("limits", "max_payload_bytes", "67108865", "from 1 to 67108864");
  check("limits", "memory_budget_bytes", "4194303", "raise it to 4194304");
  check("retention", "max_bytes", "16777215", "from 16777216 to");
  check("retention", "when_full", "\"drop\"", R"(one of "evict", "refuse")");
  check("runtime", "cores", "1", "a list");
  check("runtime", "cores", "[0, \"1\"]", "entry 2 must be a whole number");
  check("runtime", "cores", "[1, 1]", "entry 2 is repeated");
  check("presence", "kinds", "[\"phone\"]", "entry 1 must be one of \"device\"");
  check("metrics", "bind", "\"127.0.0.1:70000\"", "port up to 65535");
  check("metrics", "bind", "\"127.0.0.1:6688\"", "another listener");
  check_refused(replaced(kMinimal, "[[listeners]]", "[listeners]"), "pssp.toml:3: ", "write [[listeners]]");
  check_refused(kMinimal + "[[log]]", "pssp.toml:6: log: ", "write [log]");
}

TEST_CASE("settings that contradict each other are refused") {
  check_refused(kMinimal + "[runtime]\ncores = [0]\nnetwork_threads = 1",
                "pssp.toml:8: ", "as well as cores");
  check_refused(kMinimal + "static_private_key_file = \"k\"", "pssp.toml:6: ", "keep one");
  check_refused(kMinimal + "security = \"plaintext\"", "pssp.toml:5: ", "needs security = \"aes-only\"");
  check_refused(kMinimal + "certificate_file = \"c\"", "pssp.toml:6: ", "needs security = \"tls\"");
  check_refused(kMinimal + "[[groups]]\nname = \"g\"\n[[groups]]\nname = \"g\"", "pssp.toml:9: ", "repeated");
  check_refused(kMinimal + "[[groups]]\nname = \"g\"\nmax_processing_seconds = 29",
                "pssp.toml:8: ", "which is 30");
  check_refused(kMinimal + "[retention]\nmax_bytes = 16777216\n[limits]\nmax_payload_bytes = 16777216",
                "pssp.toml:7: retention.max_bytes: ", "raise it to 33554432");
}

TEST_CASE("a key without its unit, or with another, is answered with the right one") {
  for (const char* key : {"max_age", "max_age_days", "MAX_AGE"})
    check_refused(concat(kMinimal, "[retention]\n", key, " = '7d'"),
                  "pssp.toml:7: ", "mean max_age_seconds?");
  check_refused(kMinimal + "[retention]\nmax_size = '1GiB'", "pssp.toml:7: ", "mean max_bytes?");
}

TEST_CASE("a size or a time with a wrong unit is refused") {
  const auto check = [](const std::string& line, const std::string& advice) {
    check_refused(concat(kMinimal, "[retention]\n", line), "pssp.toml:7: retention.", advice);
  };
  check("max_bytes = '7d'", "such as \"64KiB\"");
  check("max_bytes = '10G'", "GiB");
  check("max_bytes = '1MiB'", "from 16MiB to");
  check("max_bytes = 1.5e10", "whole number of bytes");
  check("max_age_seconds = '3600'", "without quotes");
  check("max_age_seconds = '1500ms'", "a multiple of 1s");
  check("max_age_seconds = '0s'", "from 1s to");
}

TEST_CASE("a retention rule that can never match is refused") {
  const auto rule = [](const std::string& filter) {
    return concat("[[retention.rules]]\nfilter = '", filter, "'\n");
  };
  check_refused(kMinimal + rule("a/#/b"), "pssp.toml:7: retention.rules.filter: ", "only as the last");
  check_refused(kMinimal + rule("$SYS/#"), "pssp.toml:7: ", "can never match");
  check_refused(kMinimal + rule("x") + rule("a/#") + rule("a/+/b"), "pssp.toml:11: ", "since rule 2 takes");
  check_refused(kMinimal + "[[retention.rules]]\nkeep_last = true", "pssp.toml:6: ", "filter: is required");
  CHECK(Folder().refusal(kMinimal + rule("a/+/b") + rule("#") + rule("$presence/+")) == "accepted");
  CHECK(Folder().load_text(kMinimal + rule("a/*/b")).warnings.at(0).find("write +") != std::string::npos);
}

TEST_CASE("listeners whose addresses overlap are refused") {
  for (const char* bind : {"0.0.0.0:6688", "[::ffff:127.0.0.1]:6688"})
    check_refused(concat(kMinimal, "[metrics]\nbind = '", bind, '\''),
                  "pssp.toml:7: ", "overlaps 127.0.0.1:6688");
  check_refused(replaced(kMinimal, "127.0.0.1", "[::]") + "[metrics]\nbind = '[::1]:6688'",
                "pssp.toml:7: ", "overlaps");
  for (const char* bind : {"0.0.0.0:6689", "127.0.0.2:6688", "[::1]:6688"})
    CHECK(Folder().refusal(concat(kMinimal, "[metrics]\nbind = '", bind, '\'')) == "accepted");
}

TEST_CASE("MQTT, {id} and scheduled backups are refused without what they need") {
  check_refused(kMinimal + "protocol = 'mqtt'", "pssp.toml:6: listeners.protocol: ", "security = \"tls\"");
  check_refused(kMinimal + "[backups]\ninterval_seconds = '1d'", "pssp.toml:7: ", "storage.backup_directory");
  check_refused(kMinimal + "[backups]\nkeep = 3", "pssp.toml:7: ", "needs interval_seconds");
  check_service_refused("publish_topic_patterns", R"(["a/d-{id}"])", "whole level");
  check_service_refused("client_id_patterns", "['a-*', '*-*']\npublish_topic_patterns = ['a/{id}']",
                        "entry 2 must have exactly one *");
}

TEST_CASE("what is required is named") {
  check_refused("", "pssp.toml: listeners: ", "required");
  check_refused(kMinimal.substr(kMinimal.find("[[")), "pssp.toml: storage.sqlite_path: ", "required");
  check_refused(replaced(kMinimal, "static_private_key", "#"),
                "pssp.toml:3: listeners.static_private_key: ", "generate-aes-only-private-key");
  check_refused(replaced(kMinimal, "pssp.db", ":memory:"), "pssp.toml:2: ", "plain path");
}

TEST_CASE("a placeholder or damaged key is refused") {
  for (const std::string& key : {std::string("替换为管理面_X25519_私钥"), std::string("REPLACE_ME"),
                                 std::string(43, 'A'), kDataKey.substr(1), kDataKey + "AAAA"}) {
    check_refused(replaced(kMinimal, kDataKey, key),
                  "pssp.toml:5: listeners.static_private_key: ", "placeholder");
  }
  check_refused(kWithManagement + replaced(kServiceEntry, kServiceKey, "…"),
                "pssp.toml:11: ", "generate-management-service-key");
}

TEST_CASE("the two planes may not share a key, however it is spelt") {
  std::string twin = from_base64url(kDataKey).value();
  twin[0] ^= 1;  // X25519 ignores this bit.
  for (const std::string& key : {kDataKey, kDataKey + "=", to_base64url(twin)}) {
    check_refused(replaced(kWithManagement, kManagementKey, key),
                  "pssp.toml:8: management.static_private_key: ", "different keys");
  }
  check_refused(replaced(kWithManagement, "[management]",
                         concat("next_static_private_key = \"", kManagementKey, "\"\n[management]")),
                "pssp.toml:9: ", "different keys");
}

TEST_CASE("the management plane cannot be opened up") {
  check_refused(kWithManagement + "encryption_enabled = false",
                "pssp.toml:9: management.encryption_enabled: ", "must be true");
  check_refused(kWithManagement + kServiceEntry + kServiceEntry, "pssp.toml:13: ", "service_id: is repeated");
  check_service_refused("principal_kinds", R"(["device", "administrator"])", "entry 2 is administrator");
  check_service_refused("permissions", R"(["principal.*"])", "one of \"principal.provision\"");
  check_service_refused("publish_topic_patterns", R"(["/api/#"])", "has #");
  check_service_refused("subscribe_topic_patterns", R"(["#"])", "has #");
  check_service_refused("publish_topic_patterns", R"(["/api/device-*/x"])", "whole level");
  check_service_refused("subscribe_topic_patterns", R"(["a/**"])", "whole level");
  check_service_refused("allowed_share_groups", R"(["audio-*"])", "exact group name");
  check_service_refused("client_id_patterns", R"(["ox-?"])", "only wildcard");
  check_refused(kWithManagement + kServiceEntry + "publish_topic_patterns = [\n\"a\",\n\"#\",\n]",
                "pssp.toml:14: ", "entry 2");
}

TEST_CASE("plaintext stays on loopback unless it is allowed to leave") {
  const std::string listener = "[[listeners]]\nsecurity = \"plaintext\"\nbind = ";
  for (const char* bind : {"\"0.0.0.0:1\"", "\"[::]:1\"", "\"192.0.2.1:1\""}) {
    check_refused(concat(kMinimal, listener, bind),
                  "pssp.toml:8: listeners.bind: ", "allow_remote_plaintext");
    CHECK(Folder().refusal(concat(kMinimal, listener, bind, "\nallow_remote_plaintext = true")) ==
          "accepted");
  }
  for (const char* bind : {"\"127.0.0.2:1\"", "\"[::1]:1\"", "\"localhost:1\""}) {
    CHECK(Folder().refusal(concat(kMinimal, listener, bind)) == "accepted");
  }
}

TEST_CASE("a secret in the wrong place is not echoed") {
  const std::string quoted = concat('"', kDataKey, '"');
  check_refused(replaced(kMinimal, quoted, kDataKey), "pssp.toml:5: static_private_key: ", "quotes");
  check_refused(replaced(kMinimal, quoted, '"' + kDataKey), "pssp.toml:5: static_private_key: ", "quotes");
  check_refused(kMinimal + "static_private_key = " + quoted, "pssp.toml:6: static_private_key: ", "twice");
  check_refused(kMinimal + kManagementKey + "\n", "pssp.toml:6: ", "not valid TOML");
  check_refused(kMinimal + kManagementKey + " = 1", "pssp.toml:6: ", "unknown key");
  check_refused(kMinimal + "security = " + quoted, "pssp.toml:6: ", "one of");
  check_refused(replaced(kMinimal, "static_private_key", "static_private_key_file"),
                "pssp.toml:5: ", "looks like the key itself");
}

TEST_CASE("characters that are hard to see are named") {
  check_refused(replaced(kMinimal, "bind =", "bind\u00a0="), "pssp.toml:4: ", "no-break space");
  check_refused(replaced(kMinimal, "\"pssp.db\"", "\u201cpssp.db\u201d"), "pssp.toml:2: ", "curly quote");
  check_refused(replaced(kMinimal, "\n", "\r"), "pssp.toml:1: ", "CR alone");
}

TEST_CASE("a file that is too large, too deep or no text is refused before it is parsed") {
  check_refused(kMinimal + std::string(kMiB, '\n'), "pssp.toml is larger", "1048576");
  check_refused(kMinimal + '#' + std::string(20'000, 'x'), "pssp.toml:6: ", "longer than 16384");
  check_refused(kMinimal + "# caf\xe9", "pssp.toml:6: ", "UTF-8");
  check_refused(std::string("\xff\xfe[\0s\0", 6), "pssp.toml:1: ", "UTF-8");
  const auto repeat = [](const std::string& piece, int times) {
    std::string text;
    while (times-- > 0) text += piece;
    return text;
  };
  for (const std::string& deep :
       {"a = " + repeat("[\n", 9000), "a = " + repeat("{a=", 5000), repeat("a.", 8000) + "a = 1",
        '[' + repeat("a.", 8000) + "a]", "a = " + repeat("[\"]\",", 3000),
        "a = " + repeat("['''\n]''', # ]\n", 9000), "a = " + repeat("[", 33) + repeat("]", 33)}) {
    check_refused(kMinimal + deep, "pssp.toml:", "nested more than 32 deep");
  }
  check_refused(kMinimal + "a = " + repeat("[", 32) + repeat("]", 32), "pssp.toml:6: ", "unknown key");
  CHECK(Folder().refusal(replaced(kMinimal, "pssp.db", repeat("[.", 40)) + '#' + repeat("[{.", 40)) ==
        "accepted");
  check_refused(kMinimal + "a = [\n" + repeat("1,\n", 40'000) + ']', "pssp.toml:", "more than 32768");
  CHECK_THROWS_AS(load(Folder().path()), Failure);
}

}  // namespace
}  // namespace pssp::config
