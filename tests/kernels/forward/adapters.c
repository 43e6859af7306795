#include "tests/kernels/forward/adapters.h"

#include <math.h>

static bool is_gated(const struct program *program, int32_t weight)
{
    for (const struct op *op = program->op; op < program->op + program->n_ops; op++)
        if (op->kind == OP_LINEAR && weight >= op->linear.matrix &&
            weight < op->linear.matrix + MAX(op->linear.n_stacked, 1))
            return epilogue_is_gated(op->linear.epilogue);
    return false;
}

static void add_terms(struct rig *rig, struct exact_adapter *adapter, int32_t weight, int32_t max_rank)
{
    struct weight_shape shape = rig->program.weight[weight];
    int32_t n_parts = is_gated(&rig->program, weight) ? 2 : 1 + random_below(&rig->random, MATRIX_MAX_PARTS);
    for (int32_t part = 0; part < n_parts; part++) {
        int32_t first = shape.n_outputs * part / n_parts, count = shape.n_outputs * (part + 1) / n_parts - first;
        if (count == 0 || random_below(&rig->random, 5) == 0)
            continue;
        int32_t i = adapter->n_terms++, rank = 1 + random_below(&rig->random, max_rank);
        adapter->term[i] = (struct low_rank_term){
            .weight = weight,
            .first_output = first,
            .n_outputs = count,
            .rank = rank,
            .scale = 0.7f + 0.3f * (float)part,
            .is_precise = weight % 7 == 0,
        };
        adapter->down[i] = rig_random(rig, (size_t)rank * shape.n_inputs, 2 / sqrtf((float)shape.n_inputs));
        adapter->up[i] = rig_random(rig, (size_t)rank * count, 1 / sqrtf((float)rank));
    }
}

struct reading {
    const struct program *program;
    const struct exact_adapter *adapter;
};

static void read_term(void *context, int32_t i, float *down, float *up)
{
    const struct reading *reading = context;
    struct low_rank_term term = reading->adapter->term[i];
    memcpy(down, reading->adapter->down[i], sizeof *down * term.rank * reading->program->weight[term.weight].n_inputs);
    memcpy(up, reading->adapter->up[i], sizeof *up * term.rank * term.n_outputs);
}

const struct test_adapter *rig_make_adapter(struct rig *rig, uint64_t seed, int32_t max_rank)
{
    struct test_adapter *adapter = rig_alloc(rig, 1, sizeof *adapter);
    struct exact_adapter *exact = &adapter->exact;
    size_t most = (size_t)MATRIX_MAX_PARTS * rig->program.n_weights;
    exact->term = rig_alloc(rig, most, sizeof *exact->term);
    exact->down = rig_alloc(rig, most, sizeof *exact->down);
    exact->up = rig_alloc(rig, most, sizeof *exact->up);
    uint64_t random = rig->random;
    rig->random = seed;
    for (int32_t weight = 1; weight <= rig->program.n_weights; weight++)
        if (rig->program.weight[weight].n_inputs > 0)
            add_terms(rig, exact, weight, max_rank);
    rig->random = random;

    struct adapter_source source = {exact->term, exact->n_terms, read_term, &(struct reading){&rig->program, exact}};
    struct error error;
    adapter->weights = rig->backend->ops->load_adapter(rig->backend, &source, &error);
    assert_non_null(adapter->weights);
    assert_true(rig->n_adapters < (int32_t)COUNT_OF(rig->adapter));
    rig->adapter[rig->n_adapters++] = adapter->weights;
    return adapter;
}

void rig_use_adapter(struct rig *rig, struct span *span, const struct test_adapter *adapter)
{
    struct step *step = &rig->step;
    if (!adapter)
        return;
    for (span->adapter = 1; span->adapter <= step->n_adapters; span->adapter++)
        if (step->adapter[span->adapter] == adapter->weights)
            return;
    step->adapter[++step->n_adapters] = adapter->weights;
    if (rig->interpreter)
        rig->interpreter->adapter[step->n_adapters] = &adapter->exact;
}
