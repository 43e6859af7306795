/* The conv and scan ops. Both go token by token, as the CPU's do, so a sequence may be cut anywhere. */
#include "kernels/cuda/device/rows.cuh"
#include "kernels/cuda/layers/layers.h"

static __device__ float *state_in(const recurrence &of, int64_t slot)
{
    return of.states + slot * of.slot_floats;
}

/* NULL where the span starts a sequence, so that its state is zeros. */
static __device__ const float *state_before(const recurrence &of, const span &span)
{
    return of.position[span.first_token] > 0 ? state_in(of, span.state) : nullptr;
}

/* The conv's state is its last inputs, oldest first. They stand for the span's tokens before 0. */
static __device__ float4 conv_input(const conv_args &args, const span &span, const float *before, int index, int column)
{
    if (index >= 0)
        return load4(float_row(args.operands.input, span.first_token + index) + column);
    return before ? load4(before + (args.op.n_taps - 1 + index) * args.operands.width + column)
                  : make_float4(0, 0, 0, 0);
}

static __global__ void conv_kernel(conv_args args)
{
    int row = blockIdx.x, column = 4 * thread_in_row(), width = args.operands.width;
    if (column >= width || args.recurrence.span_of[row] < 0)
        return;
    const span span = args.recurrence.span[args.recurrence.span_of[row]];
    const float *before = state_before(args.recurrence, span);
    int oldest = row - span.first_token - (args.op.n_taps - 1);
    float4 sum = args.bias ? load4(args.bias + column) : make_float4(0, 0, 0, 0);
    for (int tap = 0; tap < args.op.n_taps; tap++)
        sum = map4([](float x, float weight, float so_far) { return fmaf(x, weight, so_far); },
                   conv_input(args, span, before, oldest + tap, column), load4(args.taps + tap * width + column), sum);
    store4(args.operands.output, row, column, map4([&](float x) { return activate(args.op.activation, x); }, sum));
}

/* A save may overwrite the state that is being read. But input i of a save comes from input i + 1 of that state or a
 * later one, so going upwards loses nothing. */
static __global__ void save_conv_kernel(conv_args args)
{
    int column = 4 * thread_in_row(), width = args.operands.width, n_kept = args.op.n_taps - 1;
    if (column >= width || (int)blockIdx.x >= *args.recurrence.n_spans)
        return;
    const span span = args.recurrence.span[blockIdx.x];
    const float *before = state_before(args.recurrence, span);
    for (int i = 0; i < n_kept; i++)
#pragma unroll
        for (const state_save &save : span.save)
            if (save.n_tokens > 0)
                *reinterpret_cast<float4 *>(state_in(args.recurrence, save.slot) + i * width + column) =
                    conv_input(args, span, before, save.n_tokens - n_kept + i, column);
}

cudaError_t launch_conv(const conv_args *args, cudaStream_t stream)
{
    int n_threads = args->operands.width / 4;
    cudaError_t status = launch_on_rows(conv_kernel, args->operands.n_rows, n_threads, stream, *args);
    return status == cudaSuccess
               ? launch_on_rows(save_conv_kernel, args->recurrence.max_spans, n_threads, stream, *args)
               : status;
}

/* A block of the scan takes a strip of 16 columns of one head's state through one span, and keeps it in registers. The
 * CPU sums over the keys in four chains, by their index modulo 4, so a thread has one chain of one column. In memory a
 * strip is [key_dim / 16][thread][4]. Tokens come in rounds, which the block's teams prepare in shared memory. */
constexpr int STRIP = 16, CHAINS = 4, SCAN_THREADS = STRIP * CHAINS, ROUND_TOKENS = 16;

template <int KeyDims> struct update {
    float query[KeyDims], key[KeyDims]; /* in each 16, those of a chain are neighbours */
    float value[STRIP];
    float decay, recall, gain, query_scale; /* as in kernels/cpu/scan.c */
};

/* By one team. */
template <int KeyDims>
static __device__ void prepare_update(const scan_args &args, int token, int head, int first_column, update<KeyDims> &to)
{
    const scan_op &op = args.op;
    const float *input = float_row(args.operands.input, token), *gates = float_row(args.operands.other, token);
    int lane = team_lane(), key_column = head / (op.n_heads / op.n_key_heads) * op.key_dim + lane;
    float query_squares = 0.0f, key_squares = 0.0f;
#pragma unroll 4
    for (int i = 0; i < op.key_dim; i += TEAM_LANES) {
        float query = input[args.columns.queries + key_column + i], key = input[args.columns.keys + key_column + i];
        to.query[i + lane % CHAINS * 4 + lane / CHAINS] = query;
        to.key[i + lane % CHAINS * 4 + lane / CHAINS] = key;
        query_squares = fmaf(query, query, query_squares);
        key_squares = fmaf(key, key, key_squares);
    }
    to.value[lane] = input[args.columns.values + first_column + lane];
    if (op.rule == SCAN_GATED_DELTA) {
        query_squares = sum_team(query_squares);
        key_squares = sum_team(key_squares);
    }
    if (lane > 0)
        return;
    float step = portable_softplus(gates[args.operands.other_width - op.n_heads + head] + args.step_bias[head]);
    step = step < op.least_step ? op.least_step : op.most_step > 0 && step > op.most_step ? op.most_step : step;
    to.decay = portable_exp(step * args.rates[head]);
    to.gain = step;
    if (op.rule == SCAN_GATED_DELTA) {
        float key_scale = 1.0f / sqrtf(key_squares + SCAN_LENGTH_EPSILON);
        to.recall = to.decay * key_scale;
        to.gain = portable_times_sigmoid(key_scale, gates[head]);
        to.query_scale = 1.0f / sqrtf(query_squares + SCAN_LENGTH_EPSILON) / sqrtf((float)op.key_dim);
    }
}

/* A column of the state times a key or a query. Each of its four threads gets the sum. */
template <int Count>
static __device__ __forceinline__ float read_column(const float4 (&state)[Count], int n_used, const float *vector)
{
    float sum = 0.0f;
#pragma unroll
    for (int i = 0; i < Count; i++)
        if (i < n_used)
            sum = add_products(state[i], load4(vector + 16 * i + threadIdx.x % CHAINS * 4), sum);
    return sum_lanes(sum, CHAINS);
}

/* Returns the token's output in this thread's column. */
template <int KeyDims>
static __device__ __forceinline__ float apply_update(const scan_args &args, const update<KeyDims> &update, int head,
                                                     float4 (&state)[KeyDims / 16])
{
    int n_used = args.op.key_dim / 16;
    float value = update.value[threadIdx.x / CHAINS], news = value, decay = update.decay;
    if (args.op.rule == SCAN_GATED_DELTA)
        news = fmaf(read_column(state, n_used, update.key), -update.recall, value);
    float added = news * update.gain;
#pragma unroll
    for (int i = 0; i < KeyDims / 16; i++)
        if (i < n_used)
            state[i] = map4([=](float old, float key) { return fmaf(added, key, old * decay); }, state[i],
                            load4(update.key + 16 * i + threadIdx.x % CHAINS * 4));
    float answer = read_column(state, n_used, update.query);
    return args.skip ? fmaf(value, args.skip[head], answer) : answer * update.query_scale;
}

template <int KeyDims> static __global__ void __launch_bounds__(SCAN_THREADS) recurrent_scan_kernel(scan_args args)
{
    __shared__ __align__(16) update<KeyDims> round[ROUND_TOKENS];
    int n_strips = args.operands.width / STRIP, index = blockIdx.x / n_strips;
    if (index >= *args.recurrence.n_spans)
        return;
    const span span = args.recurrence.span[index];
    int first_column = blockIdx.x % n_strips * STRIP, head = first_column / args.op.value_dim;
    int n_used = args.op.key_dim / 16, offset = first_column * args.op.key_dim + 4 * threadIdx.x;

    const float *before = state_before(args.recurrence, span);
    float4 state[KeyDims / 16];
#pragma unroll
    for (int i = 0; i < KeyDims / 16; i++)
        state[i] = before && i < n_used ? load4(before + offset + i * 4 * SCAN_THREADS) : make_float4(0, 0, 0, 0);

    for (int first = 0; first < span.n_tokens; first += ROUND_TOKENS) {
        int count = min(span.n_tokens - first, ROUND_TOKENS), token = span.first_token + first;
        for (int i = threadIdx.x / TEAM_LANES; i < count; i += SCAN_THREADS / TEAM_LANES)
            prepare_update(args, token + i, head, first_column, round[i]);
        __syncthreads();
#pragma unroll 1
        for (int i = 0; i < count; i++) {
            float answer = apply_update(args, round[i], head, state);
            if (threadIdx.x % CHAINS == 0)
                store1(args.operands.output, token + i, first_column + threadIdx.x / CHAINS, answer);
#pragma unroll
            for (const state_save &save : span.save) {
                if (save.n_tokens != first + i + 1)
                    continue;
                float4 *to = reinterpret_cast<float4 *>(state_in(args.recurrence, save.slot) + offset);
#pragma unroll
                for (int j = 0; j < KeyDims / 16; j++)
                    if (j < n_used)
                        to[j * SCAN_THREADS] = state[j];
            }
        }
        __syncthreads();
    }
}

cudaError_t launch_recurrent_scan(const scan_args *args, cudaStream_t stream)
{
    auto kernel = args->op.key_dim <= 128 ? recurrent_scan_kernel<128> : recurrent_scan_kernel<MAX_SCAN_DIM>;
    dim3 grid(args->recurrence.max_spans * (args->operands.width / STRIP));
    return launch(kernel, grid, dim3(SCAN_THREADS), 0, stream, *args);
}
