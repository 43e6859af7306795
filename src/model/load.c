/* From a checkpoint's tensors to weights on a back end. */
#include <assert.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

#include "base/buffer.h"
#include "model/weights.h"
#include "weights/checkpoint.h"

#define HEAD_NAME "lm_head.weight"

enum { NAME_SIZE = 128, NO_LAYER = -1 };

/* The same walk runs twice. The first only checks, so that a bad checkpoint is refused before gigabytes are copied. */
struct loader {
    struct model *model;
    const struct layout *layout;
    struct checkpoint checkpoint;
    bool *claimed;      /* [checkpoint.tensors.count] */
    const char *prefix; /* the layout's, or empty */
    int32_t layer;      /* where names are looked up, or NO_LAYER */
    bool only_check;
    struct error *error;
};

/* The tensors that are stacked into one matrix or one vector. */
struct stack {
    const char *const *modules; /* [n_parts] */
    int32_t n_parts;
    int32_t n_outputs[MATRIX_MAX_PARTS];
    int32_t n_inputs;
};

static void mix_into(uint64_t *digest, const void *bytes, size_t length)
{
    uint64_t pair[] = {*digest, XXH3_64bits(bytes, length)};
    *digest = XXH3_64bits(pair, sizeof pair);
}

static const char *spell_name(const struct loader *loader, const char *module, const char *kind, char name[NAME_SIZE])
{
    if (loader->layer == NO_LAYER)
        snprintf(name, NAME_SIZE, "%s%s.%s", loader->prefix, module, kind);
    else
        snprintf(name, NAME_SIZE, "%s%s.%d.%s.%s", loader->prefix, loader->layout->layers, loader->layer, module, kind);
    return name;
}

static void append_shape(struct buffer *text, const int64_t *dims, int32_t rank)
{
    buffer_append_byte(text, '[');
    for (int32_t i = 0; i < rank; i++)
        buffer_printf(text, "%s%" PRId64, i ? ", " : "", dims[i]);
    buffer_append_byte(text, ']');
}

/* Finds a float tensor of the given shape, or fails. A vector has 0 columns. */
static const struct stored_tensor *claim(struct loader *loader, const char *name, int32_t n_rows, int32_t n_columns)
{
    const struct stored_tensor *tensor = checkpoint_find(&loader->checkpoint, name);
    int64_t dims[] = {n_rows, n_columns};
    int32_t rank = n_columns ? 2 : 1;
    if (!tensor) {
        fail_as(loader->error, ERROR_INVALID, "tensor %s is missing", name);
    } else if (!tensor->loadable) {
        fail_as(loader->error, ERROR_INVALID, "tensor %s is %s: only F32, F16 and BF16 are supported", name,
                tensor->type_name);
    } else if (tensor->rank != rank || memcmp(tensor->dims, dims, rank * sizeof *dims) != 0) {
        struct buffer shapes = {0};
        append_shape(&shapes, tensor->dims, tensor->rank);
        buffer_append_text(&shapes, ", but config.json implies ");
        append_shape(&shapes, dims, rank);
        fail_as(loader->error, ERROR_INVALID, "tensor %s has shape %s", name, buffer_str(&shapes).data);
        buffer_free(&shapes);
    } else {
        loader->claimed[tensor - loader->checkpoint.tensors.items] = true;
        return tensor;
    }
    return NULL;
}

static bool add_part(struct loader *loader, const char *name, int32_t n_outputs, int32_t n_inputs, bool input_major,
                     struct matrix_source *source)
{
    const struct stored_tensor *tensor =
        claim(loader, name, input_major ? n_inputs : n_outputs, input_major ? n_outputs : n_inputs);
    if (!tensor || loader->only_check)
        return tensor != NULL;
    if (!checkpoint_page_in(tensor, loader->error))
        return false;
    source->part[source->n_parts++] = (struct host_tensor){
        .data = tensor->bytes.data,
        .dtype = tensor->dtype,
        .n_outputs = n_outputs,
        .n_inputs = n_inputs,
        .output_stride = input_major ? 1 : n_inputs,
        .input_stride = input_major ? n_outputs : 1,
    };
    return true;
}

struct hash_job {
    const struct matrix_source *source;
    uint64_t digest;
};

static void *hash_matrix(void *context)
{
    struct hash_job *job = context;
    for (int32_t i = 0; i < job->source->n_parts; i++) {
        const struct host_tensor *part = &job->source->part[i];
        size_t n_bytes = (size_t)part->n_outputs * part->n_inputs * (part->dtype == DTYPE_FLOAT32 ? 4 : 2);
        mix_into(&job->digest, &part->dtype, sizeof part->dtype);
        mix_into(&job->digest, part->data, n_bytes);
    }
    return NULL;
}

/* Another thread hashes the matrix while the back end takes it. */
static bool send_matrix(struct loader *loader, const struct matrix_source *source, struct matrix **matrix)
{
    if (loader->only_check)
        return true;
    struct model *model = loader->model;
    struct hash_job job = {source, model->digest};
    pthread_t hasher;
    bool started = pthread_create(&hasher, NULL, hash_matrix, &job) == 0;
    *matrix = model->backend->ops->load_matrix(model->backend, source, loader->error);
    if (started)
        pthread_join(hasher, NULL);
    else
        hash_matrix(&job);
    model->digest = job.digest;
    checkpoint_page_out(&loader->checkpoint);
    return *matrix != NULL;
}

static bool send_vector(struct loader *loader, const float *values, int32_t count, struct vector **vector)
{
    if (loader->only_check)
        return true;
    struct backend *backend = loader->model->backend;
    mix_into(&loader->model->digest, values, count * sizeof *values);
    *vector = backend->ops->load_vector(backend, values, count, loader->error);
    return *vector != NULL;
}

static bool load_stacked_vector(struct loader *loader, const struct stack *stack, const char *kind,
                                struct vector **vector)
{
    int32_t total = stack->n_outputs[0] + stack->n_outputs[1] + stack->n_outputs[2];
    assert(total > 0);
    float *values = malloc(total * sizeof *values);
    bool ok = values || fail_no_memory(loader->error);
    int32_t count = 0;
    for (int32_t i = 0; ok && i < stack->n_parts; i++) {
        char name[NAME_SIZE];
        const struct stored_tensor *tensor =
            claim(loader, spell_name(loader, stack->modules[i], kind, name), stack->n_outputs[i], 0);
        ok = tensor != NULL;
        if (ok && !loader->only_check)
            stored_tensor_to_floats(tensor, values + count);
        count += stack->n_outputs[i];
    }
    ok = ok && send_vector(loader, values, count, vector);
    free(values);
    return ok;
}

static bool load_vector(struct loader *loader, const char *module, const char *kind, int32_t count,
                        struct vector **vector)
{
    return load_stacked_vector(loader, &(struct stack){&module, 1, {count}, 1}, kind, vector);
}

static bool load_norm(struct loader *loader, const char *module, struct norm_weights *norm)
{
    int32_t width = loader->model->config.shape.d_model;
    return load_vector(loader, module, "weight", width, &norm->weight) &&
           (!loader->layout->layer_norm || load_vector(loader, module, "bias", width, &norm->bias));
}

static struct stack projection_stack(const struct layout *layout, const struct model_shape *shape,
                                     enum projection which)
{
    const char *const *modules = layout->projection[which];
    int32_t queries = shape->n_heads * shape->head_dim, keys = shape->n_kv_heads * shape->head_dim;
    switch (which) {
    case PROJECTION_QKV:
        if (!modules[1]) /* stored already stacked */
            return (struct stack){modules, 1, {queries + 2 * keys}, shape->d_model};
        return (struct stack){modules, 3, {queries, keys, keys}, shape->d_model};
    case PROJECTION_ATTENDED:
        return (struct stack){modules, 1, {shape->d_model}, queries};
    case PROJECTION_UP:
        if (layout->gated)
            return (struct stack){modules, 2, {shape->d_ffn, shape->d_ffn}, shape->d_model};
        return (struct stack){modules, 1, {shape->d_ffn}, shape->d_model};
    default:
        return (struct stack){modules, 1, {shape->d_model}, shape->d_ffn};
    }
}

static bool load_projection(struct loader *loader, enum projection which, struct linear_weights *linear)
{
    const struct model_config *config = &loader->model->config;
    struct stack stack = projection_stack(loader->layout, &config->shape, which);
    struct matrix_source source = {.gated = which == PROJECTION_UP && loader->layout->gated};
    for (int32_t i = 0; i < stack.n_parts; i++) {
        char name[NAME_SIZE];
        if (!add_part(loader, spell_name(loader, stack.modules[i], "weight", name), stack.n_outputs[i], stack.n_inputs,
                      loader->layout->input_major, &source))
            return false;
    }
    return send_matrix(loader, &source, &linear->matrix) &&
           (!config->biased[which] || load_stacked_vector(loader, &stack, "bias", &linear->bias));
}

static bool load_layer(struct loader *loader, struct layer_weights *layer)
{
    const struct model_config *config = &loader->model->config;
    const struct layout *layout = loader->layout;
    for (int which = 0; which < PROJECTION_COUNT; which++)
        if (!load_projection(loader, which, &layer->projection[which]))
            return false;
    if (config->family->qk_norm &&
        !(load_vector(loader, layout->query_norm, "weight", config->shape.head_dim, &layer->query_norm) &&
          load_vector(loader, layout->key_norm, "weight", config->shape.head_dim, &layer->key_norm)))
        return false;
    return load_norm(loader, layout->attention_norm, &layer->attention_norm) &&
           load_norm(loader, layout->mlp_norm, &layer->mlp_norm);
}

/* A matrix with a row for each token or position. */
static bool load_table(struct loader *loader, const char *name, int32_t n_rows, struct matrix **matrix)
{
    struct matrix_source source = {0};
    return add_part(loader, name, n_rows, loader->model->config.shape.d_model, false, &source) &&
           send_matrix(loader, &source, matrix);
}

static bool are_copies(const struct checkpoint *checkpoint, const struct stored_tensor *a,
                       const struct stored_tensor *b)
{
    enum { PIECE = 4 << 20 };
    bool same = a->dtype == b->dtype;
    for (size_t at = 0; same && at < a->bytes.length; at += PIECE) {
        same = memcmp(a->bytes.data + at, b->bytes.data + at, MIN(PIECE, a->bytes.length - at)) == 0;
        checkpoint_page_out(checkpoint);
    }
    return same;
}

/* As in transformers, a tied model may store either table or both, and two that differ are both used. */
static bool load_tokens_and_head(struct loader *loader)
{
    struct model *model = loader->model;
    const struct model_shape *shape = &model->config.shape;
    char name[NAME_SIZE];
    const char *tokens_name = spell_name(loader, loader->layout->tokens, "weight", name), *head_name = HEAD_NAME;
    if (model->config.tied && !checkpoint_find(&loader->checkpoint, head_name))
        head_name = tokens_name;
    else if (model->config.tied && !checkpoint_find(&loader->checkpoint, tokens_name))
        tokens_name = head_name;

    const struct stored_tensor *tokens = claim(loader, tokens_name, shape->n_vocab, shape->d_model);
    const struct stored_tensor *head = tokens ? claim(loader, head_name, shape->n_vocab, shape->d_model) : NULL;
    if (!head || loader->only_check)
        return head != NULL;
    if (!load_table(loader, tokens_name, shape->n_vocab, &model->tokens))
        return false;
    if (head != tokens && !are_copies(&loader->checkpoint, tokens, head))
        return load_table(loader, head_name, shape->n_vocab, &model->head.matrix);
    model->head.matrix = model->tokens;
    return true;
}

static bool load_positions(struct loader *loader)
{
    struct model *model = loader->model;
    char name[NAME_SIZE];
    if (loader->layout->positions)
        return load_table(loader, spell_name(loader, loader->layout->positions, "weight", name),
                          model->config.n_positions, &model->positions);
    float frequencies[MODEL_MAX_HEAD_DIM / 2];
    rope_frequencies(&model->config.rope, model->config.shape.head_dim, frequencies);
    return send_vector(loader, frequencies, model->config.shape.head_dim / 2, &model->rope_frequencies);
}

/* The largest matrices go first: each is in memory twice while it loads, and at first there is room for that. */
static bool walk_weights(struct loader *loader, bool only_check)
{
    struct model *model = loader->model;
    loader->only_check = only_check;
    loader->layer = NO_LAYER;
    if (!load_tokens_and_head(loader) || !load_positions(loader) ||
        !load_norm(loader, loader->layout->final_norm, &model->final_norm))
        return false;
    for (loader->layer = 0; loader->layer < model->config.shape.n_layers; loader->layer++)
        if (!load_layer(loader, &model->layers[loader->layer]))
            return false;
    return true;
}

static bool is_buffer(const struct layout *layout, const char *name)
{
    for (size_t i = 0; i < COUNT_OF(layout->buffers) && layout->buffers[i]; i++) {
        const char *found = strstr(name, layout->buffers[i]);
        if (found && strcmp(found, layout->buffers[i]) == 0)
            return true;
    }
    return false;
}

/* A weight that the forward pass would skip means that the model is not what config.json says. */
static bool check_all_claimed(const struct loader *loader)
{
    const struct tensor_list *tensors = &loader->checkpoint.tensors;
    for (size_t i = 0; i < tensors->count; i++)
        if (!loader->claimed[i] && !is_buffer(loader->layout, tensors->items[i].name))
            return fail_as(loader->error, ERROR_INVALID, "tensor %.200s has no place in the %s model of config.json",
                           tensors->items[i].name, loader->model->config.family->model_type);
    return true;
}

static const char *find_prefix(const struct tensor_list *tensors, const char *prefix)
{
    for (size_t i = 0; i < tensors->count; i++)
        if (strncmp(tensors->items[i].name, prefix, strlen(prefix)) == 0)
            return prefix;
    return "";
}

/* The RoPE settings need no place here: their frequencies are hashed as a weight. */
static void digest_settings(struct model *model)
{
    const struct model_config *config = &model->config;
    const struct layout *layout = config->family->layout;
    float numbers[] = {config->epsilon, config->attention_scale};
    bool flags[] = {config->scale_by_layer, config->family->qk_norm, layout->layer_norm, layout->gated};
    mix_into(&model->digest, &config->shape, sizeof config->shape);
    mix_into(&model->digest, config->biased, sizeof config->biased);
    mix_into(&model->digest, numbers, sizeof numbers);
    mix_into(&model->digest, flags, sizeof flags);
}

static bool load_weights(struct loader *loader, const char *folder)
{
    struct checkpoint *checkpoint = &loader->checkpoint;
    if (!checkpoint_open(folder, checkpoint, loader->error))
        return false;
    loader->prefix = find_prefix(&checkpoint->tensors, loader->layout->prefix);
    loader->claimed = arena_alloc(&checkpoint->arena, checkpoint->tensors.count, sizeof *loader->claimed);
    if (!loader->claimed)
        return fail_no_memory(loader->error);
    return (walk_weights(loader, true) && check_all_claimed(loader) && walk_weights(loader, false)) ||
           fail_within(loader->error, "%s", folder);
}

struct model *model_load(const char *folder, const struct model_config *config, struct backend *backend,
                         struct error *error)
{
    struct model *model = calloc(1, sizeof *model + config->shape.n_layers * sizeof *model->layers);
    if (!model) {
        fail_no_memory(error);
        return NULL;
    }
    model->config = *config;
    model->backend = backend;
    digest_settings(model);

    struct loader loader = {.model = model, .layout = config->family->layout, .error = error};
    if (!load_weights(&loader, folder)) {
        model_free(model);
        model = NULL;
    }
    checkpoint_close(&loader.checkpoint);
    return model;
}

static void free_norm(struct backend *backend, const struct norm_weights *norm)
{
    backend->ops->free_vector(backend, norm->weight);
    backend->ops->free_vector(backend, norm->bias);
}

void model_free(struct model *model)
{
    if (!model)
        return;
    struct backend *backend = model->backend;
    for (int32_t i = 0; i < model->config.shape.n_layers; i++) {
        struct layer_weights *layer = &model->layers[i];
        for (int which = 0; which < PROJECTION_COUNT; which++) {
            backend->ops->free_matrix(backend, layer->projection[which].matrix);
            backend->ops->free_vector(backend, layer->projection[which].bias);
        }
        backend->ops->free_vector(backend, layer->query_norm);
        backend->ops->free_vector(backend, layer->key_norm);
        free_norm(backend, &layer->attention_norm);
        free_norm(backend, &layer->mlp_norm);
    }
    free_norm(backend, &model->final_norm);
    backend->ops->free_vector(backend, model->rope_frequencies);
    backend->ops->free_matrix(backend, model->positions);
    if (model->head.matrix != model->tokens)
        backend->ops->free_matrix(backend, model->head.matrix);
    backend->ops->free_matrix(backend, model->tokens);
    free(model);
}

uint64_t model_digest(const struct model *model)
{
    return model->digest;
}
