/* What trainers ask of vLLM before they start, in its words. */
#include "server/call/json_writer.h"
#include "server/routes/routes.h"

static void write_model_config(struct buffer *json, const struct field_context *context)
{
    json_open_object(json, "model_config");
    json_write_text(json, "served_model_name", context->model_name);
    json_write_text(json, "dtype", context->engine->is_float32 ? "torch.float32" : "torch.bfloat16");
    json_write_integer(json, "max_model_len", context->engine->max_model_len);
    json_write_integer(json, "max_logprobs", context->engine->max_logprobs);
    json_write_text(json, "logprobs_mode", context->processed_logprobs ? "processed_logprobs" : "raw_logprobs");
    json_write_boolean(json, "return_sampling_mask", context->returns_sampling_mask);
    json_write_boolean(json, "enable_return_routed_experts", context->returns_routed_experts);
    json_close_object(json);
}

static void write_lora_config(struct buffer *json, const struct engine_info *engine)
{
    if (!engine->adapters) {
        json_write_null(json, "lora_config");
        return;
    }
    json_open_object(json, "lora_config");
    json_write_integer(json, "max_loras", engine->max_loras);
    json_write_integer(json, "max_lora_rank", engine->max_lora_rank);
    json_close_object(json);
}

enum http_next route_server_info(struct call *call)
{
    struct buffer *json = call_begin_json(call);
    json_open_object(json, NULL);
    json_open_object(json, "vllm_config");
    write_model_config(json, &call->service->fields);
    write_lora_config(json, call->service->fields.engine);
    json_open_object(json, "parallel_config");
    json_write_integer(json, "data_parallel_size", 1);
    json_write_integer(json, "tensor_parallel_size", 1);
    json_write_integer(json, "pipeline_parallel_size", 1);
    json_close_object(json);
    json_close_object(json);
    json_close_object(json);
    return HTTP_FINISH;
}

enum http_next route_world_size(struct call *call)
{
    struct buffer *json = call_begin_json(call);
    json_open_object(json, NULL);
    json_write_integer(json, "world_size", 1);
    json_close_object(json);
    return HTTP_FINISH;
}

enum http_next route_is_paused(struct call *call)
{
    struct buffer *json = call_begin_json(call);
    json_open_object(json, NULL);
    json_write_boolean(json, "is_paused", engine_is_paused(call->service->engine));
    json_close_object(json);
    return HTTP_FINISH;
}
