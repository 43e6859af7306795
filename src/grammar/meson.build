grammar_needs = [base, text, pcre2, utf8proc, xxhash]
grammar = declare_dependency(
  link_with: static_library('grammar',
    'compiler.c', 'compose.c', 'matcher.c', 'source.c',
    'match/loops.c', 'match/machine.c', 'match/mask.c', 'match/members.c',
    'match/reader.c', 'match/trie.c',
    'schema/arrays.c', 'schema/cases.c', 'schema/failures.c', 'schema/formats.c', 'schema/graph.c',
    'schema/names.c', 'schema/numbers.c', 'schema/objects.c', 'schema/one_of.c', 'schema/proof.c',
    'schema/scalars.c', 'schema/schema.c', 'schema/sets.c', 'schema/terms.c', 'schema/types.c',
    'automata/automaton.c', 'automata/char_set.c', 'automata/gbnf.c', 'automata/language.c',
    'automata/properties.c', 'automata/regex.c', 'automata/regex_syntax.c', 'automata/rules.c',
    'core/intern.c', 'core/work_budget.c',
    dependencies: grammar_needs),
  dependencies: grammar_needs,
)
