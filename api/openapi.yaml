openapi: 3.1.0
info:
  title: Tombola
  version: 0.1.0
  summary: An LLM inference server with an OpenAI-style API
  description: |
    A body is UTF-8 JSON whatever its Content-Type. `null` means absent, and `5.0` is an integer. Unknown fields are
    ignored, and named in the `x-ignored-fields` header. Replies hold no properties but those declared here.

    A request that fits its schema can still get a 400, since token ids, the context length and some limits depend on
    the model and the server's flags. Limits on the length of strings are in bytes.

    Under `--allowed-origins`, a CORS preflight from one of those origins gets a 204 on any path, and needs no key.

    Any route may also give a 403 (OtherSite), a 431 (LargeHeaders), or a 400 for headers that contradict each other.
    Under /v1/messages, every refusal is a MessagesFailure.

    OpenAPI 3.1 cannot describe a stream, so for `text/event-stream`, `x-event-data` gives the schema of each event's
    data. That is JSON, except for the `[DONE]` that ends a stream.
  license: {name: Apache-2.0, identifier: Apache-2.0}
servers:
  - url: .
    description: The server that this file came from
  - url: http://127.0.0.1:8000
security: [{ApiKey: []}, {BareApiKey: []}, {}]
tags:
  - {name: Generation, description: Text from the model}
  - {name: Tokenizer, description: Between text and token ids}
  - {name: Server, description: What is served and how it is doing}
  - {name: Weights, description: 'For trainers. Without `--enable-weight-reload` these give 404'}
  - name: Adapters
    description: These give 404 without `--enable-lora` and one of `--enable-weight-reload` and VLLM_ALLOW_RUNTIME_LORA_UPDATING

paths:
  /v1/completions:
    post:
      operationId: createCompletion
      tags: [Generation]
      summary: Continue or score prompts
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: '#/components/schemas/CompletionRequest'}
            example: {prompt: Once upon a time, max_tokens: 8, seed: 1}
      responses:
        '200':
          description: The choices. With `stream`, a chunk for each token and then `[DONE]`
          headers: &body-headers
            x-request-id: {$ref: '#/components/headers/RequestId'}
            x-ignored-fields: {$ref: '#/components/headers/IgnoredFields'}
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Completion'}
            text/event-stream:
              x-event-data:
                anyOf:
                  - $ref: '#/components/schemas/CompletionChunk'
                  - $ref: '#/components/schemas/Error'
                  - const: '[DONE]'
        '400': {$ref: '#/components/responses/BadRequest'}
        '401': {$ref: '#/components/responses/Unauthorized'}
        '404': {$ref: '#/components/responses/NotFound'}
        '413': {$ref: '#/components/responses/TooLarge'}
        '429': {$ref: '#/components/responses/Overloaded'}
        '500': {$ref: '#/components/responses/Failed'}
        '503': {$ref: '#/components/responses/Unavailable'}

  /v1/chat/completions:
    post:
      operationId: createChatCompletion
      tags: [Generation]
      summary: Answer a conversation
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: '#/components/schemas/ChatRequest'}
            example: {messages: [{role: user, content: Hello}], max_completion_tokens: 8, seed: 1}
      responses:
        '200':
          description: The choices. With `stream`, a chunk for each token and then `[DONE]`
          headers: &conversation-headers
            x-request-id: {$ref: '#/components/headers/RequestId'}
            x-ignored-fields: {$ref: '#/components/headers/IgnoredFields'}
            x-loosened-tools: {$ref: '#/components/headers/LoosenedTools'}
            x-tool-prompt: {$ref: '#/components/headers/ToolPrompt'}
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ChatCompletion'}
            text/event-stream:
              x-event-data:
                anyOf:
                  - $ref: '#/components/schemas/ChatChunk'
                  - $ref: '#/components/schemas/Error'
                  - const: '[DONE]'
        '400': {$ref: '#/components/responses/BadRequest'}
        '401': {$ref: '#/components/responses/Unauthorized'}
        '404': {$ref: '#/components/responses/NotFound'}
        '413': {$ref: '#/components/responses/TooLarge'}
        '429': {$ref: '#/components/responses/Overloaded'}
        '500': {$ref: '#/components/responses/Failed'}
        '503': {$ref: '#/components/responses/Unavailable'}

  /v1/responses:
    post:
      operationId: createResponse
      tags: [Generation]
      summary: Answer a conversation, in the shape of OpenAI's Responses. Nothing is stored
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: '#/components/schemas/ResponseRequest'}
            example: {input: Hello, max_output_tokens: 8, seed: 1}
      responses:
        '200':
          description: The response. With `stream`, events named for their `type`, and then `[DONE]`
          headers: *conversation-headers
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Response'}
            text/event-stream:
              x-event-data:
                anyOf:
                  - $ref: '#/components/schemas/ResponseStatusEvent'
                  - $ref: '#/components/schemas/ResponseItemEvent'
                  - $ref: '#/components/schemas/ResponsePartEvent'
                  - $ref: '#/components/schemas/ResponseDeltaEvent'
                  - $ref: '#/components/schemas/ResponseTextEvent'
                  - $ref: '#/components/schemas/ResponseArgumentsEvent'
                  - $ref: '#/components/schemas/ResponseErrorEvent'
                  - const: '[DONE]'
        '400': {$ref: '#/components/responses/BadRequest'}
        '401': {$ref: '#/components/responses/Unauthorized'}
        '404': {$ref: '#/components/responses/NotFound'}
        '413': {$ref: '#/components/responses/TooLarge'}
        '429': {$ref: '#/components/responses/Overloaded'}
        '500': {$ref: '#/components/responses/Failed'}
        '503': {$ref: '#/components/responses/Unavailable'}

  /v1/messages:
    post:
      operationId: createMessage
      tags: [Generation]
      summary: Answer a conversation, in the shape of Anthropic's Messages
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: '#/components/schemas/MessagesRequest'}
            example: {messages: [{role: user, content: Hello}], max_tokens: 8, seed: 1}
      responses:
        '200':
          description: The message. With `stream`, events named for their `type`, and no `[DONE]`
          headers: *conversation-headers
          content:
            application/json:
              schema: {$ref: '#/components/schemas/BlockMessage'}
            text/event-stream:
              x-event-data:
                anyOf:
                  - $ref: '#/components/schemas/MessageStartEvent'
                  - $ref: '#/components/schemas/BlockStartEvent'
                  - $ref: '#/components/schemas/BlockDeltaEvent'
                  - $ref: '#/components/schemas/BlockStopEvent'
                  - $ref: '#/components/schemas/MessageDeltaEvent'
                  - $ref: '#/components/schemas/MessageStopEvent'
                  - $ref: '#/components/schemas/MessagesError'
        '400': {$ref: '#/components/responses/MessagesFailure'}
        '401': {$ref: '#/components/responses/MessagesFailure'}
        '404': {$ref: '#/components/responses/MessagesFailure'}
        '413': {$ref: '#/components/responses/MessagesFailure'}
        '429': {$ref: '#/components/responses/MessagesFailure'}
        '500': {$ref: '#/components/responses/MessagesFailure'}
        '503': {$ref: '#/components/responses/MessagesFailure'}

  /v1/messages/count_tokens:
    post:
      operationId: countMessageTokens
      tags: [Tokenizer]
      summary: Count the tokens of the prompt that /v1/messages would make
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: '#/components/schemas/CountTokensRequest'}
            example: {messages: [{role: user, content: Hello}]}
      responses:
        '200':
          description: The count, which may exceed the context
          headers: *body-headers
          content:
            application/json:
              schema: {$ref: '#/components/schemas/TokenCount'}
        '400': {$ref: '#/components/responses/MessagesFailure'}
        '401': {$ref: '#/components/responses/MessagesFailure'}
        '404': {$ref: '#/components/responses/MessagesFailure'}
        '413': {$ref: '#/components/responses/MessagesFailure'}
        '429': {$ref: '#/components/responses/MessagesFailure'}
        '500': {$ref: '#/components/responses/MessagesFailure'}

  /inference/v1/generate:
    post:
      operationId: generate
      tags: [Generation]
      summary: Continue or score token ids, as vLLM's route for trainers does
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: '#/components/schemas/GenerateRequest'}
            example: {token_ids: [1, 2, 3], sampling_params: {max_tokens: 8, seed: 1, logprobs: 0}}
      responses:
        '200':
          description: The choices. With `stream`, a chunk for each token and then `[DONE]`
          headers: *body-headers
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Generation'}
            text/event-stream:
              x-event-data:
                anyOf:
                  - $ref: '#/components/schemas/Generation'
                  - $ref: '#/components/schemas/Error'
                  - const: '[DONE]'
        '400': {$ref: '#/components/responses/BadRequest'}
        '401': {$ref: '#/components/responses/Unauthorized'}
        '404': {$ref: '#/components/responses/NotFound'}
        '413': {$ref: '#/components/responses/TooLarge'}
        '429': {$ref: '#/components/responses/Overloaded'}
        '500': {$ref: '#/components/responses/Failed'}
        '503': {$ref: '#/components/responses/Unavailable'}

  /tokenize:
    post:
      operationId: tokenize
      tags: [Tokenizer]
      summary: Turn text or a conversation into token ids
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: '#/components/schemas/TokenizeRequest'}
      responses:
        '200':
          description: The tokens
          headers: *body-headers
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [count, max_model_len, tokens]
                properties:
                  count: {$ref: '#/components/schemas/Count'}
                  max_model_len: {$ref: '#/components/schemas/Count'}
                  tokens: {$ref: '#/components/schemas/TokenIds'}
        '400': {$ref: '#/components/responses/BadRequest'}
        '401': {$ref: '#/components/responses/Unauthorized'}
        '404': {$ref: '#/components/responses/NotFound'}
        '413': {$ref: '#/components/responses/TooLarge'}
        '429': {$ref: '#/components/responses/Overloaded'}
        '500': {$ref: '#/components/responses/Failed'}

  /detokenize:
    post:
      operationId: detokenize
      tags: [Tokenizer]
      summary: Turn token ids into text
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: '#/components/schemas/DetokenizeRequest'}
      responses:
        '200':
          description: The text, with special tokens kept
          headers: *body-headers
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [prompt]
                properties:
                  prompt: {type: string}
        '400': {$ref: '#/components/responses/BadRequest'}
        '401': {$ref: '#/components/responses/Unauthorized'}
        '404': {$ref: '#/components/responses/NotFound'}
        '413': {$ref: '#/components/responses/TooLarge'}
        '429': {$ref: '#/components/responses/Overloaded'}
        '500': {$ref: '#/components/responses/Failed'}

  /tokenizer_info:
    get:
      operationId: getTokenizerInfo
      tags: [Tokenizer]
      summary: The special tokens and the chat template
      responses:
        '200':
          description: Null for whatever the model lacks
          headers: &headers
            x-request-id: {$ref: '#/components/headers/RequestId'}
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [bos_token, eos_token, pad_token, chat_template]
                properties:
                  bos_token: {type: [string, 'null']}
                  eos_token: {type: [string, 'null']}
                  pad_token: {type: [string, 'null']}
                  chat_template: {type: [string, 'null']}
        '401': {$ref: '#/components/responses/Unauthorized'}
        '429': {$ref: '#/components/responses/Overloaded'}

  /v1/models:
    get:
      operationId: listModels
      tags: [Server]
      summary: List the served model and its adapters
      responses:
        '200':
          description: The first is what a request gets if it names none
          headers: *headers
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [object, data]
                properties:
                  object: {const: list}
                  data: {type: array, items: {$ref: '#/components/schemas/Model'}}
        '401': {$ref: '#/components/responses/Unauthorized'}
        '429': {$ref: '#/components/responses/Overloaded'}

  /v1/models/{id}:
    get:
      operationId: getModel
      tags: [Server]
      summary: Look up a model
      parameters:
        - name: id
          in: path
          required: true
          description: Its slashes may be sent as they are
          schema: {type: string, minLength: 1}
      responses:
        '200':
          description: The served model
          headers: *headers
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Model'}
        '401': {$ref: '#/components/responses/Unauthorized'}
        '404': {$ref: '#/components/responses/NotFound'}
        '429': {$ref: '#/components/responses/Overloaded'}

  /health:
    get:
      operationId: getHealth
      security: []
      tags: [Server]
      summary: Whether the server can generate
      responses:
        '200':
          description: It can
          headers: *headers
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [status]
                properties:
                  status: {const: ok}
        '503': {$ref: '#/components/responses/Unavailable'}

  /version:
    get:
      operationId: getVersion
      tags: [Server]
      summary: The program's version
      responses:
        '200':
          description: The version
          headers: *headers
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [version]
                properties:
                  version: {type: string}
        '401': {$ref: '#/components/responses/Unauthorized'}
        '429': {$ref: '#/components/responses/Overloaded'}

  /metrics:
    get:
      operationId: getMetrics
      security: []
      tags: [Server]
      summary: Counters and gauges
      responses:
        '200':
          description: Prometheus's text format
          headers: *headers
          content:
            text/plain:
              schema: {type: string}

  /openapi.yaml:
    get:
      operationId: getOpenApi
      tags: [Server]
      summary: This description
      responses:
        '200':
          description: The file
          headers: *headers
          content:
            application/yaml: {}
        '401': {$ref: '#/components/responses/Unauthorized'}
        '429': {$ref: '#/components/responses/Overloaded'}

  /openapi.json:
    get:
      operationId: getOpenApiJson
      tags: [Server]
      summary: The routes, each referring to its description in /openapi.yaml
      responses:
        '200':
          description: The answer
          headers: *headers
          content:
            application/json:
              schema: {$ref: '#/components/schemas/RouteList'}
        '401': {$ref: '#/components/responses/Unauthorized'}
        '429': {$ref: '#/components/responses/Overloaded'}

  /server_info:
    get:
      operationId: getServerInfo
      tags: [Server]
      summary: The settings that trainers check, under vLLM's names
      parameters:
        - {name: config_format, in: query, description: Has no effect, schema: {type: string}}
      responses:
        '200':
          description: The answer
          headers: *headers
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ServerInfo'}
        '401': {$ref: '#/components/responses/Unauthorized'}
        '429': {$ref: '#/components/responses/Overloaded'}

  /get_world_size:
    get:
      operationId: getWorldSize
      tags: [Server]
      summary: How many processes serve the model
      responses:
        '200':
          description: The answer
          headers: *headers
          content:
            application/json:
              schema: {$ref: '#/components/schemas/WorldSize'}
        '401': {$ref: '#/components/responses/Unauthorized'}
        '429': {$ref: '#/components/responses/Overloaded'}

  /is_paused:
    get:
      operationId: isPaused
      tags: [Server]
      summary: Whether a /pause is in force
      responses:
        '200':
          description: The answer
          headers: *headers
          content:
            application/json:
              schema: {$ref: '#/components/schemas/IsPaused'}
        '401': {$ref: '#/components/responses/Unauthorized'}
        '429': {$ref: '#/components/responses/Overloaded'}

  /:
    get:
      operationId: getPlayground
      security: []
      tags: [Server]
      summary: The playground
      responses:
        '200':
          description: A page that needs no other file
          headers:
            x-request-id: {$ref: '#/components/headers/RequestId'}
            Content-Security-Policy: {required: true, schema: {type: string}}
          content:
            text/html:
              schema: {type: string}
        '429': {$ref: '#/components/responses/Overloaded'}

  /pause:
    post:
      operationId: pause
      tags: [Weights]
      summary: Hold new requests, and wait for, freeze or abort the others
      parameters:
        - {name: mode, in: query, schema: {enum: [wait, keep, abort], default: wait}}
        - {name: clear_cache, in: query, description: Has no effect, schema: {type: string}}
      requestBody:
        content:
          application/json:
            schema: {$ref: '#/components/schemas/PauseRequest'}
      responses: &command-responses
        '200':
          description: Done
          headers: *body-headers
          content:
            application/json:
              schema: {$ref: '#/components/schemas/CommandResult'}
        '400': {$ref: '#/components/responses/BadRequest'}
        '401': {$ref: '#/components/responses/Unauthorized'}
        '404': {$ref: '#/components/responses/NotFound'}
        '413': {$ref: '#/components/responses/TooLarge'}
        '429': {$ref: '#/components/responses/Overloaded'}
        '500': {$ref: '#/components/responses/Failed'}
        '503': {$ref: '#/components/responses/Unavailable'}

  /reset_prefix_cache:
    post:
      operationId: resetPrefixCache
      tags: [Weights]
      summary: Empty the prefix cache
      parameters:
        - {name: reset_running_requests, in: query, description: Compute running choices again, schema: {type: boolean}}
      requestBody: &no-fields
        content:
          application/json:
            schema: {$ref: '#/components/schemas/ResumeRequest'}
      responses:
        '200':
          description: Done, or declined
          headers: *body-headers
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ResetResult'}
        '400': {$ref: '#/components/responses/BadRequest'}
        '401': {$ref: '#/components/responses/Unauthorized'}
        '404': {$ref: '#/components/responses/NotFound'}
        '413': {$ref: '#/components/responses/TooLarge'}
        '429': {$ref: '#/components/responses/Overloaded'}
        '500': {$ref: '#/components/responses/Failed'}
        '503': {$ref: '#/components/responses/Unavailable'}

  /init_weight_transfer_engine:
    post:
      operationId: initWeightTransfer
      tags: [Server]
      summary: Refuse vLLM's transfers over NCCL, and say what to use instead
      requestBody: *no-fields
      responses:
        '400': {$ref: '#/components/responses/BadRequest'}
        '401': {$ref: '#/components/responses/Unauthorized'}
        '413': {$ref: '#/components/responses/TooLarge'}
        '429': {$ref: '#/components/responses/Overloaded'}
        '500': {$ref: '#/components/responses/Failed'}

  /resume:
    post:
      operationId: resume
      tags: [Weights]
      summary: Let held requests start
      requestBody:
        content:
          application/json:
            schema: {$ref: '#/components/schemas/ResumeRequest'}
      responses: *command-responses

  /update_weights:
    post:
      operationId: updateWeights
      tags: [Weights]
      summary: Load other weights of the same shape, pausing meanwhile if need be
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: '#/components/schemas/UpdateWeightsRequest'}
      responses: *command-responses

  /v1/load_lora_adapter:
    post:
      operationId: loadAdapter
      tags: [Adapters]
      summary: Load a LoRA adapter, and give it a name
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: '#/components/schemas/LoadAdapterRequest'}
      responses: &adapter-responses
        '200':
          description: Done
          headers: *body-headers
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [status, lora_name]
                properties:
                  status: {enum: [loaded, unloaded]}
                  lora_name: {type: string}
        '400': {$ref: '#/components/responses/BadRequest'}
        '401': {$ref: '#/components/responses/Unauthorized'}
        '404': {$ref: '#/components/responses/NotFound'}
        '413': {$ref: '#/components/responses/TooLarge'}
        '429': {$ref: '#/components/responses/Overloaded'}
        '500': {$ref: '#/components/responses/Failed'}

  /v1/unload_lora_adapter:
    post:
      operationId: unloadAdapter
      tags: [Adapters]
      summary: Forget an adapter. Requests that have it keep it
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: '#/components/schemas/UnloadAdapterRequest'}
      responses: *adapter-responses

components:
  securitySchemes:
    ApiKey:
      type: http
      scheme: bearer
      description: Needed only by a server that has `--api-key` or TOMBOLA_API_KEY
    BareApiKey:
      type: apiKey
      in: header
      name: x-api-key
      description: The same keys, as Anthropic's clients send them

  headers:
    RequestId:
      required: true
      description: The request's own, if that was 1 to 128 visible ASCII characters, and otherwise a random one
      schema: {type: string}
    LoosenedTools:
      description: >-
        The tools whose `parameters` could not be enforced, so that their arguments may be any JSON object.
        Percent-encoded and joined by commas
      schema: {type: string}
    ToolPrompt:
      description: Present if the tools were offered by the server's fallback prompt, and not by the model's own
      schema: {const: fallback}
    IgnoredFields:
      description: The body's unknown fields, percent-encoded and joined by commas
      schema: {type: string}

  responses:
    BadRequest:
      description: Bad JSON, a bad field (named in `param`), a prompt that leaves no room, no token left to draw, or more output than memory allows
      headers: *body-headers
      content: &error
        application/json:
          schema: {$ref: '#/components/schemas/Error'}
    Unauthorized:
      description: The API key is missing or wrong (`invalid_api_key`)
      headers:
        x-request-id: {$ref: '#/components/headers/RequestId'}
        WWW-Authenticate: {required: true, schema: {const: Bearer}}
      content: *error
    NotFound:
      description: Another model's name (`model_not_found`), or a route that is unknown or turned off
      headers: *body-headers
      content: *error
    WrongMethod:
      description: What any route gives for a method that it does not list. HEAD works wherever GET does
      headers:
        x-request-id: {$ref: '#/components/headers/RequestId'}
        Allow: {required: true, schema: {type: string}}
      content: *error
    OtherSite:
      description: What any route gives for a Host or Origin that needs `--allowed-hosts` or `--allowed-origins`
      headers:
        x-request-id: {$ref: '#/components/headers/RequestId'}
      content: *error
    LargeHeaders:
      description: What any route gives for a request line and headers over 32 KiB
      headers:
        x-request-id: {$ref: '#/components/headers/RequestId'}
      content: *error
    TooLarge:
      description: The body is over 16 MiB, or too large to read within `--max-request-memory`
      headers: *body-headers
      content: *error
    Overloaded:
      description: The queue is full (`queue_full`), other requests hold the memory (`memory_full`), too many
        connections are open (`too_many_connections`), or 64 commands are waiting (`too_many_commands`)
      headers:
        x-request-id: {$ref: '#/components/headers/RequestId'}
        x-ignored-fields: {$ref: '#/components/headers/IgnoredFields'}
        Retry-After: {required: true, description: Seconds, schema: {type: integer}}
      content: *error
    Failed:
      description: The server ran out of memory, or the model, the device or a plug-in failed
      headers: *body-headers
      content: *error
    Unavailable:
      description: The server is draining or stopping, its engine has stalled, or it has lost its device
      headers: *body-headers
      content: *error
    MessagesFailure:
      description: Any of these, with the same status and headers, in Anthropic's shape
      headers:
        x-request-id: {$ref: '#/components/headers/RequestId'}
        request-id: {$ref: '#/components/headers/RequestId'}
      content:
        application/json:
          schema: {$ref: '#/components/schemas/MessagesError'}

  schemas:
    Count: {type: integer, minimum: 0}
    TokenId: {type: integer, minimum: 0}
    TokenIds: {type: array, items: {$ref: '#/components/schemas/TokenId'}}

    # Requests

    # From here on, scripts/openapi writes this from src/server/fields/table.c. Edit that.

    GenerationFields:
      description: What the generating routes share. A field and its alias may both be sent only if they are equal.
        Under `--generation-config model`, the model's own sampling defaults replace those given here
      type: object
      properties:
        model:
          type: [string, 'null']
          description: The served model, which is also what an empty name means, or an adapter. Any other gets a 404
        user: {description: Has no effect}
        spaces_between_special_tokens:
          type: [boolean, 'null']
          description: 'Has no effect: no space is ever added'
        max_completion_tokens:
          type: [integer, 'null']
          minimum: 0
          description: Wins over `max_tokens`
        max_output_tokens:
          $ref: '#/components/schemas/GenerationFields/properties/max_completion_tokens'
        n_predict:
          type: [integer, 'null']
          minimum: -1
          default: -1
          description: Unless it is -1, wins over the other limits, as in llama.cpp
        min_tokens:
          type: [integer, 'null']
          minimum: 0
          default: 0
          description: Until then, end tokens are masked and stop strings not matched. At most `max_tokens`
        min_new_tokens: {$ref: '#/components/schemas/GenerationFields/properties/min_tokens'}
        ignore_eos:
          type: [boolean, 'null']
          default: false
          description: Go on after an end token
        stop_token_ids:
          type: [array, 'null']
          maxItems: 1024
          items: {$ref: '#/components/schemas/TokenId'}
          description: Tokens that end a choice
        seed:
          $ref: '#/components/schemas/RequestSeed'
          description: Absent or -1 draws one, under which the prompts are independent. Prompts share an ordinary seed's
            random numbers, so give them a list, with one seed for each
        sampling_seed: {$ref: '#/components/schemas/GenerationFields/properties/seed'}
        temperature:
          type: [number, 'null']
          minimum: 0
          maximum: 3.4028234663852886e+38
          default: 1
          description: 0 is greedy
        top_k:
          type: [integer, 'null']
          minimum: -1
          default: 0
          description: Keep exactly this many tokens, ties going to the lower id. 0 and -1 are off
        top_p:
          type: [number, 'null']
          minimum: 0
          maximum: 1
          default: 1
          description: Of what top-k kept, keep the fewest best tokens that hold this share
        min_p:
          type: [number, 'null']
          minimum: 0
          maximum: 1
          default: 0
          description: Keep the tokens whose probability is at least this share of the largest
        repetition_penalty:
          type: [number, 'null']
          minimum: 1.1754943508222875e-38
          maximum: 3.4028234663852886e+38
          default: 1
          description: Divides a positive logit, or multiplies a negative one, of each token in the prompt or output
        repeat_penalty: {$ref: '#/components/schemas/GenerationFields/properties/repetition_penalty'}
        frequency_penalty:
          type: [number, 'null']
          minimum: -2
          maximum: 2
          default: 0
          description: Taken from a token's logit for each time that it is in the output
        presence_penalty:
          type: [number, 'null']
          minimum: -2
          maximum: 2
          default: 0
          description: Taken once from the logit of each token that is in the output
        logit_bias:
          type: [object, array, 'null']
          propertyNames: {pattern: '^(0|[1-9][0-9]*)$'}
          additionalProperties: {type: [number, 'null'], minimum: -100, maximum: 100}
          items: {type: number, minimum: -100, maximum: 100}
          description: Added to the logits. Token ids to numbers, or a number for every token of the vocabulary
        logits_bias: {$ref: '#/components/schemas/GenerationFields/properties/logit_bias'}
        cfg_scale:
          type: [number, 'null']
          minimum: 1
          maximum: 3.4028234663852886e+38
          default: 1
          description: Classifier-free guidance away from `negative_prompt`. 1 is off
        guidance_scale: {$ref: '#/components/schemas/GenerationFields/properties/cfg_scale'}
        allowed_token_ids:
          type: [array, 'null']
          minItems: 1
          maxItems: 1048576
          items: {$ref: '#/components/schemas/TokenId'}
          description: The only tokens that may be drawn
        bad_words:
          $ref: '#/components/schemas/BadWords'
          maxItems: 1024
          description: Words whose tokens may not be completed, with or without a space before them
        logits_processors:
          $ref: '#/components/schemas/LogitsProcessors'
          maxItems: 8
          description: Plug-ins that the operator loaded with `--logits-processor`, in the order to run them
        samplers:
          type: [array, 'null']
          items: {type: string}
          description: llama.cpp's order of samplers. One that would change the output gets a 400
        repeat_last_n:
          type: [integer, 'null']
          description: llama.cpp's window for penalties. With a penalty, it must be -1 or cover the context
        t_max_predict_ms:
          type: [number, 'null']
          maximum: 0
          description: Not implemented, so it must be off
        top_n_sigma:
          type: [number, 'null']
          maximum: 0
          description: Not implemented, so it must be off
        adaptive_target:
          type: [number, 'null']
          maximum: -0.001
          description: Not implemented, so it must be off
        min_keep:
          type: [number, 'null']
          maximum: 1
          description: Not implemented, so it must be off
        response_format:
          $ref: '#/components/schemas/ResponseFormat'
          description: A constraint on the text. A request may have one, here or in the fields that follow
        structured_outputs:
          type: [object, 'null']
          properties:
            json: {$ref: '#/components/schemas/JsonSchema'}
            json_object: {type: [boolean, 'null'], description: The text is any JSON object}
            regex: {type: [string, 'null'], description: The whole text matches this}
            choice:
              type: [array, 'null']
              minItems: 1
              items: {type: string}
              description: The text is one of these
            grammar:
              type: [string, 'null']
              description: The whole text matches this grammar, in GBNF
            disable_any_whitespace:
              type: [boolean, 'null']
              description: Constrained JSON has no whitespace outside its strings. `--disable-any-whitespace` sets the
                default
            disable_additional_properties:
              type: [boolean, 'null']
              description: An object with `properties` has no others unless its schema says so, as under `strict`. `--disable-additional-properties`
                sets the default
            structural_tag: {$ref: '#/components/schemas/Unsupported', enum: [null]}
            whitespace_pattern: {$ref: '#/components/schemas/Unsupported', enum: [null]}
        guided_json: {$ref: '#/components/schemas/JsonSchema'}
        json_schema: {$ref: '#/components/schemas/GenerationFields/properties/guided_json'}
        guided_regex: {type: [string, 'null'], description: As `structured_outputs.regex`}
        regex: {$ref: '#/components/schemas/GenerationFields/properties/guided_regex'}
        guided_choice:
          type: [array, 'null']
          minItems: 1
          items: {type: string}
          description: As `structured_outputs.choice`
        guided_grammar: {type: [string, 'null'], description: As `structured_outputs.grammar`}
        ebnf: {$ref: '#/components/schemas/GenerationFields/properties/guided_grammar'}
        grammar:
          type: [string, 'null']
          description: As `structured_outputs.grammar`, but an empty string asks for none
        include_stop_str_in_output:
          type: [boolean, 'null']
          default: false
          description: Keep the stop in the text
        no_stop_trim:
          $ref: '#/components/schemas/GenerationFields/properties/include_stop_str_in_output'
        skip_special_tokens:
          type: [boolean, 'null']
          default: true
          description: Leave special tokens out of the text
        stream:
          type: [boolean, 'null']
          default: false
          description: Reply with server-sent events
        return_weight_versions:
          type: [boolean, 'null']
          default: false
          description: Give `weight_versions` even if the reply's own `system_fingerprint` drew every token
        negative_prompt:
          $ref: '#/components/schemas/TextOrTokenIds'
          description: The unconditional branch of guidance. If absent or empty, the prompt's last token
        add_special_tokens:
          type: [boolean, 'null']
          default: true
          description: Add the tokenizer's BOS to a prompt that is plain text
        truncate_prompt_tokens:
          type: [integer, 'null']
          minimum: -1
          not: {const: 0}
          description: Cut each prompt to this many tokens. -1 leaves room for `max_tokens` in the context
        truncation_side:
          enum: [left, right, null]
          description: The end that is cut. The default is left
        cache_salt:
          type: [string, 'null']
          maxLength: 1024
          description: Share cached prefixes only with requests that have the same salt
        priority:
          type: [integer, 'null']
          default: 0
          description: Lower is scheduled first, and takes seats from higher. It changes no reply
        guided_whitespace_pattern: {$ref: '#/components/schemas/Unsupported', enum: [null]}
        grammar_lazy: {$ref: '#/components/schemas/Unsupported', enum: [false, null]}
        structural_tag: {$ref: '#/components/schemas/Unsupported', enum: [null]}
        stop_regex: {$ref: '#/components/schemas/Unsupported', enum: [[], null]}
        repetition_detection: {$ref: '#/components/schemas/Unsupported', enum: [{}, null]}
        n_indent: {$ref: '#/components/schemas/Unsupported', enum: [0, null]}
        use_beam_search: {$ref: '#/components/schemas/Unsupported', enum: [false, null]}
        num_beams: {$ref: '#/components/schemas/Unsupported', enum: [1, null]}
        beam_width: {$ref: '#/components/schemas/Unsupported', enum: [1, null]}
        length_penalty: {$ref: '#/components/schemas/Unsupported', enum: [1, null]}
        no_repeat_ngram_size: {$ref: '#/components/schemas/Unsupported', enum: [0, null]}
        typical_p: {$ref: '#/components/schemas/Unsupported', enum: [1, null]}
        top_a: {$ref: '#/components/schemas/Unsupported', enum: [0, null]}
        mirostat: {$ref: '#/components/schemas/Unsupported', enum: [0, null]}
        dynatemp_range: {$ref: '#/components/schemas/Unsupported', enum: [0, null]}
        dry_multiplier: {$ref: '#/components/schemas/Unsupported', enum: [0, null]}
        xtc_probability: {$ref: '#/components/schemas/Unsupported', enum: [0, null]}
        tfs_z: {$ref: '#/components/schemas/Unsupported', enum: [1, null]}
        watermarking: {$ref: '#/components/schemas/Unsupported', enum: [false, null]}
        watermark:
          $ref: '#/components/schemas/Unsupported'
          enum:
            - {}
            - {enabled: false}
            - null
        custom_logit_processor: {$ref: '#/components/schemas/Unsupported', enum: [null]}
        custom_params: {$ref: '#/components/schemas/Unsupported', enum: [{}, null]}
        vllm_xargs: {$ref: '#/components/schemas/Unsupported', enum: [{}, null]}
        lora_path: {$ref: '#/components/schemas/Unsupported', enum: [null]}
        lora: {$ref: '#/components/schemas/Unsupported', enum: [[], null]}
        session_params: {$ref: '#/components/schemas/Unsupported', enum: [{}, null]}
        preserved_tokens: {$ref: '#/components/schemas/Unsupported', enum: [[], null]}
        n_probs: {$ref: '#/components/schemas/Unsupported', enum: [0, null]}
        post_sampling_probs: {$ref: '#/components/schemas/Unsupported', enum: [false, null]}
        response_fields: {$ref: '#/components/schemas/Unsupported', enum: [[], null]}
        return_tokens: {$ref: '#/components/schemas/Unsupported', enum: [false, null]}
        return_hidden_states: {$ref: '#/components/schemas/Unsupported', enum: [false, null]}
        return_prompt_token_ids: {$ref: '#/components/schemas/Unsupported', enum: [false, null]}
        return_prompt_text: {$ref: '#/components/schemas/Unsupported', enum: [false, null]}
        return_token_offsets: {$ref: '#/components/schemas/Unsupported', enum: [false, null]}

    ChoiceFields:
      description: What the routes that reply with `choices` share
      type: object
      properties:
        'n':
          type: [integer, 'null']
          minimum: 1
          maximum: 128
          default: 1
          description: Choices for each prompt
        n_cmpl: {$ref: '#/components/schemas/ChoiceFields/properties/n'}
        best_of:
          type: [integer, 'null']
          minimum: 1
          description: Has no effect. Above `n` it gets a 400
        stop:
          $ref: '#/components/schemas/Stops'
          maxItems: 64
          description: Text that ends a choice. The match that ends first wins
        prompt_logprobs:
          type: [integer, 'null']
          minimum: 0
          description: Score the prompt, with this many alternatives for each token, up to `--max-logprobs`
        logprobs_mode:
          enum: [raw, processed, raw_logprobs, processed_logprobs, null]
          description: The model's own distribution, or the one drawn from. `--logprobs-mode` sets the default
        return_token_ids:
          type: [boolean, 'null']
          default: false
          description: Add `token_ids` and `prompt_token_ids`
        return_tokens_as_token_ids:
          type: [boolean, 'null']
          default: false
          description: Spell the tokens in logprobs as `token_id:N`
        stream_options:
          type: [object, 'null']
          properties:
            include_usage:
              type: [boolean, 'null']
              default: false
              description: End with a chunk that has the usage
            continuous_usage_stats:
              type: [boolean, 'null']
              default: false
              description: Put the usage in every chunk
        logprob_token_ids:
          type: [array, 'null']
          items: {type: integer, minimum: 0}
          description: Give logprobs, with these tokens as the alternatives, up to `--max-logprobs` of them
        prompt_logprob_start:
          type: [integer, 'null']
          minimum: 0
          default: 0
          description: Leave the prompt's tokens up to this index unscored
        return_sampling_mask:
          type: [boolean, 'null']
          description: List the tokens that each draw could have taken. On /inference/v1/generate, `--return-sampling-mask`
            sets the default
        return_routed_experts:
          type: [boolean, 'null']
          description: Give each token's experts. `--enable-return-routed-experts` sets the default
        routed_experts_prompt_start:
          type: [integer, 'null']
          minimum: 0
          default: 0
          description: Leave out the experts of this many prompt tokens

    TemplateFields:
      description: What goes into the chat template, beside the messages and the tools
      type: object
      properties:
        parallel_tool_calls:
          type: [boolean, 'null']
          default: true
          description: False allows one call
        chat_template_kwargs: {type: [object, 'null'], description: More variables for the template}
        reasoning_effort:
          type: [string, 'null']
          description: Gives the template `reasoning_effort`, and `enable_thinking`, which is false for `none`
        reasoning:
          type: [object, 'null']
          properties:
            effort:
              type: [string, 'null']
              description: Gives the template `reasoning_effort`, and `enable_thinking`, which is false for `none`
            enabled:
              type: [boolean, 'null']
              description: Gives the template `enable_thinking`, unless an effort does
            max_tokens:
              type: [integer, 'null']
              minimum: -1
              default: -1
              description: As `thinking_token_budget`
            reasoning_effort: {$ref: '#/components/schemas/Unsupported', enum: [null]}
            enable: {$ref: '#/components/schemas/Unsupported', enum: [null]}
        thinking:
          type: [object, 'null']
          properties:
            type:
              type: [string, 'null']
              description: Gives the template `enable_thinking`, which is false for `disabled`, whatever the effort
            budget_tokens:
              type: [integer, 'null']
              minimum: -1
              default: -1
              description: As `thinking_token_budget`
            effort: {$ref: '#/components/schemas/Unsupported', enum: [null]}
        add_generation_prompt:
          type: [boolean, 'null']
          default: true
          description: Open the assistant's turn
        continue_final_message:
          type: [boolean, 'null']
          default: false
          description: Go on with the last message, and open no turn
        chat_template: {$ref: '#/components/schemas/Unsupported', enum: [null]}
        documents: {$ref: '#/components/schemas/Unsupported', enum: [null]}

    ConversationFields:
      description: What the routes that answer a conversation share
      type: object
      properties:
        store: {type: [boolean, 'null'], description: Has no effect}
        metadata: {type: [object, 'null'], description: Has no effect}
        max_tokens:
          type: [integer, 'null']
          minimum: 0
          description: By default, a reply may run to the end of the context
        max_new_tokens: {$ref: '#/components/schemas/ConversationFields/properties/max_tokens'}
        thinking_token_budget:
          type: [integer, 'null']
          minimum: -1
          default: -1
          description: After this many tokens of reasoning, its block is closed. -1 is no limit. Of several budgets,
            the least counts
        reasoning_budget_tokens:
          type: [integer, 'null']
          minimum: -1
          default: -1
          description: As `thinking_token_budget`
        thinking_budget_tokens:
          $ref: '#/components/schemas/ConversationFields/properties/reasoning_budget_tokens'
        negative_messages:
          $ref: '#/components/schemas/OptionalMessages'
          maxItems: 32768
          description: In place of `negative_prompt`
        generation_prompt: {$ref: '#/components/schemas/Unsupported', enum: ['', null]}
        reasoning_format: {$ref: '#/components/schemas/Unsupported', enum: [auto, deepseek, null]}
        separate_reasoning: {$ref: '#/components/schemas/Unsupported', enum: [true, null]}
        parse_tool_calls: {$ref: '#/components/schemas/Unsupported', enum: [true, null]}
        chat_format: {$ref: '#/components/schemas/Unsupported', enum: [null]}
        chat_parser: {$ref: '#/components/schemas/Unsupported', enum: [null]}

    AnthropicFields:
      description: What the two routes of Anthropic's API share
      type: object
      required: [messages]
      properties:
        cache_control: {description: 'Has no effect: every prefix is cached'}
        messages:
          $ref: '#/components/schemas/BlockMessages'
          maxItems: 32768
          description: If the last is text of the assistant's, it is continued
        system: {$ref: '#/components/schemas/SystemPrompt'}
        tools: {$ref: '#/components/schemas/MessagesTools', maxItems: 1024}
        tool_choice:
          $ref: '#/components/schemas/MessagesToolChoice'
          description: '`any` and `tool` are enforced by a grammar. The default is `auto`'
        output_config:
          type: [object, 'null']
          properties:
            effort:
              type: [string, 'null']
              description: Gives the template `reasoning_effort`, and `enable_thinking`, which is false for `none`
        mcp_servers: {$ref: '#/components/schemas/Unsupported', enum: [[], null]}

    CompletionRequest:
      allOf:
        - {$ref: '#/components/schemas/GenerationFields'}
        - {$ref: '#/components/schemas/ChoiceFields'}
      type: object
      required: [prompt]
      properties:
        max_tokens:
          type: [integer, 'null']
          minimum: 0
          default: 16
          description: A full context also stops it
        max_new_tokens: {$ref: '#/components/schemas/CompletionRequest/properties/max_tokens'}
        logprobs:
          type: [integer, boolean, 'null']
          minimum: 0
          description: Give logprobs, with this many alternatives for each token, up to `--max-logprobs`. True means
            1
        echo:
          type: [boolean, 'null']
          default: false
          description: Put the prompt before the text, and with `logprobs` score it
        prompt:
          $ref: '#/components/schemas/Prompts'
          description: Text, token ids, or a list of either, for at most 4,096 choices in all. Nothing is added to ids.
            An empty prompt starts from the model's BOS or end-of-text token
        suffix: {$ref: '#/components/schemas/Unsupported', enum: ['', null]}
        thinking_token_budget: {$ref: '#/components/schemas/Unsupported', enum: [-1, null]}
        reasoning_budget_tokens: {$ref: '#/components/schemas/Unsupported', enum: [-1, null]}
        thinking_budget_tokens:
          $ref: '#/components/schemas/CompletionRequest/properties/reasoning_budget_tokens'
        prompt_embeds: {$ref: '#/components/schemas/Unsupported', enum: [null]}
        negative_messages: {$ref: '#/components/schemas/Unsupported', enum: [null]}

    ChatRequest:
      allOf:
        - {$ref: '#/components/schemas/GenerationFields'}
        - {$ref: '#/components/schemas/ChoiceFields'}
        - {$ref: '#/components/schemas/TemplateFields'}
        - {$ref: '#/components/schemas/ConversationFields'}
      type: object
      required: [messages]
      properties:
        logprobs:
          type: [boolean, 'null']
          default: false
          description: Give each token's logprob
        top_logprobs:
          type: [integer, 'null']
          minimum: 0
          description: Alternatives for each token, up to `--max-logprobs`. Needs `logprobs`
        include_reasoning:
          type: [boolean, 'null']
          default: true
          description: False leaves the reasoning out of the message. The model still writes it
        messages: {$ref: '#/components/schemas/Messages', maxItems: 32768}
        tools: {$ref: '#/components/schemas/ChatTools', maxItems: 1024}
        tool_choice:
          $ref: '#/components/schemas/ToolChoice'
          description: '`required` and a named function are enforced by a grammar. The default is `auto`'
        echo: {$ref: '#/components/schemas/Unsupported', enum: [false, null]}
        functions: {$ref: '#/components/schemas/Unsupported', enum: [[], null]}
        function_call: {$ref: '#/components/schemas/Unsupported', enum: [none, null]}
        modalities: {$ref: '#/components/schemas/Unsupported', enum: [[text], null]}
        audio: {$ref: '#/components/schemas/Unsupported', enum: [null]}
        web_search_options: {$ref: '#/components/schemas/Unsupported', enum: [null]}
        input_ids: {$ref: '#/components/schemas/Unsupported', enum: [null]}
        task: {$ref: '#/components/schemas/Unsupported', enum: [null]}
        return_input_ids_in_sglext: {$ref: '#/components/schemas/Unsupported', enum: [false, null]}
        return_output_ids_in_sglext: {$ref: '#/components/schemas/Unsupported', enum: [false, null]}

    ResponseRequest:
      allOf:
        - {$ref: '#/components/schemas/GenerationFields'}
        - {$ref: '#/components/schemas/TemplateFields'}
        - {$ref: '#/components/schemas/ConversationFields'}
      type: object
      properties:
        include:
          description: A list in which `message.output_text.logprobs` asks for those. Its other items have no effect
        'n': {type: [integer, 'null'], minimum: 1, maximum: 1, default: 1}
        n_cmpl: {$ref: '#/components/schemas/ResponseRequest/properties/n'}
        stop:
          $ref: '#/components/schemas/Stops'
          maxItems: 64
          description: Text that ends a choice. The match that ends first wins
        text:
          type: [object, 'null']
          properties:
            format:
              $ref: '#/components/schemas/TextFormat'
              description: A constraint on the text
        top_logprobs:
          type: [integer, 'null']
          minimum: 0
          description: Give the text's logprobs, with this many alternatives for each token, up to `--max-logprobs`
        stream_options: {type: [object, 'null'], description: Has no effect}
        input:
          $ref: '#/components/schemas/Input'
          maxItems: 32768
          description: The user's words, or the whole conversation. Required unless there are `instructions`
        instructions: {type: [string, 'null'], description: A system message before the input}
        tools: {$ref: '#/components/schemas/ResponseTools', maxItems: 1024}
        tool_choice:
          $ref: '#/components/schemas/ToolChoice'
          description: '`required` and a named function are enforced by a grammar. The default is `auto`'
        include_reasoning: {$ref: '#/components/schemas/Unsupported', enum: [true, null]}
        previous_response_id: {$ref: '#/components/schemas/Unsupported', enum: [null]}
        conversation: {$ref: '#/components/schemas/Unsupported', enum: [null]}
        previous_input_messages: {$ref: '#/components/schemas/Unsupported', enum: [null]}
        prompt: {$ref: '#/components/schemas/Unsupported', enum: [null]}
        background: {$ref: '#/components/schemas/Unsupported', enum: [false, null]}
        logprob_token_ids: {$ref: '#/components/schemas/Unsupported', enum: [[], null]}
        return_routed_experts: {$ref: '#/components/schemas/Unsupported', enum: [false, null]}
        return_sampling_mask: {$ref: '#/components/schemas/Unsupported', enum: [false, null]}
        enable_response_messages: {$ref: '#/components/schemas/Unsupported', enum: [false, null]}

    MessagesRequest:
      allOf:
        - {$ref: '#/components/schemas/GenerationFields'}
        - {$ref: '#/components/schemas/TemplateFields'}
        - {$ref: '#/components/schemas/ConversationFields'}
        - {$ref: '#/components/schemas/AnthropicFields'}
      type: object
      properties:
        service_tier: {description: Has no effect}
        'n': {type: [integer, 'null'], minimum: 1, maximum: 1, default: 1}
        n_cmpl: {$ref: '#/components/schemas/MessagesRequest/properties/n'}
        stop_sequences:
          $ref: '#/components/schemas/Stops'
          maxItems: 64
          description: Text that ends the message. The match that ends first wins
        stop: {$ref: '#/components/schemas/MessagesRequest/properties/stop_sequences'}
        output_format:
          $ref: '#/components/schemas/TextFormat'
          description: The older name of `output_config.format`
        include_reasoning: {$ref: '#/components/schemas/Unsupported', enum: [true, null]}
        container: {$ref: '#/components/schemas/Unsupported', enum: [null]}
        logprob_token_ids: {$ref: '#/components/schemas/Unsupported', enum: [[], null]}
        return_routed_experts: {$ref: '#/components/schemas/Unsupported', enum: [false, null]}
        return_sampling_mask: {$ref: '#/components/schemas/Unsupported', enum: [false, null]}
        logprobs: {$ref: '#/components/schemas/Unsupported', enum: [false, null]}
        output_config:
          properties:
            format:
              $ref: '#/components/schemas/TextFormat'
              description: A constraint on the text
        thinking:
          properties:
            display:
              enum: [summarized, omitted, null]
              description: '`omitted` leaves the blocks of thinking empty'

    CountTokensRequest:
      allOf:
        - {$ref: '#/components/schemas/TemplateFields'}
        - {$ref: '#/components/schemas/AnthropicFields'}
      type: object
      properties:
        model:
          type: [string, 'null']
          description: The served model, which is also what an empty name means, or an adapter. Any other gets a 404

    GenerateRequest:
      allOf:
        - {$ref: '#/components/schemas/GenerationFields'}
        - {$ref: '#/components/schemas/ChoiceFields'}
      type: object
      required: [token_ids]
      properties:
        max_tokens:
          type: [integer, 'null']
          minimum: 0
          description: By default, a reply may run to the end of the context
        max_new_tokens: {$ref: '#/components/schemas/GenerateRequest/properties/max_tokens'}
        logprobs:
          type: [integer, boolean, 'null']
          minimum: 0
          description: Give logprobs, with this many alternatives for each token, up to `--max-logprobs`. True means
            1
        prompt_logprob_token_ids:
          type: [array, 'null']
          minItems: 1
          items: {type: array, items: {type: integer, minimum: -1}}
          description: Row i names tokens to score in place of prompt token `prompt_logprob_start` + i + 1. -1 is padding
        sampling_params:
          type: [object, 'null']
          description: Any other field may stand in here, where vLLM has those that are about sampling
        request_id:
          type: [string, 'null']
          maxLength: 128
          description: Repeated in the reply
        detokenize: {type: [boolean, 'null'], description: Has no effect}
        output_kind: {description: Has no effect}
        flat_logprobs: {type: [boolean, 'null'], description: Has no effect}
        skip_reading_prefix_cache:
          type: [boolean, 'null']
          description: 'Has no effect: a cached prefix changes no reply'
        token_ids:
          type: array
          minItems: 1
          items: {type: integer, minimum: 0}
          description: The prompt
        thinking_token_budget: {$ref: '#/components/schemas/Unsupported', enum: [-1, null]}
        reasoning_budget_tokens: {$ref: '#/components/schemas/Unsupported', enum: [-1, null]}
        thinking_budget_tokens:
          $ref: '#/components/schemas/GenerateRequest/properties/reasoning_budget_tokens'
        negative_messages: {$ref: '#/components/schemas/Unsupported', enum: [null]}
        features: {$ref: '#/components/schemas/Unsupported', enum: [null]}
        content_parts: {$ref: '#/components/schemas/Unsupported', enum: [null]}
        kv_transfer_params: {$ref: '#/components/schemas/Unsupported', enum: [{}, null]}
        trace_decode_token_ids: {$ref: '#/components/schemas/Unsupported', enum: [null]}
        extra_args: {$ref: '#/components/schemas/Unsupported', enum: [{}, null]}
        output_mode: {$ref: '#/components/schemas/Unsupported', enum: [tokens, null]}

    TokenizeRequest:
      allOf:
        - {$ref: '#/components/schemas/TemplateFields'}
      type: object
      properties:
        model:
          type: [string, 'null']
          description: The served model, which is also what an empty name means, or an adapter. Any other gets a 404
        prompt:
          type: [string, 'null']
          description: Either this or `messages` is required
        add_special_tokens:
          type: [boolean, 'null']
          default: true
          description: Add the tokenizer's BOS to a prompt that is plain text
        messages: {$ref: '#/components/schemas/OptionalMessages', maxItems: 32768}
        tools: {$ref: '#/components/schemas/ChatTools', maxItems: 1024}
        tool_choice:
          $ref: '#/components/schemas/ToolChoice'
          description: '`required` and a named function are enforced by a grammar. The default is `auto`'
        return_token_strs: {$ref: '#/components/schemas/Unsupported', enum: [false, null]}

    DetokenizeRequest:
      type: object
      required: [tokens]
      properties:
        model:
          type: [string, 'null']
          description: The served model, which is also what an empty name means, or an adapter. Any other gets a 404
        skip_special_tokens:
          type: [boolean, 'null']
          default: false
          description: Leave special tokens out of the text
        tokens:
          type: array
          maxItems: 1048576
          items: {$ref: '#/components/schemas/TokenId'}

    PauseRequest:
      type: object
      properties:
        mode: {enum: [wait, keep, abort, '', null], description: As in the query}

    ResumeRequest: {type: object}

    UpdateWeightsRequest:
      type: object
      required: [weight_dir]
      properties:
        weight_dir:
          type: string
          minLength: 1
          maxLength: 4095
          description: A folder on the server, with config.json and safetensors, or a GGUF file
        update_info: {$ref: '#/components/schemas/Unsupported', enum: [null]}

    LoadAdapterRequest:
      type: object
      required: [lora_name, lora_path]
      properties:
        lora_name:
          type: string
          minLength: 1
          maxLength: 255
          description: What requests give as their `model`
        lora_path:
          type: string
          minLength: 1
          maxLength: 4095
          description: A PEFT folder on the server. It must be inside `--lora-dir`, if there is one
        load_inplace:
          type: [boolean, 'null']
          default: false
          description: Replace the adapter that has this name. Requests that have it keep it

    UnloadAdapterRequest:
      type: object
      required: [lora_name]
      properties:
        lora_name:
          type: string
          minLength: 1
          maxLength: 255
          description: What requests give as their `model`
        lora_int_id: {description: Has no effect}

    # The end of what scripts/openapi writes.

    # The shapes of fields. What a field means, and how many items it may have, is in its row of the table.

    Unsupported:
      description: Not implemented. Any value but those listed would change the output, so it gets a 400
    JsonSchema:
      type: [object, boolean, string, 'null']
      description: A JSON Schema, or its text. A keyword that cannot be enforced gets a 400
    OneSeed: {type: [integer, 'null'], minimum: -9223372036854775808, maximum: 9223372036854775807}
    RequestSeed:
      anyOf:
        - {$ref: '#/components/schemas/OneSeed'}
        - {type: array, minItems: 1, items: {$ref: '#/components/schemas/OneSeed'}}
    TextOrTokenIds: {type: [string, array, 'null'], items: {$ref: '#/components/schemas/TokenId'}}
    Prompts:
      anyOf:
        - {type: string}
        - {$ref: '#/components/schemas/TokenIds'}
        - type: array
          maxItems: 4096
          items: {type: [string, array], items: {$ref: '#/components/schemas/TokenId'}}
    Stops:
      type: [string, array, 'null']
      minLength: 1
      maxLength: 1024
      items: {type: string, minLength: 1, maxLength: 1024}
    BadWords: {type: [array, 'null'], items: {type: string, minLength: 1, maxLength: 1024}}
    LogitsProcessors:
      type: [array, 'null']
      items:
        type: object
        additionalProperties: false
        required: [name]
        properties:
          name: {type: string}
          args: {type: [object, 'null']}

    ResponseFormat:
      type: [object, 'null']
      required: [type]
      properties:
        type: {enum: [text, json_object, json_schema]}
        schema: {description: 'For `json_object`, a JSON Schema to hold the object to'}
        json_schema: {description: 'For `json_schema`, an object with the JSON Schema in `schema`'}
    TextFormat:
      type: [object, 'null']
      required: [type]
      properties:
        type: {enum: [text, json_object, json_schema]}
        schema: {description: A JSON Schema. Required for `json_schema`}

    Messages: {$ref: '#/components/schemas/OptionalMessages', type: array}
    OptionalMessages: {type: [array, 'null'], minItems: 1, items: {$ref: '#/components/schemas/Message'}}
    Message:
      type: object
      required: [role]
      description: Other members, such as `name` and `tool_call_id`, reach the template as they are
      properties:
        role: {type: string, minLength: 1, examples: [system, developer, user, assistant, tool]}
        content: {$ref: '#/components/schemas/Content', description: Only the assistant may leave it out}
        reasoning_content: {$ref: '#/components/schemas/Content'}
        tool_calls:
          type: [array, 'null']
          description: The assistant's calls, as a reply gave them
          items:
            type: object
            required: [function]
            properties:
              function:
                type: object
                required: [name]
                properties:
                  name: {type: string}
                  arguments: {type: [string, object, 'null']}
        function_call: {$ref: '#/components/schemas/Unsupported', enum: [null]}
        audio: {$ref: '#/components/schemas/Unsupported', enum: [null]}
    Content:
      type: [string, array, 'null']
      description: Text, or parts that are joined with newlines. A part that is not text gets a 400
      items:
        anyOf:
          - type: string
          - type: object
            required: [type, text]
            properties:
              type: {enum: [text, input_text, output_text, reasoning_text]}
              text: {type: string}
          - type: object
            required: [type, refusal]
            properties:
              type: {const: refusal}
              refusal: {type: string}

    Function:
      type: object
      required: [name]
      properties:
        name: {type: string, minLength: 1, maxLength: 256, pattern: '^[^"\\\x00-\x1f]+$'}
        description: {type: [string, 'null']}
        parameters: {type: [object, 'null'], description: A JSON Schema}
        strict: {type: [boolean, 'null'], description: Enforce the schema under `auto` too}
    ChatTools:
      type: [array, 'null']
      items:
        type: object
        required: [type, function]
        properties:
          type: {const: function}
          function: {$ref: '#/components/schemas/Function'}
    ResponseTools:
      type: [array, 'null']
      items:
        anyOf:
          - {$ref: '#/components/schemas/FlatFunction'}
          - type: object
            required: [type, name, tools]
            description: The model knows each function as NAMESPACE__NAME, and a call gives the two apart
            properties:
              type: {const: namespace}
              name: {$ref: '#/components/schemas/Function/properties/name'}
              description: {description: Put before that of the first function}
              tools: {type: array, minItems: 1, items: {$ref: '#/components/schemas/FlatFunction'}}
    FlatFunction: {$ref: '#/components/schemas/Function', required: [type], properties: {type: {const: function}}}
    ToolChoice:
      anyOf:
        - enum: [none, auto, required, null]
        - type: object
          required: [type]
          description: Chat nests the other members under the type's name, and Responses does not. Either works
          properties:
            type: {enum: [function, allowed_tools]}
            function: {description: An object with the function's `name`}
            name: {description: The function to call}
            allowed_tools: {description: An object with `mode` and `tools`}
            mode: {description: '`auto` or `required`'}
            tools: {description: 'The functions that may be called, each as a choice of type `function`'}

    Input: {type: [string, array, 'null'], items: {$ref: '#/components/schemas/InputItem'}}
    InputItem:
      anyOf:
        - type: object
          required: [role]
          properties:
            type: {enum: [message, null]}
            role: {$ref: '#/components/schemas/Message/properties/role'}
            content: {$ref: '#/components/schemas/Content'}
        - type: object
          required: [type]
          properties:
            type: {const: reasoning}
            content: {$ref: '#/components/schemas/Content'}
        - type: object
          required: [type, name]
          properties:
            type: {const: function_call}
            call_id: {description: Reaches the template as the call's `id`}
            namespace: {description: That of the function, if it has one}
            name: {type: string}
            arguments: {type: [string, object, 'null']}
        - type: object
          required: [type, output]
          properties:
            type: {const: function_call_output}
            call_id: {description: Reaches the template as `tool_call_id`}
            output: {$ref: '#/components/schemas/Content'}

    SystemPrompt: {type: [string, array, 'null'], items: {$ref: '#/components/schemas/InputTextBlock'}}
    InputTextBlock:
      type: object
      required: [type, text]
      properties:
        type: {const: text}
        text: {type: string}
    BlockMessages:
      type: array
      minItems: 1
      items:
        type: object
        required: [role, content]
        properties:
          role: {enum: [user, assistant, system]}
          content: {type: [string, array], minItems: 1, items: {$ref: '#/components/schemas/InputBlock'}}
    InputBlock:
      anyOf:
        - {$ref: '#/components/schemas/InputTextBlock'}
        - type: object
          required: [type, thinking]
          properties:
            type: {const: thinking}
            thinking: {type: string}
        - type: object
          required: [type]
          description: Left out of the prompt
          properties:
            type: {const: redacted_thinking}
        - type: object
          required: [type, name, input]
          properties:
            type: {const: tool_use}
            id: {description: Reaches the template as the call's `id`}
            name: {type: string}
            input: {type: object}
        - type: object
          required: [type]
          properties:
            type: {const: tool_result}
            tool_use_id: {description: Reaches the template as `tool_call_id`}
            content: {$ref: '#/components/schemas/Content'}
            is_error: {description: Reaches the template under this name}
    MessagesTools:
      type: [array, 'null']
      items:
        type: object
        required: [name, input_schema]
        properties:
          type: {enum: [custom, null]}
          name: {$ref: '#/components/schemas/Function/properties/name'}
          description: {$ref: '#/components/schemas/Function/properties/description'}
          input_schema: {type: object, description: A JSON Schema}
          strict: {$ref: '#/components/schemas/Function/properties/strict'}
    MessagesToolChoice:
      type: [object, 'null']
      required: [type]
      properties:
        type: {enum: [auto, any, tool, none]}
        name: {description: 'For `tool`, the one to call'}
        disable_parallel_tool_use: {type: [boolean, 'null']}

    # Replies

    Error:
      type: object
      additionalProperties: false
      required: [error]
      properties:
        error:
          type: object
          additionalProperties: false
          required: [message, type, param, code]
          properties:
            message: {type: string, minLength: 1}
            type: {enum: [invalid_request_error, rate_limit_error, server_error]}
            param: {type: [string, 'null'], description: The field at fault}
            code: {enum: [context_length_exceeded, invalid_api_key, site_not_allowed, model_not_found, queue_full,
              too_many_commands, memory_full, too_many_connections, unavailable, null]}

    Model:
      type: object
      additionalProperties: false
      required: [id, object, created, owned_by, max_model_len]
      properties:
        id: {type: string}
        object: {const: model}
        created: {$ref: '#/components/schemas/UnixTime'}
        owned_by: {const: tombola}
        parent: {type: string, description: "An adapter's base model"}
        max_model_len: {$ref: '#/components/schemas/Count'}

    CommandResult:
      type: object
      additionalProperties: false
      required: [status, system_fingerprint]
      properties:
        status: {enum: [paused, resumed, updated]}
        system_fingerprint: {$ref: '#/components/schemas/Fingerprint'}

    ResetResult:
      type: object
      additionalProperties: false
      required: [success]
      properties:
        success: {type: boolean, description: False if choices are running and were not to be reset}

    IsPaused:
      type: object
      additionalProperties: false
      required: [is_paused]
      properties:
        is_paused: {type: boolean}

    WorldSize:
      type: object
      additionalProperties: false
      required: [world_size]
      properties:
        world_size: {const: 1}

    RouteList:
      type: object
      additionalProperties: false
      required: [openapi, info, paths]
      properties:
        openapi: {type: string}
        info: {type: object}
        paths: {type: object}

    ServerInfo:
      type: object
      additionalProperties: false
      required: [vllm_config]
      properties:
        vllm_config:
          type: object
          additionalProperties: false
          required: [model_config, lora_config, parallel_config]
          properties:
            model_config:
              type: object
              additionalProperties: false
              required: [served_model_name, dtype, max_model_len, max_logprobs, logprobs_mode,
                return_sampling_mask, enable_return_routed_experts]
              properties:
                served_model_name: {type: string}
                dtype: {enum: [torch.float32, torch.bfloat16]}
                max_model_len: {$ref: '#/components/schemas/Count'}
                max_logprobs: {$ref: '#/components/schemas/Count'}
                logprobs_mode: {enum: [raw_logprobs, processed_logprobs]}
                return_sampling_mask: {type: boolean}
                enable_return_routed_experts: {type: boolean}
            lora_config:
              type: [object, 'null']
              additionalProperties: false
              required: [max_loras, max_lora_rank]
              properties:
                max_loras: {$ref: '#/components/schemas/Count'}
                max_lora_rank: {$ref: '#/components/schemas/Count'}
            parallel_config:
              type: object
              additionalProperties: false
              required: [data_parallel_size, tensor_parallel_size, pipeline_parallel_size]
              properties:
                data_parallel_size: {const: 1}
                tensor_parallel_size: {const: 1}
                pipeline_parallel_size: {const: 1}

    UnixTime: {type: integer, description: Seconds since 1970}
    Seed: {type: integer, description: Replays the whole request}
    PromptSeed: {type: integer, description: Replays this choice's prompt alone}
    Seeds:
      type: [integer, array, 'null']
      items: {type: integer}
      description: Replays the whole request. A list if it gave several, and then null in all chunks but the first
    Fingerprint: {type: string, pattern: '^fp_', description: Servers with the same one give the same bits}
    Logprob: {type: number, maximum: 0, description: Minus infinity is written as -9999}
    StopReason: {type: [string, integer, 'null'], description: The stop string or stop token that ended the choice}

    Usage:
      type: object
      additionalProperties: false
      required: [prompt_tokens, completion_tokens, total_tokens, prompt_tokens_details]
      properties:
        prompt_tokens: {$ref: '#/components/schemas/Count', description: Each prompt counts once}
        completion_tokens: {$ref: '#/components/schemas/Count', description: An end token counts}
        total_tokens: {$ref: '#/components/schemas/Count'}
        prompt_tokens_details:
          type: object
          additionalProperties: false
          required: [cached_tokens]
          properties:
            cached_tokens: {$ref: '#/components/schemas/Count'}

    PromptLogprobs:
      type: array
      description: For each prompt token, token ids to their scores, its own first. An unscored token has null
      items:
        type: [object, 'null']
        propertyNames: {pattern: '^[0-9]+$'}
        additionalProperties:
          type: object
          additionalProperties: false
          required: [logprob, rank, decoded_token]
          properties:
            logprob: {$ref: '#/components/schemas/Logprob'}
            rank: {type: integer, minimum: 1}
            decoded_token: {type: string}

    Completion:
      type: object
      additionalProperties: false
      required: [id, object, created, model, system_fingerprint, seed, choices, usage]
      properties:
        id: {type: string, pattern: '^cmpl-'}
        object: {const: text_completion}
        created: {$ref: '#/components/schemas/UnixTime'}
        model: {type: string}
        system_fingerprint: {$ref: '#/components/schemas/Fingerprint'}
        seed: {$ref: '#/components/schemas/Seeds'}
        choices:
          type: array
          minItems: 1
          description: '`n` for each prompt, prompt by prompt'
          items: {$ref: '#/components/schemas/CompletionChoice'}
        usage: {$ref: '#/components/schemas/Usage'}

    CompletionChunk:
      type: object
      additionalProperties: false
      required: [id, object, created, model, system_fingerprint, seed, choices]
      properties:
        id: {type: string, pattern: '^cmpl-'}
        object: {const: text_completion}
        created: {$ref: '#/components/schemas/UnixTime'}
        model: {type: string}
        system_fingerprint: {$ref: '#/components/schemas/Fingerprint'}
        seed: {$ref: '#/components/schemas/Seeds'}
        choices:
          type: array
          maxItems: 1
          description: One token of one choice. Empty in the chunk that has the final usage
          items: {$ref: '#/components/schemas/CompletionChoice'}
        usage: {anyOf: [{$ref: '#/components/schemas/Usage'}, {type: 'null'}]}

    CompletionChoice:
      type: object
      additionalProperties: false
      required: [index, text, logprobs, finish_reason, stop_reason, seed]
      properties:
        index: {$ref: '#/components/schemas/Count'}
        text: {type: string}
        finish_reason: {enum: [stop, length, abort, null], description: Null in a chunk that is not the choice's last}
        stop_reason: {$ref: '#/components/schemas/StopReason'}
        seed: {$ref: '#/components/schemas/PromptSeed'}
        sampling_mask: {$ref: '#/components/schemas/SamplingMask'}
        routed_experts: {$ref: '#/components/schemas/RoutedExperts'}
        weight_versions: {$ref: '#/components/schemas/WeightVersions'}
        token_ids: {$ref: '#/components/schemas/TokenIds'}
        prompt_token_ids: {$ref: '#/components/schemas/TokenIds'}
        prompt_logprobs: {$ref: '#/components/schemas/PromptLogprobs'}
        logprobs:
          type: [object, 'null']
          description: Each list has an entry for each token. An echoed prompt's first token has null scores
          additionalProperties: false
          required: [tokens, token_logprobs, top_logprobs, text_offset]
          properties:
            tokens:
              type: array
              items: {type: string}
              description: A token that is not valid UTF-8 alone is spelt `bytes:\xe2\x80`
            token_logprobs: {type: array, items: {anyOf: [{$ref: '#/components/schemas/Logprob'}, {type: 'null'}]}}
            top_logprobs:
              type: array
              items: {type: [object, 'null'], additionalProperties: {$ref: '#/components/schemas/Logprob'}}
              description: The best tokens, and the token itself
            text_offset: {type: array, items: {$ref: '#/components/schemas/Count'}, description: In code points}

    SamplingMask:
      type: array
      description: For each token, those that its draw could have taken, ascending
      items: {$ref: '#/components/schemas/TokenIds'}

    RoutedExperts:
      type: [string, 'null']
      contentEncoding: base64
      description: A .npy file of shape (tokens, layers, experts chosen). Null if the prompt was never computed

    WeightVersions:
      type: array
      description: The fingerprint that drew each span of the output. In a stream, only the choice's last chunk has it
      items:
        type: object
        additionalProperties: false
        required: [version, start, end]
        properties:
          version: {$ref: '#/components/schemas/Fingerprint'}
          start: {$ref: '#/components/schemas/Count'}
          end: {$ref: '#/components/schemas/Count'}

    Generation:
      type: object
      description: A whole reply, or a chunk. What is not in `choices` or `usage` is in the first chunk
      additionalProperties: false
      required: [id, object, created, model, system_fingerprint, seed, choices]
      properties:
        id: {type: string, pattern: '^gen-'}
        object: {const: generation}
        created: {$ref: '#/components/schemas/UnixTime'}
        model: {type: string}
        system_fingerprint: {$ref: '#/components/schemas/Fingerprint'}
        seed: {$ref: '#/components/schemas/Seed'}
        request_id: {type: string}
        prompt_token_ids: {$ref: '#/components/schemas/TokenIds'}
        prompt_logprobs: {$ref: '#/components/schemas/PromptLogprobs'}
        prompt_token_id_logprobs:
          type: [string, 'null']
          contentEncoding: base64
          description: A .npy file of float32, shaped as `prompt_logprob_token_ids` is once padded
        choices: {type: array, items: {$ref: '#/components/schemas/GenerationChoice'}}
        usage: {anyOf: [{$ref: '#/components/schemas/Usage'}, {type: 'null'}]}

    GenerationChoice:
      type: object
      additionalProperties: false
      required: [index, token_ids, logprobs, finish_reason, stop_reason, seed]
      properties:
        index: {$ref: '#/components/schemas/Count'}
        token_ids: {$ref: '#/components/schemas/TokenIds'}
        prompt_token_ids: {$ref: '#/components/schemas/TokenIds'}
        finish_reason: {enum: [stop, length, abort, null]}
        stop_reason: {$ref: '#/components/schemas/StopReason'}
        seed: {$ref: '#/components/schemas/PromptSeed'}
        sampling_mask: {$ref: '#/components/schemas/SamplingMask'}
        routed_experts: {$ref: '#/components/schemas/RoutedExperts'}
        weight_versions: {$ref: '#/components/schemas/WeightVersions'}
        logprobs:
          type: [object, 'null']
          additionalProperties: false
          required: [content]
          properties:
            content: {type: array, items: {$ref: '#/components/schemas/GenerationLogprob'}}

    GenerationLogprob:
      type: object
      additionalProperties: false
      required: [token_id, logprob, rank]
      properties:
        token_id: {$ref: '#/components/schemas/TokenId'}
        logprob: {$ref: '#/components/schemas/Logprob'}
        rank: {type: [integer, 'null'], minimum: 1, description: Null for a token that `logprob_token_ids` named}
        top_logprobs:
          type: array
          description: Of a drawn token, itself and then its alternatives
          items: {$ref: '#/components/schemas/GenerationLogprob'}

    ChatCompletion:
      type: object
      additionalProperties: false
      required: [id, object, created, model, system_fingerprint, seed, choices, usage]
      properties:
        id: {type: string, pattern: '^chatcmpl-'}
        object: {const: chat.completion}
        created: {$ref: '#/components/schemas/UnixTime'}
        model: {type: string}
        system_fingerprint: {$ref: '#/components/schemas/Fingerprint'}
        seed: {$ref: '#/components/schemas/Seed'}
        prompt_token_ids: {$ref: '#/components/schemas/TokenIds'}
        prompt_logprobs: {$ref: '#/components/schemas/PromptLogprobs'}
        choices: {type: array, minItems: 1, items: {$ref: '#/components/schemas/ChatChoice'}}
        usage: {$ref: '#/components/schemas/Usage'}

    ChatChunk:
      type: object
      description: One token of one choice. The prompt's ids and scores are in the first chunk
      additionalProperties: false
      required: [id, object, created, model, system_fingerprint, seed, choices]
      properties:
        id: {type: string, pattern: '^chatcmpl-'}
        object: {const: chat.completion.chunk}
        created: {$ref: '#/components/schemas/UnixTime'}
        model: {type: string}
        system_fingerprint: {$ref: '#/components/schemas/Fingerprint'}
        seed: {$ref: '#/components/schemas/Seed'}
        prompt_token_ids: {$ref: '#/components/schemas/TokenIds'}
        prompt_logprobs: {$ref: '#/components/schemas/PromptLogprobs'}
        choices: {type: array, maxItems: 1, items: {$ref: '#/components/schemas/ChatChunkChoice'}}
        usage: {anyOf: [{$ref: '#/components/schemas/Usage'}, {type: 'null'}]}

    ChatChoice:
      type: object
      additionalProperties: false
      required: [index, message, finish_reason, stop_reason, seed, logprobs]
      properties:
        index: {$ref: '#/components/schemas/Count'}
        message: {$ref: '#/components/schemas/ChatMessage'}
        finish_reason: {enum: [stop, length, tool_calls, abort]}
        stop_reason: {$ref: '#/components/schemas/StopReason'}
        seed: {$ref: '#/components/schemas/PromptSeed'}
        sampling_mask: {$ref: '#/components/schemas/SamplingMask'}
        routed_experts: {$ref: '#/components/schemas/RoutedExperts'}
        weight_versions: {$ref: '#/components/schemas/WeightVersions'}
        logprobs: {anyOf: [{$ref: '#/components/schemas/ChatLogprobs'}, {type: 'null'}]}
        token_ids: {$ref: '#/components/schemas/TokenIds'}
        prompt_token_ids: {$ref: '#/components/schemas/TokenIds'}

    ChatChunkChoice:
      type: object
      additionalProperties: false
      required: [index, delta, finish_reason, stop_reason, seed, logprobs]
      properties:
        index: {$ref: '#/components/schemas/Count'}
        delta: {$ref: '#/components/schemas/ChatDelta'}
        finish_reason: {enum: [stop, length, tool_calls, abort, null]}
        stop_reason: {$ref: '#/components/schemas/StopReason'}
        seed: {$ref: '#/components/schemas/PromptSeed'}
        sampling_mask: {$ref: '#/components/schemas/SamplingMask'}
        routed_experts: {$ref: '#/components/schemas/RoutedExperts'}
        weight_versions: {$ref: '#/components/schemas/WeightVersions'}
        logprobs: {anyOf: [{$ref: '#/components/schemas/ChatLogprobs'}, {type: 'null'}]}
        token_ids: {$ref: '#/components/schemas/TokenIds'}
        prompt_token_ids: {$ref: '#/components/schemas/TokenIds'}

    ChatMessage:
      type: object
      additionalProperties: false
      required: [role, content, refusal, reasoning]
      properties:
        role: {const: assistant}
        content: {type: [string, 'null']}
        refusal: {type: 'null'}
        reasoning: {type: [string, 'null']}
        reasoning_content: {type: string, description: 'The same as `reasoning`, but absent where that is null'}
        tool_calls: {type: array, minItems: 1, items: {$ref: '#/components/schemas/ToolCall'}}

    ChatDelta:
      type: object
      additionalProperties: false
      properties:
        role: {const: assistant}
        content: {type: [string, 'null']}
        refusal: {type: 'null'}
        reasoning: {type: [string, 'null']}
        reasoning_content: {type: string, description: 'The same as `reasoning`, but absent where that is null'}
        tool_calls: {type: array, minItems: 1, items: {$ref: '#/components/schemas/ToolCallDelta'}}

    ToolCall:
      type: object
      additionalProperties: false
      required: [id, type, function]
      properties:
        id: {type: string}
        type: {const: function}
        function:
          type: object
          additionalProperties: false
          required: [name, arguments]
          properties:
            name: {type: string}
            arguments: {type: string, description: JSON}

    ToolCallDelta:
      type: object
      description: The id, type and name come in a call's first delta
      additionalProperties: false
      required: [index, function]
      properties:
        index: {$ref: '#/components/schemas/Count'}
        id: {type: string}
        type: {const: function}
        function:
          type: object
          additionalProperties: false
          required: [arguments]
          properties:
            name: {type: string}
            arguments: {type: string, description: The next piece of the JSON}

    ChatLogprobs:
      type: object
      additionalProperties: false
      required: [content, refusal]
      properties:
        content: {type: array, items: {$ref: '#/components/schemas/ChatTokenLogprob'}}
        refusal: {type: 'null'}

    ChatTokenLogprob:
      type: object
      additionalProperties: false
      required: [token, logprob, bytes, top_logprobs]
      properties:
        token: {type: string}
        logprob: {$ref: '#/components/schemas/Logprob'}
        bytes: {$ref: '#/components/schemas/ChatAlternative/properties/bytes'}
        top_logprobs: {type: array, items: {$ref: '#/components/schemas/ChatAlternative'}}

    ChatAlternative:
      type: object
      additionalProperties: false
      required: [token, logprob, bytes]
      properties:
        token: {type: string}
        logprob: {$ref: '#/components/schemas/Logprob'}
        bytes: {type: array, items: {type: integer, minimum: 0, maximum: 255}, description: The token's true bytes}

    Response:
      type: object
      description: From `instructions` on, the properties repeat the request's own values, or their defaults
      additionalProperties: false
      required:
        [id, object, created_at, model, system_fingerprint, seed, status, error, incomplete_details, output, usage,
        instructions, max_output_tokens, metadata, parallel_tool_calls, temperature, text, tool_choice, tools,
        top_p]
      properties:
        id: {type: string, pattern: '^resp_'}
        object: {const: response}
        created_at: {$ref: '#/components/schemas/UnixTime'}
        model: {type: string}
        system_fingerprint: {$ref: '#/components/schemas/Fingerprint'}
        seed: {$ref: '#/components/schemas/Seed'}
        weight_versions: {$ref: '#/components/schemas/WeightVersions'}
        status: {$ref: '#/components/schemas/Progress'}
        error: {type: 'null'}
        incomplete_details: {enum: [{reason: max_output_tokens}, null]}
        output: {type: array, items: {$ref: '#/components/schemas/OutputItem'}}
        usage: {anyOf: [{$ref: '#/components/schemas/ResponseUsage'}, {type: 'null'}]}
        instructions: {type: [string, 'null']}
        max_output_tokens: {type: [integer, 'null']}
        metadata: {type: object}
        parallel_tool_calls: {type: boolean}
        temperature: {type: number}
        text: {type: object}
        tool_choice: {type: [string, object]}
        tools: {type: array, items: {type: object}}
        top_p: {type: number}

    ResponseUsage:
      type: object
      additionalProperties: false
      required: [input_tokens, output_tokens, total_tokens, input_tokens_details, output_tokens_details]
      properties:
        input_tokens: {$ref: '#/components/schemas/Count'}
        output_tokens: {$ref: '#/components/schemas/Count'}
        total_tokens: {$ref: '#/components/schemas/Count'}
        input_tokens_details:
          type: object
          additionalProperties: false
          required: [cached_tokens, cache_write_tokens]
          properties:
            cached_tokens: {$ref: '#/components/schemas/Count'}
            cache_write_tokens: {const: 0}
        output_tokens_details:
          type: object
          additionalProperties: false
          required: [reasoning_tokens]
          properties:
            reasoning_tokens: {$ref: '#/components/schemas/Count'}

    Progress: {enum: [in_progress, completed, incomplete]}
    EmptyList: {type: array, maxItems: 0}
    OutputItem:
      anyOf:
        - $ref: '#/components/schemas/MessageItem'
        - $ref: '#/components/schemas/ReasoningItem'
        - $ref: '#/components/schemas/FunctionCallItem'

    MessageItem:
      type: object
      additionalProperties: false
      required: [id, type, status, role, content]
      properties:
        id: {type: string}
        type: {const: message}
        status: {$ref: '#/components/schemas/Progress'}
        role: {const: assistant}
        content: {type: array, maxItems: 1, items: {$ref: '#/components/schemas/OutputText'}}

    ReasoningItem:
      type: object
      additionalProperties: false
      required: [id, type, status, summary, content]
      properties:
        id: {type: string}
        type: {const: reasoning}
        status: {$ref: '#/components/schemas/Progress'}
        summary: {$ref: '#/components/schemas/EmptyList'}
        content: {type: array, maxItems: 1, items: {$ref: '#/components/schemas/ReasoningText'}}

    FunctionCallItem:
      type: object
      additionalProperties: false
      required: [id, type, status, call_id, name, arguments]
      properties:
        id: {type: string}
        type: {const: function_call}
        status: {$ref: '#/components/schemas/Progress'}
        call_id: {type: string}
        namespace: {type: string}
        name: {type: string}
        arguments: {type: string}

    OutputText:
      type: object
      additionalProperties: false
      required: [type, text, annotations, logprobs]
      properties:
        type: {const: output_text}
        text: {type: string}
        annotations: {$ref: '#/components/schemas/EmptyList'}
        logprobs: {$ref: '#/components/schemas/ChatLogprobs/properties/content'}

    ReasoningText:
      type: object
      additionalProperties: false
      required: [type, text]
      properties:
        type: {const: reasoning_text}
        text: {type: string}

    ResponseStatusEvent:
      type: object
      additionalProperties: false
      required: [type, sequence_number, response]
      properties:
        type: {enum: [response.created, response.in_progress, response.completed, response.incomplete]}
        sequence_number: {$ref: '#/components/schemas/Count'}
        response: {$ref: '#/components/schemas/Response'}

    ResponseItemEvent:
      type: object
      additionalProperties: false
      required: [type, sequence_number, output_index, item]
      properties:
        type: {enum: [response.output_item.added, response.output_item.done]}
        sequence_number: {$ref: '#/components/schemas/Count'}
        output_index: {$ref: '#/components/schemas/Count'}
        item: {$ref: '#/components/schemas/OutputItem'}

    ResponsePartEvent:
      type: object
      additionalProperties: false
      required: [type, sequence_number, item_id, output_index, content_index, part]
      properties:
        type: {enum: [response.content_part.added, response.content_part.done]}
        sequence_number: {$ref: '#/components/schemas/Count'}
        item_id: {type: string}
        output_index: {$ref: '#/components/schemas/Count'}
        content_index: {$ref: '#/components/schemas/Count'}
        part: {anyOf: [{$ref: '#/components/schemas/OutputText'}, {$ref: '#/components/schemas/ReasoningText'}]}

    ResponseDeltaEvent:
      type: object
      additionalProperties: false
      required: [type, sequence_number, item_id, output_index, delta]
      properties:
        type:
          enum: [response.output_text.delta, response.reasoning_text.delta, response.function_call_arguments.delta]
        sequence_number: {$ref: '#/components/schemas/Count'}
        item_id: {type: string}
        output_index: {$ref: '#/components/schemas/Count'}
        content_index: {$ref: '#/components/schemas/Count'}
        delta: {type: string}
        logprobs: {$ref: '#/components/schemas/ChatLogprobs/properties/content'}

    ResponseTextEvent:
      type: object
      additionalProperties: false
      required: [type, sequence_number, item_id, output_index, content_index, text]
      properties:
        type: {enum: [response.output_text.done, response.reasoning_text.done]}
        sequence_number: {$ref: '#/components/schemas/Count'}
        item_id: {type: string}
        output_index: {$ref: '#/components/schemas/Count'}
        content_index: {$ref: '#/components/schemas/Count'}
        text: {type: string}
        logprobs: {$ref: '#/components/schemas/ChatLogprobs/properties/content'}

    ResponseArgumentsEvent:
      type: object
      additionalProperties: false
      required: [type, sequence_number, item_id, output_index, name, arguments]
      properties:
        type: {enum: [response.function_call_arguments.done]}
        sequence_number: {$ref: '#/components/schemas/Count'}
        item_id: {type: string}
        output_index: {$ref: '#/components/schemas/Count'}
        name: {type: string}
        arguments: {type: string}

    ResponseErrorEvent:
      type: object
      additionalProperties: false
      required: [type, sequence_number, message, code, param, error]
      properties:
        type: {const: error}
        sequence_number: {$ref: '#/components/schemas/Count'}
        message: {type: string}
        code: {type: 'null'}
        param: {type: 'null'}
        error: {$ref: '#/components/schemas/Error/properties/error'}

    BlockMessage:
      type: object
      additionalProperties: false
      required: [id, type, role, model, system_fingerprint, seed, content, stop_reason, stop_sequence, usage]
      properties:
        id: {type: string, pattern: '^msg_'}
        type: {const: message}
        role: {const: assistant}
        model: {type: string}
        system_fingerprint: {$ref: '#/components/schemas/Fingerprint'}
        seed: {$ref: '#/components/schemas/Seed'}
        content: {type: array, items: {$ref: '#/components/schemas/Block'}}
        stop_reason: {$ref: '#/components/schemas/MessageStopReason'}
        stop_sequence: {type: [string, 'null']}
        weight_versions: {$ref: '#/components/schemas/WeightVersions'}
        usage: {$ref: '#/components/schemas/MessageUsage'}

    MessageStopReason:
      enum: [end_turn, stop_sequence, tool_use, max_tokens, model_context_window_exceeded, pause_turn, null]
    Block:
      anyOf:
        - $ref: '#/components/schemas/TextBlock'
        - $ref: '#/components/schemas/ThinkingBlock'
        - $ref: '#/components/schemas/ToolUseBlock'

    TextBlock:
      type: object
      additionalProperties: false
      required: [type, text]
      properties:
        type: {const: text}
        text: {type: string}

    ThinkingBlock:
      type: object
      additionalProperties: false
      required: [type, thinking, signature]
      properties:
        type: {const: thinking}
        thinking: {type: string}
        signature: {type: string, description: Never checked}

    ToolUseBlock:
      type: object
      additionalProperties: false
      required: [type, id, name, input]
      properties:
        type: {const: tool_use}
        id: {type: string}
        name: {type: string}
        input: {type: object, description: Arguments that are no JSON object come as the string `invalid_json`}

    MessageUsage:
      type: object
      description: The prompt's length is `input_tokens` plus `cache_read_input_tokens`
      additionalProperties: false
      required: [input_tokens, cache_creation_input_tokens, cache_read_input_tokens, output_tokens]
      properties:
        input_tokens: {$ref: '#/components/schemas/Count'}
        cache_creation_input_tokens: {const: 0}
        cache_read_input_tokens: {$ref: '#/components/schemas/Count'}
        output_tokens: {$ref: '#/components/schemas/Count'}

    TokenCount:
      type: object
      additionalProperties: false
      required: [input_tokens]
      properties:
        input_tokens: {$ref: '#/components/schemas/Count'}

    MessageStartEvent:
      type: object
      additionalProperties: false
      required: [type, message]
      properties:
        type: {const: message_start}
        message: {$ref: '#/components/schemas/BlockMessage'}

    BlockStartEvent:
      type: object
      additionalProperties: false
      required: [type, index, content_block]
      properties:
        type: {const: content_block_start}
        index: {$ref: '#/components/schemas/Count'}
        content_block: {$ref: '#/components/schemas/Block'}

    BlockDeltaEvent:
      type: object
      additionalProperties: false
      required: [type, index, delta]
      properties:
        type: {const: content_block_delta}
        index: {$ref: '#/components/schemas/Count'}
        delta: {$ref: '#/components/schemas/BlockDelta'}

    BlockDelta:
      type: object
      additionalProperties: false
      required: [type]
      properties:
        type: {enum: [text_delta, thinking_delta, signature_delta, input_json_delta]}
        text: {type: string}
        thinking: {type: string}
        signature: {type: string}
        partial_json: {type: string}

    BlockStopEvent:
      type: object
      additionalProperties: false
      required: [type, index]
      properties:
        type: {const: content_block_stop}
        index: {$ref: '#/components/schemas/Count'}

    MessageDeltaEvent:
      type: object
      additionalProperties: false
      required: [type, delta, usage]
      properties:
        type: {const: message_delta}
        delta: {$ref: '#/components/schemas/MessageOutcome'}
        usage: {$ref: '#/components/schemas/MessageUsage'}

    MessageOutcome:
      type: object
      additionalProperties: false
      required: [stop_reason, stop_sequence]
      properties:
        stop_reason: {$ref: '#/components/schemas/MessageStopReason'}
        stop_sequence: {type: [string, 'null']}
        weight_versions: {$ref: '#/components/schemas/WeightVersions'}

    MessageStopEvent:
      type: object
      additionalProperties: false
      required: [type]
      properties:
        type: {const: message_stop}

    MessagesError:
      type: object
      additionalProperties: false
      required: [type, error, request_id]
      properties:
        type: {const: error}
        error: {$ref: '#/components/schemas/MessagesErrorDetail'}
        request_id: {type: string}

    MessagesErrorDetail:
      type: object
      additionalProperties: false
      required: [message, type, param, code]
      properties:
        message: {type: string, minLength: 1}
        type: {enum: [invalid_request_error, authentication_error, permission_error, not_found_error, request_too_large,
          rate_limit_error, api_error, overloaded_error]}
        param: {$ref: '#/components/schemas/Error/properties/error/properties/param'}
        code: {$ref: '#/components/schemas/Error/properties/error/properties/code'}
