engine_needs = [base, text, model, sampling, xxhash, gnutls]
engine = declare_dependency(
  link_with: static_library('engine',
    'batch.c', 'blocks.c', 'budget.c', 'choice.c', 'engine.c', 'guesser.c', 'job.c',
    'kv_store.c', 'pack.c', 'prefix.c', 'request.c',
    'scheduler.c', 'scores.c', 'sizing.c', 'submission.c', 'weights.c',
    dependencies: engine_needs),
  dependencies: engine_needs,
)
