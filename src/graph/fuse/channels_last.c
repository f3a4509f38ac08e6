/* Most convolutions compute with the channels last. A region is a set of values that are joined by
 * nodes that can work in either layout. If only convolutions and transposes feed it and read it,
 * all of it can keep the channels last, and does so unless more of those would lose than gain.
 *
 * This runs at load, before any size is known, so it cannot ask the operators' `axes` functions. */
#include "graph/fuse/passes.h"
#include "ops/elementwise/formula.h"
#include "ops/layers/conv_plan.h"
#include "ops/layers/layers.h"
#include "ops/reduction/reduce.h"

enum { AXES_INPUT = 3 }; /* of Slice and Pad */

/* By value. Only the entry of a region's leader (as in union-find) counts. */
typedef struct region {
    g8_id leader;
    size_t rank;          /* 0 until something decides it */
    size_t constant_rank; /* the highest among the constants that broadcast against it */
    size_t gains, losses; /* of the nodes at its boundary, with the channels last */
    bool pinned;          /* something needs it as it is */
} region;

typedef struct regions {
    g8_pass *pass;
    region *of;
} regions;

static region *region_of(const regions *all, g8_id id) {
    while (all->of[id].leader != id)
        id = all->of[id].leader = all->of[all->of[id].leader].leader;
    return &all->of[id];
}

static void require_rank(region *one, size_t rank) {
    one->pinned |= one->rank && rank && one->rank != rank;
    one->rank = g8_max(one->rank, rank);
}

static void join(region *one, region *other) {
    if (one == other)
        return;
    one->gains += other->gains;
    one->losses += other->losses;
    require_rank(one, other->rank);
    one->constant_rank = g8_max(one->constant_rank, other->constant_rank);
    one->pinned |= other->pinned;
    other->leader = one->leader;
}

/* Where an axis lies once the channels are last. One that is out of range stays so. */
static int64_t moved_axis(int64_t axis, size_t rank) {
    const int64_t count = (int64_t)rank;
    if (axis < -count || axis >= count)
        return axis;
    axis += axis < 0 ? count : 0;
    return axis == 1 ? count - 1 : axis - (axis > 1);
}

typedef enum side { READS, WRITES } side;
static const char *const FLAGS[] = {"channels_last_in", "channels_last_out"};

/* What the channels' being last in its first input, or its outputs, means to a node. */
typedef struct boundary {
    size_t rank; /* 0: it needs the value as it is */
    enum { INDIFFERENT, GAINS, LOSES } effect;
} boundary;

static const boundary PINS = {0, INDIFFERENT};

/* Any transpose takes another order for free. One that only moves the channels vanishes. */
static boundary transpose_boundary(const g8_node *node, side which) {
    size_t rank;
    const int64_t *perm = g8_ints_attribute(node->attributes, "perm", &rank);
    if (rank < 3 || rank > G8_MAX_RANK)
        return PINS;
    unsigned seen = 0;
    bool vanishes = true;
    for (size_t axis = 0; axis < rank; axis++) {
        if ((uint64_t)perm[axis] >= rank || seen >> perm[axis] & 1)
            return PINS;
        seen |= 1U << perm[axis];
        const int64_t moved = moved_axis((int64_t)axis, rank);
        vanishes =
            vanishes && (which == WRITES ? perm[axis] == moved : perm[moved] == (int64_t)axis);
    }
    return (boundary){rank, vanishes ? GAINS : INDIFFERENT};
}

static boundary convolution_boundary(const g8_graph *graph, const g8_node *node, side which) {
    const g8_tensor *weight = g8_constant(graph, node->inputs[G8_LAYER_PRODUCT]);
    const int64_t groups = g8_int_attribute(node->attributes, "group", 1);
    if (!weight || weight->rank < 3 || groups < 1 || groups > INT32_MAX ||
        g8_int_attribute(node->attributes, FLAGS[which], 0))
        return PINS;
    const size_t outputs = weight->shape[0] / (size_t)groups;
    const bool depthwise = groups > 1 && outputs == 1 && weight->shape[weight->rank - 1] == 1;
    const bool thin = g8_node_is(node, "Conv") && !depthwise &&
                      g8_is_thin_conv(outputs, g8_extent(weight, 1, weight->rank),
                                      weight->shape[weight->rank - 1]);
    return (boundary){weight->rank, thin ? LOSES : GAINS};
}

static boundary boundary_of(const g8_graph *graph, const g8_node *node, side which) {
    if (g8_node_is(node, "Conv") || g8_node_is(node, "ConvTranspose"))
        return convolution_boundary(graph, node, which);
    return g8_node_is(node, "Transpose") ? transpose_boundary(node, which) : PINS;
}

/* Whether it takes the attribute "channels_last". */
static bool has_layout_flag(const g8_node *node) {
    static const char NAMES[] = "MaxPool AveragePool LpPool AdaptiveMaxPool AdaptiveAveragePool "
                                "GlobalAveragePool GlobalMaxPool BatchNormalization";
    return node->output_count == 1 && g8_lists_word(NAMES, node->op->name);
}

/* The axes of a reduction that keeps its rank, and sums in the same order in both layouts; or NULL.
 */
static const g8_tensor *reduced_axes(const g8_graph *graph, const g8_node *node) {
    const g8_tensor *axes = g8_constant(graph, g8_node_input(node, 1));
    if (node->op->prepare != g8_mean_square_op.prepare || !axes || axes->dtype != G8_INT64 ||
        axes->rank != 1 || !axes->shape[0] || axes->shape[0] > G8_MAX_RANK ||
        !g8_int_attribute(node->attributes, "keepdims", 1))
        return NULL;
    /* Of several axes, none may be the channels', at any rank that a convolution has. */
    for (size_t i = 0; axes->shape[0] > 1 && i < axes->shape[0]; i++)
        if (g8_integer_at(axes, i) == 1 || g8_integer_at(axes, i) < -1)
            return NULL;
    return axes;
}

static bool varies_along_one_axis(const g8_tensor *constant) {
    size_t count = 0;
    for (size_t axis = 0; axis < constant->rank; axis++)
        count += constant->shape[axis] != 1;
    return count <= 1;
}

/* How many axes a Slice or a Pad names, or implies; 0 if only a run can tell. */
static size_t axis_count(const g8_graph *graph, const g8_node *node) {
    const bool named = g8_node_input(node, AXES_INPUT) != G8_NONE;
    const g8_tensor *list = g8_constant(graph, node->inputs[named ? AXES_INPUT : 1]);
    if (!list || list->dtype != G8_INT64 || list->rank != 1)
        return 0;
    const size_t count = list->shape[0] / (!named && g8_node_is(node, "Pad") ? 2 : 1);
    return count <= G8_MAX_RANK ? count : 0;
}

/* How many of the first inputs share their layout with the outputs. */
static size_t shared_inputs(const g8_graph *graph, const g8_node *node) {
    if (g8_node_is(node, "Slice") || g8_node_is(node, "Pad"))
        return axis_count(graph, node) > 0;
    if (g8_node_is(node, "Split") || g8_node_is(node, "CastLike") || g8_node_is(node, "Identity") ||
        g8_node_is(node, "Resize") || has_layout_flag(node) || reduced_axes(graph, node))
        return 1;
    return g8_node_is(node, "Concat") || g8_is_element_wise(node->op) ? node->input_count : 0;
}

/* An operand that needs no more than a new shape. */
static const g8_tensor *broadcast_constant(const g8_graph *graph, const g8_node *node, size_t i) {
    const g8_tensor *constant = g8_constant(graph, node->inputs[i]);
    return constant && g8_is_element_wise(node->op) && varies_along_one_axis(constant) ? constant
                                                                                       : NULL;
}

static void join_operands(const regions *all, const g8_node *node, size_t shared) {
    const g8_graph *graph = all->pass->graph;
    region *own = region_of(all, node->outputs[0]);
    size_t joined = 0;
    for (size_t i = 0; i < shared; i++) {
        const g8_tensor *constant = broadcast_constant(graph, node, i);
        if (constant) {
            own->constant_rank = g8_max(own->constant_rank, constant->rank);
        } else if (node->inputs[i] != G8_NONE) {
            join(own, region_of(all, node->inputs[i]));
            joined++;
        }
    }
    for (size_t i = 1; i < node->output_count; i++)
        join(own, region_of(all, node->outputs[i]));
    own->pinned |= !joined;
    own->gains += g8_find_attribute(node->attributes, "kernel_shape", G8_INTS) != NULL; /* a pool */
    if (g8_node_is(node, "Pad") && g8_node_input(node, AXES_INPUT) == G8_NONE)
        require_rank(own, axis_count(graph, node));
}

static void mark_boundary(const regions *all, g8_id id, boundary edge) {
    if (id == G8_NONE)
        return;
    region *one = region_of(all, id);
    require_rank(one, edge.rank);
    one->pinned |= !edge.rank;
    one->gains += edge.effect == GAINS;
    one->losses += edge.effect == LOSES;
}

static void find_regions(const regions *all) {
    const g8_graph *graph = all->pass->graph;
    for (g8_id id = 0; id < graph->value_count; id++)
        all->of[id] = (region){.leader = id, .pinned = !all->pass->uses[id].producer};
    for (size_t i = 0; i < g8_result_count(graph); i++)
        mark_boundary(all, g8_result(graph, i), PINS);
    for (size_t n = 0; n < graph->node_count; n++) {
        const g8_node *node = &graph->nodes[n];
        const size_t shared = shared_inputs(graph, node);
        if (g8_node_is(node, "Shape")) { /* it takes either layout */
            mark_boundary(all, node->outputs[0], PINS);
            continue;
        }
        if (shared)
            join_operands(all, node, shared);
        for (size_t i = shared; i < node->input_count; i++)
            mark_boundary(all, node->inputs[i], i ? PINS : boundary_of(graph, node, READS));
        for (size_t i = 0; !shared && i < node->output_count; i++)
            mark_boundary(all, node->outputs[i], boundary_of(graph, node, WRITES));
    }
}

/* The value's rank if it gets the channels last; else 0. */
static size_t moved_rank(const regions *all, g8_id id) {
    const region *one = id == G8_NONE ? NULL : region_of(all, id);
    if (!one || one->pinned || one->constant_rank > one->rank || one->rank > G8_MAX_RANK)
        return 0;
    return one->gains && one->gains >= one->losses ? one->rank : 0;
}

static g8_status replace_input(g8_pass *pass, g8_node *node, size_t index,
                               const g8_tensor *constant) {
    g8_id id;
    G8_TRY(g8_graph_add_constant(pass->graph, node->name, constant, &id, pass->error));
    return g8_graph_set_input(pass->graph, node, index, id, pass->error);
}

static g8_status move_constants(g8_pass *pass, g8_node *node, size_t rank) {
    for (size_t i = 0; i < shared_inputs(pass->graph, node); i++) {
        const g8_tensor *constant = broadcast_constant(pass->graph, node, i);
        if (!constant || g8_elements(constant) == 1)
            continue;
        g8_tensor moved = {constant->dtype, rank, {0}, constant->data};
        const size_t missing = rank - constant->rank;
        for (size_t axis = 0; axis < rank; axis++)
            moved.shape[moved_axis((int64_t)axis, rank)] =
                axis < missing ? 1 : constant->shape[axis - missing];
        G8_TRY(replace_input(pass, node, i, &moved));
    }
    return G8_OK;
}

/* Its scales or sizes stay in their order, and so do its sweeps. */
static g8_status move_resize(g8_pass *pass, g8_node *node, size_t rank) {
    size_t count;
    const int64_t *named = g8_ints_attribute(node->attributes, "axes", &count);
    int64_t axes[G8_MAX_RANK + 1]; /* one too many stays too many */
    count = named ? g8_min(count, G8_COUNT(axes)) : rank;
    for (size_t i = 0; i < count; i++)
        axes[i] = moved_axis(named ? named[i] : (int64_t)i, rank);
    return g8_set_ints(pass, node, "axes", axes, count);
}

static g8_status move_inner_node(g8_pass *pass, g8_node *node, size_t rank) {
    if (g8_is_element_wise(node->op))
        return move_constants(pass, node, rank);
    if (g8_node_is(node, "Identity"))
        return G8_OK;
    if (g8_node_is(node, "Resize"))
        return move_resize(pass, node, rank);
    if (has_layout_flag(node))
        return g8_set_ints(pass, node, "channels_last", &(int64_t){1}, 1);
    if (g8_node_is(node, "Concat") || g8_node_is(node, "Split")) {
        const int64_t axis = moved_axis(g8_int_attribute(node->attributes, "axis", 0), rank);
        return g8_set_ints(pass, node, "axis", &axis, 1);
    }
    const g8_tensor *reduced = reduced_axes(pass->graph, node);
    const size_t input = reduced ? 1 : AXES_INPUT;
    const g8_tensor *named = g8_constant(pass->graph, g8_node_input(node, input));
    const size_t count = reduced ? reduced->shape[0] : axis_count(pass->graph, node);
    int64_t axes[G8_MAX_RANK];
    for (size_t i = 0; i < count; i++)
        axes[i] = moved_axis(named ? g8_integer_at(named, i) : (int64_t)i, rank);
    return replace_input(pass, node, input, &(g8_tensor){G8_INT64, 1, {count}, axes});
}

static g8_status move_convolution(g8_pass *pass, g8_node *node, const size_t ranks[2]) {
    static const int64_t ON = 1;
    for (side which = READS; which <= WRITES; which++)
        if (ranks[which])
            G8_TRY(g8_set_ints(pass, node, FLAGS[which], &ON, 1));
    return G8_OK;
}

/* One that feeds a region stays, as a view, since it checks the rank. */
static g8_status move_transpose(g8_pass *pass, g8_node *node, const size_t ranks[2]) {
    if (!ranks[WRITES] && transpose_boundary(node, READS).effect == GAINS &&
        pass->uses[node->inputs[0]].producer->guard == node->guard) {
        pass->replacements[node->outputs[0]] = node->inputs[0];
        return G8_OK;
    }
    size_t rank;
    const int64_t *perm = g8_ints_attribute(node->attributes, "perm", &rank);
    int64_t moved[G8_MAX_RANK];
    for (int64_t axis = 0; axis < (int64_t)rank; axis++)
        moved[ranks[WRITES] ? moved_axis(axis, rank) : axis] =
            ranks[READS] ? moved_axis(perm[axis], rank) : perm[axis];
    return g8_set_ints(pass, node, "perm", moved, rank);
}

static g8_status move_node(const regions *all, g8_node *node) {
    g8_pass *pass = all->pass;
    const size_t ranks[] = {moved_rank(all, g8_node_input(node, 0)),
                            moved_rank(all, node->outputs[0])};
    if (shared_inputs(pass->graph, node))
        return ranks[WRITES] ? move_inner_node(pass, node, ranks[WRITES]) : G8_OK;
    if (!ranks[READS] && !ranks[WRITES])
        return G8_OK;
    if (g8_node_is(node, "Shape"))
        return g8_set_ints(pass, node, "channels_last", &(int64_t){1}, 1);
    return g8_node_is(node, "Transpose") ? move_transpose(pass, node, ranks)
                                         : move_convolution(pass, node, ranks);
}

g8_status g8_keep_channels_last(g8_pass *pass) {
    const g8_graph *graph = pass->graph;
    const regions all = {
        pass, g8_arena_take(pass->arena, graph->value_count, sizeof(region), pass->error)};
    if (!all.of)
        return G8_ERROR_MEMORY;
    find_regions(&all);
    for (size_t n = 0; n < graph->node_count; n++)
        G8_TRY(move_node(&all, &graph->nodes[n]));
    return G8_OK;
}
