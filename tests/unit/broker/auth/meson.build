unit_tests += {'auth': {'sources': files('password_test.cpp', 'principal_test.cpp'), 'dependencies': [auth_dep]}}
