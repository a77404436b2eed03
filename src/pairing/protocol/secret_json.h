#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

namespace pssp::pairing {

// Reads JSON that holds a secret. base/json would leave copies in its tree and in its thread's parser;
// this wipes every byte that it has seen. Members are named by JSON pointers, such as "/data/name".
class SecretJson {
 public:
  explicit SecretJson(std::string_view text);
  ~SecretJson();

  // Text that is no JSON has no members.
  bool has(std::string_view pointer) const;

  // Each is empty if the member is missing or has another type. Views live as long as this object.
  std::optional<std::string_view> string(std::string_view pointer) const;
  std::optional<uint64_t> integer(std::string_view pointer) const;
  std::optional<bool> boolean(std::string_view pointer) const;

 private:
  struct Document;
  std::unique_ptr<Document> document_;
};

}  // namespace pssp::pairing
