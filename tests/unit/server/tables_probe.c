/* Prints the tables of routes and fields as JSON, for tests/contract. They are private to their files. */
#include "server/fields/fields.c" /* NOLINT(bugprone-suspicious-include) */
#include "server/server.c"        /* NOLINT(bugprone-suspicious-include) */

/* What a row's `min`, `max` and `neutral` mean depends on its reader. */
static const char *kind_of(field_reader *read)
{
    static const struct {
        field_reader *read;
        const char *kind;
    } kinds[] = {
        {read_boolean, "boolean"},
        {read_integer, "integer"},
        {read_top_k, "integer"},
        {read_min_tokens, "integer"},
        {read_real, "number"},
        {read_temperature, "number"},
        {read_string, "string"},
        {read_token_ids, "token_ids"},
        {read_tokens_to_detokenize, "token_ids"},
        {read_logit_bias, "biases"},
        {read_object, "object"},
        {read_unimplemented, "unsupported"},
        {read_stored_state, "unsupported"},
        {read_switch, "switch"},
        {read_text, "text"},
        {read_map, "map"},
    };
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (kinds[i].read == read)
            return kinds[i].kind;
    return "other";
}

int main(void)
{
    json_t *route_rows = json_array(), *field_rows = json_array();
    int failures = 0;
    for (const struct route *route = routes; route < routes + COUNT_OF(routes); route++)
        failures |= json_array_append_new(route_rows, json_pack("{ss si}", "path", route->path, "scope", route->scope));
    for (const struct field *field = table; field < table + COUNT_OF(table); field++)
        failures |= json_array_append_new(
            field_rows, json_pack("{ss si ss sf sf sf ss? ss?}", "name", field->name, "scopes", field->scopes, "kind",
                                  kind_of(field->read), "min", field->min, "max", field->max, "neutral", field->neutral,
                                  "alias", field->alias, "neutral_json", field->neutral_json));
    json_t *tables = json_pack("{so so}", "routes", route_rows, "fields", field_rows);
    failures |= json_dumpf(tables, stdout, 0);
    json_decref(tables);
    return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}
