// Loads a model from C++, and prints the name of its first input.
#include <cstdio>
#include <cstring>
#include <gate8.h>
#include <memory>

int main(int argc, char **argv) {
    g8_model *loaded = nullptr;
    g8_error error = {"usage: user model.g8"};
    if (argc != 2 || g8_model_load(argv[1], nullptr, &loaded, &error) != G8_OK) {
        std::fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    const std::unique_ptr<g8_model, decltype(&g8_model_free)> model(loaded, g8_model_free);
    std::puts(g8_model_port(model.get(), G8_INPUT, 0)->name);
    return std::strcmp(g8_version(), G8_VERSION) != 0;
}
