#include "broker/persistence/recovery/salvage.h"

#include "broker/persistence/store/draft.h"

namespace pssp::recovery {

Rebuilt salvage(Source& source, const std::string& output_path, const std::string& actor) {
  store::Draft draft(output_path);
  Rebuilt result = rebuild(source, {.path = draft.path(), .actor = actor, .action = "salvage"});
  draft.publish();
  return result;
}

}  // namespace pssp::recovery
