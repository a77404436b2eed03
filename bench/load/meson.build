load_sources = files(
  'client.cpp',
  'devices.cpp',
  'disk.cpp',
  'fleet.cpp',
  'flow.cpp',
  'histogram.cpp',
    'journal.cpp',
  'main.cpp',
  'meter.cpp',
  'mqtt_client.cpp',
  'nats_client.cpp',
  'options.cpp',
  'pssp_client.cpp',
  'redis_client.cpp',
  'relay.cpp',
  'replay.cpp',
  'search.cpp',
  'target.cpp',
)
load_dep = declare_dependency(
  sources: load_sources,
  # Not bench/ itself, where the program `compare` would hide the standard header of that name.
  include_directories: include_directories('../..'),
  dependencies: [client_dep, console_dep, io_dep],
)
