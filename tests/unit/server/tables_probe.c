/* Prints the tables of routes and fields as JSON, for tests/contract. The first is private to its file. */
#include "server/fields/lists.h"
#include "server/fields/scalars.h"
#include "server/fields/table.h"
#include "server/server.c" /* NOLINT(bugprone-suspicious-include) */

/* The readers that imply a schema, by the names that tests/contract/request_schemas.py knows them by. */
static const char *kind_of(field_reader *read)
{
    static const struct {
        field_reader *read;
        const char *kind;
    } kinds[] = {
        {NULL, "anything"},
        {read_boolean, "boolean"},
        {read_integer, "integer"},
        {read_top_k, "integer"},
        {read_logprob_count, "count"},
        {read_real, "number"},
        {read_temperature, "number"},
        {read_string, "string"},
        {read_folder, "string"},
        {read_token_ids, "token_ids"},
        {read_logit_bias, "biases"},
        {read_object, "object"},
        {read_unimplemented, "unsupported"},
        {read_stored_state, "unsupported"},
        {read_weight_transfer, "unsupported"},
        {read_switch, "switch"},
        {read_text, "text"},
        {read_model, "text"},
        {read_map, "map"},
    };
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (kinds[i].read == read)
            return kinds[i].kind;
    return "other";
}

static json_t *describe(const struct field *field)
{
    /* clang-format off */
    return json_pack("{ss si ss sb sf sf sf ss? ss? ss? ss?}",
        "name", field->name,
        "scopes", field->scopes,
        "kind", field->schema ? "other" : kind_of(field->read),
        "required", field->required,
        "min", field->min,
        "max", field->max,
        "neutral", field->neutral,
        "neutral_json", field->neutral_json,
        "alias", field->alias,
        "schema", field->schema,
        "about", field->about);
    /* clang-format on */
}

int main(void)
{
    json_t *route_rows = json_array(), *field_rows = json_array();
    int failures = 0;
    for (const struct route *route = routes; route < routes + COUNT_OF(routes); route++)
        failures |= json_array_append_new(route_rows, json_pack("{ss si}", "path", route->path, "scope", route->scope));
    for (size_t i = 0; i < field_table_size; i++)
        failures |= json_array_append_new(field_rows, describe(&field_table[i]));
    json_t *tables = json_pack("{so so}", "routes", route_rows, "fields", field_rows);
    failures |= json_dumpf(tables, stdout, 0);
    json_decref(tables);
    return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}
