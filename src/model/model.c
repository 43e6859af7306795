/* From a checkpoint's tensors to the weights of a program, on a back end.
 *
 * The same walk over the weights runs twice. The first only checks, so that a bad checkpoint is refused before
 * gigabytes are copied. The second reads each weight into one buffer, hashes it into the digest and sends it. The files
 * are then checked to be the ones that were there at first. */
#include "model/model.h"

#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

#include "base/log.h"
#include "kernels/portable_math.h"
#include "model/gguf/sources.h"
#include "weights/format.h"
#include "weights/gguf/open.h"
#include "weights/quantized/reader.h"
#include "weights/skipped.h"

enum { NAME_SIZE = 192 };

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
    const struct weight_source *source; /* the built ones, or what stands for them in a GGUF file */
    const struct checkpoint_style *style;
    struct checkpoint checkpoint;
    struct read_buffer buffer;
    struct quantized_reader reader; /* for the matrices that `quantization_config` is about */
    bool *claimed;                  /* [checkpoint.tensors.count] */
    const char *prefix, *head_prefix;
    bool only_check;
    struct matrix_visitor visitor; /* with one, the check is all */
    int64_t n_bytes;               /* that the checked matrices will take on the back end */
    struct error *error;
};

static void mix_into(uint64_t *digest, const void *bytes, size_t length)
{
    uint64_t pair[] = {*digest, XXH3_64bits(bytes, length)};
    *digest = XXH3_64bits(pair, sizeof pair);
}

/* The codes, where a matrix is several tensors. */
static const struct stored_tensor *find_whole_name(const struct loader *loader, const char *name)
{
    const struct stored_tensor *codes = module_find_codes(loader->reader.quantization, &loader->checkpoint, name);
    return codes ? codes : checkpoint_find(&loader->checkpoint, name);
}

/* Under its name, or under the style's other spelling of that. NULL if it is absent. */
static const struct stored_tensor *find_tensor(const struct loader *loader, const char *prefix, const char *name)
{
    char whole[NAME_SIZE];
    snprintf(whole, sizeof whole, "%s%s", prefix, name);
    const struct stored_tensor *tensor = find_whole_name(loader, whole);
    for (size_t i = 0; !tensor && i < COUNT_OF(loader->style->renames) && loader->style->renames[i].from; i++) {
        const char *from = loader->style->renames[i].from, *at = strstr(name, from);
        if (!at)
            continue;
        snprintf(whole, sizeof whole, "%s%.*s%s%s", prefix, (int)(at - name), name, loader->style->renames[i].to,
                 at + strlen(from));
        tensor = find_whole_name(loader, whole);
    }
    return tensor;
}

static const char *prefix_of(const struct loader *loader, int32_t weight)
{
    return weight == loader->built->head ? loader->head_prefix : loader->prefix;
}

static bool is_stored(const struct loader *loader, int32_t weight, const struct weight_source *source)
{
    return find_tensor(loader, prefix_of(loader, weight), source->part[0].name) != NULL;
}

/* A weight's slices, in the loader's buffer until the next read. Only a check leaves them without data. */
struct host_weight {
    const struct weight_source *from;
    struct matrix_source source;
    struct quantized_tensor described[MATRIX_MAX_PARTS]; /* what a check points the quantized parts to */
    uint64_t hash;                                       /* of its parts' types and bytes */
};

static const struct stored_tensor *claim(struct loader *loader, const char *prefix, const struct slice *slice)
{
    const struct stored_tensor *tensor = find_tensor(loader, prefix, slice->name);
    if (!tensor)
        fail_as(loader->error, ERROR_INVALID, "tensor %s%s is missing", prefix, slice->name);
    if (!tensor || !slice_check(slice, tensor, loader->error))
        return NULL;
    loader->claimed[tensor - loader->checkpoint.tensors.items] = true;
    return tensor;
}

static struct host_tensor view_of(const struct slice *slice, enum dtype dtype, bool is_input_major)
{
    int32_t n_rows = slice_rows(slice), n_columns = slice_columns(slice);
    if (is_input_major)
        return (struct host_tensor){
            NULL, dtype, .n_outputs = n_columns, .n_inputs = n_rows, .output_stride = 1, .input_stride = n_columns};
    return (struct host_tensor){
        NULL, dtype, .n_outputs = n_rows, .n_inputs = n_columns, .output_stride = n_columns, .input_stride = 1};
}

static const struct stored_tensor *find_codes(const struct loader *loader, int32_t weight, const struct slice *slice)
{
    if (loader->reader.quantization->method == METHOD_NONE || loader->built->program.weight[weight].n_inputs == 0)
        return NULL;
    const struct stored_tensor *tensor = find_tensor(loader, prefix_of(loader, weight), slice->name);
    return tensor && !tensor->loadable ? tensor : NULL;
}

static bool read_module(struct loader *loader, struct host_weight *host, int32_t part,
                        const struct stored_tensor *codes)
{
    struct quantized_request request = {
        .codes = codes,
        .slice = &host->from->part[part],
        .part = part,
        .is_input_major = host->from->is_input_major,
        .only_check = loader->only_check,
    };
    uint64_t hash;
    if (!quantized_read(&loader->reader, request, &host->source.part[part], &hash, loader->error))
        return false;
    host->source.is_precise |= !host->source.part[part].quantized; /* what was widened is not rounded again */
    if (!loader->only_check)
        mix_into(&host->hash, (uint64_t[]){part, hash}, 2 * sizeof hash);
    return true;
}

static bool describe_quantized(struct loader *loader, int32_t weight, struct host_weight *host, int32_t part,
                               const struct stored_tensor *tensor)
{
    if (loader->built->program.weight[weight].n_inputs == 0 || host->from->is_input_major)
        return fail_as(loader->error, ERROR_INVALID, "tensor %s is %s, but it must be F32, F16 or BF16", tensor->name,
                       tensor->type_name);
    host->source.part[part].quantized = &host->described[part];
    return tensor->format->describe(&host->from->part[part], tensor, &host->described[part], loader->error);
}

static size_t room_for(const struct slice *slice, const struct stored_tensor *tensor)
{
    return round_up((int64_t)(tensor->format ? tensor->format->room : slice_room)(slice, tensor), ROOM_ALIGNMENT);
}

static bool read_part(const struct slice *slice, const struct stored_tensor *tensor, char *room,
                      struct host_tensor *part, uint64_t *hash, struct error *error)
{
    part->data = room;
    if (!tensor->format)
        return slice_read(slice, tensor, room, hash, error);
    part->quantized = tensor->format->read(slice, tensor, room, hash, error);
    return part->quantized != NULL;
}

static bool read_weight(struct loader *loader, int32_t weight, struct host_weight *host)
{
    const struct weight_source *from = &loader->source[weight];
    if (from->otherwise && !is_stored(loader, weight, from) && is_stored(loader, weight, from->otherwise))
        from = from->otherwise;
    int32_t n_parts = from->n_parts;
    *host = (struct host_weight){
        from, .source = {.n_parts = n_parts, .gated = from->is_gated, .is_precise = from->is_precise}};
    const struct stored_tensor *tensor[MATRIX_MAX_PARTS] = {0}; /* those that go through the buffer */
    size_t n_bytes = 0;
    for (int32_t i = 0; i < n_parts; i++) {
        const struct stored_tensor *codes = find_codes(loader, weight, &from->part[i]);
        if (codes && !read_module(loader, host, i, codes))
            return false;
        if (codes)
            continue;
        if (!(tensor[i] = claim(loader, prefix_of(loader, weight), &from->part[i])))
            return false;
        host->source.part[i] = view_of(&from->part[i], tensor[i]->dtype, from->is_input_major);
        if (tensor[i]->format && !describe_quantized(loader, weight, host, i, tensor[i]))
            return false;
        n_bytes += room_for(&from->part[i], tensor[i]);
    }
    if (loader->only_check)
        return true;
    if (!read_buffer_reserve(&loader->buffer, n_bytes, loader->error))
        return false;

    char *data = loader->buffer.data;
    for (int32_t i = 0; i < n_parts; i++) {
        if (!tensor[i])
            continue;
        uint64_t facts[] = {tensor[i]->dtype, 0};
        if (tensor[i]->format)
            facts[0] = XXH3_64bits(tensor[i]->type_name, strlen(tensor[i]->type_name));
        if (!read_part(&from->part[i], tensor[i], data, &host->source.part[i], &facts[1], loader->error))
            return false;
        mix_into(&host->hash, facts, sizeof facts);
        data += room_for(&from->part[i], tensor[i]);
    }
    return true;
}

static bool send_matrix(struct loader *loader, const struct host_weight *matrix, int32_t weight)
{
    struct model *model = loader->model;
    if (loader->only_check) {
        int64_t n_bytes = model->backend->ops->matrix_bytes(model->backend, &matrix->source);
        loader->n_bytes += n_bytes;
        if (loader->visitor.visit)
            loader->visitor.visit(loader->visitor.context, &matrix->source, n_bytes);
        return true;
    }
    mix_into(&model->digest, &matrix->hash, sizeof matrix->hash);
    model->weight[weight].matrix = model->backend->ops->load_matrix(model->backend, &matrix->source, loader->error);
    return model->weight[weight].matrix != NULL;
}

static bool load_matrix(struct loader *loader, int32_t weight)
{
    struct host_weight matrix;
    return read_weight(loader, weight, &matrix) && send_matrix(loader, &matrix, weight);
}

/* Writes [n_outputs][n_inputs], and returns where that ends. */
static float *widen_part(const struct host_tensor *part, enum transform transform, float *values)
{
    int64_t size = dtype_bytes(part->dtype);
    for (int32_t output = 0; output < part->n_outputs; output++)
        for (int32_t input = 0; input < part->n_inputs; input++, values++) {
            const char *element =
                (const char *)part->data + (output * part->output_stride + input * part->input_stride) * size;
            widen_to_floats(part->dtype, (struct str){element, size}, values);
            if (transform != TRANSFORM_NONE)
                *values = transform == TRANSFORM_PLUS_ONE ? 1 + *values : -portable_exp(*values);
        }
    return values;
}

/* A vector is hashed once it is wide, whatever its stored type. */
static bool load_vector(struct loader *loader, int32_t weight)
{
    struct host_weight host;
    if (!read_weight(loader, weight, &host))
        return false;
    if (loader->only_check)
        return true;
    int32_t count = loader->built->program.weight[weight].n_outputs;
    float *values = malloc(count * sizeof *values), *end = values;
    if (!values)
        return fail_no_memory(loader->error);
    if (host.from->rope)
        rope_frequencies(host.from->rope, values);
    for (int32_t i = 0; i < host.source.n_parts; i++)
        end = widen_part(&host.source.part[i], host.from->transform, end);

    struct model *model = loader->model;
    mix_into(&model->digest, values, count * sizeof *values);
    model->weight[weight].vector = model->backend->ops->load_vector(model->backend, values, count, loader->error);
    free(values);
    return model->weight[weight].vector != NULL;
}

/* As in transformers, a tied model may store either table or both, and two that differ are both used. */
static bool load_tokens_and_head(struct loader *loader)
{
    const struct built_model *built = loader->built;
    const struct model_spec *spec = &loader->model->config->spec;
    int32_t tokens_as = built->tokens, head_as = built->head; /* whose names they are stored under */
    if (spec->is_tied && !is_stored(loader, head_as, &loader->source[head_as]))
        head_as = tokens_as;
    else if (spec->is_tied && !is_stored(loader, tokens_as, &loader->source[tokens_as]))
        tokens_as = head_as;

    struct host_weight tokens, head;
    if (!read_weight(loader, tokens_as, &tokens) || !send_matrix(loader, &tokens, built->tokens))
        return false;
    if (head_as != tokens_as) {
        if (!read_weight(loader, head_as, &head))
            return false;
        if (head.hash != tokens.hash || (loader->only_check && !spec->is_tied))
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
    quantized_reader_empty(&loader->reader);
    for (int32_t i = 1; ok && i <= program->n_weights; i++)
        if (program->weight[i].n_inputs > 0 && i != built->tokens && i != built->head)
            ok = load_matrix(loader, i);
    for (int32_t i = 1; ok && i <= program->n_weights; i++)
        if (program->weight[i].n_inputs == 0)
            ok = load_vector(loader, i);
    return ok;
}

static bool is_unused(const struct checkpoint_style *style, const char *name)
{
    for (size_t i = 0; i < COUNT_OF(style->unused) && style->unused[i]; i++) {
        const char *found = strstr(name, style->unused[i]);
        if (found && strcmp(found, style->unused[i]) == 0)
            return true;
    }
    return false;
}

static bool is_in_spare_layer(const struct loader *loader, const char *name)
{
    const struct model_spec *spec = &loader->model->config->spec;
    char start[NAME_SIZE];
    int length = snprintf(start, sizeof start, "%s%s.", loader->prefix, loader->style->layers);
    long layer = strncmp(name, start, length) == 0 ? strtol(name + length, NULL, 10) : 0;
    return layer >= spec->n_layers && layer < spec->n_layers + spec->n_spare_layers;
}

/* A weight that the program would skip means that the model is not what config.json says. */
static bool check_all_claimed(const struct loader *loader)
{
    const struct tensor_list *tensors = &loader->checkpoint.tensors;
    size_t n_skipped = 0;
    for (size_t i = 0; i < tensors->count; i++) {
        const char *name = tensors->items[i].name;
        bool is_gguf = loader->checkpoint.gguf;
        if (loader->claimed[i] || (is_gguf && gguf_may_skip(&loader->model->config->spec, &loader->checkpoint, name)))
            continue;
        if (tensor_is_skipped(name) || is_in_spare_layer(loader, name))
            n_skipped++;
        else if (!is_unused(loader->style, name))
            return fail_as(loader->error, ERROR_INVALID, "tensor %.200s has no place in the %s model of %s", name,
                           loader->model->config->model_type, is_gguf ? "its metadata" : "config.json");
    }
    if (n_skipped > 0)
        log_info("serving the language model alone: %zu tensors for images, sound or further tokens are left out",
                 n_skipped);
    return true;
}

static bool check_room(const struct loader *loader)
{
    struct backend *backend = loader->model->backend;
    int64_t n_free = backend->ops->free_bytes(backend);
    return loader->n_bytes <= n_free ||
           fail_as(loader->error, ERROR_NO_MEMORY, "the weights take %lld MiB, and %s has only %lld MiB of memory free",
                   (long long)divide_up(loader->n_bytes, 1 << 20), backend->description, (long long)(n_free >> 20));
}

static bool has_prefix(const struct tensor_list *tensors, const char *prefix)
{
    for (size_t i = 0; i < tensors->count; i++)
        if (strncmp(tensors->items[i].name, prefix, strlen(prefix)) == 0)
            return true;
    return false;
}

/* Wrappers keep their language model in one of three places, the oldest of which holds the head too. */
static void find_prefixes(struct loader *loader)
{
    const struct tensor_list *tensors = &loader->checkpoint.tensors;
    const char *const prefixes[] = {"model.language_model.", "language_model.model.", "language_model.",
                                    loader->style->prefix, "model."};
    loader->prefix = "";
    for (size_t i = COUNT_OF(prefixes); i-- > 0;)
        if (has_prefix(tensors, prefixes[i]))
            loader->prefix = prefixes[i];
    loader->head_prefix = has_prefix(tensors, "language_model.lm_head.") ? "language_model." : "";
}

static bool find_sources(struct loader *loader)
{
    loader->prefix = loader->head_prefix = "";
    if (loader->checkpoint.gguf) {
        loader->source =
            gguf_find_sources(loader->built, &loader->model->config->spec, &loader->checkpoint, loader->error);
    } else {
        loader->source = loader->built->source;
        find_prefixes(loader);
    }
    return loader->source != NULL;
}

static bool load_weights(struct loader *loader, const char *folder)
{
    struct checkpoint *checkpoint = &loader->checkpoint;
    if (!checkpoint_open_any(folder, checkpoint, loader->error))
        return false;
    loader->claimed = arena_alloc(&checkpoint->arena, checkpoint->tensors.count, sizeof *loader->claimed);
    if (!loader->claimed)
        return fail_no_memory(loader->error);
    loader->reader =
        (struct quantized_reader){&loader->model->config->quantization, checkpoint, .claimed = loader->claimed};
    if (checkpoint->single.exists && checkpoint->index.exists &&
        watched_file_time(&checkpoint->index) > watched_file_time(&checkpoint->single))
        log_warning("using " CHECKPOINT_SINGLE_FILE " as transformers does, though " CHECKPOINT_INDEX_FILE
                    " is newer: delete the first to use the shards");
    loader->model->times = checkpoint->times;
    bool loaded =
        (find_sources(loader) && walk_weights(loader, true) && quantized_claim_unused(&loader->reader, loader->error) &&
         check_all_claimed(loader) && (loader->visitor.visit || (check_room(loader) && walk_weights(loader, false)))) ||
        fail_within(loader->error, "%s", folder);
    /* After a failure too, for a file that has changed explains any other fault. */
    return checkpoint_check_unchanged(checkpoint, loader->error) &&
           watched_file_check_same(&loader->model->config->file, loader->error) && loaded;
}

static struct model *open_model(const char *folder, const struct model_config *config, struct backend *backend,
                                struct matrix_visitor visitor, struct error *error)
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

    struct loader loader = {
        .model = model,
        .built = &config->built,
        .style = config->spec.style,
        .visitor = visitor,
        .error = error,
    };
    if (!(program_hash(program, &model->digest) ? load_weights(&loader, folder) : fail_no_memory(error))) {
        model_free(model);
        model = NULL;
    }
    read_buffer_free(&loader.buffer);
    quantized_reader_empty(&loader.reader);
    checkpoint_close(&loader.checkpoint);
    return model;
}

struct model *model_load(const char *folder, const struct model_config *config, struct backend *backend,
                         struct error *error)
{
    return open_model(folder, config, backend, (struct matrix_visitor){0}, error);
}

bool model_check(const char *folder, const struct model_config *config, struct backend *backend,
                 struct matrix_visitor visitor, struct error *error)
{
    struct model *model = open_model(folder, config, backend, visitor, error);
    bool is_sound = model != NULL;
    model_free(model);
    return is_sound;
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
