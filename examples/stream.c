/* Streams float32 frames from standard input through a model, to standard output.
 *
 *     cc stream.c $(pkg-config --cflags --libs gate8) -o stream
 *     ./stream model.g8 < frames.f32 > outputs.f32
 */
#include <gate8.h>
#include <stdio.h>
#include <stdlib.h>

static size_t floats_in(const g8_tensor *tensor) {
    size_t count = 1;
    for (size_t axis = 0; axis < tensor->rank; axis++)
        count *= tensor->shape[axis];
    return count;
}

static g8_status stream(const g8_model *model, g8_session *session, g8_error *error) {
    const g8_port *port = g8_model_port(model, G8_INPUT, 0);
    g8_tensor frame = {G8_FLOAT32, port && port->rank != G8_ANY_RANK ? port->rank : 0, {0}, NULL};
    for (size_t axis = 0; axis < frame.rank; axis++) /* one sequence, one step at a time */
        frame.shape[axis] = port->shape[axis] == G8_FREE ? 1 : (size_t)port->shape[axis];
    const size_t count = floats_in(&frame);
    frame.data = calloc(count, sizeof(float));

    g8_tensor outputs[8];
    const size_t all = g8_model_count(model, G8_OUTPUT), output_count = all < 8 ? all : 8;
    g8_status status = g8_session_reserve(session, &frame, 1, error);
    /* From here on gate8 allocates nothing, so the run could sit in an audio callback. */
    while (status == G8_OK && count && fread(frame.data, sizeof(float), count, stdin) == count) {
        status = g8_session_run(session, &frame, 1, outputs, output_count, error);
        if (status == G8_OK && outputs[0].dtype == G8_FLOAT32)
            fwrite(outputs[0].data, sizeof(float), floats_in(&outputs[0]), stdout);
    }
    free(frame.data);
    return status;
}

int main(int argc, char **argv) {
    g8_model *model = NULL;
    g8_session *session = NULL;
    g8_error error = {"usage: stream model.g8 < frames.f32 > outputs.f32"};
    const bool done = argc == 2 && g8_model_load(argv[1], NULL, &model, &error) == G8_OK &&
                      g8_session_create(model, &session, &error) == G8_OK &&
                      stream(model, session, &error) == G8_OK;
    if (!done)
        fprintf(stderr, "%s\n", error.message);
    g8_session_free(session);
    g8_model_free(model);
    return done ? EXIT_SUCCESS : EXIT_FAILURE;
}
