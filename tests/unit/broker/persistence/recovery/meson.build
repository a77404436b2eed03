schema_two_files = custom_target(
  input: meson.project_source_root() / 'tests/fixtures/schema-2/files.tar.xz',
  output: ['killed.db', 'killed.db-wal', 'backup.db', 'salvaged.db'],
  command: [find_program('python3'), '-m', 'tarfile', '--extract', '@INPUT@', '@OUTDIR@'],
)
schema_two_dep = declare_dependency(
  sources: schema_two_files,
  compile_args: '-DPSSP_SCHEMA_TWO_FOLDER="@0@"'.format(meson.current_build_dir()),
)
unit_tests += {
  'recovery': {
    'sources': files(
      '../../../../simulation/faulty_disk.cpp',
      '../../../../simulation/faulty_folder.cpp',
      'carried_copies_test.cpp',
      'leap_test.cpp',
      'migration_test.cpp',
    ),
    'dependencies': [recovery_dep, schema_two_dep],
  },
}
