#include "kernels/cuda/pools.h"

#include <stdlib.h>

static int64_t block_bytes_of(const struct kv_cache *cache)
{
    return (int64_t)cache->shape.n_kv_heads * cache->page_bytes;
}

static struct kv_cache lay_out_cache(const struct backend_config *config, struct cache_shape shape)
{
    struct kv_cache cache = {
        .shape = shape,
        .value_dim = cache_value_dim(shape),
        .page_rows = (shape.latent_dim && !config->has_int8_cache ? 1 : 2) * KV_BLOCK_TOKENS,
        .is_bfloat16 = config->precision == PRECISION_BFLOAT16,
        .is_int8 = config->has_int8_cache,
    };
    size_t element_bytes = cache.is_bfloat16 ? sizeof(uint16_t) : sizeof(float);
    size_t row_bytes = cache.is_int8 ? shape.head_dim + sizeof(float) : shape.head_dim * element_bytes;
    cache.page_bytes = cache.page_rows * (int32_t)row_bytes;
    return cache;
}

bool device_pools_open(struct device_pools *pools, const struct backend_config *config, struct error *error)
{
    const struct program *program = config->program;
    *pools = (struct device_pools){
        .cache = calloc(1 + program->n_caches, sizeof *pools->cache),
        .state = calloc(1 + program->n_states, sizeof *pools->state),
    };
    if (!pools->cache || !pools->state)
        return fail_no_memory(error);
    struct cache_room *room = &pools->room;
    for (int32_t i = 1; i <= program->n_caches; i++) {
        struct cache_shape shape = program->cache[i];
        pools->cache[i] = lay_out_cache(config, shape);
        *(shape.window ? &room->window_block_bytes : &room->block_bytes) += block_bytes_of(&pools->cache[i]);
        room->window = MAX(room->window, shape.window);
    }
    for (int32_t i = 1; i <= program->n_states; i++)
        room->state_bytes += program->state[i].n_floats * (int64_t)sizeof(float);
    return true;
}

bool device_pools_allocate(struct device_pools *pools, const struct gpu *gpu, const struct program *program,
                           struct pools counts, struct error *error)
{
    struct cache_room room = pools->room;
    int64_t bytes = counts.n_blocks * room.block_bytes + counts.n_window_blocks * room.window_block_bytes +
                    counts.n_states * room.state_bytes;
    char *next = pools->memory = gpu_allocate(gpu, MAX(bytes, 1), "the KV cache (see --kv-cache-tokens)", error);
    if (!next)
        return false;
    for (struct kv_cache *cache = pools->cache + 1; cache <= pools->cache + program->n_caches; cache++) {
        cache->pages = next;
        next += (cache->shape.window ? counts.n_window_blocks : counts.n_blocks) * block_bytes_of(cache);
    }
    for (int32_t i = 1; counts.n_states > 0 && i <= program->n_states; i++) {
        pools->state[i] = (float *)next;
        next += program->state[i].n_floats * sizeof(float);
    }
    return true;
}

void device_pools_close(struct device_pools *pools)
{
    gpu_release(pools->memory);
    free(pools->cache);
    free(pools->state);
}
