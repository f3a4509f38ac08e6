/* One use of gate8-run: a model, its inputs, and the outputs that they gave. */
#ifndef G8_TOOLS_JOB_H
#define G8_TOOLS_JOB_H

#include "arguments.h"
#include "graph/graph.h"
#include "system.h"

typedef struct job {
    arguments given;
    g8_model *model;
    g8_session *session;
    g8_pool pool;
    size_t input_count;
    size_t output_count;
    size_t calls;
    g8_tensor files[G8_MAX_PORTS];   /* by input, all calls together; owns the data */
    g8_tensor inputs[G8_MAX_PORTS];  /* of one call */
    g8_tensor outputs[G8_MAX_PORTS]; /* of one call */
    g8_tensor results[G8_MAX_PORTS]; /* by output, all calls together; owns the data */
    g8_tensor tails[G8_MAX_PORTS];   /* by output, with --flush; the session owns the data */
} job;

/* Fills `files`, `calls` and the inputs' shapes. */
g8_status read_inputs(job *work, g8_error *error);
/* Points `inputs` at the data of one call. */
void select_call(job *work, size_t call);

/* Adds the `outputs` of one call to `results`. */
g8_status keep_outputs(job *work, size_t call, g8_error *error);
/* Each takes `results` or `tails`, and a text to put after each output's name. */
g8_status write_results(const job *work, const g8_tensor *results, const char *suffix,
                        g8_error *error);
void print_results(const job *work, const g8_tensor *results, const char *suffix);

#endif
