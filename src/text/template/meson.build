# Part of the `text` dependency.
template_sources = files(
  'access.c', 'builtins.c', 'casing.c', 'evaluate.c', 'execute.c', 'format.c', 'functions.c', 'lexer.c', 'loop.c',
  'methods.c', 'operators.c', 'parse_expression.c', 'parse_statement.c', 'parser.c', 'predicates.c', 'print.c', 'run.c',
  'scalar_filters.c', 'sequence_filters.c', 'strings.c', 'template.c', 'value.c',
)
