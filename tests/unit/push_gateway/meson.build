unit_tests += {
  'push_gateway': {
    'sources': files('apns_test.cpp', 'cbor_document_test.cpp', 'keyring_test.cpp'),
    'dependencies': [push_gateway_dep],
  },
  # A program of its own, because it is skipped without the public vectors.
  'app_attest': {'sources': files('app_attest_test.cpp'), 'dependencies': [push_gateway_dep]},
}
