sampling_needs = [base, text]
sampling = declare_dependency(
  link_with: static_library('sampling', 'history.c', 'row.c', 'vocabulary.c', dependencies: sampling_needs),
  dependencies: sampling_needs,
)
