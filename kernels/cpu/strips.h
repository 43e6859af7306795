/* How a quantized matrix lies in memory, which is the same for every instruction set, and hardly larger than its file.
 *
 * A *strip* is 16 columns, or half a panel. Each part of the source keeps its own type, in its own strips.
 *
 * A *quad* is four neighbouring inputs of a strip: 16 words, one for each column, with a code in each byte. The eight
 * quads of a group of 32 inputs are stored in as many cache lines as a code has bits:
 *
 *     4 bits   lines 0 to 3    quad 2j in the low nibbles of line j, and quad 2j + 1 in the high ones
 *     5 bits   also line 4     bit q of each byte is the top bit of quad q
 *     6 bits   also 4 and 5    bits 2k and 2k + 1 of line 4 + h are the top bits of quad 4h + k
 *     8 bits   lines 0 to 7    the quads themselves; in FP8, [input][column] instead
 *
 * The lines are striped, [line][strip][group], since a core fetches several far-apart runs faster than one.
 *
 * A *piece* is 256 inputs of a strip. Its *header* has the scales, mins, factors and zeros of quantized.h in their
 * stored types, each as [n][16 columns]. Those that cover more than a piece are repeated. */
#pragma once

#include "kernels/cpu/layout.h"
#include "kernels/quantized.h"

enum { PIECE = 256, PIECE_GROUPS = PIECE / GROUP, PIECE_CHUNKS = PIECE / CHUNK };

enum storage { STORAGE_4, STORAGE_5, STORAGE_6, STORAGE_8, STORAGE_TABLE, STORAGE_E4M3 };

static inline int lines_in_group(enum storage storage)
{
    return storage == STORAGE_4 || storage == STORAGE_TABLE ? 4
           : storage == STORAGE_5                           ? 5
           : storage == STORAGE_6                           ? 6
                                                            : 8;
}

/* What an integer product must know of a part. A *run* is the inputs that it sums before it scales: a group, or half
 * of one. The sum is of (code - centre) * input. */
struct arithmetic {
    int bits;         /* of a code, once any table has been applied: 4, 5, 6 or 8 */
    int run_shift;    /* 5 or 4 */
    bool has_offsets; /* a weight is more than scale * (code - centre) */
};

/* The middle of the codes, which keeps a run's sums within 16 bits. Nibbles need no such help. */
static inline int centre_of(struct arithmetic arithmetic)
{
    return arithmetic.bits == 4 && arithmetic.has_offsets ? 0 : 1 << (arithmetic.bits - 1);
}

struct strip_part {
    char *codes, *headers;
    int64_t stripe_bytes;
    int32_t n_strips, n_groups, n_pieces;
    enum storage storage;
    struct arithmetic arithmetic;
    int32_t zero;      /* the code of level 0 */
    uint8_t table[16]; /* levels plus `zero` */

    enum scale_type scales;
    float tensor_scale;
    int scale_shift, factor_shift; /* log2 of the inputs that share a scale and a min, or a factor and a zero */
    int32_t header_bytes;
    int32_t mins_at, factors_at, min_factors_at, zeros_at; /* in a header, after its scales; 0 if absent */
};

struct strips {
    struct strip_part part[MATRIX_MAX_PARTS];
    int32_t n_parts;
    int32_t *order; /* [n_inputs], the input that each place holds, where groups were scattered; else NULL */
};

struct strip {
    const struct strip_part *part; /* NULL for the half of a last panel that is only padding */
    int32_t index;
};

static inline struct strip strip_at(const struct matrix *matrix, int32_t panel, int half)
{
    const struct strips *strips = matrix->strips;
    if (matrix->gated)
        return (struct strip){&strips->part[half], panel};
    int32_t index = 2 * panel + half;
    for (int32_t i = 0; i < strips->n_parts; index -= strips->part[i++].n_strips)
        if (index < strips->part[i].n_strips)
            return (struct strip){&strips->part[i], index};
    return (struct strip){NULL, 0};
}

/* Its first line. The others follow `stripe_bytes` apart. */
static inline char *strip_group(struct strip strip, int32_t group)
{
    return strip.part->codes + ((int64_t)strip.index * strip.part->n_groups + group) * CACHE_LINE;
}

static inline char *strip_header(struct strip strip, int32_t piece)
{
    return strip.part->headers + ((int64_t)strip.index * strip.part->n_pieces + piece) * strip.part->header_bytes;
}

/* One panel, over some of its inputs, against a block of rows. */
struct strip_product {
    const struct matrix *matrix;
    int32_t panel;
    int32_t first_input, end_input; /* the first starts a piece. Unless it is 0, the sums go on from where they are */
    const char *rows;               /* the first tile, from `first_input` */
    int64_t tile_bytes;
    int32_t n_rows;
    float *sums; /* [tile][2][TILE_ROWS][CHUNK] */
};

/* False if strips cannot hold the source: where a part is not quantized, a group is no multiple of 16 inputs, or a part
 * other than the last ends inside a strip. It leaves `order` NULL. */
bool strips_plan(struct strips *strips, const struct matrix_source *source);

/* For floats that `pack` will round to 4 bits. */
void strips_plan_int4(struct strips *strips, const struct matrix *matrix);

/* A copy of the plan, with its order, to be given to `free`. `*strips` is NULL if there is no such order: the parts
 * scatter their groups differently, or a group has more than its share of the inputs. False for lack of memory. */
bool strips_create(struct strips **strips, const struct strips *plan, const struct matrix_source *source);

/* Lays the parts out in `memory`, unless that is NULL, and returns the bytes that they take. */
int64_t strips_place(struct strips *strips, char *memory);

/* Adds one output's weights to `row`, [n_inputs]. */
void strips_add_column(float *row, const struct matrix *matrix, int32_t column);
