#include "hub/outline.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/buffer.h"
#include "weights/gguf/header.h"

enum { FIRST_BYTES = 64 << 10, MAX_ROPE_BYTES = 64 << 10 };

/* Bytes of the file from `start` on. A transfer is broken off once there are `n_wanted`. */
struct excerpt {
    int64_t start;
    size_t n_wanted;
    struct buffer bytes;
};

static bool has_ending(const char *name, const char *ending)
{
    return strlen(name) >= strlen(ending) && strcmp(name + strlen(name) - strlen(ending), ending) == 0;
}

bool hub_is_weight_file(const char *name)
{
    return has_ending(name, ".safetensors") || has_ending(name, ".gguf");
}

static bool keep(void *context, int64_t offset, struct str bytes, struct error *error)
{
    struct excerpt *excerpt = context;
    int64_t n_early = excerpt->start + (int64_t)excerpt->bytes.length - offset;
    if (n_early < 0)
        return fail_as(error, ERROR_SYSTEM, "the hub sent other bytes than were asked for");
    if ((size_t)n_early < bytes.length)
        buffer_append(&excerpt->bytes, bytes.data + n_early,
                      MIN(bytes.length - (size_t)n_early, excerpt->n_wanted - excerpt->bytes.length));
    return excerpt->bytes.failed ? fail_no_memory(error) : excerpt->bytes.length < excerpt->n_wanted;
}

static bool extend(struct hub_client *client, const struct hub_file *file, struct excerpt *excerpt, size_t n_bytes,
                   struct error *error)
{
    excerpt->n_wanted = MIN(n_bytes, (size_t)(file->size - excerpt->start));
    for (int n_failures = 1; excerpt->bytes.length < excerpt->n_wanted; n_failures++) {
        if (hub_client_get(client, file, excerpt->start + (int64_t)excerpt->bytes.length, keep, excerpt, error))
            return fail_as(error, ERROR_SYSTEM, "it is shorter than the hub says");
        if (excerpt->bytes.length < excerpt->n_wanted && !hub_client_back_off(client, file->name, n_failures, error))
            return false;
    }
    return true;
}

static bool fail_writing(struct error *error)
{
    int cause = errno;
    return fail_as(error, ERROR_SYSTEM, "cannot write a temporary file: %s", strerror(cause));
}

static bool store(int fd, const struct excerpt *excerpt, struct error *error)
{
    struct str bytes = buffer_str(&excerpt->bytes);
    errno = ENOSPC; /* what a short write means */
    return pwrite(fd, bytes.data, bytes.length, excerpt->start) == (ssize_t)bytes.length || fail_writing(error);
}

/* A length that cannot be right is left for the file's reader to refuse. */
static bool fetch_safetensors(struct hub_client *client, const struct hub_file *file, struct excerpt *header,
                              struct error *error)
{
    uint64_t length = 0;
    if (!extend(client, file, header, FIRST_BYTES, error))
        return false;
    memcpy(&length, buffer_str(&header->bytes).data, MIN(sizeof length, header->bytes.length));
    return length > GGUF_MAX_HEADER || extend(client, file, header, sizeof length + length, error);
}

/* GGUF keeps RoPE's factors as tensors. */
static bool fetch_rope(struct hub_client *client, const struct hub_file *file, const struct tensor_list *tensors,
                       int fd, struct error *error)
{
    bool ok = true;
    for (const struct stored_tensor *tensor = tensors->items; ok && tensor < tensors->items + tensors->count;
         tensor++) {
        if (strncmp(tensor->name, "rope_", strlen("rope_")) != 0 || tensor->bytes.length > MAX_ROPE_BYTES)
            continue;
        struct excerpt factors = {.start = (int64_t)tensor->bytes.offset};
        ok = extend(client, file, &factors, tensor->bytes.length, error) && store(fd, &factors, error);
        buffer_free(&factors.bytes);
    }
    return ok;
}

/* Only parsing tells how long its header is. */
static bool fetch_gguf(struct hub_client *client, const struct hub_file *file, struct excerpt *header, int fd,
                       struct error *error)
{
    bool ok = false, needs_more = true;
    for (size_t n_bytes = FIRST_BYTES; needs_more && n_bytes <= GGUF_MAX_HEADER; n_bytes *= 2) {
        struct arena arena = {0};
        struct gguf_header parsed;
        needs_more = false;
        ok = extend(client, file, header, n_bytes, error) &&
             gguf_parse(buffer_str(&header->bytes), (size_t)file->size, &arena, &parsed, &needs_more, error) &&
             fetch_rope(client, file, &parsed.tensors, fd, error);
        arena_free(&arena);
    }
    return ok;
}

bool hub_download_outline(struct hub_client *client, const struct hub_file *file, const char *path, struct error *error)
{
    if (file->size < 0)
        return fail_as(error, ERROR_SYSTEM, "the hub does not say how long %s is", file->name);
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return fail_writing(error);
    struct excerpt header = {0};
    bool ok = (ftruncate(fd, file->size) == 0 || fail_writing(error)) &&
              (has_ending(file->name, ".gguf") ? fetch_gguf(client, file, &header, fd, error)
                                               : fetch_safetensors(client, file, &header, error)) &&
              store(fd, &header, error);
    buffer_free(&header.bytes);
    close(fd);
    return ok || fail_within(error, "%s", file->name);
}
