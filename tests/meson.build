test_includes = include_directories('.')
test_support_lib = static_library(
  'test_support',
  files('unit/support/files.cpp', 'unit/support/main.cpp', 'unit/support/skipping.cpp', 'unit/support/vectors.cpp'),
  include_directories: test_includes,
  dependencies: base_dep,
)
test_support_dep = declare_dependency(
  link_with: test_support_lib,
  include_directories: test_includes,
  compile_args: '-DDOCTEST_CONFIG_SUPER_FAST_ASSERTS',
  dependencies: base_dep,
)

# Each folder adds: name: {'sources': files(...), 'dependencies': [...]}, and 'suite': 'threads' if it starts any.
unit_tests = {}
subdir('unit')
subdir('simulation')
subdir('fuzz')
subdir('e2e/support')

foreach name, unit : unit_tests
  program = executable(
    name + '_test',
    unit['sources'],
    dependencies: [test_support_dep, unit['dependencies']],
    # Optimising a test costs more time than it saves.
    override_options: ['optimization=0'],
  )
  test(name, program, suite: unit.get('suite', 'logic'), timeout: 600, workdir: meson.project_source_root())
endforeach
