cli_deps = [client_dep, console_dep, cli11_dep]
cli_lib = static_library(
  'cli',
  files(
    'admin.cpp',
    'arguments.cpp',
    'columns.cpp',
    'job.cpp',
    'message_output.cpp',
    'provision.cpp',
    'pub.cpp',
    'report.cpp',
    'sub.cpp',
    'top.cpp',
  ),
  dependencies: cli_deps,
)
if get_option('services')
  cli_deps += declare_dependency(compile_args: '-DPSSP_SERVICES', dependencies: paircli_dep)
endif
cli_dep = declare_dependency(link_with: cli_lib, dependencies: cli_deps)
