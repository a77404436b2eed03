unit_tests += {'recovery': {'sources': files('leap_test.cpp'), 'dependencies': [recovery_dep]}}
