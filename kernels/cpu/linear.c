/* The linear op: rounds its input as the matrix's kernel wants it, and shares the product out.
 *
 * With a stack, every segment of every row is a row of one of the matrices. They are sorted by matrix and gathered into
 * tiles, each matrix that has any becomes an ordinary product, and one loop runs the items of all. So a matrix that
 * nobody chose is never read, and a row's chain is the same however many others chose its matrix.
 *
 *     routes         gathered tiles         output rows
 *     row 0: 1, 3    matrix 0: row 1    ->  row 0: | by 1 | by 3 |
 *     row 1: 0, 3    matrix 1: row 0        row 1: | by 0 | by 3 |
 *                    matrix 3: rows 0, 1 */
#include <assert.h>

#include "kernels/cpu/matmul.h"
#include "kernels/cpu/strips.h"

enum {
    SLICE_BYTES = 384 * 1024,
    GATHERED_INPUTS = 512, /* at a time, before they are rounded: a multiple of every kernel's `chunk_inputs` */
};

static_assert(sizeof(float[TILE_ROWS][GATHERED_INPUTS]) <= SCRATCH_BYTES, "a gathered slice fits the scratch");

/* `n_sharers` is how many products the threads have to share. */
static struct matmul plan_matmul(const struct workspace *workspace, const struct op *op, int32_t index, int32_t n_rows,
                                 int32_t n_sharers)
{
    const struct matrix *matrix = matrix_of(workspace, op->linear.matrix + index);
    assert(matrix->gated == epilogue_is_gated(op->linear.epilogue));
    struct matmul matmul = {
        .workspace = workspace,
        .op = &op->linear,
        .matrix = matrix,
        .bias = op->linear.bias ? vector_of(workspace, op->linear.bias + index) : NULL,
        .output = &workspace->value[op->output],
        .n_rows = n_rows,
        .n_tiles = divide_up(n_rows, TILE_ROWS),
        .n_chunks = divide_up(matrix->n_inputs, matrix->kernel->chunk_inputs),
    };
    matmul.n_blocks = divide_up(matmul.n_tiles, BLOCK_TILES);
    int64_t block_bytes =
        divide_up(n_rows, matmul.n_blocks) * matmul.n_chunks * matrix->kernel->chunk_bytes / TILE_ROWS;
    int32_t n_slices = divide_up(block_bytes, SLICE_BYTES);
    matmul.slice_chunks = divide_up(matmul.n_chunks, n_slices);
    if (matrix->strips)
        matmul.slice_chunks = round_up(matmul.slice_chunks, PIECE / matrix->kernel->chunk_inputs);
    /* Only slices need groups, to be used more than once while they are in the cache. */
    int32_t fair_share = n_sharers * matmul.n_blocks * matrix->n_panels / (8 * pool_size(workspace->pool));
    matmul.group_panels = n_slices > 1 ? MIN(MAX(fair_share, 1), GROUP_PANELS) : 1;
    matmul.n_groups = divide_up(matrix->n_panels, matmul.group_panels);
    return matmul;
}

/* `count` inputs of one row, into its place in a tile. A segment may end halfway through a chunk. */
static void gather_row(const float *from, int64_t chunk_stride, int32_t count, float *to)
{
    for (; count >= CHUNK; count -= CHUNK, from += chunk_stride, to += TILE_CHUNK)
        memcpy(to, from, CHUNK * sizeof *to);
    if (count > 0) {
        memset(to, 0, CHUNK * sizeof *to);
        memcpy(to, from, count * sizeof *to);
    }
}

/* The same for a matrix that takes its inputs in an order of its own. */
static void gather_in_order(const float *from, int64_t chunk_stride, const int32_t *order, int32_t count, float *to)
{
    for (uint32_t i = 0; i < round_up(count, CHUNK); i++) {
        float *place = to + i / CHUNK * TILE_CHUNK + i % CHUNK;
        *place =
            (int32_t)i < count ? from[(uint32_t)order[i] / CHUNK * chunk_stride + (uint32_t)order[i] % CHUNK] : 0.0f;
    }
}

static const int32_t *input_order(const struct matrix *matrix)
{
    return matrix->strips ? matrix->strips->order : NULL;
}

/* Makes a tile's factors from the rows that start at `from`. */
static void gather_tile(const struct matmul *matmul, int32_t tile, const float *const *from, int64_t chunk_stride,
                        int32_t thread)
{
    const struct product_kernel *kernel = matmul->matrix->kernel;
    const int32_t *order = input_order(matmul->matrix);
    int32_t n_rows = rows_in_tile(matmul, tile), n_inputs = matmul->matrix->n_inputs;
    for (int32_t first = 0; first < n_inputs; first += GATHERED_INPUTS) {
        int32_t count = MIN(n_inputs - first, GATHERED_INPUTS);
        void *factors = factors_at(matmul, tile, first / kernel->chunk_inputs);
        float *slice = kernel->round_tile ? thread_scratch(matmul->workspace, thread) : factors;
        for (int32_t row = 0; row < n_rows; row++)
            if (order)
                gather_in_order(from[row], chunk_stride, order + first, count, slice + row * CHUNK);
            else
                gather_row(from[row] + first / CHUNK * chunk_stride, chunk_stride, count, slice + row * CHUNK);
        if (kernel->round_tile)
            kernel->round_tile(slice, n_rows, count, factors);
    }
}

struct rounding {
    const struct matmul *matmul;
    const struct rows *input;
};

static void round_tile(void *context, int32_t tile, int32_t thread)
{
    (void)thread;
    const struct rounding *rounding = context;
    const struct matmul *matmul = rounding->matmul;
    matmul->matrix->kernel->round_tile(row_start(rounding->input, tile * TILE_ROWS), rows_in_tile(matmul, tile),
                                       rounding->input->width, factors_at(matmul, tile, 0));
}

static void reorder_tile(void *context, int32_t tile, int32_t thread)
{
    const struct rounding *rounding = context;
    const float *from[TILE_ROWS];
    for (int32_t row = 0; row < TILE_ROWS; row++)
        from[row] = row_start(rounding->input, tile * TILE_ROWS + row);
    gather_tile(rounding->matmul, tile, from, rounding->input->chunk_stride, thread);
}

static void multiply_by_one(struct workspace *workspace, const struct op *op, int32_t n_rows)
{
    const struct rows *input = &workspace->value[op->input];
    struct matmul matmul = plan_matmul(workspace, op, 0, n_rows, 1);
    assert(matmul.matrix->n_inputs == input->width && matmul.matrix->n_outputs == matmul.output->width);
    for (int32_t row = 0; workspace->step->n_adapters > 0 && row < n_rows; row++)
        adapt_note(workspace, op, row, row, op->linear.matrix, row_start(input, row));
    matmul.adapted = adapt_shrink(workspace, op);
    matmul.factors = (char *)input->data;
    bool reorders = input_order(matmul.matrix) != NULL;
    if (reorders || matmul.matrix->kernel->round_tile) {
        matmul.factors = workspace->rounded_input;
        pool_for(workspace->pool, matmul.n_tiles, reorders ? reorder_tile : round_tile,
                 &(struct rounding){&matmul, input});
    }
    pool_for(workspace->pool, matmul.n_blocks * matmul.n_groups, workspace->matmul_item, &matmul);
}

/* Stacks. */

struct stack {
    struct workspace *workspace;
    const struct rows *input, *routes; /* the second may be NULL */
    int32_t n_segments;
    struct matmul *matmul; /* [n_matmuls]: one for each matrix that has rows */
    int32_t n_matmuls, n_tiles, n_items;
};

static int32_t matrix_for(const struct stack *stack, int32_t row, int32_t segment)
{
    return stack->routes ? (int32_t)row_start(stack->routes, row)[segment] : segment;
}

/* Turns each matrix's count of rows into the number of its first gathered row. */
static void plan_stack(struct stack *stack, const struct op *op, int32_t *count)
{
    const struct workspace *workspace = stack->workspace;
    char *factors = workspace->rounded_input;
    for (int32_t i = 0; i < op->linear.n_stacked; i++) {
        if (count[i] == 0)
            continue;
        struct matmul *matmul = &stack->matmul[stack->n_matmuls++];
        *matmul = plan_matmul(workspace, op, i, count[i], stack->n_segments);
        count[i] = stack->n_tiles * TILE_ROWS;
        matmul->factors = factors;
        matmul->scattered = workspace->scattered + count[i];
        matmul->first_tile = stack->n_tiles;
        matmul->first_item = stack->n_items;
        factors = factors_at(matmul, matmul->n_tiles, 0);
        stack->n_tiles += matmul->n_tiles;
        stack->n_items += matmul->n_blocks * matmul->n_groups;
    }
}

static void sort_rows(struct stack *stack, const struct op *op, int32_t n_rows)
{
    struct workspace *workspace = stack->workspace;
    int32_t next[MAX_EXPERTS];
    memset(next, 0, op->linear.n_stacked * sizeof *next);
    for (int32_t row = 0; row < n_rows; row++)
        for (int32_t segment = 0; segment < stack->n_segments; segment++)
            next[matrix_for(stack, row, segment)]++;
    plan_stack(stack, op, next);

    const struct matrix *shape = matrix_of(workspace, op->linear.matrix);
    int32_t input_step = shape->n_inputs == stack->input->width ? 0 : shape->n_inputs;
    for (int32_t row = 0; row < n_rows; row++)
        for (int32_t segment = 0; segment < stack->n_segments; segment++) {
            int32_t index = matrix_for(stack, row, segment), place = next[index]++;
            workspace->gathered[place] = element_of(stack->input, row, segment * input_step);
            workspace->scattered[place] = element_of(&workspace->value[op->output], row, segment * shape->n_outputs);
            if (workspace->step->n_adapters > 0)
                adapt_note(workspace, op, place, row, op->linear.matrix + index, workspace->gathered[place]);
        }
}

static struct matmul *find_matmul(const struct stack *stack, int32_t number, bool is_item)
{
    int32_t low = 0, high = stack->n_matmuls - 1;
    while (low < high) {
        int32_t middle = (low + high + 1) / 2;
        if ((is_item ? stack->matmul[middle].first_item : stack->matmul[middle].first_tile) <= number)
            low = middle;
        else
            high = middle - 1;
    }
    return &stack->matmul[low];
}

static void gather_stack_tile(void *context, int32_t number, int32_t thread)
{
    const struct stack *stack = context;
    const struct matmul *matmul = find_matmul(stack, number, false);
    gather_tile(matmul, number - matmul->first_tile, stack->workspace->gathered + number * TILE_ROWS,
                stack->input->chunk_stride, thread);
}

static void multiply_stack_item(void *context, int32_t item, int32_t thread)
{
    const struct stack *stack = context;
    struct matmul *matmul = find_matmul(stack, item, true);
    stack->workspace->matmul_item(matmul, item - matmul->first_item, thread);
}

static void multiply_by_stack(struct workspace *workspace, const struct op *op, int32_t n_rows)
{
    struct stack stack = {
        .workspace = workspace,
        .input = &workspace->value[op->input],
        .routes = op->other ? &workspace->value[op->other] : NULL,
        .n_segments = program_segments(workspace->bound->program, op),
        .matmul = workspace->stacked,
    };
    sort_rows(&stack, op, n_rows);
    const struct adapted_row *adapted = adapt_shrink(workspace, op);
    for (int32_t i = 0; adapted && i < stack.n_matmuls; i++)
        stack.matmul[i].adapted = adapted + stack.matmul[i].first_tile * TILE_ROWS;
    pool_for(workspace->pool, stack.n_tiles, gather_stack_tile, &stack);
    pool_for(workspace->pool, stack.n_items, multiply_stack_item, &stack);
}

void multiply_linear(struct workspace *workspace, const struct op *op)
{
    int32_t n_rows = rows_in(workspace, op->output);
    if (n_rows > 0)
        (op->linear.n_stacked ? multiply_by_stack : multiply_by_one)(workspace, op, n_rows);
}
