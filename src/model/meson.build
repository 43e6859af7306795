model_needs = [base, weights, xxhash]
model = declare_dependency(
  link_with: static_library('model', 'config.c', 'families.c', 'forward.c', 'load.c', 'rope.c',
    dependencies: model_needs),
  dependencies: model_needs,
)
