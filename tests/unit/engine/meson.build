test('engine request', executable('test_request', 'test_request.c', dependencies: [test_support, engine]),
  suite: 'threaded')
test('engine pools', executable('test_pools', 'test_pools.c', dependencies: [test_support, engine]))
test('engine turns', executable('test_turns', 'test_turns.c', dependencies: [test_support, engine]))
