cli_deps = [client_dep, console_dep, cli11_dep, csv_dep]
cli_lib = static_library(
  'cli',
  files(
    'admin.cpp',
    'arguments.cpp',
    'call.cpp',
    'columns.cpp',
    'fleet_file.cpp',
    'import.cpp',
    'inherited.cpp',
    'input.cpp',
    'job.cpp',
    'keyboard.cpp',
    'message_output.cpp',
    'password_file.cpp',
    'principal_text.cpp',
    'provision.cpp',
    'pub.cpp',
    'report.cpp',
    'sender.cpp',
    'spreadsheet.cpp',
    'stop_signals.cpp',
    'sub.cpp',
    'text_file.cpp',
    'top.cpp',
  ),
  dependencies: cli_deps,
)
if get_option('services')
  cli_deps += declare_dependency(compile_args: '-DPSSP_SERVICES', dependencies: pairing_commands_dep)
endif
cli_dep = declare_dependency(link_with: cli_lib, dependencies: cli_deps)
