base_deps = [simdjson_dep, libcrypto_dep, threads_dep]
base_lib = static_library(
  'base',
  files(
    'address.cpp',
    'byte_buffer.cpp',
    'encoding.cpp',
    'failure.cpp',
    'file.cpp',
    'glob.cpp',
    'json.cpp',
    'log.cpp',
    'log_writer.cpp',
    'spelling.cpp',
    'text.cpp',
    'units.cpp',
  ),
  include_directories: project_includes,
  dependencies: base_deps,
)
base_dep = declare_dependency(link_with: base_lib, include_directories: project_includes, dependencies: base_deps)
