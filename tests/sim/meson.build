simulation = declare_dependency(
  link_with: static_library('simulation', 'books.c', 'simulation.c', 'toy_draft.c', 'toy_model.c',
    dependencies: [test_support, engine]),
  dependencies: [test_support, engine],
)
test('scheduler simulation', executable('test_scheduler', 'test_scheduler.c', dependencies: simulation), timeout: 300)
test('prefix reuse simulation', executable('test_reuse', 'test_reuse.c', dependencies: simulation), timeout: 300)
test('cost simulation', executable('test_costs', 'test_costs.c', dependencies: simulation), timeout: 300)
