unit_tests += {
  'gateway': {
    'sources': files('apns_test.cpp', 'app_attest_test.cpp', 'keyring_test.cpp'),
    'dependencies': [gateway_dep],
  },
}
