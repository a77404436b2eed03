unit_tests += {'store': {'sources': files('log_test.cpp', 'schema_test.cpp'), 'dependencies': [store_dep]}}
