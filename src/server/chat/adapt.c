/* Each pass appends to `out`, and is false when memory runs out. */
#include "server/chat/adapt.h"

#include <xxhash.h>

#include "server/chat/message.h"
#include "text/utf8.h"

struct rewriting {
    const struct chat_model *model;
    json_t *tools;
    struct adaptation how;
    struct error *error; /* says that memory ran out, unless a pass knows better */
};

typedef bool pass(const struct rewriting *rewriting, const json_t *messages, json_t *out);

/* Takes the reference. */
static bool append(json_t *out, json_t *message)
{
    return json_array_append_new(out, message) == 0;
}

static bool is_instruction(const json_t *message)
{
    return message_is_from(message, "system") || message_is_from(message, "developer");
}

static bool fill_content(const struct rewriting *rewriting, const json_t *messages, json_t *out)
{
    (void)rewriting;
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i);
        if (!append(out, json_member(message, "content") ? json_incref(message)
                                                         : json_with(message, "content", json_string(""))))
            return false;
    }
    return true;
}

/* A new reference to `object`, in which `key` is a short id. That depends on the given id alone, so a call and its
 * result still match, and the prompt of the next turn starts as this one does. */
static json_t *with_short_id(json_t *object, const char *key)
{
    struct str given = json_to_str(json_member(object, key));
    if (utf8_count(given) == SHORT_ID_LENGTH)
        return json_incref(object);
    char id[SHORT_ID_LENGTH + 1];
    spell_short_id(XXH3_64bits(given.data, given.length), id);
    return json_with(object, key, json_string(id));
}

/* A new reference to `message`, with what `change` makes of each of its calls. */
static json_t *with_each_call(const struct rewriting *rewriting, json_t *message,
                              json_t *change(const struct rewriting *rewriting, json_t *call))
{
    const json_t *given = json_member(message, "tool_calls");
    if (!given)
        return json_incref(message);
    json_t *calls = json_array();
    for (size_t i = 0; i < json_array_size(given); i++) {
        if (!append(calls, change(rewriting, json_array_get(given, i)))) {
            json_decref(calls);
            return NULL;
        }
    }
    return json_with(message, "tool_calls", calls);
}

static json_t *with_short_call_id(const struct rewriting *rewriting, json_t *call)
{
    (void)rewriting;
    return with_short_id(call, "id");
}

static bool shorten_ids(const struct rewriting *rewriting, const json_t *messages, json_t *out)
{
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i);
        if (!append(out, message_is_from(message, "tool") ? with_short_id(message, "tool_call_id")
                                                          : with_each_call(rewriting, message, with_short_call_id)))
            return false;
    }
    return true;
}

/* For templates that want one text of the assistant's between two of the user's, whatever calls lie around it. Words
 * that came with a call go to the start of the last text before the user speaks again. */
static bool gather_words(const struct rewriting *rewriting, const json_t *messages, json_t *out)
{
    (void)rewriting;
    for (size_t start = 0, end; start < json_array_size(messages); start = end) {
        size_t last = start;
        for (end = start + 1; end < json_array_size(messages); end++) {
            const json_t *message = json_array_get(messages, end);
            if (message_is_from(message, "user"))
                break;
            last = message_is_from(message, "assistant") && message_text(message).length > 0 ? end : last;
        }
        struct buffer words = {0};
        for (size_t i = start; i < end; i++) {
            json_t *message = json_array_get(messages, i);
            struct str text = message_text(message);
            bool moves = i <= last && message_is_from(message, "assistant") && text.length > 0;
            if (moves) {
                buffer_append_text(&words, words.length > 0 ? "\n\n" : "");
                buffer_append(&words, text.data, text.length);
            }
            if (moves && i < last && !json_member(message, "tool_calls"))
                continue;
            if (!append(out, moves ? json_with(message, "content", i == last ? json_take_text(&words) : json_string(""))
                                   : json_incref(message))) {
                buffer_free(&words);
                return false;
            }
        }
    }
    return true;
}

/* Each call is followed by its result if the results came in the calls' order; any others follow the last call. */
static bool split_calls(const struct rewriting *rewriting, const json_t *messages, json_t *out)
{
    (void)rewriting;
    for (size_t next = 0; next < json_array_size(messages);) {
        const json_t *message = json_array_get(messages, next++), *calls = json_member(message, "tool_calls");
        if (!calls || message_text(message).length > 0) {
            json_t *words = json_without_nulls(message);
            json_object_del(words, "tool_calls");
            if (!append(out, words))
                return false;
        }
        for (size_t i = 0; i < json_array_size(calls); i++) {
            json_t *call = json_array_get(calls, i), *result = json_array_get(messages, next);
            bool answers = json_equal(json_member(result, "tool_call_id"), json_member(call, "id"));
            bool keeps_members = i == 0 && message_text(message).length == 0; /* such as its reasoning */
            json_t *turn = keeps_members
                               ? json_with(message, "tool_calls", json_pack("[O]", call))
                               : json_pack("{ss ss s[O]}", "role", "assistant", "content", "", "tool_calls", call);
            if (!append(out, turn) || (answers && !append(out, json_incref(result))))
                return false;
            next += answers;
        }
    }
    return true;
}

/* Our own words around the request's. With `marks`, only the request's will be shielded, so that a marker of ours can
 * be a special token. */
static json_t *render_own(const struct rewriting *rewriting, const struct chat_template *template, const char *name,
                          json_t *value, bool marks)
{
    json_t *variables = json_pack("{sO}", name, value);
    struct template_output output;
    bool rendered = variables && template_render(template, &(struct template_input){.untrusted = variables}, &output,
                                                 rewriting->error);
    json_decref(variables);
    if (!rendered)
        return NULL;
    struct buffer text = {0};
    struct str mark = {&(char){TEMPLATE_TRUST_MARK}, marks};
    const char *all = buffer_str(&output.text).data;
    for (size_t i = 0, at = 0; i <= output.n_shielded; i++) {
        struct byte_range theirs =
            i < output.n_shielded ? output.shielded[i] : (struct byte_range){output.text.length, output.text.length};
        buffer_append(&text, mark.data, mark.length);
        buffer_append(&text, all + at, theirs.start - at);
        buffer_append(&text, mark.data, mark.length);
        buffer_append(&text, all + theirs.start, theirs.end - theirs.start);
        at = theirs.end;
    }
    template_output_free(&output);
    return json_take_text(&text);
}

/* In the dialect that the prompt asks for. */
static json_t *render_supplement(const struct rewriting *rewriting, const char *name, json_t *value)
{
    const struct chat_model *model = rewriting->model;
    return render_own(rewriting, rewriting->how.calls == CALLS_AS_TEXT ? model->fallback : model->supplement, name,
                      value, true);
}

static json_t *with_arguments_as_text(const struct rewriting *rewriting, json_t *call)
{
    json_t *function = json_member(call, "function"), *arguments = json_member(function, "arguments");
    if (json_is_string(arguments))
        return json_incref(call);
    json_t *text = render_own(rewriting, rewriting->model->fallback, "arguments", arguments, false);
    return json_with(call, "function", json_with(function, "arguments", text));
}

static bool write_arguments_as_text(const struct rewriting *rewriting, const json_t *messages, json_t *out)
{
    for (size_t i = 0; i < json_array_size(messages); i++)
        if (!append(out, with_each_call(rewriting, json_array_get(messages, i), with_arguments_as_text)))
            return false;
    return true;
}

static json_t *with_arguments_as_object(const struct rewriting *rewriting, json_t *call)
{
    (void)rewriting;
    json_t *function = json_member(call, "function"), *arguments = json_member(function, "arguments");
    if (!json_is_string(arguments))
        return json_incref(call);
    return json_with(call, "function", json_with(function, "arguments", json_pack("{sO}", "invalid_json", arguments)));
}

static bool wrap_arguments(const struct rewriting *rewriting, const json_t *messages, json_t *out)
{
    for (size_t i = 0; i < json_array_size(messages); i++)
        if (!append(out, with_each_call(rewriting, json_array_get(messages, i), with_arguments_as_object)))
            return false;
    return true;
}

/* A new reference to a message whose calls, if it has any, have become part of its content. */
static json_t *with_calls_in_content(const struct rewriting *rewriting, json_t *message)
{
    if (!json_member(message, "tool_calls"))
        return json_incref(message);
    json_t *written = json_with(message, "content", render_supplement(rewriting, "message", message));
    json_object_del(written, "tool_calls");
    return written;
}

static bool write_calls_in_content(const struct rewriting *rewriting, const json_t *messages, json_t *out)
{
    for (size_t i = 0; i < json_array_size(messages); i++)
        if (!append(out, with_calls_in_content(rewriting, json_array_get(messages, i))))
            return false;
    return true;
}

static bool write_calls_as_text(const struct rewriting *rewriting, const json_t *messages, json_t *out)
{
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i), *written;
        if (message_is_from(message, "tool"))
            written = json_pack("{ss so}", "role", "user", "content", render_supplement(rewriting, "message", message));
        else
            written = with_calls_in_content(rewriting, message);
        if (!append(out, written))
            return false;
    }
    return true;
}

static bool offer_in_system_turn(const struct rewriting *rewriting, const json_t *messages, json_t *out)
{
    size_t n_leading = 0;
    while (is_instruction(json_array_get(messages, n_leading)))
        n_leading++;
    return json_array_extend(out, (json_t *)messages) == 0 &&
           json_array_insert_new(out, n_leading,
                                 json_pack("{ss so}", "role", "system", "content",
                                           render_supplement(rewriting, "tools", rewriting->tools))) == 0;
}

static bool offer_in_member(const struct rewriting *rewriting, const json_t *messages, json_t *out)
{
    if ((!message_is_from(json_array_get(messages, 0), "system") &&
         !append(out, json_pack("{ss ss}", "role", "system", "content", ""))) ||
        json_array_extend(out, (json_t *)messages) != 0)
        return false;
    json_t *offer = render_supplement(rewriting, "tools", rewriting->tools);
    return !json_array_set_new(out, 0,
                               json_with(json_array_get(out, 0), rewriting->model->dialect->offer_member, offer));
}

static bool rename_instructions(const struct rewriting *rewriting, const json_t *messages, json_t *out)
{
    enum system_style style = rewriting->how.system;
    bool with_tools = rewriting->tools && rewriting->how.calls != CALLS_AS_TEXT;
    bool keeps_developer = style == SYSTEM_AS_SENT &&
                           template_mentions_literal(chat_model_template(rewriting->model, with_tools), "developer");
    bool is_leading = true;
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i);
        is_leading &= is_instruction(message);
        const char *role = style == SYSTEM_AS_USER || (style == SYSTEM_ONLY_FIRST && !is_leading) ? "user" : "system";
        if (!append(out, is_instruction(message) && !keeps_developer ? json_with(message, "role", json_string(role))
                                                                     : json_incref(message)))
            return false;
    }
    return true;
}

static bool join_runs_of(const char *role, const json_t *messages, json_t *out)
{
    for (size_t next = 0; next < json_array_size(messages);) {
        json_t *first = json_array_get(messages, next);
        struct buffer text = {0};
        size_t start = next;
        for (; message_is_from(json_array_get(messages, next), role); next++) {
            struct str more = message_text(json_array_get(messages, next));
            buffer_append_text(&text, next > start ? "\n\n" : "");
            buffer_append(&text, more.data, more.length);
        }
        if (!append(out, next > start ? json_with(first, "content", json_take_text(&text)) : json_incref(first)))
            return false;
        next = MAX(next, start + 1);
    }
    return true;
}

static bool join_system_turns(const struct rewriting *rewriting, const json_t *messages, json_t *out)
{
    (void)rewriting;
    return join_runs_of("system", messages, out);
}

static bool join_user_turns(const struct rewriting *rewriting, const json_t *messages, json_t *out)
{
    (void)rewriting;
    return join_runs_of("user", messages, out);
}

json_t *adapt_messages(const struct chat_model *model, const json_t *messages, json_t *tools, struct adaptation how,
                       struct error *error)
{
    bool as_text = how.calls == CALLS_AS_TEXT;
    bool offers = tools && (as_text || model->omits_tools);
    bool has_member = offers && !as_text && model->dialect->offer_member;
    pass *const passes[] = {
        how.calls >= CALLS_WITH_CONTENT || model->omits_calls ? fill_content : NULL,
        !as_text && model->dialect && model->dialect->has_short_ids ? shorten_ids : NULL,
        how.calls == CALLS_WITH_ONE_TEXT ? gather_words : NULL,
        how.calls == CALLS_ONE_A_TURN || how.calls == CALLS_WITH_ONE_TEXT ? split_calls : NULL,
        !as_text && model->omits_calls ? write_calls_in_content : NULL,
        how.wraps_arguments && !model->wants_arguments_as_text ? wrap_arguments : NULL,
        !as_text && model->wants_arguments_as_text ? write_arguments_as_text : NULL,
        as_text ? write_calls_as_text : NULL,
        offers && !has_member ? offer_in_system_turn : NULL,
        rename_instructions,
        as_text || offers || how.system >= SYSTEM_MERGED ? join_system_turns : NULL,
        as_text || how.system >= SYSTEM_ONLY_FIRST ? join_user_turns : NULL,
        has_member ? offer_in_member : NULL,
    };
    struct rewriting rewriting = {model, tools, how, error};
    fail_no_memory(error);
    json_t *current = json_incref((json_t *)messages);
    for (size_t i = 0; current && i < COUNT_OF(passes); i++) {
        if (!passes[i])
            continue;
        json_t *out = json_array();
        if (out && !passes[i](&rewriting, current, out)) {
            json_decref(out);
            out = NULL;
        }
        json_decref(current);
        current = out;
    }
    return current;
}

json_t *adapt_tools(const json_t *tools)
{
    json_t *defaults = json_pack("{ss s{ss s{}}}", "description", "", "parameters", "type", "object", "properties");
    json_t *out = defaults ? json_array() : NULL;
    for (size_t i = 0; out && i < json_array_size(tools); i++) {
        json_t *tool = json_array_get(tools, i), *function = json_whole_copy(json_member(tool, "function"));
        bool is_whole = function != NULL;
        for (void *at = json_object_iter(defaults); is_whole && at; at = json_object_iter_next(defaults, at)) {
            const char *key = json_object_iter_key(at);
            is_whole = json_member(function, key) || !json_object_set(function, key, json_object_iter_value(at));
        }
        if (!append(out, json_with(tool, "function", function)) || !is_whole) {
            json_decref(out);
            out = NULL;
        }
    }
    json_decref(defaults);
    return out;
}
