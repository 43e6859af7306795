#include "kernels/cuda/device/slabs.h"

#include <stdlib.h>

enum {
    ALIGNMENT = 256,
    /* Outside these a piece is an allocation of its own: rounding costs little, and a checker sees its overruns. */
    LEAST_SHARED_BYTES = 64 << 10,
    MOST_SHARED_BYTES = 32 << 20,
    /* The last slab may stay nearly empty, so each is a share of those before it, up to a limit. */
    GROWTH_DIVISOR = 8,
    MOST_SLAB_BYTES = 256 << 20,
};

struct slab {
    char *memory;
    size_t size, used;
    int32_t n_pieces;
};

/* Holds a whole number of such pieces, and only one if memory is short. */
static bool open_slab(struct slabs *slabs, size_t piece_bytes, struct error *error)
{
    size_t free_bytes;
    if (!gpu_free_bytes(&free_bytes, error))
        return false;
    size_t wanted = MIN(MIN(slabs->n_bytes / GROWTH_DIVISOR, MOST_SLAB_BYTES), free_bytes / 2);
    struct slab *slab = malloc(sizeof *slab);
    if (!slab)
        return fail_no_memory(error);
    *slab = (struct slab){.size = MAX(wanted / piece_bytes, 1) * piece_bytes};
    if (!(slab->memory = gpu_allocate(slabs->gpu, slab->size, "the weights", error))) {
        free(slab);
        return false;
    }
    slabs->open = slab;
    slabs->n_bytes += slab->size;
    return true;
}

bool slabs_take(struct slabs *slabs, size_t bytes, struct piece *piece, struct error *error)
{
    *piece = (struct piece){0};
    if (bytes < LEAST_SHARED_BYTES || bytes > MOST_SHARED_BYTES)
        return (piece->memory = gpu_allocate(slabs->gpu, bytes, "the weights", error)) != NULL;
    bytes = round_up(bytes, ALIGNMENT);
    if ((!slabs->open || slabs->open->size - slabs->open->used < bytes) && !open_slab(slabs, bytes, error))
        return false;
    struct slab *slab = slabs->open;
    *piece = (struct piece){.memory = slab->memory + slab->used, .slab = slab};
    slab->used += bytes;
    slab->n_pieces++;
    return true;
}

void slabs_release(struct slabs *slabs, struct piece piece)
{
    struct slab *slab = piece.slab;
    if (!slab) {
        gpu_release(piece.memory);
    } else if (--slab->n_pieces == 0) {
        slabs->n_bytes -= slab->size;
        if (slabs->open == slab)
            slabs->open = NULL;
        gpu_release(slab->memory);
        free(slab);
    }
}
