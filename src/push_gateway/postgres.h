#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "common/base/failure.h"

struct pg_conn;
struct pg_result;

// A thin layer over libpq in which every call has a deadline.
namespace pssp::push_gateway {

// The database cannot be reached, or refused a statement. The transaction, if any, is lost.
class DatabaseError : public Failure {
 public:
  explicit DatabaseError(const std::string& message, bool is_unique_violation = false)
      : Failure("PostgreSQL: " + message), is_unique_violation_(is_unique_violation) {}

  bool is_unique_violation() const { return is_unique_violation_; }

 private:
  bool is_unique_violation_;
};

// A statement's parameter, in PostgreSQL's text form.
struct Parameter {
  // NOLINTBEGIN(google-explicit-constructor): parameters are written as a list.
  Parameter(std::string value) : text(std::move(value)) {}
  Parameter(std::integral auto value) : text(std::to_string(value)) {}
  Parameter(const std::vector<Parameter>& array);
  // NOLINTEND(google-explicit-constructor)

  static Parameter bytes(std::string_view value);

  std::string text;
};

class Rows {
 public:
  explicit Rows(pg_result* result);

  int size() const;
  bool empty() const { return size() == 0; }
  // A null reads as empty, or as 0.
  std::string text(int row, const char* column) const;
  std::string bytes(int row, const char* column) const;
  uint64_t integer(int row, const char* column) const;

 private:
  std::unique_ptr<pg_result, void (*)(pg_result*)> result_;
};

bool is_valid_database_url(const std::string& url);

// For one thread at a time. All methods throw DatabaseError.
class Connection {
 public:
  enum class Patience { brief, long_running };

  explicit Connection(const std::string& url, Patience patience = Patience::brief);

  Rows query(const char* sql, std::initializer_list<Parameter> parameters = {});
  // Any number of statements.
  void execute(const char* sql);
  // Commits what `work` did, unless it throws. After an exception the connection must be dropped.
  void transaction(const std::function<void()>& work);
  // False once the server has hung up, or a call has left it inside a transaction.
  bool is_reusable() const;

 private:
  Rows await_result(bool was_sent);

  std::unique_ptr<pg_conn, void (*)(pg_conn*)> connection_;
  int timeout_ms_;
};

// Keeps idle connections for any thread to use. There are never more than threads that use it at once.
class Database {
 public:
  explicit Database(std::string url) : url_(std::move(url)) {}

  // Runs `work` on a connection to a database whose schema is this program's.
  void with_connection(const std::function<void(Connection&)>& work);
  void transaction(const std::function<void(Connection&)>& work);
  // Throws DatabaseError unless it answers.
  void ping();

 private:
  Connection acquire();

  std::string url_;
  std::mutex mutex_;
  std::vector<Connection> idle_;
};

}  // namespace pssp::push_gateway
