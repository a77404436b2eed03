unit_tests += {'management': {'sources': files('operations_test.cpp'), 'dependencies': [management_dep]}}
