commands_deps = [config_dep, console_dep, io_dep, persistence_dep, profile_dep, recovery_dep, cli11_dep]
commands_lib = static_library(
  'commands',
  files(
    'check_config.cpp',
    'doctor.cpp',
    'init.cpp',
    'input.cpp',
    'key_commands.cpp',
    'log_growth.cpp',
    'machine.cpp',
    'offline_commands.cpp',
    'profile_output.cpp',
    'recovery_commands.cpp',
  ),
  dependencies: commands_deps,
)
commands_dep = declare_dependency(link_with: commands_lib, dependencies: commands_deps)
