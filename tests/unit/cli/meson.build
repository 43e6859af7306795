# For tests/api/test_fingerprint.py.
executable('factors_probe', 'factors_probe.c', source_digest, dependencies: cli_needs)
