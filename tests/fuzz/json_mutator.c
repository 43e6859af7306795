/* Mutations that keep JSON well-formed, since nearly every change of bytes would stop at jansson. */
#include "fuzz/support.h"
#include "support/unit.h"
#include "text/utf8.h"

/* libFuzzer's own mutation, and the two hooks that it finds by name. */
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed);
size_t LLVMFuzzerCustomCrossOver(const uint8_t *host, size_t host_size, const uint8_t *donor, size_t donor_size,
                                 uint8_t *out, size_t max_size, unsigned seed);

/* A value and where it stands: under a key, at an index, or at the root. */
struct place {
    json_t *value, *parent;
    const char *key;
    size_t index;
};

struct picking {
    uint64_t *random;
    const char *key; /* NULL, or the only one that counts */
    int32_t n_seen;
    struct place picked;
};

static void visit(struct picking *picking, struct place place)
{
    bool counts = !picking->key || (place.key && strcmp(place.key, picking->key) == 0);
    if (counts && random_below(picking->random, ++picking->n_seen) == 0)
        picking->picked = place;
    json_t *value = place.value;
    for (size_t i = 0; i < json_array_size(value); i++)
        visit(picking, (struct place){json_array_get(value, i), value, NULL, i});
    for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at))
        visit(picking, (struct place){json_object_iter_value(at), value, json_object_iter_key(at), 0});
}

/* The root, if nothing has the key. */
static struct place pick(json_t *root, const char *key, uint64_t *random)
{
    struct picking picking = {.random = random, .key = key, .picked.value = root};
    visit(&picking, picking.picked);
    return picking.picked;
}

/* Takes the value. */
static void replace(struct place place, json_t *value)
{
    if (place.key)
        json_object_set_new(place.parent, place.key, value);
    else
        json_array_set_new(place.parent, place.index, value);
}

static json_t *edge_value(uint64_t *random)
{
    static json_t *values;
    if (!values)
        values =
            fuzz_json("[null, true, false, [], {}, '', 'a', '\\u0000', 'é😀', 0, 1, -1, 2, 3, 16, 128, 129, 255, 256,"
                      "1000, 65536, 2147483647, 2147483648, -2147483649, 4294967296, 9007199254740993,"
                      "9223372036854775807, -9223372036854775808, 0.5, -0.0, 1.0, 0.1, -2.5, 1e-7, 1e-40, 5e-324,"
                      "1e19, 1e39, 1e308, -1e308]");
    return json_deep_copy(json_array_get(values, (size_t)random_below(random, (int32_t)json_array_size(values))));
}

static json_t *mutate_string(struct str text)
{
    char bytes[512];
    size_t length = MIN(text.length, sizeof bytes);
    memcpy(bytes, text.data, length);
    length = LLVMFuzzerMutate((uint8_t *)bytes, length, MIN(length + 32, sizeof bytes));
    struct buffer valid = {0};
    utf8_append_repaired(&valid, (struct str){bytes, length});
    json_t *string = json_stringn(buffer_str(&valid).data, valid.length);
    buffer_free(&valid);
    return string;
}

static json_t *mutate_scalar(const json_t *value, uint64_t *random)
{
    int32_t step = random_below(random, 9) - 4;
    if (json_is_string(value))
        return mutate_string(json_to_str(value));
    json_int_t sum;
    if (json_is_integer(value) && !__builtin_add_overflow(json_integer_value(value), step, &sum))
        return json_integer(sum);
    if (json_is_real(value))
        return json_real(json_real_value(value) * step / 3);
    return json_is_boolean(value) ? json_boolean(json_is_false(value)) : edge_value(random);
}

/* Copies a part of `donor` to where `host` has the same key, or to anywhere. */
static void graft(json_t *host, json_t *donor, uint64_t *random)
{
    struct place part = pick(donor, NULL, random);
    struct place place = pick(host, random_below(random, 2) ? part.key : NULL, random);
    json_t *copy = json_deep_copy(part.value);
    bool adds = !place.parent || random_below(random, 2);
    if (adds && part.key && json_is_object(place.value))
        json_object_set_new(place.value, part.key, copy);
    else if (adds && json_is_array(place.value))
        json_array_append_new(place.value, copy);
    else if (adds && part.key && place.key)
        json_object_set_new(place.parent, part.key, copy);
    else
        replace(place, copy);
}

static void mutate_tree(json_t *root, uint64_t *random)
{
    struct place place = pick(root, NULL, random);
    int32_t choice = random_below(random, 10);
    if (choice < 3) {
        replace(place, mutate_scalar(place.value, random));
    } else if (choice < 5) {
        replace(place, edge_value(random));
    } else if (choice < 7) {
        graft(root, root, random);
    } else if (choice < 8 && place.key) {
        json_t *key = mutate_string(str_from(place.key));
        json_object_set(place.parent, json_string_value(key), place.value);
        json_decref(key);
    } else if (place.key) {
        json_object_del(place.parent, place.key);
    } else {
        json_array_remove(place.parent, place.index);
    }
}

static json_t *load(const uint8_t *data, size_t size)
{
    return json_loadb((const char *)data, size, JSON_ALLOW_NUL, NULL);
}

/* Releases the root. Gives 0, and writes nothing, if it does not fit. */
static size_t dump(json_t *root, uint8_t *out, size_t max_size)
{
    bool fits = root && json_dumpb(root, NULL, 0, JSON_COMPACT) <= max_size;
    size_t size = fits ? json_dumpb(root, (char *)out, max_size, JSON_COMPACT) : 0;
    json_decref(root);
    return size;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed)
{
    uint64_t random = seed;
    json_t *root = random_below(&random, 8) ? load(data, size) : NULL;
    if (root)
        mutate_tree(root, &random);
    size_t new_size = dump(root, data, max_size);
    return new_size ? new_size : LLVMFuzzerMutate(data, size, max_size);
}

size_t LLVMFuzzerCustomCrossOver(const uint8_t *host, size_t host_size, const uint8_t *donor, size_t donor_size,
                                 uint8_t *out, size_t max_size, unsigned seed)
{
    uint64_t random = seed;
    json_t *root = load(host, host_size), *other = load(donor, donor_size);
    if (root && other)
        graft(root, other, &random);
    json_decref(other);
    return dump(root, out, max_size);
}
