unit_tests += {
  'store': {
    'sources': files(
      'guarded_clock_test.cpp',
      'log_test.cpp',
      'row_cache_test.cpp',
      'schema_test.cpp',
      'system_disk_test.cpp',
      'topic_table_test.cpp',
    ),
    'dependencies': [store_dep],
  },
}
