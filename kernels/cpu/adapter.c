/* Packs an adapter, and lists what each op has to do for the adapters of a step.
 *
 * An adapter is one allocation, and packing it uses nothing that steps use, not even the pool. So it may run on any
 * thread, beside them. */
#include <assert.h>
#include <stdlib.h>

#include "kernels/cpu/ops.h"
#include "kernels/cpu/runtime/memory.h"
#include "kernels/portable_math.h"

enum { MAPPED_BYTES = 4 << 20 }; /* from which huge pages waste little */

/* The tables and then the units follow it. */
struct adapter_weights {
    struct mapping mapping;             /* that holds all this, unless malloc does */
    const struct matrix_terms *terms[]; /* [1 + n_weights]; NULL where it has none */
};

/* Where each matrix's terms go: the walk that measures and the one that packs are the same. */
struct packer {
    const struct program *program;
    enum precision precision;
    const struct adapter_source *source;
    bool *is_gated; /* [1 + n_weights] */
    char *memory;   /* zeroed; NULL only measures */
    int64_t used;
    float *down, *up; /* one term's */
};

static char *take(struct packer *packer, int64_t n_bytes)
{
    char *start = packer->memory ? packer->memory + packer->used : NULL;
    packer->used += round_up(n_bytes, CACHE_LINE);
    return start;
}

/* `which` is the rank's place in its pair. */
static inline void unit_put(enum format format, char *unit, int32_t lane, int32_t which, float value)
{
    if (format == FORMAT_FLOAT32)
        ((float *)unit)[which * CHUNK + lane] = value;
    else
        ((uint32_t *)unit)[lane] |= (uint32_t)bfloat16_from_float(value) << 16 * which;
}

static inline float unit_get(enum format format, const char *unit, int32_t lane, int32_t which)
{
    if (format == FORMAT_FLOAT32)
        return ((const float *)unit)[which * CHUNK + lane];
    return float_from_bits(((const uint32_t *)unit)[lane] >> 16 * which << 16);
}

static void pack_down(const struct matrix_terms *terms, int32_t rank, const float *from, char *to)
{
    enum format format = terms->format;
    int64_t unit = unit_bytes(format);
    for (int32_t r = 0; r < rank; r++) {
        char *pair = to + r / 2 * (chunks_in(terms->n_inputs) * unit);
        for (int32_t i = 0; i < terms->n_inputs; i++)
            unit_put(format, pair + i / CHUNK * unit, i % CHUNK, r % 2, *from++);
    }
}

static void pack_up(enum format format, const struct low_rank_term *term, int32_t first_lane, const float *from,
                    char *to)
{
    int64_t unit = unit_bytes(format);
    for (int32_t at = first_lane; at < first_lane + term->n_outputs; at++) {
        char *chunk = to + at / CHUNK * divide_up(term->rank, 2) * unit;
        for (int32_t r = 0; r < term->rank; r++)
            unit_put(format, chunk + r / 2 * unit, at % CHUNK, r % 2, *from++);
    }
}

/* Those of one matrix, from term `first` up to `end`. */
static void pack_terms(struct packer *packer, int32_t first, int32_t end)
{
    const struct adapter_source *source = packer->source;
    int32_t weight = source->term[first].weight;
    struct weight_shape shape = packer->program->weight[weight];
    bool is_wide = packer->precision == PRECISION_FLOAT32 || source->term[first].is_precise;
    struct matrix_terms terms = {.format = is_wide ? FORMAT_FLOAT32 : FORMAT_BFLOAT16, .n_inputs = shape.n_inputs};
    assert(end - first <= MATRIX_MAX_PARTS);
    for (int32_t i = first; i < end; i++)
        terms.n_pairs += divide_up(source->term[i].rank, 2);

    int64_t unit = unit_bytes(terms.format), pair_bytes = chunks_in(shape.n_inputs) * unit;
    struct matrix_terms *home = (struct matrix_terms *)take(packer, sizeof terms);
    char *down = take(packer, terms.n_pairs * pair_bytes);
    for (int32_t i = first, n_pairs_before = 0; i < end; i++) {
        const struct low_rank_term *term = &source->term[i];
        bool is_up = packer->memory && packer->is_gated[weight] && term->first_output >= shape.n_outputs / 2;
        int32_t first_output = term->first_output - (is_up ? shape.n_outputs / 2 : 0);
        int32_t n_pairs = divide_up(term->rank, 2);
        char *up = take(packer, (chunks_in(term->n_outputs) + INT64_C(1)) * n_pairs * unit); /* wherever it starts */
        if (!packer->memory)
            continue;
        source->read(source->context, i, packer->down, packer->up);
        pack_down(&terms, term->rank, packer->down, down + n_pairs_before * pair_bytes);
        pack_up(terms.format, term, first_output % CHUNK, packer->up, up);
        terms.term[terms.n_terms++] = (struct packed_term){
            .up = up,
            .first_chunk = first_output / CHUNK,
            .end_chunk = chunks_in(first_output + term->n_outputs),
            .first_pair = n_pairs_before,
            .n_pairs = n_pairs,
            .scale = term->scale,
            .is_up = is_up,
        };
        n_pairs_before += n_pairs;
    }
    if (!packer->memory)
        return;
    terms.down = down;
    *home = terms;
    ((struct adapter_weights *)packer->memory)->terms[weight] = home;
}

static int64_t pack_all(struct packer *packer)
{
    const struct adapter_source *source = packer->source;
    packer->used = 0;
    take(packer, (int64_t)(sizeof(struct adapter_weights) + (1 + packer->program->n_weights) * sizeof(void *)));
    for (int32_t first = 0, end = 0; first < source->n_terms; first = end) {
        while (end < source->n_terms && source->term[end].weight == source->term[first].weight)
            end++;
        pack_terms(packer, first, end);
    }
    return packer->used;
}

int64_t cpu_adapter_bytes(const struct program *program, enum precision precision, const struct adapter_source *source)
{
    return pack_all(&(struct packer){.program = program, .precision = precision, .source = source});
}

static bool prepare_packer(struct packer *packer)
{
    const struct program *program = packer->program;
    size_t most_down = 1, most_up = 1;
    for (int32_t i = 0; i < packer->source->n_terms; i++) {
        const struct low_rank_term *term = &packer->source->term[i];
        most_down = MAX(most_down, (size_t)term->rank * program->weight[term->weight].n_inputs);
        most_up = MAX(most_up, (size_t)term->rank * term->n_outputs);
    }
    packer->down = malloc(most_down * sizeof(float));
    packer->up = malloc(most_up * sizeof(float));
    packer->is_gated = calloc(1 + program->n_weights, sizeof(bool));
    if (!packer->down || !packer->up || !packer->is_gated)
        return false;
    for (const struct op *op = program->op; op < program->op + program->n_ops; op++)
        for (int32_t i = 0; op->kind == OP_LINEAR && i < MAX(op->linear.n_stacked, 1); i++)
            packer->is_gated[op->linear.matrix + i] = epilogue_is_gated(op->linear.epilogue);
    return true;
}

static struct adapter_weights *allocate(int64_t n_bytes)
{
    if (n_bytes < MAPPED_BYTES) {
        void *memory = aligned_alloc(CACHE_LINE, n_bytes);
        return memory ? memset(memory, 0, n_bytes) : NULL;
    }
    struct mapping mapping;
    if (!mapping_create(&mapping, n_bytes))
        return NULL;
    struct adapter_weights *adapter = (struct adapter_weights *)mapping.data;
    adapter->mapping = mapping;
    return adapter;
}

struct adapter_weights *cpu_adapter_load(const struct program *program, enum precision precision,
                                         const struct adapter_source *source, struct error *error)
{
    struct packer packer = {.program = program, .precision = precision, .source = source};
    struct adapter_weights *adapter = prepare_packer(&packer) ? allocate(pack_all(&packer)) : NULL;
    packer.memory = (char *)adapter;
    if (adapter)
        pack_all(&packer);
    else
        (void)fail_no_memory(error);
    free(packer.down);
    free(packer.up);
    free(packer.is_gated);
    return adapter;
}

void cpu_adapter_free(struct adapter_weights *adapter)
{
    struct mapping mapping = adapter ? adapter->mapping : (struct mapping){0};
    if (mapping.data)
        mapping_free(&mapping);
    else
        free(adapter);
}

/* Steps. */

void adapt_begin_step(struct workspace *workspace)
{
    const struct step *step = workspace->step;
    assert(step->n_adapters <= workspace->adapting.limits.max_in_step);
    for (const struct span *span = step->span; span < step->span + step->n_spans; span++)
        for (int32_t i = 0; i < span->n_tokens; i++)
            workspace->adapting.token_adapter[span->first_token + i] = span->adapter;
}

static const struct matrix_terms *terms_of(const struct workspace *workspace, int32_t adapter, int32_t weight)
{
    return adapter ? workspace->step->adapter[adapter]->terms[weight] : NULL;
}

void adapt_note(struct workspace *workspace, const struct op *op, int32_t place, int32_t row, int32_t weight,
                const float *input)
{
    struct adapting *adapting = &workspace->adapting;
    bool of_logits = workspace->is_narrowed || workspace->bound->program->value[op->output].rows == ROWS_OF_LOGITS;
    int32_t adapter = adapting->token_adapter[of_logits ? workspace->step->logit_token[row] : row];
    const struct matrix_terms *terms = terms_of(workspace, adapter, weight);
    adapting->row[place] = (struct adapted_row){.terms = terms, .input = input, .adapter = adapter};
    if (terms)
        adapting->noted[adapting->n_noted++] = place;
}

static int compare_places(const void *left, const void *right)
{
    return *(const int32_t *)left - *(const int32_t *)right;
}

/* By adapter and then by place, which brings equal terms together, since a matrix's places are neighbours. */
static void sort_places(struct adapting *adapting, int32_t n_adapters, bool are_in_order)
{
    if (!are_in_order)
        qsort(adapting->noted, adapting->n_noted, sizeof *adapting->noted, compare_places);
    int32_t *next = adapting->n_with;
    memset(next, 0, (2 + n_adapters) * sizeof *next);
    for (int32_t i = 0; i < adapting->n_noted; i++)
        next[adapting->row[adapting->noted[i]].adapter + 1]++;
    for (int32_t adapter = 1; adapter <= n_adapters; adapter++)
        next[adapter] += next[adapter - 1];
    for (int32_t i = 0; i < adapting->n_noted; i++)
        adapting->sorted[next[adapting->row[adapting->noted[i]].adapter]++] = adapting->noted[i];
}

/* Also gives each row its room in `hidden`. Returns how many there are. */
static int32_t list_bundles(struct adapting *adapting)
{
    int32_t n_bundles = 0;
    float *hidden = adapting->hidden;
    struct row_bundle *bundle = NULL;
    for (int32_t i = 0; i < adapting->n_noted; i++) {
        struct adapted_row *row = &adapting->row[adapting->sorted[i]];
        assert(row->terms->n_pairs <= MATRIX_MAX_PARTS * divide_up(adapting->limits.max_rank, 2));
        row->hidden = hidden;
        hidden += 2 * row->terms->n_pairs;
        if (!bundle || bundle->n_rows == SHRUNK_ROWS || bundle->row[0]->terms != row->terms) {
            bundle = &adapting->bundle[n_bundles++];
            bundle->n_rows = 0;
        }
        bundle->row[bundle->n_rows++] = row;
    }
    return n_bundles;
}

const struct adapted_row *adapt_shrink(struct workspace *workspace, const struct op *op)
{
    enum { MOST_SLICES = 8 };
    struct adapting *adapting = &workspace->adapting;
    if (adapting->n_noted == 0)
        return NULL;
    sort_places(adapting, workspace->step->n_adapters, op->linear.n_stacked == 0);
    int32_t n_bundles = list_bundles(adapting);
    struct shrinking shrinking = {
        .bundle = adapting->bundle,
        .n_slices = MIN(divide_up(2 * pool_size(workspace->pool), MAX(n_bundles, 1)), MOST_SLICES),
        .chunk_stride = workspace->value[op->input].chunk_stride,
    };
    pool_for(workspace->pool, n_bundles * shrinking.n_slices, adapting->shrink_item, &shrinking);
    adapting->n_noted = 0;
    return adapting->row;
}

static void add_table_term(const struct matrix_terms *terms, const struct packed_term *term, int32_t output, float *row)
{
    enum format format = terms->format;
    int64_t unit = unit_bytes(format), pair_bytes = chunks_in(terms->n_inputs) * unit;
    const char *up = term->up + (int64_t)(output / CHUNK - term->first_chunk) * term->n_pairs * unit;
    for (int32_t first = 0; first < terms->n_inputs; first += CHUNK) {
        const char *down = terms->down + term->first_pair * pair_bytes + first / CHUNK * unit;
        float sum[CHUNK] = {0};
        for (int32_t r = 0; r < 2 * term->n_pairs; r++) {
            float factor = unit_get(format, up + r / 2 * unit, output % CHUNK, r % 2);
            for (int32_t lane = 0; lane < CHUNK; lane++)
                sum[lane] += factor * unit_get(format, down + r / 2 * pair_bytes, lane, r % 2);
        }
        for (int32_t lane = 0; lane < CHUNK; lane++)
            row[first + lane] += term->scale * sum[lane];
    }
}

void adapt_embedding(const struct workspace *workspace, int32_t token, int32_t weight, int32_t output, float *row)
{
    const struct matrix_terms *terms = terms_of(workspace, workspace->adapting.token_adapter[token], weight);
    for (int32_t i = 0; terms && i < terms->n_terms; i++)
        if (output / CHUNK >= terms->term[i].first_chunk && output / CHUNK < terms->term[i].end_chunk)
            add_table_term(terms, &terms->term[i], output, row);
}
