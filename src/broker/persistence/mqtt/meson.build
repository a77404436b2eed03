mqtt_sessions_lib = static_library(
  'mqtt_sessions',
  files(
    'mqtt_connection.cpp',
    'mqtt_saver.cpp',
    'mqtt_sessions.cpp',
    'mqtt_subscriber.cpp',
    'mqtt_tables.cpp',
    'sent_ids.cpp',
    'wills.cpp',
  ),
  dependencies: retained_dep,
)
mqtt_sessions_dep = declare_dependency(link_with: mqtt_sessions_lib, dependencies: retained_dep)
