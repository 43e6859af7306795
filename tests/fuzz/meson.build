# Only scripts/fuzz builds these, with clang. Every build lists them, so that clang-tidy knows their flags.
fuzz_support = static_library('fuzz_support', 'grammar_walk.c', 'small_tokenizer.c', 'support.c',
  dependencies: [test_support, grammar], build_by_default: false)
json_mutator = declare_dependency(dependencies: text,
  link_whole: static_library('json_mutator', 'json_mutator.c', dependencies: test_support, build_by_default: false))

foreach name, needs : {
  'adapter': [model, json_mutator],
  'batch_lines': [server, declare_dependency(sources: record_sources)],
  'batch_results': [server, declare_dependency(sources: record_sources)],
  'config': [model, json_mutator],
  'events': [text, declare_dependency(sources: reply_sources)],
  'flags': [cli_needs, declare_dependency(sources: options_sources)],
  'gbnf': [grammar],
  'gguf': [model, json_mutator],
  'quantized': [model, json_mutator],
  'regex': [grammar],
  'reply': [server],
  'request': [server, json_mutator],
  'safetensors': [weights, json_mutator],
  'schema': [grammar, json_mutator],
  'sites': [server],
  'template': [text],
  'text': [text],
  'tokenizer': [text, json_mutator],
}
  executable('fuzz_' + name, name + '.c', link_with: fuzz_support, dependencies: [test_support, needs],
    link_args: ['-fsanitize=fuzzer', '-Wl,--wrap=arena_alloc,--wrap=arena_copy'], build_by_default: false)
endforeach
