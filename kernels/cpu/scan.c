/* The scan op: the gated delta rule and Mamba-2, token by token in float32.
 *
 * The chunked forms of these recurrences are faster on a GPU, but they round by where the chunks fall. Here the state
 * after a token is a function of the state before it and of that token, so a sequence may be cut anywhere, saved and
 * resumed, and no bit changes.
 *
 * An item is one head of one span. The columns of a head's state do not meet, so it lies in *strips* of 16 columns,
 * [strip][key_dim][16]. A strip stays in the first-level cache while a round of tokens goes through it. A token reads
 * the strip from wherever the last one left it and writes it to a slot, if it is to be saved, or else to scratch. So
 * decoding moves each state once in and once out, and copies nothing.
 *
 * Sums over the keys are four chains, by the key's index modulo 4, added as (0 + 1) + (2 + 3). */
#include <assert.h>

#include "kernels/cpu/ops.h"
#include "kernels/cpu/tile.h"

enum { ROUND_TOKENS = 16, CHAINS = 4 };

static_assert(sizeof(float[MAX_SCAN_DIM][MAX_SCAN_DIM]) <= SCRATCH_BYTES, "a head's state fits the scratch");

struct scanning {
    const struct workspace *workspace;
    const struct scan_op *op;
    const struct rows *input, *gates, *output;
    const struct state_pool *pool;
    const float *rates, *step_bias, *skip;
};

/* What a token does to a head. Queries and keys stay as they came, and their lengths go into the factors. */
struct update {
    const float *query, *key, *value;
    float *output;
    float decay;
    float recall; /* times key · S, it is what the decayed state already says of the value */
    float gain;   /* of what is added along the key */
    float query_scale;
    float *saved[SPAN_MAX_SAVES]; /* the head in the slots that want the state after this token; NULL ends them */
};

static float inverse_length(const float *x, int32_t count)
{
    vec squares = vec_set(0.0f);
    for (int32_t i = 0; i < count; i += CHUNK)
        squares = vec_fma(vec_load(x + i), vec_load(x + i), squares);
    return 1.0f / sqrtf(vec_sum(squares) + SCAN_LENGTH_EPSILON);
}

static int64_t head_offset(const struct scan_op *op, int32_t head)
{
    return (int64_t)head * op->key_dim * op->value_dim;
}

static struct update prepare_update(const struct scanning *scanning, const struct span *span, int32_t index,
                                    int32_t head)
{
    const struct scan_op *op = scanning->op;
    struct scan_columns columns = scan_columns_of(op);
    int32_t token = span->first_token + index, key_column = head / (op->n_heads / op->n_key_heads) * op->key_dim;
    const float *input = row_start(scanning->input, token), *gates = row_start(scanning->gates, token);
    float step = portable_softplus(gates[scanning->gates->width - op->n_heads + head] + scanning->step_bias[head]);
    step = step < op->least_step ? op->least_step : op->most_step > 0 && step > op->most_step ? op->most_step : step;
    struct update update = {
        .query = input + columns.queries + key_column,
        .key = input + columns.keys + key_column,
        .value = input + columns.values + head * op->value_dim,
        .output = element_of(scanning->output, token, head * op->value_dim),
        .decay = portable_exp(step * scanning->rates[head]),
        .gain = step,
        .query_scale = 1.0f,
    };
    if (op->rule == SCAN_GATED_DELTA) {
        float key_scale = inverse_length(update.key, op->key_dim);
        update.recall = update.decay * key_scale;
        update.gain = portable_times_sigmoid(key_scale, gates[head]);
        update.query_scale = inverse_length(update.query, op->key_dim) / sqrtf((float)op->key_dim);
    }
    for (int i = 0, n_saved = 0; i < SPAN_MAX_SAVES; i++)
        if (span->save[i].n_tokens == index + 1)
            update.saved[n_saved++] = state_in(scanning->pool, span->save[i].slot) + head_offset(op, head);
    return update;
}

ALWAYS_INLINE vec add_chains(const vec chain[CHAINS])
{
    return vec_add(vec_add(chain[0], chain[1]), vec_add(chain[2], chain[3]));
}

/* key · S */
ALWAYS_INLINE vec read_strip(const float *strip, const float *key, int32_t key_dim)
{
    vec zero = vec_set(0.0f), chain[CHAINS] = {zero, zero, zero, zero};
    for (int32_t i = 0; i < key_dim; i += CHAINS, strip += CHAINS * CHUNK) {
        UNROLL
        for (int j = 0; j < CHAINS; j++)
            chain[j] = vec_fma(vec_load(strip + j * CHUNK), vec_set(key[i + j]), chain[j]);
    }
    return add_chains(chain);
}

/* to = decay * from + key × added. Returns query · to. The two may be one. */
ALWAYS_INLINE vec write_strip(const float *from, float *to, const struct update *update, vec added, int32_t key_dim)
{
    vec zero = vec_set(0.0f), chain[CHAINS] = {zero, zero, zero, zero}, decay = vec_set(update->decay);
    const float *key = update->key, *query = update->query;
    for (int32_t i = 0; i < key_dim; i += CHAINS, from += CHAINS * CHUNK, to += CHAINS * CHUNK) {
        UNROLL
        for (int j = 0; j < CHAINS; j++) {
            vec state = vec_fma(added, vec_set(key[i + j]), vec_mul(vec_load(from + j * CHUNK), decay));
            vec_store(to + j * CHUNK, state);
            chain[j] = vec_fma(state, vec_set(query[i + j]), chain[j]);
        }
    }
    return add_chains(chain);
}

/* One token through one strip of a head. `from` and `to` are whole heads. */
static void update_strip(const struct scanning *scanning, const struct update *update, int32_t head, int32_t strip,
                         const float *from, float *to)
{
    int32_t key_dim = scanning->op->key_dim;
    int64_t offset = (int64_t)strip * key_dim * CHUNK;
    vec value = vec_load(update->value + strip * CHUNK), news = value;
    if (scanning->op->rule == SCAN_GATED_DELTA)
        news = vec_fma(read_strip(from + offset, update->key, key_dim), vec_set(-update->recall), value);
    vec answer = write_strip(from + offset, to + offset, update, vec_mul(news, vec_set(update->gain)), key_dim);
    answer = scanning->skip ? vec_fma(value, vec_set(scanning->skip[head]), answer)
                            : vec_mul(answer, vec_set(update->query_scale));
    vec_store(update->output + strip * scanning->output->chunk_stride, answer);
    if (update->saved[1])
        memcpy(update->saved[1] + offset, to + offset, (size_t)key_dim * CHUNK * sizeof(float));
}

static void scan_head(void *context, int32_t item, int32_t thread)
{
    const struct scanning *scanning = context;
    const struct scan_op *op = scanning->op;
    const struct span *span = &scanning->workspace->step->span[item / op->n_heads];
    int32_t head = item % op->n_heads;
    float *scratch = thread_scratch(scanning->workspace, thread);
    const float *state = state_before(scanning->pool, scanning->workspace->step, span);
    state = state ? state + head_offset(op, head) : memset(scratch, 0, head_offset(op, 1) * sizeof(float));

    for (int32_t first = 0; first < span->n_tokens; first += ROUND_TOKENS) {
        struct update update[ROUND_TOKENS];
        int32_t count = MIN(span->n_tokens - first, ROUND_TOKENS);
        for (int32_t i = 0; i < count; i++)
            update[i] = prepare_update(scanning, span, first + i, head);
        const float *from = state;
        for (int32_t strip = 0; strip < op->value_dim / CHUNK; strip++) {
            from = state;
            for (int32_t i = 0; i < count; i++) {
                float *to = update[i].saved[0] ? update[i].saved[0] : scratch;
                update_strip(scanning, &update[i], head, strip, from, to);
                from = to;
            }
        }
        state = from;
    }
}

void VARIANT(scan)(struct workspace *workspace, const struct op *op)
{
    struct scanning scanning = {
        .workspace = workspace,
        .op = &op->scan,
        .input = &workspace->value[op->input],
        .gates = &workspace->value[op->other],
        .output = &workspace->value[op->output],
        .pool = &workspace->state[op->scan.state],
        .rates = vector_of(workspace, op->scan.rates),
        .step_bias = vector_of(workspace, op->scan.step_bias),
        .skip = vector_of(workspace, op->scan.skip),
    };
    pool_for(workspace->pool, workspace->step->n_spans * op->scan.n_heads, scan_head, &scanning);
}
