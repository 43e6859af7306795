/* From a checkpoint's tensors to the weights of a program, on a back end.
 *
 * The same walk over the weights runs twice. The first only checks, so that a bad checkpoint is refused before
 * gigabytes are copied. The second sends each weight, and hashes it into the digest on the way. */
#include "model/model.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

#include "weights/checkpoint.h"
#include "weights/skipped.h"

enum { NAME_SIZE = 160 };

struct model {
    const struct model_config *config;
    struct backend *backend;
    uint64_t digest;
    struct bound_program bound;
    union weight weight[]; /* the head's matrix may be the embedding's */
};

struct loader {
    struct model *model;
    const struct built_model *built;
    const struct checkpoint_style *style;
    struct checkpoint checkpoint;
    bool *claimed;      /* [checkpoint.tensors.count] */
    const char *prefix; /* the style's, or empty */
    bool only_check;
    struct error *error;
};

static void mix_into(uint64_t *digest, const void *bytes, size_t length)
{
    uint64_t pair[] = {*digest, XXH3_64bits(bytes, length)};
    *digest = XXH3_64bits(pair, sizeof pair);
}

static const char *spell_name(const struct loader *loader, int32_t weight, int32_t part, char name[NAME_SIZE])
{
    const char *prefix = weight == loader->built->head ? "" : loader->prefix;
    snprintf(name, NAME_SIZE, "%s%s", prefix, loader->built->source[weight].name[part]);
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

struct hashing {
    const struct matrix_source *source;
    uint64_t digest;
};

static void *hash_matrix(void *context)
{
    struct hashing *hashing = context;
    for (int32_t i = 0; i < hashing->source->n_parts; i++) {
        const struct host_tensor *part = &hashing->source->part[i];
        size_t n_bytes = (size_t)part->n_outputs * part->n_inputs * (part->dtype == DTYPE_FLOAT32 ? 4 : 2);
        mix_into(&hashing->digest, &part->dtype, sizeof part->dtype);
        mix_into(&hashing->digest, part->data, n_bytes);
    }
    return NULL;
}

/* Another thread hashes the matrix while the back end takes it. */
static bool send_matrix(struct loader *loader, const struct matrix_source *source, struct matrix **matrix)
{
    if (loader->only_check)
        return true;
    struct model *model = loader->model;
    struct hashing hashing = {source, model->digest};
    pthread_t hasher;
    bool started = pthread_create(&hasher, NULL, hash_matrix, &hashing) == 0;
    *matrix = model->backend->ops->load_matrix(model->backend, source, loader->error);
    if (started)
        pthread_join(hasher, NULL);
    else
        hash_matrix(&hashing);
    model->digest = hashing.digest;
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

/* Its tensors have the names of weight `named_as`. */
static bool load_matrix(struct loader *loader, int32_t weight, int32_t named_as)
{
    const struct weight_source *from = &loader->built->source[weight];
    int32_t n_inputs = loader->built->program.weight[weight].n_inputs;
    struct matrix_source source = {.gated = from->is_gated};
    for (int32_t i = 0; i < from->n_parts; i++) {
        char name[NAME_SIZE];
        if (!add_part(loader, spell_name(loader, named_as, i, name), from->n_outputs[i], n_inputs, from->is_input_major,
                      &source))
            return false;
    }
    return send_matrix(loader, &source, &loader->model->weight[weight].matrix);
}

static bool load_vector(struct loader *loader, int32_t weight)
{
    const struct weight_source *from = &loader->built->source[weight];
    int32_t count = loader->built->program.weight[weight].n_outputs;
    float *values = malloc(count * sizeof *values);
    bool ok = values || fail_no_memory(loader->error);
    if (ok && from->n_parts == 0)
        rope_frequencies(&from->rope, 2 * count, values);
    for (int32_t i = 0, first = 0; ok && i < from->n_parts; first += from->n_outputs[i++]) {
        char name[NAME_SIZE];
        const struct stored_tensor *tensor = claim(loader, spell_name(loader, weight, i, name), from->n_outputs[i], 0);
        ok = tensor != NULL;
        if (ok && !loader->only_check)
            stored_tensor_to_floats(tensor, values + first);
    }
    ok = ok && send_vector(loader, values, count, &loader->model->weight[weight].vector);
    free(values);
    return ok;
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
    const struct built_model *built = loader->built;
    const struct model_spec *spec = &loader->model->config->spec;
    char name[NAME_SIZE];
    int32_t tokens_as = built->tokens, head_as = built->head; /* whose names they are stored under */
    if (spec->is_tied && !checkpoint_find(&loader->checkpoint, spell_name(loader, head_as, 0, name)))
        head_as = tokens_as;
    else if (spec->is_tied && !checkpoint_find(&loader->checkpoint, spell_name(loader, tokens_as, 0, name)))
        tokens_as = head_as;

    const struct stored_tensor *tokens =
        claim(loader, spell_name(loader, tokens_as, 0, name), spec->n_vocab, spec->d_model);
    const struct stored_tensor *head =
        tokens ? claim(loader, spell_name(loader, head_as, 0, name), spec->n_vocab, spec->d_model) : NULL;
    if (!head || loader->only_check)
        return head != NULL;
    if (!load_matrix(loader, built->tokens, tokens_as))
        return false;
    if (head != tokens && !are_copies(&loader->checkpoint, tokens, head))
        return load_matrix(loader, built->head, head_as);
    loader->model->weight[built->head] = loader->model->weight[built->tokens];
    return true;
}

/* The largest matrices go first: each is in memory twice while it loads, and at first there is room for that. */
static bool walk_weights(struct loader *loader, bool only_check)
{
    const struct built_model *built = loader->built;
    const struct program *program = &built->program;
    loader->only_check = only_check;
    bool ok = load_tokens_and_head(loader);
    for (int32_t i = 1; ok && i <= program->n_weights; i++)
        if (program->weight[i].n_inputs > 0 && i != built->tokens && i != built->head)
            ok = load_matrix(loader, i, i);
    for (int32_t i = 1; ok && i <= program->n_weights; i++)
        if (program->weight[i].n_inputs == 0)
            ok = load_vector(loader, i);
    return ok;
}

static bool is_buffer(const struct checkpoint_style *style, const char *name)
{
    for (size_t i = 0; i < COUNT_OF(style->buffers) && style->buffers[i]; i++) {
        const char *found = strstr(name, style->buffers[i]);
        if (found && strcmp(found, style->buffers[i]) == 0)
            return true;
    }
    return false;
}

/* A weight that the program would skip means that the model is not what config.json says. */
static bool check_all_claimed(const struct loader *loader)
{
    const struct tensor_list *tensors = &loader->checkpoint.tensors;
    for (size_t i = 0; i < tensors->count; i++)
        if (!loader->claimed[i] && !is_buffer(loader->style, tensors->items[i].name) &&
            !tensor_is_skipped(tensors->items[i].name))
            return fail_as(loader->error, ERROR_INVALID, "tensor %.200s has no place in the %s model of config.json",
                           tensors->items[i].name, loader->model->config->model_type);
    return true;
}

static const char *find_prefix(const struct tensor_list *tensors, const char *prefix)
{
    for (size_t i = 0; i < tensors->count; i++)
        if (strncmp(tensors->items[i].name, prefix, strlen(prefix)) == 0)
            return prefix;
    return "";
}

static bool load_weights(struct loader *loader, const char *folder)
{
    struct checkpoint *checkpoint = &loader->checkpoint;
    if (!checkpoint_open(folder, checkpoint, loader->error))
        return false;
    loader->prefix = find_prefix(&checkpoint->tensors, loader->style->prefix);
    loader->claimed = arena_alloc(&checkpoint->arena, checkpoint->tensors.count, sizeof *loader->claimed);
    if (!loader->claimed)
        return fail_no_memory(loader->error);
    return (walk_weights(loader, true) && check_all_claimed(loader) && walk_weights(loader, false)) ||
           fail_within(loader->error, "%s", folder);
}

struct model *model_load(const char *folder, const struct model_config *config, struct backend *backend,
                         struct error *error)
{
    const struct program *program = &config->built.program;
    struct model *model = calloc(1, sizeof *model + (1 + program->n_weights) * sizeof *model->weight);
    if (!model) {
        fail_no_memory(error);
        return NULL;
    }
    model->config = config;
    model->backend = backend;
    model->bound = (struct bound_program){program, model->weight};

    struct loader loader = {.model = model, .built = &config->built, .style = config->spec.style, .error = error};
    if (!(program_hash(program, &model->digest) ? load_weights(&loader, folder) : fail_no_memory(error))) {
        model_free(model);
        model = NULL;
    }
    checkpoint_close(&loader.checkpoint);
    return model;
}

void model_free(struct model *model)
{
    if (!model)
        return;
    const struct built_model *built = &model->config->built;
    if (model->weight[built->head].matrix == model->weight[built->tokens].matrix)
        model->weight[built->head].matrix = NULL;
    backend_free_weights(model->backend, &built->program, model->weight);
    free(model);
}

const struct bound_program *model_program(const struct model *model)
{
    return &model->bound;
}

uint64_t model_digest(const struct model *model)
{
    return model->digest;
}
