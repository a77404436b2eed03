"""The C++, Python and Node clients, their packages, examples and docs, against the real broker."""
