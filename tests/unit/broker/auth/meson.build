unit_tests += {'auth': {'sources': files('password_test.cpp'), 'dependencies': [auth_dep]}}
