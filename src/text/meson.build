subdir('template')

text_needs = [base, libm, pcre2, utf8proc, weights, xxhash]
text = declare_dependency(
  link_with: static_library('text',
    'added_list.c', 'added_tokens.c', 'bpe.c', 'component.c', 'decoder.c', 'normalize.c', 'pattern.c',
    'pretokenize.c', 'stream.c', 'token_table.c', 'tokenizer.c', 'tokenizer_class.c', 'tokenizer_config.c',
    'tokenizer_file.c', 'tokenizer_gguf.c', 'tokenizer_load.c', 'unicode_form.c', 'utf8.c', template_sources,
    dependencies: text_needs),
  dependencies: text_needs,
)
