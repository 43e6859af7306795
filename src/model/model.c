/* From a checkpoint's tensors to the weights of a program, on a back end.
 *
 * The same walk over the weights runs twice. The first only checks, so that a bad checkpoint is refused before
 * gigabytes are copied. The second reads each weight into one buffer, hashes it into the digest and sends it. The files
 * are then checked to be the ones that were there at first. */
#include "model/model.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

#include "base/log.h"
#include "weights/checkpoint.h"
#include "weights/skipped.h"

enum { NAME_SIZE = 160 };

struct model {
    const struct model_config *config;
    struct backend *backend;
    uint64_t digest;
    struct save_times times;
    struct bound_program bound;
    union weight weight[]; /* the head's matrix may be the embedding's */
};

struct loader {
    struct model *model;
    const struct built_model *built;
    const struct checkpoint_style *style;
    struct checkpoint checkpoint;
    struct read_buffer buffer;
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

/* A matrix in the loader's buffer, until the next read. */
struct host_matrix {
    struct matrix_source source;
    uint64_t hash; /* of its parts' types and bytes */
};

/* Its tensors have the names of weight `named_as`. */
static bool read_matrix(struct loader *loader, int32_t weight, int32_t named_as, struct host_matrix *matrix)
{
    const struct weight_source *from = &loader->built->source[weight];
    int32_t n_inputs = loader->built->program.weight[weight].n_inputs, n_parts = from->n_parts;
    const struct stored_tensor *parts[MATRIX_MAX_PARTS];
    size_t n_bytes = 0;
    for (int32_t i = 0; i < n_parts; i++) {
        char name[NAME_SIZE];
        spell_name(loader, named_as, i, name);
        parts[i] = from->is_input_major ? claim(loader, name, n_inputs, from->n_outputs[i])
                                        : claim(loader, name, from->n_outputs[i], n_inputs);
        if (!parts[i])
            return false;
        n_bytes += parts[i]->bytes.length;
    }
    *matrix = (struct host_matrix){.source = {.n_parts = n_parts, .gated = from->is_gated}};
    if (loader->only_check)
        return true;
    if (!read_buffer_reserve(&loader->buffer, n_bytes, loader->error))
        return false;

    char *data = loader->buffer.data;
    for (int32_t i = 0; i < n_parts; data += parts[i++]->bytes.length) {
        uint64_t facts[] = {parts[i]->dtype, 0};
        if (!stored_tensor_read(parts[i], (struct byte_range){0, parts[i]->bytes.length}, data, &facts[1],
                                loader->error))
            return false;
        mix_into(&matrix->hash, facts, sizeof facts);
        matrix->source.part[i] = (struct host_tensor){
            .data = data,
            .dtype = parts[i]->dtype,
            .n_outputs = from->n_outputs[i],
            .n_inputs = n_inputs,
            .output_stride = from->is_input_major ? 1 : n_inputs,
            .input_stride = from->is_input_major ? from->n_outputs[i] : 1,
        };
    }
    return true;
}

static bool send_matrix(struct loader *loader, const struct host_matrix *matrix, int32_t weight)
{
    if (loader->only_check)
        return true;
    struct model *model = loader->model;
    mix_into(&model->digest, &matrix->hash, sizeof matrix->hash);
    model->weight[weight].matrix = model->backend->ops->load_matrix(model->backend, &matrix->source, loader->error);
    return model->weight[weight].matrix != NULL;
}

static bool load_matrix(struct loader *loader, int32_t weight)
{
    struct host_matrix matrix;
    return read_matrix(loader, weight, weight, &matrix) && send_matrix(loader, &matrix, weight);
}

static bool read_floats(struct loader *loader, const struct stored_tensor *tensor, float *values)
{
    size_t n_bytes = tensor->bytes.length;
    uint64_t hash; /* not used: a vector is hashed once it is wide, whatever its stored type */
    if (!read_buffer_reserve(&loader->buffer, n_bytes, loader->error) ||
        !stored_tensor_read(tensor, (struct byte_range){0, n_bytes}, loader->buffer.data, &hash, loader->error))
        return false;
    widen_to_floats(tensor->dtype, (struct str){loader->buffer.data, n_bytes}, values);
    return true;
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
        ok = tensor && (loader->only_check || read_floats(loader, tensor, values + first));
    }
    ok = ok && send_vector(loader, values, count, &loader->model->weight[weight].vector);
    free(values);
    return ok;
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

    struct host_matrix tokens, head;
    if (!read_matrix(loader, built->tokens, tokens_as, &tokens) || !send_matrix(loader, &tokens, built->tokens))
        return false;
    if (head_as != tokens_as) {
        if (!read_matrix(loader, built->head, head_as, &head))
            return false;
        if (head.hash != tokens.hash)
            return send_matrix(loader, &head, built->head);
    }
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
    read_buffer_free(&loader->buffer); /* the rest need far less */
    for (int32_t i = 1; ok && i <= program->n_weights; i++)
        if (program->weight[i].n_inputs > 0 && i != built->tokens && i != built->head)
            ok = load_matrix(loader, i);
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
    if (checkpoint->single.exists && checkpoint->index.exists &&
        watched_file_time(&checkpoint->index) > watched_file_time(&checkpoint->single))
        log_warning("using " CHECKPOINT_SINGLE_FILE " as transformers does, though " CHECKPOINT_INDEX_FILE
                    " is newer: delete the first to use the shards");
    loader->model->times = checkpoint->times;
    bool loaded = (walk_weights(loader, true) && check_all_claimed(loader) && walk_weights(loader, false)) ||
                  fail_within(loader->error, "%s", folder);
    /* After a failure too, for a file that has changed explains any other fault. */
    return checkpoint_check_unchanged(checkpoint, loader->error) &&
           watched_file_check_same(&loader->model->config->file, loader->error) && loaded;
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
    read_buffer_free(&loader.buffer);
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

struct save_times model_save_times(const struct model *model)
{
    return model->times;
}
