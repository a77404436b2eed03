#include "push_gateway/postgres.h"

#include <libpq-fe.h>
#include <poll.h>

#include <array>

#include "common/base/encoding.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "push_gateway/migrations.h"

namespace pssp::push_gateway {
namespace {

constexpr int kBriefTimeoutMs = 5000;
constexpr int kLongTimeoutMs = 600'000;

// Later lines, and a DETAIL in particular, can quote stored values.
std::string first_line(std::string_view message) {
  return printable(message.substr(0, message.find('\n')));
}

bool wait_for_socket(const pg_conn* connection, short events, int timeout_ms) {
  pollfd watched{.fd = PQsocket(connection), .events = events};
  return poll(&watched, 1, timeout_ms) > 0;
}

pg_conn* connect_to(const std::string& url) {
  // What the URL says overrides the entries before it.
  const std::array<const char*, 4> names{"connect_timeout", "fallback_application_name", "dbname", nullptr};
  const std::array<const char*, 4> values{"3", "pssp-push-gateway", url.c_str(), nullptr};
  return PQconnectdbParams(names.data(), values.data(), 1);
}

}  // namespace

Parameter::Parameter(const std::vector<Parameter>& array) : text("{") {
  for (const Parameter& element : array) {
    text += text.size() > 1 ? ",\"" : "\"";
    for (const char character : element.text) {
      if (character == '"' || character == '\\') text += '\\';
      text += character;
    }
    text += '"';
  }
  text += '}';
}

Parameter Parameter::bytes(std::string_view value) {
  return "\\x" + to_hex(value);
}

Rows::Rows(pg_result* result) : result_(result, PQclear) {}

int Rows::size() const {
  return PQntuples(result_.get());
}

std::string Rows::text(int row, const char* column) const {
  const char* value = PQgetvalue(result_.get(), row, PQfnumber(result_.get(), column));
  PSSP_CHECK(value != nullptr);
  return value;
}

std::string Rows::bytes(int row, const char* column) const {
  const std::string escaped = text(row, column);
  return escaped.empty() ? "" : from_hex(escaped.substr(2)).value();
}

uint64_t Rows::integer(int row, const char* column) const {
  return parse_unsigned(text(row, column)).value_or(0);
}

bool is_valid_database_url(const std::string& url) {
  PQconninfoOption* options = PQconninfoParse(url.c_str(), nullptr);
  const bool is_valid = options != nullptr;
  PQconninfoFree(options);
  return is_valid && !url.empty();
}

Connection::Connection(const std::string& url, Patience patience)
    : connection_(connect_to(url), PQfinish),
      timeout_ms_(patience == Patience::brief ? kBriefTimeoutMs : kLongTimeoutMs) {
  if (PQstatus(connection_.get()) != CONNECTION_OK || PQsetnonblocking(connection_.get(), 1) != 0) {
    throw DatabaseError(first_line(PQerrorMessage(connection_.get())));
  }
  PQsetNoticeProcessor(
      connection_.get(),
      [](void*, const char* notice) { log::debug("PostgreSQL notice", {{"text", first_line(notice)}}); },
      nullptr);
  // The timeouts free the locks of a replica that has frozen or vanished.
  execute(concat("SET statement_timeout = ", timeout_ms_,
                 "; SET idle_in_transaction_session_timeout = ", timeout_ms_,
                 "; SET default_transaction_isolation = 'read committed'; SET bytea_output = hex")
              .c_str());
}

Rows Connection::query(const char* sql, std::initializer_list<Parameter> parameters) {
  std::vector<const char*> values;
  for (const Parameter& parameter : parameters) values.push_back(parameter.text.c_str());
  return await_result(PQsendQueryParams(connection_.get(), sql, static_cast<int>(values.size()), nullptr,
                                        values.data(), nullptr, nullptr, 0) == 1);
}

void Connection::execute(const char* sql) {
  await_result(PQsendQuery(connection_.get(), sql) == 1);
}

Rows Connection::await_result(bool was_sent) {
  pg_conn* connection = connection_.get();
  if (!was_sent) throw DatabaseError(first_line(PQerrorMessage(connection)));
  Rows last(nullptr);
  for (;;) {
    for (int unsent = PQflush(connection); unsent != 0 || PQisBusy(connection);
         unsent = PQflush(connection)) {
      if (unsent >= 0 && !wait_for_socket(connection, unsent > 0 ? POLLIN | POLLOUT : POLLIN, timeout_ms_)) {
        throw DatabaseError("no answer in time");
      }
      if (unsent < 0 || PQconsumeInput(connection) != 1) {
        throw DatabaseError(first_line(PQerrorMessage(connection)));
      }
    }
    pg_result* result = PQgetResult(connection);
    if (result == nullptr) return last;
    last = Rows(result);
    if (PQresultStatus(result) != PGRES_COMMAND_OK && PQresultStatus(result) != PGRES_TUPLES_OK) {
      const char* state = PQresultErrorField(result, PG_DIAG_SQLSTATE);
      throw DatabaseError(first_line(PQresultErrorMessage(result)),
                          state != nullptr && std::string_view(state) == "23505");
    }
  }
}

void Connection::transaction(const std::function<void()>& work) {
  execute("BEGIN");
  work();
  execute("COMMIT");
}

bool Connection::is_reusable() const {
  // A server says nothing to an idle connection but farewell.
  return PQtransactionStatus(connection_.get()) == PQTRANS_IDLE &&
         !wait_for_socket(connection_.get(), POLLIN, 0);
}

Connection Database::acquire() {
  {
    const std::lock_guard lock(mutex_);
    while (!idle_.empty()) {
      Connection connection = std::move(idle_.back());
      idle_.pop_back();
      if (connection.is_reusable()) return connection;
    }
  }
  Connection connection(url_);
  require_current_schema(connection);
  return connection;
}

void Database::with_connection(const std::function<void(Connection&)>& work) {
  // An exception closes the connection, which rolls back whatever was open.
  Connection connection = acquire();
  work(connection);
  const std::lock_guard lock(mutex_);
  idle_.push_back(std::move(connection));
}

void Database::transaction(const std::function<void(Connection&)>& work) {
  with_connection([&](Connection& connection) { connection.transaction([&] { work(connection); }); });
}

void Database::ping() {
  with_connection([](Connection& connection) { connection.execute("SELECT 1"); });
}

}  // namespace pssp::push_gateway
