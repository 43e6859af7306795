test('template', executable('test_template', 'test_template.c', dependencies: [test_support, text, threads]),
  suite: 'threaded', timeout: 120)

# For the tests in tests/template.
executable('template_probe', 'probe.c', dependencies: text)
