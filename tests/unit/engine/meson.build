test('engine request', executable('test_request', 'test_request.c', dependencies: [test_support, engine]),
  suite: 'threaded')
