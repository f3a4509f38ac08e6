/* The operators that graph/stream/ puts into a graph that is fed a chunk at a time.
 *
 * The clock is int64 state: how many frames of input came before this call, and the length of the
 * signal, which is 0 until it is known. To flush a stream is to set that length and feed it zeros.
 *
 * StreamInput   x, clock? -> x. "axis" is time, and its size must be a multiple of "chunk". With a
 *               clock, the stream must be flushed: "tail" gives the chunks that follow the last
 *               whole one if the signal ends with it, and if it ends within the next, which
 *               "any_length" must allow. No signal may be shorter than "shortest".
 * StreamPad     x, clock, fill? -> x with padding in place of the frames outside the signal. x has
 *               "rate" frames on "axis" for each "chunk" of input, and starts "lag" frames late.
 *               "length" is a g8_length_rule, and "mode" is as in Pad. A frame whose source is not
 *               in x takes the nearest that is in edge mode, and stays as it is in reflect mode.
 * StreamOutput  the same, as the last node of an output; its "lag" is the output's delay. Without
 *               a clock it only says which axis is time.
 */
#ifndef G8_OPS_STREAM_STREAM_OPS_H
#define G8_OPS_STREAM_STREAM_OPS_H

#include "ops/op.h"
#include "ops/stream/stream_pad_run.h"

/* Checks the attributes that place a StreamPad's or a StreamOutput's frames in time. */
g8_status g8_read_frame_timing(g8_attributes attributes, g8_frame_timing *timing, g8_error *error);

#endif
