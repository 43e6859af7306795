/* The promise of backend.h, bit for bit: a position's logits depend only on the tokens up to it. */
#include <math.h>

#include "tests/kernels/forward/adapters.h"

/* Each sequence has the state slot of its number. Two more hold snapshots of the first. */
enum { N_SEQUENCES = 5, EARLY_SNAPSHOT = N_SEQUENCES, LATE_SNAPSHOT, N_STATES, EARLY_POSITION = 13 };

struct trial {
    enum toy_style style;
    struct toy_shape shape;
    int32_t length[N_SEQUENCES]; /* the first is the longest */
    int32_t rank[N_SEQUENCES];   /* the most of each one's adapter, or 0. Those with one rank have one adapter */
    enum quantization quantization;
    bool has_int8_cache;
};

static const struct trial trials[] = {
    {TOY_LLAMA, {2, 24, 40, 3, 1, 16, 37}, .length = {530, 260, 17, 3, 1}},
    {TOY_QWEN, {2, 40, 24, 4, 2, 48, 70}, .length = {70, 33, 16, 2, 1}},
    {TOY_GPT2, {3, 32, 72, 2, 2, 16, 50}, .length = {140, 31, 15, 5, 2}},
    {TOY_MIXED, {5, 24, 16, .n_vocab = 21}, .length = {40, 18, 4, 2, 1}},
    {TOY_SPARSE, {4, 24, 24, 2, 1, 16, 21}, .length = {540, 30, 9, 2, 1}},
    {TOY_HYBRID, {4, 24, 16, 2, 1, 16, 21}, .length = {70, 35, 4, 2, 1}},
    {TOY_SPARSE, {4, 24, 24, 2, 1, 16, 21}, .length = {270, 30, 9, 2, 1}, .has_int8_cache = true},
};

struct sequence {
    int32_t length, n_done;
    int32_t *tokens, *blocks;
    const struct test_adapter *adapter;
    float *logits; /* [length][n_vocab], as first computed */
};

struct run {
    struct rig rig;
    struct sequence sequence[N_SEQUENCES];
};

/* The weights and tokens follow from the trial alone. `seed` picks the blocks, and the schedules that follow. */
static void run_open(struct run *run, const struct target *target, const struct trial *trial, enum precision precision,
                     int32_t n_threads, uint64_t seed)
{
    int32_t longest = trial->length[0], n_blocks = 0;
    for (int i = 0; i < N_SEQUENCES; i++)
        n_blocks += divide_up(trial->length[i], KV_BLOCK_TOKENS);
    struct rig *rig = &run->rig;
    struct backend_config config = {.precision = precision,
                                    .has_int8_cache = trial->has_int8_cache,
                                    .n_threads = n_threads,
                                    .quantization = trial->quantization};
    if (trial->rank[0] > 0)
        config.adapters = (struct adapter_limits){N_SEQUENCES, TEST_MAX_RANK};
    rig_open(rig, (struct rig_setup){
                      .target = target,
                      .config = config,
                      .program = toy_program(trial->style, trial->shape, longest),
                      .limits = {2 * longest, N_SEQUENCES, 2 * longest, 0, longest},
                      .n_blocks = n_blocks,
                      .n_states = N_STATES,
                  });

    uint64_t for_tokens = 7;
    rig->random = seed;
    int32_t *blocks = rig_shuffled(rig, n_blocks);
    for (int i = 0; i < N_SEQUENCES; i++) {
        int32_t length = trial->length[i], *tokens = rig_alloc(rig, length, sizeof *tokens);
        for (int32_t position = 0; position < length; position++)
            tokens[position] = random_below(&for_tokens, trial->shape.n_vocab);
        run->sequence[i] = (struct sequence){.length = length, .tokens = tokens, .blocks = blocks};
        blocks += divide_up(length, KV_BLOCK_TOKENS);
        int same = 0, rank = trial->rank[i];
        while (trial->rank[same] != rank)
            same++;
        if (rank > 0)
            run->sequence[i].adapter = same < i ? run->sequence[same].adapter : rig_make_adapter(rig, rank, rank);
    }
}

static void compute_each_alone(struct run *run)
{
    for (struct sequence *sequence = run->sequence; sequence < run->sequence + N_SEQUENCES; sequence++) {
        struct span *span = rig_add_span(&run->rig, sequence->tokens, sequence->blocks, 0, sequence->length, 1);
        rig_use_adapter(&run->rig, span, sequence->adapter);
        rig_run(&run->rig);
        sequence->logits = rig_logits(&run->rig, sequence->length);
        for (int32_t i = 0; i < sequence->length * program_vocab_size(&run->rig.program); i++)
            assert_true(isfinite(sequence->logits[i]) && sequence->logits[i] != 0.0f);
    }
}

/* Runs the step, whose span i is of sequence `owner[i]`, and compares its logits with the reference's. */
static void run_and_compare(struct run *run, const struct run *reference, const int32_t *owner)
{
    struct rig *rig = &run->rig;
    for (int32_t i = 0; i < rig->step.n_spans; i++)
        rig_use_adapter(rig, &rig->step.span[i], run->sequence[owner[i]].adapter);
    struct step step = rig->step;
    int32_t n_vocab = program_vocab_size(&rig->program), span = 0;
    rig_run(rig);
    const float *logits = rig_logits(rig, step.n_logits);
    for (int32_t row = 0; row < step.n_logits; row++) {
        int32_t token = step.logit_token[row], position = step.position[token];
        while (token >= step.span[span].first_token + step.span[span].n_tokens)
            span++;
        const void *expected = reference->sequence[owner[span]].logits + position * n_vocab;
        if (memcmp((const void *)(logits + row * n_vocab), expected, n_vocab * sizeof(float)) != 0)
            fail_msg("%s: position %d of sequence %d differs as row %d of %d", rig->backend->description, position,
                     owner[span], token, step.n_tokens);
    }
}

/* The first sequence takes a snapshot wherever in a span it passes one of two positions. */
static void carry_state(struct span *span, int32_t index, const struct sequence *sequence)
{
    span->state = index;
    span->save[index % 2] = (struct state_save){span->n_tokens, index};
    bool is_early = sequence->n_done < EARLY_POSITION;
    int32_t n_tokens = (is_early ? EARLY_POSITION : sequence->length - 1) - sequence->n_done;
    if (index == 0 && n_tokens <= span->n_tokens)
        span->save[1] = (struct state_save){n_tokens, is_early ? EARLY_SNAPSHOT : LATE_SNAPSHOT};
}

/* Steps of random sequences in random order, in chunks of up to `largest_chunk`, wanting all, some or no logits. */
static void replay_mixed(struct run *run, const struct run *reference, int32_t largest_chunk)
{
    struct rig *rig = &run->rig;
    for (int n_finished = 0; n_finished < N_SEQUENCES;) {
        int32_t owner[N_SEQUENCES] = {0}, *order = rig_shuffled(rig, N_SEQUENCES);
        for (int i = 0; i < N_SEQUENCES; i++) {
            struct sequence *sequence = &run->sequence[order[i]];
            int32_t count = random_below(&rig->random, largest_chunk + 1);
            count = MIN(count, sequence->length - sequence->n_done);
            if (order[i] == 0 && sequence->n_done < EARLY_POSITION)
                count = MIN(count, sequence->length - 2 - sequence->n_done); /* a span takes one snapshot */
            if (count == 0)
                continue;
            static const int32_t logit_every[] = {1, 1, 1, 3, 0};
            owner[rig->step.n_spans] = order[i];
            struct span *span = rig_add_span(rig, sequence->tokens, sequence->blocks, sequence->n_done, count,
                                             logit_every[random_below(&rig->random, COUNT_OF(logit_every))]);
            carry_state(span, order[i], sequence);
            sequence->n_done += count;
            n_finished += sequence->n_done == sequence->length;
        }
        if (rig->step.n_tokens > 0)
            run_and_compare(run, reference, owner);
    }
}

/* Two spans on the same blocks, which write nothing, as when cached positions are scored. */
static void replay_from_cache(struct run *run, const struct run *reference)
{
    struct rig *rig = &run->rig;
    const struct sequence *sequence = &run->sequence[0];
    rig_add_span(rig, sequence->tokens, sequence->blocks, sequence->length - 1, 1, 1)->state = LATE_SNAPSHOT;
    rig_add_span(rig, sequence->tokens, sequence->blocks, EARLY_POSITION, 20, 1)->state = EARLY_SNAPSHOT;
    for (int32_t i = 0; i < rig->step.n_tokens; i++)
        rig->step.kv_slot[i] = rig->step.window_slot[i] = -1;
    run_and_compare(run, reference, (const int32_t[N_SEQUENCES]){0});
}

/* Every target is held to the first one with the same identity. Returns how many identities there were. */
static int check_trial(const struct trial *trial, enum precision precision, const struct target *targets, int n_targets)
{
    static const struct {
        int32_t n_threads, largest_chunk;
    } schedules[] = {{2, 29}, {1, 1}, {3, 3}, {5, 300}};
    struct run reference[MAX_TARGETS], run;
    int n_references = 0;
    for (int i = n_targets - 1; i >= 0; i--)
        for (size_t j = 0; j < (targets[i].slow ? 1 : COUNT_OF(schedules)); j++) {
            run_open(&run, &targets[i], trial, precision, schedules[j].n_threads, 1 + i * 10 + j);
            int same = 0;
            while (same < n_references && strcmp(reference[same].rig.backend->identity, run.rig.backend->identity) != 0)
                same++;
            if (same == n_references) {
                run_open(&reference[n_references++], &targets[i], trial, precision, 1, 0);
                compute_each_alone(&reference[same]);
            }
            replay_mixed(&run, &reference[same], schedules[j].largest_chunk);
            replay_from_cache(&run, &reference[same]);
            rig_close(&run.rig);
        }
    for (int i = 0; i < n_references; i++)
        rig_close(&reference[i].rig);
    return n_references;
}

/* Only the CPU's targets name an instruction set. CUDA has a shorter test of its int8 cache, in bits_test.c. */
static bool can_run(const struct target *target, const struct trial *trial)
{
    return !trial->has_int8_cache || target->instruction_set;
}

/* Under TSan, only the last target that is no twin: all of them share out their work alike. */
static int list_compared(struct target targets[MAX_TARGETS])
{
    int n_targets = list_targets(targets);
#ifdef __SANITIZE_THREAD__
    targets[0] = targets[MAX(n_targets - 2, 0)];
    n_targets = 1;
#endif
    return n_targets;
}

static void float32_has_one_set_of_bits(void **state)
{
    (void)state;
    struct target targets[MAX_TARGETS];
    int n_targets = list_compared(targets);
    for (size_t i = 0; i < COUNT_OF(trials) && can_run(targets, &trials[i]); i++)
        assert_int_equal(check_trial(&trials[i], PRECISION_FLOAT32, targets, n_targets), 1);
}

static void bfloat16_has_one_set_of_bits(void **state)
{
    (void)state;
    struct target targets[MAX_TARGETS];
    int n_targets = list_compared(targets);
    for (size_t i = 0; i < COUNT_OF(trials) && can_run(targets, &trials[i]); i++)
        assert_int_equal(check_trial(&trials[i], PRECISION_BFLOAT16, targets, n_targets), 1);
}

/* The reference runs each sequence alone, so that of the one without an adapter has none in its step. */
static void neighbours_adapters_change_no_bit(void **state)
{
    (void)state;
    static const struct trial adapted[] = {
        {TOY_GPT2, {2, 40, 72, 2, 2, 16, 50}, .length = {58, 31, 15, 9, 2}, {TEST_MAX_RANK, 0, 1, TEST_MAX_RANK, 8}},
        {TOY_SPARSE, {4, 24, 24, 2, 1, 16, 21}, .length = {40, 22, 9, 7, 1}, {5, 0, 5, 16, 2}},
        {TOY_HYBRID, {4, 24, 16, 2, 1, 16, 21}, .length = {36, 20, 4, 2, 1}, {4, 0, 9, 1, 4}},
        {TOY_LLAMA, {2, 40, 72, 3, 1, 16, 37}, .length = {42, 20, 17, 3, 1}, {16, 0, 3, 16, 7}, QUANTIZATION_INT8},
    };
    struct target targets[MAX_TARGETS];
    int n_targets = list_compared(targets);
    for (size_t i = 0; i < COUNT_OF(adapted); i++) {
        assert_int_equal(check_trial(&adapted[i], PRECISION_FLOAT32, targets, n_targets), 1);
        assert_int_equal(check_trial(&adapted[i], PRECISION_BFLOAT16, targets, n_targets), 1);
    }
}

/* Rows too wide to stay in a cache together, and enough outputs to be taken in groups. */
static void cache_blocking_changes_no_bit(void **state)
{
    (void)state;
    static const struct trial wide = {TOY_GPT2, {1, 520, 840, 1, 1, 32, 20}, .length = {118, 3, 1, 1, 1}};
    struct target targets[MAX_TARGETS];
    int last = list_targets(targets) - 1;
    while (last >= 0 && targets[last].slow)
        last--;
    if (last < 0)
        skip();
    for (enum precision precision = PRECISION_FLOAT32; precision <= PRECISION_BFLOAT16; precision++) {
        struct run whole, chunked;
        run_open(&whole, &targets[last], &wide, precision, 1, 0);
        run_open(&chunked, &targets[last], &wide, precision, 2, 1);
        compute_each_alone(&whole);
        replay_mixed(&chunked, &whole, 29);
        rig_close(&whole.rig);
        rig_close(&chunked.rig);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(float32_has_one_set_of_bits),
        cmocka_unit_test(bfloat16_has_one_set_of_bits),
        cmocka_unit_test(neighbours_adapters_change_no_bit),
        cmocka_unit_test(cache_blocking_changes_no_bit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
