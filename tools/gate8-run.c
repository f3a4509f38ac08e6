/* gate8-run: runs a .g8 model on .npy files. See docs/guides/running.md. */
#include <stdio.h>
#include <stdlib.h>

#include "format/file.h"
#include "job.h"
#include "runtime/model.h"

enum { EXIT_USAGE = 2, FEWEST_TIMINGS = 5, MOST_TIMINGS = 100000 };
#define BENCH_SECONDS 0.5

static void list_ports(const g8_model *model) {
    static const char *const KINDS[] = {"input", "output", "state"};
    for (g8_port_kind kind = G8_INPUT; kind <= G8_STATE; kind++) {
        for (size_t i = 0; i < g8_model_count(model, kind); i++) {
            const g8_port *port = g8_model_port(model, kind, i);
            printf("%-6s %s: %s %s%s", KINDS[kind], port->name, g8_dtype_name(port->dtype),
                   g8_port_text(port).text, port->optional ? ", optional" : "");
            if (kind == G8_OUTPUT && g8_model_delay(model, i))
                printf(", delay %zu", g8_model_delay(model, i));
            puts("");
        }
    }
}

static g8_status load_state(job *work, g8_error *error) {
    span saved;
    g8_status status = read_file(work->given.load_state, &saved, error);
    if (status == G8_OK)
        status = g8_session_restore_state(work->session, saved.data, saved.size, error);
    if (status != G8_OK)
        g8_locate_file(error, work->given.load_state);
    free(saved.data);
    return status;
}

static g8_status save_state(job *work, g8_error *error) {
    span saved = {0};
    g8_status status = g8_session_save_state(work->session, NULL, 0, &saved.size, error);
    if (status == G8_OK)
        status = resize(&saved.data, saved.size, error);
    if (status == G8_OK)
        status = g8_session_save_state(work->session, saved.data, saved.size, &saved.size, error);
    if (status == G8_OK)
        status = write_file(work->given.save_state, &saved, 1, error);
    if (status != G8_OK)
        g8_locate_file(error, work->given.save_state);
    free(saved.data);
    return status;
}

static g8_status start_session(job *work, g8_error *error) {
    G8_TRY(g8_session_create(work->model, &work->session, error));
    if (work->given.threads > 1) {
        G8_TRY(g8_pool_create(work->given.threads, &work->pool, error));
        g8_session_set_pool(work->session, &work->pool);
    }
    return work->given.load_state ? load_state(work, error) : G8_OK;
}

/* One call that neither continues a stream nor is continued takes a whole clip. */
static bool takes_whole_clip(const job *work) {
    const arguments *given = &work->given;
    return work->model->timing.has_end &&
           !(given->stream || given->flush || given->load_state || given->save_state);
}

static g8_status run_call(job *work, size_t call, g8_error *error) {
    select_call(work, call);
    if (takes_whole_clip(work))
        return g8_session_run_clip(work->session, work->inputs, work->outputs, error);
    const g8_status status = g8_session_run(work->session, work->inputs, work->input_count,
                                            work->outputs, work->output_count, error);
    if (status != G8_OK && work->given.stream)
        g8_error_locate(error, "call %zu", call);
    return status;
}

static int by_value(const void *first, const void *second) {
    const double a = *(const double *)first, b = *(const double *)second;
    return (a > b) - (a < b);
}

/* Goes through the calls again and again, and times each by itself. */
static g8_status bench(job *work, g8_error *error) {
    static double microseconds[MOST_TIMINGS];
    const double end = seconds_now() + BENCH_SECONDS;
    size_t count = 0, call = 0;
    for (; count < FEWEST_TIMINGS || (count < MOST_TIMINGS && seconds_now() < end); count++) {
        if (!call)
            g8_session_reset(work->session);
        const double start = seconds_now();
        G8_TRY(run_call(work, call, error));
        microseconds[count] = (seconds_now() - start) * 1e6;
        call = call + 1 < work->calls ? call + 1 : 0;
    }
    qsort(microseconds, count, sizeof *microseconds, by_value);
    const char *isa;
    G8_TRY(g8_isa(NULL, &isa, error));
    printf("median %.2f us per call (fastest %.2f, 99th percentile %.2f; %zu calls, %s, %zu "
           "thread%s)\n",
           microseconds[count / 2], microseconds[0], microseconds[count * 99 / 100], count, isa,
           work->given.threads, work->given.threads > 1 ? "s" : "");
    return G8_OK;
}

static g8_status give(const job *work, const g8_tensor *results, const char *suffix,
                      g8_error *error) {
    if (work->given.folder)
        return write_results(work, results, suffix, error);
    if (!work->given.bench)
        print_results(work, results, suffix);
    return G8_OK;
}

static g8_status run_model(job *work, g8_error *error) {
    const arguments *given = &work->given;
    G8_TRY(g8_model_load(given->model, NULL, &work->model, error));
    work->input_count = g8_model_count(work->model, G8_INPUT);
    work->output_count = g8_model_count(work->model, G8_OUTPUT);
    if (!(given->input_count || given->folder || given->bench || given->stream || given->flush ||
          given->load_state || given->save_state)) {
        list_ports(work->model);
        return G8_OK;
    }
    G8_TRY(read_inputs(work, error));
    if (given->stream && !g8_model_count(work->model, G8_STATE))
        fprintf(stderr,
                "gate8-run: warning: %s has no state, so the calls are independent. "
                "Export it with carry=True or state=.\n",
                given->model);
    G8_TRY(start_session(work, error));
    for (size_t call = 0; call < work->calls; call++) {
        G8_TRY(run_call(work, call, error));
        G8_TRY(keep_outputs(work, call, error));
    }
    if (given->flush)
        G8_TRY(g8_session_flush(work->session, NULL, 0, work->tails, work->output_count, error));
    G8_TRY(give(work, work->results, "", error));
    if (given->flush)
        G8_TRY(give(work, work->tails, "+tail", error));
    if (given->save_state)
        G8_TRY(save_state(work, error));
    return given->bench ? bench(work, error) : G8_OK;
}

static g8_status obey(job *work, g8_error *error) {
    if (work->given.help) {
        fputs(USAGE, stdout);
    } else if (work->given.version) {
        const char *isa;
        G8_TRY(g8_isa(NULL, &isa, error));
        printf("gate8-run %s (%s)\n", g8_version(), isa);
    } else {
        G8_TRY(run_model(work, error));
    }
    return fflush(stdout) == 0 ? G8_OK : g8_fail(error, G8_ERROR_FILE, "cannot print");
}

static void finish(job *work) {
    for (size_t i = 0; i < work->input_count; i++)
        free(work->files[i].data);
    for (size_t i = 0; i < work->output_count; i++)
        free(work->results[i].data);
    g8_session_free(work->session);
    if (work->pool.run)
        g8_pool_free(&work->pool);
    g8_model_free(work->model);
}

int main(int argc, char **argv) {
    static job work;
    g8_error error;
    g8_status status = parse_arguments(argc, argv, &work.given, &error);
    if (status == G8_OK)
        status = obey(&work, &error);
    finish(&work);
    if (status == G8_OK)
        return EXIT_SUCCESS;
    fprintf(stderr, "gate8-run: %s\n", error.message);
    if (status != G8_ERROR_ARGUMENT)
        return EXIT_FAILURE;
    fputs("Try gate8-run --help.\n", stderr);
    return EXIT_USAGE;
}
