unit_tests += {
  'client': {
    'sources': files(
      'offline_test.cpp',
      'profile_test.cpp',
      'publish_queue_test.cpp',
      'receiver_test.cpp',
      'slow_link_test.cpp',
    ),
    'dependencies': [client_dep],
    'suite': 'threads',
  },
}

# These two need a broker, so tests/e2e/cli/test_library.py runs them.
executable(
  'live_test',
  'live_test.cpp',
  dependencies: [test_support_dep, client_dep],
  override_options: ['optimization=0'],
)
documented_example = custom_target(
  input: meson.project_source_root() / 'docs/client-cpp.md',
  output: 'example.cpp',
  command: ['sed', '-n', '/^```cpp$/,/^```$/{/^```/!p}', '@INPUT@'],
  capture: true,
)
executable(
  'example',
  documented_example,
  include_directories: include_directories('../../../include'),
  link_with: libpssp,
  dependencies: threads_dep,
  override_options: ['optimization=0', 'unity=off'],
)
