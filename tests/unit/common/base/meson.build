unit_tests += {'base': {'sources': files('base_test.cpp', 'json_test.cpp', 'units_test.cpp'), 'dependencies': [base_dep]}}
