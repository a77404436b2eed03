mqtt_lib = static_library(
  'mqtt',
  files(
    'connect.cpp',
    'headers.cpp',
    'packets.cpp',
    'properties.cpp',
    'refusals.cpp',
    'replies.cpp',
    'text.cpp',
  ),
  dependencies: wire_dep,
)
mqtt_dep = declare_dependency(link_with: mqtt_lib, dependencies: wire_dep)

subdir('websocket')
