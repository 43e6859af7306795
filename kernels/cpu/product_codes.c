/* Strips times inputs that are rounded to 8 bits, each row alone, in groups of 32. For each run of each output,
 *
 *     sum = fma(dot * scale, the inputs' scale, sum)
 *     sum = fma(offset, the inputs' total, sum)          if the part has offsets
 *
 * in the order of the runs, where `dot` is an exact integer. So neither the row count nor the instruction set can
 * change a bit.
 *
 * One row waits for memory, and multiplies codes as it unpacks them. With more, a piece of the panel is unpacked once,
 * into the first-level cache, and all the rows of the block pass over it a few at a time. */
#include <assert.h>

#include "kernels/cpu/ops.h"
#include "kernels/cpu/quantize.h"
#include "kernels/cpu/strip_decode.h"
#include "kernels/cpu/strip_dot.h"

enum { HALF_QUADS = GROUP_QUADS / 2, GROUPS_AHEAD = 8, HEADERS_AHEAD = 3 };

struct run_totals {
    uint32_t bias[TILE_ROWS]; /* see `bias_of` */
    float total[TILE_ROWS];   /* of the rounded inputs */
};

/* One group of each row of a tile. */
struct input_group {
    uint32_t quad[TILE_ROWS][GROUP_QUADS];
    float scale[TILE_ROWS];
    struct run_totals whole, half[2];
};

static_assert(sizeof(struct input_group) <= sizeof(float[TILE_CHUNK]), "even a group of one chunk fits its room");

ALWAYS_INLINE void set_totals(struct run_totals *totals, int32_t row, float scale, int32_t low, int32_t high)
{
    totals->bias[row] = bias_of(low, high);
    totals->total[row] = scale * (float)(low + high);
}

/* If any input is not finite, the scale is NaN. */
ALWAYS_INLINE void round_group(vec first, vec second, struct input_group *group, int32_t row)
{
    float largest = vec_largest(vec_max(vec_max(vec_abs(first), vec_abs(second)), vec_set(LEAST_GROUP_SIZE)));
    first = round_product(first, vec_set(INT8_MAX / largest));
    second = round_product(second, vec_set(INT8_MAX / largest));
    float scale = vmask_to_bits(vec_is_nan(vec_add(first, second))) ? NAN : largest * (1.0f / INT8_MAX);
    group->scale[row] = scale;

    int8_t *bytes = (int8_t *)group->quad[row];
    ivec_store_bytes(bytes, vec_to_bits(first));
    ivec_store_bytes(bytes + CHUNK, vec_to_bits(second));
    int32_t low[2] = {0}, high[2] = {0};
    UNROLL
    for (int quad = 0; quad < GROUP_QUADS; quad++, bytes += 4) {
        low[quad / HALF_QUADS] += bytes[0] + bytes[1];
        high[quad / HALF_QUADS] += bytes[2] + bytes[3];
    }
    set_totals(&group->whole, row, scale, low[0] + low[1], high[0] + high[1]);
    set_totals(&group->half[0], row, scale, low[0], high[0]);
    set_totals(&group->half[1], row, scale, low[1], high[1]);
}

static void round_tile(const float *tile, int32_t n_rows, int32_t n_inputs, void *rounded)
{
    struct input_group *group = rounded;
    for (int32_t left = n_inputs; left > 0; left -= GROUP, tile += 2 * TILE_CHUNK, group++)
        for (int32_t row = 0; row < n_rows; row++) {
            const float *first = tile + row * CHUNK;
            round_group(vec_load(first), left > CHUNK ? vec_load(first + TILE_CHUNK) : vec_set(0.0f), group, row);
        }
}

/* weight = scale * (code - centre) + offset */
struct run_scales {
    float scale[CHUNK], offset[CHUNK];
};

struct unpacked_piece {
    _Alignas(CACHE_LINE) char quad[PIECE_GROUPS][GROUP_QUADS][CACHE_LINE];
    struct run_scales run[PIECE_CHUNKS];
};

static void read_header(const struct strip_part *from, const char *header, struct run_scales *restrict run)
{
    struct strip_part part = *from;
    int32_t run_inputs = 1 << part.arithmetic.run_shift, block_inputs = 1 << part.scale_shift;
    vec centre = vec_set((float)centre_of(part.arithmetic));
    for (int32_t input = 0; input < PIECE;) {
        struct terms block = block_terms(&part, header, input);
        for (int32_t end = input + block_inputs; input < end; input += run_inputs, run++) {
            struct terms terms = group_terms(&part, header, input, block);
            vec_store(run->scale, terms.scale);
            if (part.arithmetic.has_offsets)
                vec_store(run->offset, vec_sub(vec_mul(terms.scale, vec_sub(centre, terms.zero)), terms.min));
        }
    }
}

ALWAYS_INLINE ivec start_run(struct arithmetic how, bool is_wide, const struct run_totals *totals, int row)
{
    return centre_of(how) ? dot_start(totals->bias[row], is_wide ? 8 : how.bits) : ivec_set(0);
}

ALWAYS_INLINE vec add_run(vec sum, ivec dot, struct arithmetic how, const struct run_scales *run, float input_scale,
                          const float *total)
{
    sum = vec_fma(vec_mul(vec_from_signed(dot), vec_load(run->scale)), vec_set(input_scale), sum);
    return how.has_offsets ? vec_fma(vec_load(run->offset), vec_set(*total), sum) : sum;
}

/* One row. */

ALWAYS_INLINE vec row_times_piece(enum storage storage, int bits, const struct strip_part *part, const char *lines,
                                  const struct run_scales *run, const struct input_group *group, int n_groups, vec sum)
{
    struct arithmetic how = {bits, bits == 6 ? 4 : part->arithmetic.run_shift, part->arithmetic.has_offsets};
    bool is_wide = bits == 8, has_halves = how.run_shift == 4;
    int64_t stripe = part->stripe_bytes;
    for (const struct input_group *end = group + n_groups; group < end; group++, lines += CACHE_LINE) {
        UNROLL
        for (int line = 0; line < lines_in_group(storage); line++)
            __builtin_prefetch(lines + line * stripe + GROUPS_AHEAD * CACHE_LINE, 0, 2);
        const struct run_totals *totals = has_halves ? &group->half[0] : &group->whole;
        ivec dot = start_run(how, is_wide, totals, 0);
        UNROLL
        for (int quad = 0; quad < GROUP_QUADS; quad++) {
            if (quad == HALF_QUADS && has_halves) {
                sum = add_run(sum, dot_finish(dot, is_wide), how, run++, group->scale[0], totals->total);
                dot = start_run(how, is_wide, ++totals, 0);
            }
            dot = dot_add(dot, load_quad(storage, part->table, lines, stripe, quad), group->quad[0][quad], is_wide);
        }
        sum = add_run(sum, dot_finish(dot, is_wide), how, run++, group->scale[0], totals->total);
    }
    return sum;
}

static int groups_in_piece(const struct strip_product *product, int32_t input)
{
    return divide_up(MIN(product->end_input - input, PIECE), GROUP);
}

static void row_times_strip(const struct strip_product *product, struct strip strip, float *sums)
{
    const struct strip_part *part = strip.part;
    const struct input_group *group = (const struct input_group *)product->rows;
    vec sum = vec_load(sums);
    for (int32_t input = product->first_input; input < product->end_input; input += PIECE, group += PIECE_GROUPS) {
        _Alignas(CACHE_LINE) struct run_scales run[PIECE_CHUNKS];
        const char *header = strip_header(strip, input / PIECE), *lines = strip_group(strip, input / GROUP);
        for (int32_t at = 0; at < part->header_bytes; at += CACHE_LINE)
            __builtin_prefetch(header + HEADERS_AHEAD * part->header_bytes + at, 0, 2);
        read_header(part, header, run);
        int n_groups = groups_in_piece(product, input);
        if (part->storage == STORAGE_4)
            sum = row_times_piece(STORAGE_4, 4, part, lines, run, group, n_groups, sum);
        else if (part->storage == STORAGE_5)
            sum = row_times_piece(STORAGE_5, 5, part, lines, run, group, n_groups, sum);
        else if (part->storage == STORAGE_6)
            sum = row_times_piece(STORAGE_6, 6, part, lines, run, group, n_groups, sum);
        else if (part->storage == STORAGE_8)
            sum = row_times_piece(STORAGE_8, 8, part, lines, run, group, n_groups, sum);
        else if (part->arithmetic.bits == 5)
            sum = row_times_piece(STORAGE_TABLE, 5, part, lines, run, group, n_groups, sum);
        else
            sum = row_times_piece(STORAGE_TABLE, 8, part, lines, run, group, n_groups, sum);
    }
    vec_store(sums, sum);
}

/* Several rows. */

ALWAYS_INLINE void unpack_codes(enum storage storage, const struct strip_part *part, const char *lines, int n_groups,
                                struct unpacked_piece *restrict piece)
{
    for (int group = 0; group < n_groups; group++, lines += CACHE_LINE) {
        UNROLL
        for (int quad = 0; quad < GROUP_QUADS; quad++)
            ivec_store(piece->quad[group][quad], load_quad(storage, part->table, lines, part->stripe_bytes, quad));
    }
}

static void unpack_piece(struct strip strip, int32_t input, int n_groups, struct unpacked_piece *piece)
{
    const struct strip_part *part = strip.part;
    const char *lines = strip_group(strip, input / GROUP);
    read_header(part, strip_header(strip, input / PIECE), piece->run);
    if (part->storage == STORAGE_4)
        unpack_codes(STORAGE_4, part, lines, n_groups, piece);
    else if (part->storage == STORAGE_5)
        unpack_codes(STORAGE_5, part, lines, n_groups, piece);
    else if (part->storage == STORAGE_6)
        unpack_codes(STORAGE_6, part, lines, n_groups, piece);
    else if (part->storage == STORAGE_8)
        unpack_codes(STORAGE_8, part, lines, n_groups, piece);
    else
        unpack_codes(STORAGE_TABLE, part, lines, n_groups, piece);
}

/* A few rows of one tile, against one unpacked piece. */
struct pass {
    const struct unpacked_piece *piece;
    const struct input_group *group;
    int n_groups, first_row;
    float *sums; /* [TILE_ROWS][CHUNK] */
};

ALWAYS_INLINE void add_half_group(int n_rows, bool is_wide, ivec dot[DOT_ROWS], const char *quads,
                                  const uint32_t *words)
{
    UNROLL
    for (int quad = 0; quad < HALF_QUADS; quad++) {
        ivec codes = ivec_load(quads + quad * CACHE_LINE);
        UNROLL
        for (int row = 0; row < n_rows; row++)
            dot[row] = dot_add(dot[row], codes, words[row * GROUP_QUADS + quad], is_wide);
    }
}

/* The registers hold a run's integer sums. The float sums stay in memory, as they change only once a run. */
ALWAYS_INLINE void run_pass(int n_rows, bool is_wide, struct arithmetic how, struct pass pass)
{
    const struct run_scales *run = pass.piece->run;
    const char *quads = pass.piece->quad[0][0];
    float *sums = pass.sums + pass.first_row * CHUNK;
    int n_runs = GROUP >> how.run_shift;
    for (const struct input_group *group = pass.group; group < pass.group + pass.n_groups; group++)
#pragma GCC unroll 1
        for (int half = 0; half < n_runs; half++, run++, quads += CACHE_LINE * GROUP_QUADS / n_runs) {
            const struct run_totals *totals = n_runs == 2 ? &group->half[half] : &group->whole;
            const uint32_t *words = (const uint32_t *)group->quad + pass.first_row * GROUP_QUADS + half * HALF_QUADS;
            ivec dot[DOT_ROWS];
            UNROLL
            for (int row = 0; row < n_rows; row++)
                dot[row] = start_run(how, is_wide, totals, pass.first_row + row);
            add_half_group(n_rows, is_wide, dot, quads, words);
            if (n_runs == 1)
                add_half_group(n_rows, is_wide, dot, quads + HALF_QUADS * CACHE_LINE, words + HALF_QUADS);
            UNROLL
            for (int row = 0; row < n_rows; row++) {
                vec sum = add_run(vec_load(sums + row * CHUNK), dot_finish(dot[row], is_wide), how, run,
                                  group->scale[pass.first_row + row], &totals->total[pass.first_row + row]);
                vec_store(sums + row * CHUNK, sum);
            }
            __asm__("" ::: "memory"); /* or the compiler keeps a second copy of the sums on the stack */
        }
}

ALWAYS_INLINE void run_any_pass(int n_rows, struct arithmetic how, struct pass pass)
{
    if (how.bits == 8)
        run_pass(n_rows, true, how, pass);
    else
        run_pass(n_rows, false, how, pass);
}

/* The types that most weights have get loops of their own, with nothing left to decide. */
static __attribute__((noinline)) void run_full_pass(struct arithmetic how, const struct pass *pass)
{
    if (how.bits == 4 && how.run_shift == 5 && how.has_offsets)
        run_pass(DOT_ROWS, false, (struct arithmetic){.bits = 4, .run_shift = 5, .has_offsets = true}, *pass);
    else if (how.bits == 4 && how.run_shift == 5)
        run_pass(DOT_ROWS, false, (struct arithmetic){.bits = 4, .run_shift = 5}, *pass);
    else if (how.bits == 6 && !how.has_offsets)
        run_pass(DOT_ROWS, false, (struct arithmetic){.bits = 6, .run_shift = 4}, *pass);
    else
        run_any_pass(DOT_ROWS, how, *pass);
}

/* Takes as many of the rows as one of its loops can, and returns that count. */
static __attribute__((noinline)) int run_short_pass(int n_rows, struct arithmetic how, const struct pass *pass)
{
    if (DOT_ROWS > 4 && n_rows >= 4) {
        run_any_pass(MIN(4, DOT_ROWS), how, *pass);
        return 4;
    }
    if (DOT_ROWS > 2 && n_rows >= 2) {
        run_any_pass(MIN(2, DOT_ROWS), how, *pass);
        return 2;
    }
    run_any_pass(1, how, *pass);
    return 1;
}

static void rows_times_piece(const struct strip_product *product, const struct strip strip[2], int32_t input)
{
    struct unpacked_piece piece[2];
    struct lookahead ahead[2];
    int n_halves = strip[1].part ? 2 : 1, n_groups = groups_in_piece(product, input);
    int instalment = divide_up(PIECE_GROUPS, divide_up(product->n_rows, DOT_ROWS));
    for (int half = 0; half < n_halves; half++) {
        unpack_piece(strip[half], input, n_groups, &piece[half]);
        ahead[half] = look_ahead(product, strip[half], input);
    }
    for (int32_t tile = 0; tile * TILE_ROWS < product->n_rows; tile++)
        for (int half = 0; half < n_halves; half++) {
            const struct input_group *first = (const void *)(product->rows + tile * product->tile_bytes);
            struct pass pass = {
                .piece = &piece[half],
                .group = first + (input - product->first_input) / GROUP,
                .n_groups = n_groups,
                .sums = product->sums + (2 * tile + half) * TILE_CHUNK,
            };
            int n_rows = MIN(product->n_rows - tile * TILE_ROWS, TILE_ROWS);
            for (; pass.first_row + DOT_ROWS <= n_rows; pass.first_row += DOT_ROWS) {
                fetch_groups(&ahead[half], instalment);
                run_full_pass(strip[half].part->arithmetic, &pass);
            }
            while (pass.first_row < n_rows) {
                fetch_groups(&ahead[half], instalment);
                pass.first_row += run_short_pass(n_rows - pass.first_row, strip[half].part->arithmetic, &pass);
            }
        }
}

static void multiply_strips(const struct strip_product *product)
{
    struct strip strip[] = {strip_at(product->matrix, product->panel, 0), strip_at(product->matrix, product->panel, 1)};
    assert(strip[0].part);
    for (int32_t row = 0; product->first_input == 0 && row < product->n_rows; row++)
        for (int half = 0; half < 2; half++)
            vec_store(product->sums + (row / TILE_ROWS * 2 + half) * TILE_CHUNK + row % TILE_ROWS * CHUNK,
                      vec_set(0.0f));
    if (product->n_rows == 1) {
        for (int half = 0; half < 2 && strip[half].part; half++)
            row_times_strip(product, strip[half], product->sums + half * TILE_CHUNK);
        return;
    }
    for (int32_t input = product->first_input; input < product->end_input; input += PIECE)
        rows_times_piece(product, strip, input);
}

const struct product_kernel VARIANT(product_codes) = {
    .multiply_strips = multiply_strips,
    .round_tile = round_tile,
    .chunk_inputs = GROUP,
    .chunk_bytes = sizeof(struct input_group),
};
