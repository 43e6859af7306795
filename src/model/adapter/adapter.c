/* The back end asks for one term at a time. Each comes from a module's A and B, which are read whole and kept until
 * another module's are wanted, so loading takes little more memory than the result. */
#include "model/adapter/adapter.h"

#include <gnutls/crypto.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/file.h"
#include "model/adapter/targets.h"

enum { MAX_CONFIG_BYTES = 16 << 20, COMPARED_FLOATS = 1 << 16 };

static const char *const file_names[] = {CHECKPOINT_ADAPTER_FILE, CHECKPOINT_ADAPTER_WEIGHTS};

struct adapter_files {
    const struct adapter_base *base;
    const char *folder;
    struct watched_file config;
    struct checkpoint weights;
    struct adapter_targets targets;
    int64_t most_floats; /* in a module's A and B together */
    struct arena arena;
};

static int64_t floats_in(const struct stored_tensor *tensor)
{
    return (int64_t)tensor->bytes.length / dtype_bytes(tensor->dtype);
}

static struct adapter_settings *load_settings(struct adapter_files *files, struct error *error)
{
    if (!watched_file_begin(&files->config, &files->arena, files->folder, CHECKPOINT_ADAPTER_FILE, error))
        return NULL;
    if (files->config.status.st_size > MAX_CONFIG_BYTES) {
        fail_as(error, ERROR_INVALID, "%s is larger than %d MiB", files->config.path, MAX_CONFIG_BYTES >> 20);
        return NULL;
    }
    json_t *root = json_input_load(files->folder, CHECKPOINT_ADAPTER_FILE, error);
    struct adapter_settings *settings = root ? adapter_settings_parse(root, error) : NULL;
    if (root && !settings)
        fail_within(error, "%s", files->config.path);
    json_decref(root);
    return settings;
}

static bool has_file(const char *folder, const char *name)
{
    char path[PATH_MAX];
    struct error ignored;
    return path_join(path, folder, name, &ignored) && access(path, F_OK) == 0;
}

static bool find_targets(struct adapter_files *files, struct adapter_settings *settings, struct error *error)
{
    const struct adapter_base *base = files->base;
    if (!has_file(files->folder, CHECKPOINT_ADAPTER_WEIGHTS) && has_file(files->folder, "adapter_model.bin"))
        return fail_as(error, ERROR_INVALID,
                       "%s has adapter_model.bin but no safetensors: load it with PEFT and save it", files->folder);
    if (!checkpoint_open_file(files->folder, CHECKPOINT_ADAPTER_WEIGHTS, &files->weights, error))
        return false;
    if (!adapter_targets_find(base->config, &files->weights, settings, base->max_rank, &files->arena, &files->targets,
                              error))
        return fail_within(error, "%s", files->folder);
    for (int32_t i = 0; i < files->targets.count; i++) {
        const struct adapter_target *target = &files->targets.target[i];
        files->most_floats = MAX(files->most_floats, floats_in(target->a) + floats_in(target->b));
    }
    return true;
}

struct adapter_files *adapter_files_open(const char *folder, const struct adapter_base *base, struct error *error)
{
    struct adapter_files *files = calloc(1, sizeof *files);
    if (!files || !(files->folder = arena_copy(&files->arena, folder, strlen(folder)))) {
        free(files);
        fail_no_memory(error);
        return NULL;
    }
    files->base = base;
    struct adapter_settings *settings = load_settings(files, error);
    bool fits = settings && find_targets(files, settings, error);
    adapter_settings_free(settings);
    if (fits)
        return files;
    adapter_files_close(files);
    return NULL;
}

void adapter_files_close(struct adapter_files *files)
{
    if (!files)
        return;
    checkpoint_close(&files->weights);
    arena_free(&files->arena);
    free(files);
}

/* A module is held as it is stored and as floats, and the back end holds a term of it. */
struct adapter_size adapter_files_size(const struct adapter_files *files)
{
    struct backend *backend = files->base->backend;
    struct adapter_source source = {.term = files->targets.term, .n_terms = files->targets.count};
    return (struct adapter_size){
        .n_kept_bytes = backend->ops->adapter_bytes(backend, &source),
        .n_passing_bytes = 3 * files->most_floats * (int64_t)sizeof(float),
    };
}

struct reading {
    const struct adapter_files *files;
    const struct stored_tensor *held; /* the A whose module is in `floats` */
    float *floats;                    /* [room] */
    char *stored;                     /* as large */
    gnutls_hash_hd_t hash;
    bool failed;
    struct error *error;
};

static bool read_floats(struct reading *reading, const struct stored_tensor *tensor, int64_t first, int64_t count,
                        float *floats)
{
    size_t size = dtype_bytes(tensor->dtype);
    uint64_t hash;
    if (!stored_tensor_read(tensor, (struct extent){first * size, count * size}, reading->stored, &hash,
                            reading->error))
        return false;
    widen_to_floats(tensor->dtype, (struct str){reading->stored, count * size}, floats);
    return true;
}

static bool hold_module(struct reading *reading, const struct adapter_target *target)
{
    if (reading->held == target->a)
        return true;
    reading->held = target->a;
    return read_floats(reading, target->a, 0, floats_in(target->a), reading->floats) &&
           read_floats(reading, target->b, 0, floats_in(target->b), reading->floats + floats_in(target->a));
}

/* In a transposed target A and B change places, and each is turned over. */
static void slice_module(const struct adapter_target *target, int64_t rank, const float *a, const float *b, float *down,
                         float *up)
{
    struct pick pick = target->outputs;
    a += target->index * rank * target->n_inputs;
    if (!target->is_transposed)
        memcpy(down, a, rank * target->n_inputs * sizeof *a);
    for (int64_t r = 0; target->is_transposed && r < rank; r++)
        for (int64_t i = 0; i < target->n_inputs; i++)
            up[i * rank + r] = *a++;
    for (int64_t i = 0; i < pick.count; i++) {
        const float *row = b + (pick.first + i / pick.run * pick.period + i % pick.run) * rank * target->n_stacked;
        for (int64_t r = 0; r < rank; r++)
            *(target->is_transposed ? &down[r * pick.count + i] : &up[i * rank + r]) =
                row[r * target->n_stacked + target->index];
    }
}

static void read_term(void *context, int32_t index, float *down, float *up)
{
    struct reading *reading = context;
    const struct adapter_files *files = reading->files;
    const struct adapter_target *target = &files->targets.target[index];
    struct low_rank_term term = files->targets.term[index];
    size_t down_bytes = sizeof *down * term.rank * files->base->config->built.program.weight[term.weight].n_inputs;
    size_t up_bytes = sizeof *up * term.rank * term.n_outputs;
    reading->failed = reading->failed || !hold_module(reading, target);
    if (reading->failed) {
        memset(down, 0, down_bytes);
        memset(up, 0, up_bytes);
        return;
    }
    slice_module(target, term.rank, reading->floats, reading->floats + floats_in(target->a), down, up);
    double facts[] = {term.weight, term.first_output, term.n_outputs, term.rank, term.scale};
    if (gnutls_hash(reading->hash, facts, sizeof facts) < 0 || gnutls_hash(reading->hash, down, down_bytes) < 0 ||
        gnutls_hash(reading->hash, up, up_bytes) < 0)
        reading->failed = !fail_as(reading->error, ERROR_SYSTEM, "the adapter could not be hashed");
}

static const struct stored_tensor *find_by_ending(const struct tensor_list *tensors, const char *ending)
{
    for (const struct stored_tensor *tensor = tensors->items; tensor < tensors->items + tensors->count; tensor++) {
        const char *at = strstr(tensor->name, ending);
        if (at && strcmp(at, ending) == 0 && (at == tensor->name || at[-1] == '.'))
            return tensor;
    }
    return NULL;
}

/* The trainer may have held the base in fewer bits than it is stored in. */
static bool compare_tables(struct reading *reading, const struct stored_tensor *copy,
                           const struct stored_tensor *original, bool *are_same)
{
    static const float rounding[] = {[DTYPE_FLOAT32] = 0, [DTYPE_FLOAT16] = 0x1p-11f, [DTYPE_BFLOAT16] = 0x1p-8f};
    float *ours = reading->floats, *theirs = ours + COMPARED_FLOATS;
    float least = copy->dtype == DTYPE_FLOAT16 ? 0x1p-25f : 0;
    *are_same = original && original->loadable && copy->loadable && floats_in(copy) == floats_in(original);
    for (int64_t first = 0; *are_same && first < floats_in(copy); first += COMPARED_FLOATS) {
        int64_t count = MIN(floats_in(copy) - first, COMPARED_FLOATS);
        if (!read_floats(reading, original, first, count, ours) || !read_floats(reading, copy, first, count, theirs))
            return false;
        for (int64_t i = 0; i < count; i++)
            *are_same &= fabsf(ours[i] - theirs[i]) <= rounding[copy->dtype] * fabsf(ours[i]) + least;
    }
    return true;
}

/* PEFT would put the copy in the base's place, which changes nothing only if they are the same. */
static bool check_saved_table(struct reading *reading, const struct saved_table *table)
{
    if (!table->copy)
        return true;
    const struct adapter_files *files = reading->files;
    struct checkpoint base;
    bool are_same = false, compared = checkpoint_open(files->base->folder, &base, reading->error);
    if (compared) {
        const struct stored_tensor *original = find_by_ending(&base.tensors, table->original->name);
        for (size_t i = 0; !original && files->base->config->spec.is_tied && i < COUNT_OF(files->targets.table); i++)
            original = find_by_ending(&base.tensors, files->targets.table[i].original->name);
        compared = compare_tables(reading, table->copy, original, &are_same);
    }
    checkpoint_close(&base);
    if (!compared && reading->error->kind == ERROR_NO_MEMORY)
        return false;
    return (compared && are_same) ||
           fail_as(reading->error, ERROR_INVALID,
                   "%s: tensor %s would replace the served model's, and is not found to be the same; if it was not "
                   "trained or resized, save with save_embedding_layers=False",
                   files->folder, table->copy->name);
}

static struct adapter_weights *send_terms(struct reading *reading)
{
    const struct adapter_files *files = reading->files;
    if (!check_saved_table(reading, &files->targets.table[0]) || !check_saved_table(reading, &files->targets.table[1]))
        return NULL;
    struct backend *backend = files->base->backend;
    struct adapter_source source = {files->targets.term, files->targets.count, read_term, reading};
    struct adapter_weights *weights = backend->ops->load_adapter(backend, &source, reading->error);
    /* After a failure too, for a file that has changed explains any other fault. */
    if (checkpoint_check_unchanged(&files->weights, reading->error) &&
        watched_file_check_same(&files->config, reading->error) && !reading->failed)
        return weights;
    backend->ops->free_adapter(backend, weights);
    return NULL;
}

struct adapter_weights *adapter_files_load(struct adapter_files *files, uint8_t digest[ADAPTER_DIGEST_BYTES],
                                           struct error *error)
{
    size_t room = MAX(files->most_floats, 2 * COMPARED_FLOATS) * sizeof(float);
    struct reading reading = {.files = files, .floats = malloc(room), .stored = malloc(room), .error = error};
    struct adapter_weights *weights = NULL;
    if (reading.floats && reading.stored && gnutls_hash_init(&reading.hash, GNUTLS_DIG_SHA256) >= 0) {
        weights = send_terms(&reading);
        gnutls_hash_deinit(reading.hash, digest);
    } else {
        fail_no_memory(error);
    }
    free(reading.floats);
    free(reading.stored);
    return weights;
}

bool adapter_is_in(const char *folder)
{
    return has_file(folder, CHECKPOINT_ADAPTER_FILE);
}

uint64_t adapter_stamp(const char *folder)
{
    uint64_t stamp = 0;
    for (size_t i = 0; i < COUNT_OF(file_names); i++) {
        char path[PATH_MAX];
        struct error ignored;
        struct stat status;
        if (!path_join(path, folder, file_names[i], &ignored) || stat(path, &status) != 0)
            continue;
        uint64_t facts[] = {status.st_dev, status.st_ino, status.st_size, status.st_ctim.tv_sec,
                            status.st_ctim.tv_nsec};
        stamp = XXH3_64bits_withSeed(facts, sizeof facts, stamp);
    }
    return stamp;
}

static bool is_inside(const char *path, const char *root)
{
    char real[PATH_MAX];
    size_t length = strcmp(root, "/") == 0 ? 0 : strlen(root);
    return realpath(path, real) && strncmp(real, root, length) == 0 && real[length] == '/';
}

bool adapter_is_inside(const char *folder, const char *root)
{
    for (size_t i = 0; i < COUNT_OF(file_names); i++) {
        char path[PATH_MAX];
        struct error ignored;
        if (!path_join(path, folder, file_names[i], &ignored) || (access(path, F_OK) == 0 && !is_inside(path, root)))
            return false;
    }
    return is_inside(folder, root);
}
