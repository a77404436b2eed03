#include "cli/fleet_file.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <unordered_map>

#include "cli/provision.h"
#include "cli/spreadsheet.h"
#include "client/management_json.h"
#include "common/base/bytes.h"
#include "common/base/text.h"
#include "common/wire/topic.h"

namespace pssp::cli {
namespace {

// A column of the CSV, which means what the flag of `provision` with its name does.
struct FleetColumn {
  std::string_view name;
  std::string PrincipalFlags::* value = nullptr;
  std::vector<std::string> PrincipalFlags::* list = nullptr;
};

constexpr auto kFleetColumns = std::to_array<FleetColumn>({
    {"clientid", &PrincipalFlags::client_id},
    {"username", &PrincipalFlags::username},
    {"kind", &PrincipalFlags::kind},
    {"expires", &PrincipalFlags::expires},
    {"notbefore", &PrincipalFlags::not_before},
    {"publish", nullptr, &PrincipalFlags::publish},
    {"subscribe", nullptr, &PrincipalFlags::subscribe},
    {"broadcast", nullptr, &PrincipalFlags::broadcast},
    {"narrowable", nullptr, &PrincipalFlags::narrowable},
    {"shared", nullptr, &PrincipalFlags::shared},
});
constexpr std::string_view kFleetColumnNames =
    "client_id, username, kind, publish, subscribe, broadcast, narrowable, shared, not_before and expires";

std::string in_quotes(std::string_view text) {
  return concat('"', printable(text, 80), '"');
}

std::string lower_case(std::string_view text) {
  std::string lowered(text);
  for (char& character : lowered)
    character = static_cast<char>(std::tolower(static_cast<unsigned char>(character)));
  return lowered;
}

// "Client ID", "client_id" and "clientId" are one name, and so are "publish", "Publish 2" and
// "publishTopics".
const FleetColumn* find_column(std::string_view heading) {
  std::string name = lower_case(heading);
  std::erase_if(name, [](char character) {
    return std::string_view(" _-\r\n0123456789").find(character) != std::string_view::npos;
  });
  const auto* const found =
      std::find_if(kFleetColumns.begin(), kFleetColumns.end(), [&](const FleetColumn& column) {
        return name == column.name || (column.list != nullptr && name == concat(column.name, "topics"));
      });
  return found == kFleetColumns.end() ? nullptr : found;
}

bool is_heading_row(const Sheet::Row& row) {
  return std::any_of(row.cells.begin(), row.cells.end(),
                     [](const std::string& cell) { return find_column(cell) == kFleetColumns.data(); });
}

// The one under which the file has a heading client_id.
char find_delimiter(std::string_view text) {
  constexpr size_t kRowsSearched = 50;
  for (const char delimiter : {',', ';', '\t', '|'}) {
    const Sheet start = parse_csv(text.substr(0, 64 * kKiB), delimiter, kRowsSearched);
    if (std::any_of(start.rows.begin(), start.rows.end(), is_heading_row)) return delimiter;
  }
  throw Failure("it is neither JSON Lines nor CSV with a column that is headed client_id");
}

// By position, and null for a column that is ignored.
std::vector<const FleetColumn*> read_headings(const Sheet::Row& row, const FleetOptions& options) {
  std::vector<const FleetColumn*> columns;
  for (const std::string& heading : row.cells) {
    const auto names_it = [&](const std::string& name) { return lower_case(name) == lower_case(heading); };
    const bool is_ignored =
        std::any_of(options.ignored_columns.begin(), options.ignored_columns.end(), names_it);
    const FleetColumn* column = is_ignored ? nullptr : find_column(heading);
    if (column == nullptr && !is_ignored && !heading.empty()) {
      throw Failure(concat("row ", row.number, ": the column ", in_quotes(heading), " is none of ",
                           kFleetColumnNames, "; rename it, or pass it to --ignore-column"));
    }
    if (column != nullptr && column->list == nullptr &&
        std::count(columns.begin(), columns.end(), column) > 0)
      throw Failure(concat("row ", row.number, ": the column ", in_quotes(heading), " is there twice"));
    columns.push_back(column);
  }
  return columns;
}

void append_list(std::vector<std::string>& list, std::string_view cell) {
  while (!cell.empty()) {
    const size_t end = std::min(cell.find_first_of(",;\r\n"), cell.size());
    const std::string_view item = trim_cell(cell.substr(0, end));
    if (item.find(' ') != std::string_view::npos) {
      throw Failure(
          concat(in_quotes(item), " may be one filter or several: separate them with ; or use JSON Lines"));
    }
    if (!item.empty()) list.emplace_back(item);
    cell.remove_prefix(std::min(end + 1, cell.size()));
  }
}

// Each of these is a valid name or topic too, so taking it either way would be a guess.
void refuse_placeholder(std::string_view cell) {
  constexpr auto kPlaceholders = std::to_array<std::string_view>({"-", "n/a", "na", "nan", "none", "null"});
  if (std::count(kPlaceholders.begin(), kPlaceholders.end(), lower_case(cell)) > 0)
    throw Failure(
        concat(in_quotes(cell), " may stand for no value: leave the cell empty, or use JSON Lines"));
}

ProvisionRequest read_csv_row(const Sheet::Row& row, const Sheet::Row& headings,
                              const std::vector<const FleetColumn*>& columns) {
  PrincipalFlags flags;
  for (size_t index = 0; index < row.cells.size(); ++index) {
    const std::string& cell = row.cells[index];
    if (cell.empty()) continue;
    if (index >= columns.size() || headings.cells[index].empty())
      throw Failure(concat(in_quotes(cell), " is in column ", index + 1, ", which has no heading"));
    const FleetColumn* column = columns[index];
    if (column == nullptr) continue;
    refuse_placeholder(cell);
    if (column->list != nullptr) {
      append_list(flags.*column->list, cell);
    } else {
      flags.*column->value = cell;
    }
  }
  flags.kind = lower_case(flags.kind);
  return flags.to_request();
}

// The members are those of provisionPrincipal.
ProvisionRequest read_json_line(std::string_view line) {
  const json::Object parsed = json::parse_object(line);
  json::Object members;
  for (const auto& [name, value] : parsed.members()) {
    if (!value.is_null()) members.set(name, value);
  }
  members.allow_only(
      {"clientId", "username", "kind", "publishTopics", "subscribeTopics", "deliveryGrants", "expiresAt"});
  ProvisionRequest request{.client_id = members.string("clientId"),
                           .username = members.optional_string("username").value_or(""),
                           .kind = members.optional_string("kind").value_or(""),
                           .expires_unix_ms = members.optional_integer("expiresAt", 1).value_or(0)};
  if (members.has("publishTopics")) request.publish_topics = members.strings("publishTopics");
  if (members.has("subscribeTopics")) request.subscribe_topics = members.strings("subscribeTopics");
  if (!members.has("deliveryGrants")) return request;
  request.delivery_grants = client::read_grants(members.array("deliveryGrants"));
  for (const json::Value& value : members.array("deliveryGrants")) {
    const json::Object& grant = *value.if_object();
    grant.allow_only({"filter", "mode", "shareGroup", "narrowable", "notBefore"});
    if (grant.string("mode") !=
        (grant.optional_string("shareGroup").value_or("").empty() ? "broadcast" : "shared"))
      throw Failure(R"(a grant's mode is "shared" with a shareGroup, and "broadcast" without one)");
  }
  return request;
}

void check_name(std::string_view what, std::string_view name) {
  if (wire::is_valid_name(name)) return;
  const bool looks_rounded = name.find("E+") != std::string_view::npos;
  throw Failure(concat("the ", what, ' ', in_quotes(name), " must be ", wire::kNameRule,
                       looks_rounded ? "; a spreadsheet has rounded it, so format that column as text" : ""));
}

void check_request(const ProvisionRequest& request) {
  if (request.client_id.empty()) throw Failure("the client ID is missing");
  check_name("client ID", request.client_id);
  if (!request.username.empty()) check_name("username", request.username);
  if (request.kind.empty()) throw Failure("the kind is missing; give it there, or pass --kind");
  if (request.kind != "device" && request.kind != "worker" && request.kind != "service")
    throw Failure(concat("the kind ", in_quotes(request.kind), " must be device, worker or service"));
  for (const auto* filters : {&request.publish_topics, &request.subscribe_topics}) {
    for (const std::string& filter : *filters) {
      if (!wire::is_valid_filter(filter))
        throw Failure(concat(in_quotes(filter), " is no filter: a filter is ", wire::kFilterRule));
    }
  }
}

class FleetBuilder {
 public:
  explicit FleetBuilder(const FleetOptions& options) : options_(options) {}

  bool wants_more() const { return fleet_.problems.size() < kMaxFleetProblems; }

  // `read` returns the request at that place, or throws a Failure.
  template <typename Reader>
  void add(const std::string& place, Reader read) {
    if (fleet_.members.size() == kMaxFleetSize)
      throw Failure(concat("it has more than ", kMaxFleetSize, " principals; split it"));
    try {
      ProvisionRequest request = read();
      if (request.kind.empty()) request.kind = options_.kind;
      check_request(request);
      const auto [first, is_new] = places_.emplace(request.client_id, place);
      if (!is_new) throw Failure(concat(request.client_id, " is in ", first->second, " too"));
      fleet_.members.push_back({place, std::move(request)});
    } catch (const Failure& failure) {
      fleet_.problems.push_back(concat(place, ": ", failure.what()));
    }
  }

  Fleet take() { return std::move(fleet_); }

 private:
  const FleetOptions& options_;
  Fleet fleet_;
  std::unordered_map<std::string, std::string> places_;  // By client ID.
};

Fleet parse_json_lines(std::string_view text, const FleetOptions& options) {
  FleetBuilder builder(options);
  for (size_t number = 1; !text.empty() && builder.wants_more(); ++number) {
    const size_t end = std::min(text.find_first_of("\r\n"), text.size());
    const std::string_view line = trim_cell(text.substr(0, end));
    if (!line.empty()) builder.add(concat("line ", number), [&] { return read_json_line(line); });
    text.remove_prefix(std::min(end + (text.substr(end).starts_with("\r\n") ? 2 : 1), text.size()));
  }
  return builder.take();
}

Fleet parse_sheet(std::string_view text, const FleetOptions& options) {
  // Twice the limit leaves room for titles and repeated headings.
  const Sheet sheet = parse_csv(text, find_delimiter(text), 2 * kMaxFleetSize);
  if (!sheet.problem.empty()) throw Failure(sheet.problem);
  const auto headings = std::find_if(sheet.rows.begin(), sheet.rows.end(), is_heading_row);
  if (headings == sheet.rows.end()) throw Failure("no column is headed client_id");
  const std::vector<const FleetColumn*> columns = read_headings(*headings, options);
  FleetBuilder builder(options);
  for (auto row = headings + 1; row != sheet.rows.end() && builder.wants_more(); ++row) {
    // Files that were joined repeat their headings.
    if (row->cells == headings->cells) continue;
    builder.add(concat("row ", row->number), [&] { return read_csv_row(*row, *headings, columns); });
  }
  return builder.take();
}

}  // namespace

Fleet parse_fleet(std::string_view text, const FleetOptions& options) {
  Fleet fleet = trim(text).starts_with('{') ? parse_json_lines(text, options) : parse_sheet(text, options);
  if (fleet.members.empty() && fleet.problems.empty()) throw Failure("it lists no principal");
  return fleet;
}

}  // namespace pssp::cli
