text_needs = [base, pcre2, utf8proc, xxhash]
text = declare_dependency(
  link_with: static_library('text', 'stream.c', 'utf8.c', dependencies: text_needs),
  dependencies: text_needs,
)
