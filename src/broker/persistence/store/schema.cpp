#include "broker/persistence/store/schema.h"

#include <array>

#include "common/base/text.h"

namespace pssp::store {
namespace {

// A released step is never edited: a change is a new step.
constexpr std::array<const char*, kSchemaVersion> kMigrations = {
    R"sql(
CREATE TABLE principals (
  id INTEGER PRIMARY KEY AUTOINCREMENT,
  client_id TEXT NOT NULL UNIQUE,
  username TEXT NOT NULL,
  kind TEXT NOT NULL CHECK (kind IN ('device', 'worker', 'service', 'administrator')),
  password_hash TEXT NOT NULL,
  created_ms INTEGER NOT NULL
);
CREATE TABLE filters (
  principal INTEGER NOT NULL REFERENCES principals ON DELETE CASCADE,
  action TEXT NOT NULL CHECK (action IN ('publish', 'subscribe')),
  filter TEXT NOT NULL,
  PRIMARY KEY (principal, action, filter)
) WITHOUT ROWID;
CREATE TABLE audit (
  id INTEGER PRIMARY KEY AUTOINCREMENT,
  at_ms INTEGER NOT NULL,
  actor TEXT NOT NULL,
  action TEXT NOT NULL,
  target TEXT NOT NULL,
  outcome TEXT NOT NULL,
  detail TEXT NOT NULL
);
)sql",
    R"sql(
ALTER TABLE principals ADD COLUMN first_offset INTEGER NOT NULL DEFAULT 1;
CREATE TABLE grants (
  principal INTEGER NOT NULL REFERENCES principals ON DELETE CASCADE,
  filter TEXT NOT NULL,
  share_group TEXT NOT NULL,  -- Empty for broadcast.
  PRIMARY KEY (principal, filter, share_group)
) WITHOUT ROWID;
CREATE INDEX grants_by_group ON grants (share_group, filter);
INSERT INTO grants SELECT principal, filter, '' FROM filters WHERE action = 'subscribe';

CREATE TABLE log_state (
  tail_offset INTEGER NOT NULL,            -- The first offset that is in no segment.
  next_segment INTEGER NOT NULL,
  counters_from_segment INTEGER NOT NULL,  -- topic_counters may lack this segment and later ones.
  sequence_floor INTEGER NOT NULL          -- New sequences are above it. A restore raises it.
);
INSERT INTO log_state VALUES (1, 1, 1, 0);
CREATE TABLE log (first_offset INTEGER PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE segments (
  id INTEGER PRIMARY KEY,
  first_offset INTEGER NOT NULL,
  end_offset INTEGER NOT NULL,
  last_stored_us INTEGER NOT NULL,
  bytes INTEGER NOT NULL
);
CREATE TABLE postings (segment_and_topic INTEGER PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE topics (id INTEGER PRIMARY KEY, name TEXT NOT NULL, checksum INTEGER NOT NULL);
CREATE TABLE topic_counters (page INTEGER PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE producers (
  principal INTEGER NOT NULL REFERENCES principals ON DELETE CASCADE,
  producer_id TEXT NOT NULL,
  last_publish_id INTEGER NOT NULL,
  used_ms INTEGER NOT NULL,
  PRIMARY KEY (principal, producer_id)
) WITHOUT ROWID;

CREATE TABLE cursors (
  id INTEGER PRIMARY KEY AUTOINCREMENT,
  principal INTEGER NOT NULL,  -- 0 for a group.
  filter TEXT NOT NULL,
  name TEXT NOT NULL,          -- The worker ID or group. Empty while it waits for its device.
  idle_since_ms INTEGER NOT NULL,
  state BLOB                   -- NULL: at the start of the log.
);
INSERT INTO cursors (principal, filter, name, idle_since_ms)
  SELECT principal, filter, '', 0 FROM grants JOIN principals ON id = principal WHERE kind = 'device';
CREATE TABLE carried (
  cursor INTEGER NOT NULL,
  offset INTEGER NOT NULL,
  topic INTEGER NOT NULL,
  bytes INTEGER NOT NULL,
  expires_ms INTEGER NOT NULL,
  stored_us INTEGER NOT NULL,
  data BLOB NOT NULL,
  UNIQUE (cursor, offset)
);
CREATE INDEX carried_by_age ON carried (stored_us, offset);

CREATE TABLE online (client_id TEXT PRIMARY KEY) WITHOUT ROWID;

CREATE TABLE push_subjects (
  principal INTEGER PRIMARY KEY REFERENCES principals ON DELETE CASCADE,
  subject TEXT NOT NULL
);
CREATE TABLE push_leases (
  id INTEGER PRIMARY KEY,
  principal INTEGER NOT NULL REFERENCES principals ON DELETE CASCADE,
  installation_id TEXT NOT NULL,
  generation INTEGER NOT NULL,
  expires_ms INTEGER NOT NULL,
  capability TEXT NOT NULL,
  worker_id TEXT NOT NULL,
  filters TEXT NOT NULL,  -- A JSON array, which is empty in a tombstone.
  keep_until_ms INTEGER NOT NULL,
  UNIQUE (principal, installation_id)
);
CREATE TABLE push_wakes (
  lease INTEGER PRIMARY KEY REFERENCES push_leases ON DELETE CASCADE,
  from_offset INTEGER NOT NULL,
  wake_id TEXT NOT NULL,  -- Empty until a wake is claimed.
  until_offset INTEGER NOT NULL,
  attempts INTEGER NOT NULL,
  failures INTEGER NOT NULL,
  retry_ms INTEGER NOT NULL,
  token_dead INTEGER NOT NULL
);
)sql",
    R"sql(
ALTER TABLE log_state ADD COLUMN log_key INTEGER NOT NULL DEFAULT 0;      -- Seeds the checksums in the folder.
ALTER TABLE log_state ADD COLUMN has_folder INTEGER NOT NULL DEFAULT 0;   -- 0 until the first file is made.
ALTER TABLE log_state ADD COLUMN commits INTEGER NOT NULL DEFAULT 1;      -- The folder's stamp never has more.
ALTER TABLE log_state ADD COLUMN durable_end INTEGER NOT NULL DEFAULT 0;  -- The log reaches at least here.
ALTER TABLE log_state ADD COLUMN next_tail INTEGER NOT NULL DEFAULT 0;    -- The next ID for a row of tails.
UPDATE log_state SET log_key = (SELECT log_key FROM log_key_copy), next_tail = next_segment;

ALTER TABLE segments ADD COLUMN first_stored_us INTEGER NOT NULL DEFAULT 0;
ALTER TABLE segments ADD COLUMN file INTEGER NOT NULL DEFAULT 0;
ALTER TABLE segments ADD COLUMN file_bytes INTEGER NOT NULL DEFAULT 0;
ALTER TABLE segments ADD COLUMN row_bytes INTEGER NOT NULL DEFAULT 0;
ALTER TABLE segments ADD COLUMN is_carried INTEGER NOT NULL DEFAULT 0;
ALTER TABLE segments ADD COLUMN is_thinned INTEGER NOT NULL DEFAULT 0;
ALTER TABLE segments ADD COLUMN has_expiry INTEGER NOT NULL DEFAULT 0;
CREATE TABLE layouts (segment INTEGER PRIMARY KEY, data BLOB NOT NULL);
-- The tail's file and the spare ones after it, each with the ID that it will have as a segment.
CREATE TABLE tails (
  segment INTEGER PRIMARY KEY,
  file INTEGER NOT NULL,
  stale_from INTEGER NOT NULL  -- It is reused, and may still have copies of messages from here on. 0: it is new.
);

ALTER TABLE topics ADD COLUMN creator INTEGER NOT NULL DEFAULT 0;
ALTER TABLE producers ADD COLUMN mark BLOB;  -- NULL: all up to last_publish_id are stored.
CREATE TABLE recent_marks (id INTEGER PRIMARY KEY CHECK (id = 1), data BLOB NOT NULL);
-- The last sequences of topics that had nothing left, by a hash of their names.
CREATE TABLE retired_topics (hash INTEGER PRIMARY KEY, sequence INTEGER NOT NULL);

ALTER TABLE principals ADD COLUMN expires_ms INTEGER NOT NULL DEFAULT 0;
ALTER TABLE principals ADD COLUMN last_seen_ms INTEGER NOT NULL DEFAULT 0;
ALTER TABLE grants ADD COLUMN narrowable INTEGER NOT NULL DEFAULT 0;
ALTER TABLE grants ADD COLUMN not_before_ms INTEGER NOT NULL DEFAULT 0;
CREATE INDEX principals_by_expiry ON principals (expires_ms) WHERE expires_ms > 0;
CREATE INDEX filters_by_filter ON filters (filter);

CREATE TABLE erasures (
  id INTEGER PRIMARY KEY AUTOINCREMENT,
  actor TEXT NOT NULL,
  finished_ms INTEGER NOT NULL,  -- 0 while its bytes may be in a file.
  data BLOB NOT NULL
);
CREATE INDEX erasures_by_actor ON erasures (actor, id);
CREATE INDEX pending_erasures ON erasures (id) WHERE finished_ms = 0;

CREATE TABLE dead_letters (
  id INTEGER PRIMARY KEY AUTOINCREMENT,
  cursor INTEGER NOT NULL,
  share_group TEXT NOT NULL,
  original INTEGER NOT NULL,  -- The message's offset.
  letter INTEGER NOT NULL,    -- The offset of its copy on $dead; 0 until that is stored.
  topic TEXT NOT NULL,
  sequence INTEGER NOT NULL,
  bytes INTEGER NOT NULL,
  stored_ms INTEGER NOT NULL,
  expires_ms INTEGER NOT NULL,
  died_ms INTEGER NOT NULL,
  attempts INTEGER NOT NULL,
  reason TEXT NOT NULL,
  detail TEXT NOT NULL,
  UNIQUE (cursor, original)
);
CREATE INDEX dead_letters_by_group ON dead_letters (share_group, id);

CREATE TABLE retained (topic TEXT NOT NULL PRIMARY KEY, stored_us INTEGER NOT NULL, data BLOB NOT NULL);
CREATE TABLE retained_state (
  id INTEGER PRIMARY KEY CHECK (id = 1),
  saved_before INTEGER NOT NULL  -- The values from this offset on are found by reading the log.
);

CREATE TABLE mqtt_sessions (
  id INTEGER PRIMARY KEY AUTOINCREMENT,
  principal INTEGER NOT NULL REFERENCES principals ON DELETE CASCADE,
  client_identifier TEXT NOT NULL,
  received_before INTEGER NOT NULL,  -- mqtt_received knows of the publishes before this offset.
  state BLOB NOT NULL
);
CREATE INDEX mqtt_sessions_by_principal ON mqtt_sessions (principal);
CREATE TABLE mqtt_subscriptions (
  session INTEGER PRIMARY KEY REFERENCES mqtt_sessions ON DELETE CASCADE,
  data BLOB NOT NULL
);
-- QoS 2 publishes that are stored, and not yet released.
CREATE TABLE mqtt_received (
  session INTEGER NOT NULL REFERENCES mqtt_sessions ON DELETE CASCADE,
  packet_id INTEGER NOT NULL,
  PRIMARY KEY (session, packet_id)
) WITHOUT ROWID;
CREATE TABLE mqtt_wills (
  id INTEGER PRIMARY KEY AUTOINCREMENT,
  principal INTEGER NOT NULL REFERENCES principals ON DELETE CASCADE,
  data BLOB NOT NULL
);
CREATE INDEX mqtt_wills_by_principal ON mqtt_wills (principal);
)sql",
};

}  // namespace

void check_schema(Database& database) {
  const std::string name = printable(database.path());
  const uint64_t version = database.integer("PRAGMA user_version");
  if (database.integer("PRAGMA application_id") != kApplicationId || version == 0) {
    throw Failure(concat(name, " is not a PSSP database, and was left untouched: check storage.sqlite_path"));
  }
  if (version > kSchemaVersion) {
    throw Failure(concat(name, " has schema version ", version,
                         " from a newer release, and was left untouched: ", "this one reads up to version ",
                         kSchemaVersion, ", so upgrade pssp-broker"));
  }
}

bool has_table(Database& database, std::string_view name) {
  return database.integer("SELECT 1 FROM sqlite_schema WHERE type = 'table' AND name = ?", name) != 0;
}

// No message can be read without the key, so it is on a second page too. The complement tells which is sound.
LogKey choose_log_key(Database& database) {
  database.execute(R"sql(
CREATE TABLE IF NOT EXISTS log_key_copy (log_key INTEGER NOT NULL, complement INTEGER NOT NULL);
INSERT INTO log_key_copy SELECT random(), 0 WHERE NOT EXISTS (SELECT 1 FROM log_key_copy);
UPDATE log_key_copy SET complement = ~log_key;
)sql");
  return LogKey{database.integer("SELECT log_key FROM log_key_copy")};
}

void migrate(Database& database, uint64_t version, const std::function<void()>& move_messages) {
  for (uint64_t current = database.integer("PRAGMA user_version"); current < version; ++current) {
    const bool brings_folder = current + 1 == kFirstVersionWithFolder;
    Transaction transaction(database);
    if (brings_folder) choose_log_key(database);
    database.execute(kMigrations.at(current));
    if (brings_folder) {
      if (move_messages) move_messages();
      database.execute("DROP TABLE log; DROP TABLE carried");
    }
    database.execute(concat("PRAGMA application_id=", kApplicationId, "; PRAGMA user_version=", current + 1));
    transaction.commit();
  }
}

}  // namespace pssp::store
