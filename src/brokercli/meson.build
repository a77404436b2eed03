brokercli_deps = [config_dep, console_dep, io_dep, persistence_dep, profile_dep, recovery_dep, dependency('CLI11')]
brokercli_lib = static_library(
  'brokercli',
  files(
    'check_config.cpp',
    'doctor.cpp',
    'init.cpp',
    'input.cpp',
    'key_commands.cpp',
    'machine.cpp',
    'offline_commands.cpp',
    'profile_output.cpp',
    'recovery_commands.cpp',
  ),
  dependencies: brokercli_deps,
)
brokercli_dep = declare_dependency(link_with: brokercli_lib, dependencies: brokercli_deps)
