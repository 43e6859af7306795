/* The first handler of each route. server.c has the table. A route that takes a body starts on a worker, with
 * `call->fields` read; the others run on the I/O thread and must be quick. */
#pragma once

#include "server/call/call.h"

call_handler route_completions, route_chat, route_responses, route_generate;
call_handler route_messages, route_count_tokens;
call_handler route_tokenize, route_detokenize, route_tokenizer_info;
call_handler route_models, route_model, route_health, route_version;
call_handler route_metrics;
call_handler route_playground, route_openapi, route_openapi_json;
call_handler route_pause, route_resume, route_update_weights, route_reset_prefix_cache, route_weight_transfer;
call_handler route_is_paused, route_server_info, route_world_size;
call_handler route_load_adapter, route_unload_adapter;

/* Checks on the I/O thread, before the body is parsed. They return the status to refuse with, or 0. */
int32_t admit_unless_draining(struct call *call, struct error *error);
int32_t admit_reload(struct call *call, struct error *error);
int32_t admit_adapter_change(struct call *call, struct error *error);
int32_t admit_pause(struct call *call, struct error *error);
int32_t admit_cache_reset(struct call *call, struct error *error);

#define MODEL_PATH_PREFIX "/v1/models/"
