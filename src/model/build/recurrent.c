/* The mixers that keep a state in place of keys and values. Every family names the tensors inside them alike. */
#include "model/build/emit.h"

static int32_t convolve(struct builder *builder, const struct recurrent_spec *spec, const char *module, int32_t input,
                        enum activation activation)
{
    int32_t width = width_of(builder, input);
    struct slice taps =
        slice_of_outputs(spell_name(builder, module, "weight"), width, pick_range(0, width), spec->n_taps, false);
    struct conv_op conv = {
        .state = program_add_state(builder->program, (struct state_shape){(spec->n_taps - 1) * width}),
        .n_taps = spec->n_taps,
        .taps = add_vector(builder, &(struct weight_source){.n_parts = 1, .part = {taps}, .is_input_major = true}),
        .activation = activation,
    };
    conv.bias = spec->has_conv_bias ? add_parameter(builder, module, "bias", width, TRANSFORM_NONE) : 0;
    return emit(builder, (struct op){.kind = OP_CONV, .input = input, .conv = conv}, width);
}

static int32_t scan(struct builder *builder, const struct recurrent_spec *spec, enum scan_rule rule, int32_t input,
                    int32_t gates)
{
    int32_t n_values = spec->n_heads * spec->value_dim;
    struct scan_op op = {
        .state = program_add_state(builder->program, (struct state_shape){n_values * spec->key_dim}),
        .rule = rule,
        .n_heads = spec->n_heads,
        .n_key_heads = spec->n_key_heads,
        .key_dim = spec->key_dim,
        .value_dim = spec->value_dim,
        .least_step = spec->least_step,
        .most_step = spec->most_step,
    };
    op.rates = add_parameter(builder, "A_log", NULL, spec->n_heads, TRANSFORM_MINUS_EXP);
    op.step_bias = add_parameter(builder, "dt_bias", NULL, spec->n_heads, TRANSFORM_NONE);
    op.skip = rule == SCAN_MAMBA2 ? add_parameter(builder, "D", NULL, spec->n_heads, TRANSFORM_NONE) : 0;
    return emit(builder, (struct op){.kind = OP_SCAN, .input = input, .other = gates, .scan = op}, n_values);
}

/* Some outputs of a module `in_proj` that holds several things side by side. */
static struct projection part_of_input(const struct recurrent_spec *spec, int32_t n_stored, int32_t first,
                                       int32_t count)
{
    return (struct projection){{{"in_proj", n_stored, pick_range(first, count)}}, .has_bias = spec->has_bias};
}

static void add_output(struct builder *builder, const struct recurrent_spec *spec, int32_t input, struct sum *sum)
{
    add_product(builder, sum, input, &(struct linear_spec){{"out_proj"}, spec->has_bias});
}

/* A convolution between two gates. */
void build_short_conv(struct builder *builder, const struct recurrent_spec *spec, int32_t input, struct sum *sum)
{
    enum { GATE_BEFORE, GATE_AFTER, SIGNAL, N_PARTS };
    builder->module = spec->module;
    int32_t width = builder->spec->d_model, part[N_PARTS];
    for (int i = 0; i < N_PARTS; i++) {
        struct projection projection = part_of_input(spec, N_PARTS * width, i * width, width);
        part[i] = project(builder, input, &projection);
    }
    int32_t signal = apply_gate(builder, part[SIGNAL], ACTIVATION_NONE, part[GATE_BEFORE]);
    signal = convolve(builder, spec, "conv", signal, ACTIVATION_NONE);
    add_output(builder, spec, apply_gate(builder, signal, ACTIVATION_NONE, part[GATE_AFTER]), sum);
}

struct delta_inputs {
    struct projection heads, output_gate, gates;
};

static struct delta_inputs separate_delta_inputs(const struct recurrent_spec *spec)
{
    int32_t n_values = spec->n_heads * spec->value_dim;
    return (struct delta_inputs){
        .heads.piece = {whole_module("in_proj_qkv", 2 * spec->n_key_heads * spec->key_dim + n_values)},
        .output_gate.piece = {whole_module("in_proj_z", n_values)},
        .gates.piece = {whole_module("in_proj_b", spec->n_heads), whole_module("in_proj_a", spec->n_heads)},
    };
}

/* Two modules hold all, a key head at a time: its query, key, values and output gates; and its betas and steps. */
static struct delta_inputs fused_delta_inputs(const struct recurrent_spec *spec)
{
    int32_t count = spec->n_key_heads, group = spec->n_heads / count, key = spec->key_dim,
            values = group * spec->value_dim;
    int32_t period = 2 * key + 2 * values;
    const char *wide = "in_proj_qkvz", *narrow = "in_proj_ba";
    return (struct delta_inputs){
        .heads.piece = {{wide, count * period, pick_runs(0, key, period, count)},
                        {wide, count * period, pick_runs(key, key, period, count)},
                        {wide, count * period, pick_runs(2 * key, values, period, count)}},
        .output_gate.piece = {{wide, count * period, pick_runs(2 * key + values, values, period, count)}},
        .gates.piece = {{narrow, 2 * spec->n_heads, pick_runs(0, group, 2 * group, count)},
                        {narrow, 2 * spec->n_heads, pick_runs(group, group, 2 * group, count)}},
    };
}

void build_gated_delta(struct builder *builder, const struct recurrent_spec *spec, int32_t input, struct sum *sum)
{
    builder->module = spec->module;
    struct delta_inputs inputs = spec->is_fused ? fused_delta_inputs(spec) : separate_delta_inputs(spec);
    inputs.gates.is_precise = true;
    int32_t heads = convolve(builder, spec, "conv1d", project(builder, input, &inputs.heads), ACTIVATION_SILU);
    int32_t scanned = scan(builder, spec, SCAN_GATED_DELTA, heads, project(builder, input, &inputs.gates));
    struct norm_spec norm = {"norm", .epsilon = spec->epsilon};
    scanned = normalize_groups(builder, scanned, &norm, spec->value_dim, spec->value_dim);
    int32_t gate = project(builder, input, &inputs.output_gate);
    add_output(builder, spec, apply_gate(builder, scanned, ACTIVATION_SILU, gate), sum);
}

void build_mamba(struct builder *builder, const struct recurrent_spec *spec, int32_t input, struct sum *sum)
{
    builder->module = spec->module;
    int32_t n_values = spec->n_heads * spec->value_dim, n_mixed = n_values + 2 * spec->n_key_heads * spec->key_dim;
    int32_t n_stored = n_values + n_mixed + spec->n_heads;
    struct projection output_gate = part_of_input(spec, n_stored, 0, n_values);
    struct projection mixed = part_of_input(spec, n_stored, n_values, n_mixed);
    struct projection steps = part_of_input(spec, n_stored, n_values + n_mixed, spec->n_heads);
    steps.is_precise = true;

    int32_t heads = convolve(builder, spec, "conv1d", project(builder, input, &mixed), ACTIVATION_SILU);
    int32_t scanned = scan(builder, spec, SCAN_MAMBA2, heads, project(builder, input, &steps));
    scanned = apply_gate(builder, scanned, ACTIVATION_SILU, project(builder, input, &output_gate));
    struct norm_spec norm = {"norm", .epsilon = spec->epsilon};
    add_output(builder, spec, normalize_groups(builder, scanned, &norm, n_values / spec->n_key_heads, n_values), sum);
}
