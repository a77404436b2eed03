unit_tests += {
  'config': {'sources': files('cpus_test.cpp', 'load_test.cpp', 'rate_limits_test.cpp', 'refusal_test.cpp'), 'dependencies': [config_dep]},
}
