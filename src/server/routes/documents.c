/* The files built into the program: the playground and the OpenAPI description. The build turns each into a list of
 * bytes. */
#include <stdio.h>

#include "server/call/json_writer.h"
#include "server/routes/routes.h"

static const unsigned char page[] = {
#include <page.html.inc>
};
static const unsigned char style[] = {
#include <style.css.inc>
};
static const unsigned char script[] = {
#include <requests.js.inc>
#include <script.js.inc>
};
static const unsigned char openapi[] = {
#include <openapi.yaml.inc>
};

/* The call's random id is the nonce, so the style and the script put here are the only ones that a browser runs. */
static void add_content_policy(struct call *call)
{
    char policy[384];
    snprintf(policy, sizeof policy,
             "default-src 'none'; script-src 'nonce-%s'; style-src 'nonce-%s'; connect-src 'self'; img-src data:; "
             "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
             call->id, call->id);
    http_add_header(call->http, "Content-Security-Policy", policy);
}

enum http_next route_playground(struct call *call)
{
    http_add_header(call->http, "Content-Type", "text/html; charset=utf-8");
    http_add_header(call->http, "Cache-Control", "no-store");
    add_content_policy(call);

    const unsigned char *head_end = memmem(page, sizeof page, "</head>", strlen("</head>"));
    size_t head_length = head_end ? (size_t)(head_end - page) : sizeof page;
    struct buffer *html = &call->http->output;
    buffer_append(html, page, head_length);
    buffer_printf(html, "<style nonce=\"%s\">\n", call->id);
    buffer_append(html, style, sizeof style);
    buffer_printf(html, "</style>\n<script type=\"module\" nonce=\"%s\">\n", call->id);
    buffer_append(html, script, sizeof script);
    buffer_append_text(html, "</script>\n");
    buffer_append(html, page + head_length, sizeof page - head_length);
    return HTTP_FINISH;
}

enum http_next route_openapi(struct call *call)
{
    http_add_header(call->http, "Content-Type", "application/yaml");
    buffer_append(&call->http->output, openapi, sizeof openapi);
    return HTTP_FINISH;
}

static void write_path_reference(struct buffer *json, struct str path)
{
    json_write_key(json, path);
    json_open_object(json, NULL);
    json_open_string(json, "$ref");
    json_continue_string(json, str_from("openapi.yaml#/paths/"));
    for (const char *at = path.data; at < path.data + path.length; at++) {
        const char *escape = *at == '/' ? "~1" : *at == '{' ? "%7B" : *at == '}' ? "%7D" : NULL;
        json_continue_string(json, escape ? str_from(escape) : (struct str){at, 1});
    }
    json_close_string(json);
    json_close_object(json);
}

/* Clients look here for whether a route exists. Each path refers to its item in the YAML, whose keys are the only lines
 * that start with two spaces and a slash. */
enum http_next route_openapi_json(struct call *call)
{
    static const char opening[] = "\n  /";
    struct buffer *json = call_begin_json(call);
    json_open_object(json, NULL);
    json_write_text(json, "openapi", "3.1.0");
    json_open_object(json, "info");
    json_write_text(json, "title", "Tombola");
    json_write_text(json, "version", TOMBOLA_VERSION);
    json_close_object(json);
    json_open_object(json, "paths");
    const char *at = (const char *)openapi, *end = at + sizeof openapi;
    while ((at = memmem(at, (size_t)(end - at), opening, strlen(opening)))) {
        at += strlen(opening) - 1;
        write_path_reference(json, (struct str){at, strcspn(at, ":")});
    }
    json_close_object(json);
    json_close_object(json);
    return HTTP_FINISH;
}
