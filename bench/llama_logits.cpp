// llama_logits GGUF f32|f16: what write_logits.c does, by llama.cpp. The second argument is the KV cache's type.
#include <cstdio>
#include <string>
#include <vector>

#include "llama.h"

int main(int argc, char **argv)
{
    std::vector<llama_token> tokens(512);
    tokens.resize(fread(tokens.data(), sizeof(llama_token), tokens.size(), stdin));
    llama_backend_init();
    llama_model *model = argc == 3 ? llama_model_load_from_file(argv[1], llama_model_default_params()) : nullptr;
    if (!model)
        return 1;

    llama_context_params settings = llama_context_default_params();
    settings.n_ctx = settings.n_batch = settings.n_ubatch = tokens.size();
    settings.n_threads = settings.n_threads_batch = 1;
    settings.type_k = settings.type_v = std::string(argv[2]) == "f32" ? GGML_TYPE_F32 : GGML_TYPE_F16;
    llama_context *context = llama_init_from_model(model, settings);
    std::vector<int8_t> wanted(tokens.size(), true);
    llama_batch batch = llama_batch_get_one(tokens.data(), tokens.size());
    batch.logits = wanted.data();
    if (!context || llama_decode(context, batch) != 0)
        return 1;
    size_t count = tokens.size() * llama_vocab_n_tokens(llama_model_get_vocab(model));
    return fwrite(llama_get_logits(context), sizeof(float), count, stdout) != count;
}
