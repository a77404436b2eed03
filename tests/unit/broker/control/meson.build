subdir('management')

unit_tests += {
  'control': {
    'sources': files(
      'address_counts_test.cpp',
      'allowances_test.cpp',
      'deadlines_test.cpp',
      'login_test.cpp',
      'principal_histories_test.cpp',
      'request_test.cpp',
      'rig.cpp',
    ),
    'dependencies': [control_dep],
  },
}
