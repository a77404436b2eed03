#pragma once

#include <filesystem>
#include <string>

#include "broker/config/load.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "unit/support/files.h"

namespace pssp::config {

inline const std::string kDataKey = "dwdtCnMYpX08FsFyUbJmRd9ML4frwJkqsXf7pR25LCo";
inline const std::string kManagementKey = "XasIfmJKikt54X-Lg4AO5m87sSkmGLb9HC-LJ_-I4Os";
inline const std::string kServiceKey = "11qYAYKxCrfVS_7TyWQHOg7hcvPapiMlrwIaaPcHURo";

// Five lines, after which a test appends its own.
inline const std::string kMinimal =
    "[storage]\nsqlite_path = \"pssp.db\"\n[[listeners]]\nbind = \"127.0.0.1:6688\"\n"
    "static_private_key = \"" +
    kDataKey + "\"\n";
// Eight lines.
inline const std::string kWithManagement =
    kMinimal + "[management]\nbind = \"127.0.0.1:6690\"\nstatic_private_key = \"" + kManagementKey + "\"\n";
// Three lines.
inline const std::string kServiceEntry =
    "[[management.allowed_services]]\nservice_id = \"web\"\ned25519_public_key = \"" + kServiceKey + "\"\n";

inline std::string replaced(std::string text, const std::string& from, const std::string& to) {
  return text.replace(text.find(from), from.size(), to);
}

class Folder : public test::TemporaryDirectory {
 public:
  void write(const std::string& name, const std::string& contents) const {
    std::filesystem::create_directories(parent_directory(file(name)));
    write_private_file(file(name), contents, IfExists::replace);
  }

  Loaded load_text(const std::string& text) const {
    write("pssp.toml", text);
    return load(file("pssp.toml"));
  }

  // The message, from the file's name on.
  std::string refusal(const std::string& text) const {
    try {
      load_text(text);
    } catch (const Failure& failure) {
      return replaced(failure.what(), path() + '/', "");
    }
    return "accepted";
  }
};

}  // namespace pssp::config
