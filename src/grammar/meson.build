grammar_needs = [base, text, utf8proc, xxhash]
grammar = declare_dependency(
  link_with: static_library('grammar',
    'automaton.c', 'char_set.c', 'compiler.c', 'compose.c', 'effort.c', 'formats.c', 'intern.c', 'language.c',
    'machine.c', 'matcher.c', 'numbers.c', 'reader.c', 'regex.c', 'regex_syntax.c', 'rules.c', 'schema.c',
    'schema_graph.c', 'schema_object.c', 'schema_scalars.c', 'schema_terms.c', 'source.c', 'trie.c',
    dependencies: grammar_needs),
  dependencies: grammar_needs,
)
