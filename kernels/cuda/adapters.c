#include "kernels/cuda/adapters.h"

#include <assert.h>
#include <stdlib.h>

#include "kernels/cuda/device/low_rank.h"
#include "kernels/portable_math.h"

enum { ALIGNMENT = 16 };

/* The walk that measures and the one that packs are the same. */
struct packer {
    const struct backend_config *config;
    const struct adapter_source *source;
    char *image;  /* zeroed, on the host; NULL only measures */
    char *device; /* where the image will lie */
    size_t used;
    float *down, *up; /* one term's */
};

/* Returns an address on the device. */
static void *take(struct packer *packer, size_t bytes)
{
    char *start = packer->image ? packer->device + packer->used : NULL;
    packer->used += round_up((int64_t)bytes, ALIGNMENT);
    return start;
}

static void *in_image(const struct packer *packer, const void *on_device)
{
    return packer->image + ((const char *)on_device - packer->device);
}

static void put(const struct packer *packer, struct rows to, int64_t index, float value)
{
    if (to.is_bfloat16)
        ((uint16_t *)in_image(packer, to.data))[index] = bfloat16_from_float(value);
    else
        ((float *)in_image(packer, to.data))[index] = value;
}

static void pack_term(const struct packer *packer, int32_t index, struct rows down, const struct device_term *to)
{
    const struct low_rank_term *term = &packer->source->term[index];
    packer->source->read(packer->source->context, index, packer->down, packer->up);
    for (int64_t i = 0; i < (int64_t)term->rank * down.stride; i++)
        put(packer, down, (int64_t)to->first_rank * down.stride + i, packer->down[i]);
    for (int64_t output = 0; output < term->n_outputs; output++)
        for (int64_t r = 0; r < term->rank; r++)
            put(packer, to->up, r * to->n_outputs + term->first_output - to->first_output + output,
                packer->up[output * term->rank + r]);
}

/* Those of one matrix, from term `first` up to `end`. */
static void pack_terms(struct packer *packer, int32_t first, int32_t end)
{
    const struct low_rank_term *term = &packer->source->term[first];
    bool is_bfloat16 = packer->config->precision == PRECISION_BFLOAT16 && !term->is_precise;
    struct device_terms terms = {
        .down = {.stride = packer->config->program->weight[term->weight].n_inputs, .is_bfloat16 = is_bfloat16},
        .n_terms = end - first,
    };
    assert(terms.n_terms <= MATRIX_MAX_PARTS);
    for (int32_t i = 0; i < terms.n_terms; i++) {
        struct device_term *to = &terms.term[i];
        to->first_output = term[i].first_output / 4 * 4;
        to->n_outputs = (int32_t)round_up(term[i].first_output + term[i].n_outputs, 4) - to->first_output;
        to->first_rank = terms.n_ranks;
        to->rank = (int32_t)round_up(term[i].rank, 4);
        to->scale = term[i].scale;
        to->up = (struct rows){.stride = to->n_outputs, .is_bfloat16 = is_bfloat16};
        to->up.data = take(packer, rows_bytes(to->up, to->rank));
        terms.n_ranks += to->rank;
    }
    terms.down.data = take(packer, rows_bytes(terms.down, terms.n_ranks));
    struct device_terms *home = take(packer, sizeof terms);
    if (!packer->image)
        return;
    for (int32_t i = 0; i < terms.n_terms; i++)
        pack_term(packer, first + i, terms.down, &terms.term[i]);
    *(struct device_terms *)in_image(packer, home) = terms;
    ((struct device_terms **)packer->image)[term->weight] = home;
}

static size_t pack_all(struct packer *packer)
{
    const struct adapter_source *source = packer->source;
    take(packer, (1 + packer->config->program->n_weights) * sizeof(void *));
    for (int32_t first = 0, end = 0; first < source->n_terms; first = end) {
        while (end < source->n_terms && source->term[end].weight == source->term[first].weight)
            end++;
        pack_terms(packer, first, end);
    }
    return packer->used;
}

int64_t adapter_device_bytes(const struct backend_config *config, const struct adapter_source *source)
{
    return (int64_t)pack_all(&(struct packer){.config = config, .source = source});
}

static bool open_packer(struct packer *packer, size_t bytes, struct error *error)
{
    size_t most_down = 1, most_up = 1;
    for (int32_t i = 0; i < packer->source->n_terms; i++) {
        const struct low_rank_term *term = &packer->source->term[i];
        most_down = MAX(most_down, (size_t)term->rank * packer->config->program->weight[term->weight].n_inputs);
        most_up = MAX(most_up, (size_t)term->rank * term->n_outputs);
    }
    packer->down = malloc(most_down * sizeof(float));
    packer->up = malloc(most_up * sizeof(float));
    packer->image = calloc(bytes, 1);
    return (packer->down && packer->up && packer->image) || fail_no_memory(error);
}

/* On a stream of its own, so that no step waits. */
static bool send_image(const struct packer *packer, struct error *error)
{
    const char *action = "copying an adapter to the GPU";
    cudaStream_t stream;
    if (!cuda_ok(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), action, error))
        return false;
    bool ok = cuda_ok(cudaMemcpyAsync(packer->device, packer->image, packer->used, cudaMemcpyHostToDevice, stream),
                      action, error) &&
              cuda_ok(cudaStreamSynchronize(stream), action, error);
    cuda_ignore(cudaStreamDestroy(stream));
    return ok;
}

struct adapter_weights *adapter_upload(struct adapter_loader *loader, const struct adapter_source *source,
                                       struct error *error)
{
    struct packer packer = {.config = loader->config, .source = source};
    size_t bytes = (size_t)adapter_device_bytes(loader->config, source);
    bool ok = open_packer(&packer, bytes, error) && gpu_enter(loader->gpu, error);
    pthread_mutex_lock(&loader->capture_lock);
    packer.device = ok ? gpu_allocate(loader->gpu, bytes, "an adapter (see --gpu-memory-utilization)", error) : NULL;
    pthread_mutex_unlock(&loader->capture_lock);
    if (packer.device)
        pack_all(&packer);
    pthread_mutex_lock(&loader->capture_lock);
    ok = packer.device && send_image(&packer, error);
    pthread_mutex_unlock(&loader->capture_lock);
    free(packer.down);
    free(packer.up);
    free(packer.image);
    if (!ok)
        adapter_release(loader, (struct adapter_weights *)packer.device);
    return ok ? (struct adapter_weights *)packer.device : NULL;
}

void adapter_release(struct adapter_loader *loader, struct adapter_weights *adapter)
{
    pthread_mutex_lock(&loader->capture_lock);
    cuda_ignore(cudaSetDevice(loader->gpu->index));
    gpu_release(adapter);
    pthread_mutex_unlock(&loader->capture_lock);
}
