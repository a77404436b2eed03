#include "broker/persistence/recovery/unfiled_notes.h"

#include "common/base/overloaded.h"

namespace pssp::recovery {

void UnfiledNotes::add_trailer(std::string_view trailer, Catalog& catalog) {
  const uint64_t stored_unix_us = store::RowHeader::read(trailer).value().stored_unix_us;
  store::Trailer::for_each_note(trailer, [&](store::Note note) {
    std::visit(Overloaded{
                   [&](store::MarkNote& mark) { add_mark(std::move(mark), stored_unix_us); },
                   [&](store::TopicNote& topic) { catalog.add_topic(std::move(topic)); },
                   [&](store::DeadLetterNote& letters) { dead_letters.push_back(std::move(letters)); },
                   [&](auto& other) { others.emplace_back(std::move(other)); },
               },
               note);
  });
}

void UnfiledNotes::add_mark(store::MarkNote note, uint64_t stored_unix_us) {
  marks[std::string(note.producer)] = {std::move(note.mark), stored_unix_us / 1000};
}

}  // namespace pssp::recovery
