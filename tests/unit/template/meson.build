# For the tests in tests/template.
executable('template_probe', 'probe.c', dependencies: text)
