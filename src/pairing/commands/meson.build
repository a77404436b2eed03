# Apart, so that its tests and fuzz target need neither Boost nor the client.
parcel_deps = [pairing_dep, profile_dep]
parcel_lib = static_library('parcel', files('parcel.cpp'), dependencies: parcel_deps)
parcel_dep = declare_dependency(link_with: parcel_lib, dependencies: parcel_deps)

pairing_commands_deps = [parcel_dep, websocket_dep, client_dep, qrencode_dep, png_dep]
pairing_commands_lib = static_library(
  'pairing_commands',
  files('commands.cpp', 'exchange.cpp', 'qr_code.cpp', 'relays.cpp', 'terminal.cpp'),
  dependencies: pairing_commands_deps,
)
pairing_commands_dep = declare_dependency(link_with: pairing_commands_lib, dependencies: pairing_commands_deps)
