/* The writers of an export's files, and what they share. Each adds its files to the folder. */
#ifndef G8_FIRMWARE_WRITERS_H
#define G8_FIRMWARE_WRITERS_H

#include "firmware/folder.h"
#include "firmware/lowering.h"

/* An input, an output or a piece of state, at its fixed shape. */
typedef struct g8_fixed_port {
    g8_port_kind kind;
    const char *name;
    g8_tensor tensor;    /* a dtype of 0 marks an input that is left out */
    char identifier[64]; /* "in_x": unique among the ports, and no keyword or macro */
    char macro[64];      /* the same in capitals */
} g8_fixed_port;

/* In the order of a program's bases. */
typedef struct g8_fixed_ports {
    g8_fixed_port *all;
    size_t count;
    const g8_timing *timing;
} g8_fixed_ports;

/* "float", "int64_t", ... */
const char *g8_c_type(g8_dtype dtype);
/* The length of the port's array, which C does not allow to be 0. */
size_t g8_c_length(const g8_fixed_port *port);

/* NAME.h and NAME.c. */
void g8_write_interface(g8_folder *folder, g8_fixed_ports ports, const g8_lowered *lowered);
void g8_write_program(g8_folder *folder, g8_fixed_ports ports, const g8_lowered *lowered);

/* Their parts for a model that knows its time axis. */
void g8_declare_flush(g8_folder *folder, g8_fixed_ports ports);
void g8_define_flush(g8_folder *folder, g8_fixed_ports ports);
/* How many calls it takes to flush the stream. */
size_t g8_flush_calls(g8_fixed_ports ports);

/* NAME_test.c, with the results that `model` gives. */
g8_status g8_write_self_test(g8_folder *folder, g8_fixed_ports ports, const g8_model *model);

/* The table of kernels, and the files of `runtime` that it and the steps need. Notes the parts
 * of the code in the result. */
g8_status g8_write_runtime(g8_folder *folder, const g8_source *runtime, const g8_lowered *lowered);

#endif
