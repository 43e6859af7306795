engine_needs = [base, text, model, sampling, xxhash, gnutls]
engine = declare_dependency(
  link_with: static_library('engine',
    'batch.c', 'choice.c', 'engine.c', 'loading.c', 'maskers.c', 'pools.c', 'reports.c', 'sizing.c', 'submission.c',
    'weights.c',
    'adapters/loader.c', 'adapters/store.c',
    'cache/annex.c', 'cache/blocks.c', 'cache/claims.c', 'cache/experts.c', 'cache/kv_store.c', 'cache/prefix.c',
    'cache/scores.c',
    'cache/states.c', 'cache/track.c', 'cache/windows.c',
    'draft/drafter.c', 'draft/ngram.c', 'draft/payoff.c',
    'request/budget.c', 'request/command.c', 'request/request.c',
    'schedule/job.c', 'schedule/pace.c', 'schedule/pack.c', 'schedule/scheduler.c', 'schedule/seating.c',
    'schedule/shares.c', 'schedule/turns.c',
    dependencies: engine_needs),
  dependencies: engine_needs,
)
