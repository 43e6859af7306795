test('scheduler simulation',
  executable('test_scheduler', 'test_scheduler.c', 'simulation.c', 'toy_model.c', dependencies: [test_support, engine]),
  timeout: 300)
