sampling_needs = [base, text, grammar, xxhash, cc.find_library('dl', required: false)]
sampling = declare_dependency(
  link_with: static_library('sampling', 'history.c', 'plugins.c', 'processors.c', 'row.c', 'rules.c', 'thinking.c',
    'vocabulary.c', dependencies: sampling_needs),
  dependencies: sampling_needs,
)
