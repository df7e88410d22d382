// Coarsening a graph Laplacian in compressed rows. CPU twin: cpu/aggregation.py.
// A thread owns one node, or one key in sorted order. Pairs form by handshakes: each node
// proposes to its tightest single neighbour, and mutual proposals hold.

constexpr int SINGLE = -1, GROUND = -2;

extern "C" __global__ void ground_seeds(const int* __restrict__ indptr, const int* __restrict__ graph_columns,
                                        const double* __restrict__ graph_weights, int* columns, double* weights,
                                        double* ground, int n_nodes) {
    const int node = thread_index();
    if (node >= n_nodes) return;
    double total = 0.0;
    for (int edge = indptr[node]; edge < indptr[node + 1]; ++edge) {
        const bool to_seed = graph_columns[edge] < 0;
        columns[edge] = to_seed ? node : graph_columns[edge];
        weights[edge] = to_seed ? 0.0 : graph_weights[edge];
        if (to_seed) total += graph_weights[edge];
    }
    ground[node] = total;
}

extern "C" __global__ void normalise(const int* __restrict__ indptr, const double* __restrict__ weights,
                                     const double* __restrict__ ground, float* chances, float* leak,
                                     double* diagonal, int n_nodes) {
    const int node = thread_index();
    if (node >= n_nodes) return;
    const int start = indptr[node], end = indptr[node + 1];
    double total = ground[node];
    for (int edge = start; edge < end; ++edge) total += weights[edge];
    const double scale = total > 0.0 ? 1.0 / total : 0.0;
    for (int edge = start; edge < end; ++edge) chances[edge] = weights[edge] * scale;
    leak[node] = ground[node] * scale;
    diagonal[node] = total;
}

// `choices` holds the neighbour that each node has proposed to, or else SINGLE or GROUND.
__device__ inline int mate_of(const int* choices, int node) {
    const int chosen = choices[node];
    return chosen < 0 || choices[chosen] == node ? chosen : SINGLE;
}

extern "C" __global__ void start_pairing(const double* __restrict__ ground, const double* __restrict__ mass,
                                         int* choices, double* lightness, double grounded, int n_nodes) {
    const int node = thread_index();
    if (node >= n_nodes) return;
    choices[node] = ground[node] >= grounded * mass[node] ? GROUND : SINGLE;
    lightness[node] = 1.0 / mass[node];
}

// 1 to 1.125, the same from both ends. Among equal edges, proposals by index would chain and never meet.
__device__ inline double jitter(u32 node, u32 other) {
    u32 hash = min(node, other) * 0x9e3779b1u + max(node, other) * 0x85ebca6bu;
    hash = (hash ^ (hash >> 15)) * 0xc2b2ae35u;
    return 1.0 + (hash >> 8) / 134217728.0;
}

// Pairs keep their `earlier` choices. `bonds` gets the strength of each chosen edge.
extern "C" __global__ void propose(const int* __restrict__ indptr, const int* __restrict__ columns,
                                   const double* __restrict__ strengths, const double* __restrict__ lightness,
                                   const int* __restrict__ earlier, int* choices, double* bonds, double bound,
                                   int n_nodes) {
    const int node = thread_index();
    if (node >= n_nodes) return;
    int chosen = mate_of(earlier, node);
    if (chosen == SINGLE) {
        double to_beat = 0.0, bond = 0.0;
        for (int edge = indptr[node]; edge < indptr[node + 1]; ++edge) {
            const int other = columns[edge];
            if (mate_of(earlier, other) != SINGLE) continue;
            const double tightness = strengths[edge] * (lightness[node] + lightness[other]);
            const double score = tightness * jitter(node, other);
            if (tightness * bound > 1.0 && score > to_beat) {
                to_beat = score;
                chosen = other;
                bond = strengths[edge];
            }
        }
        bonds[node] = bond;
    }
    choices[node] = chosen;
}

// The resistance from a node to its common centre with a mass that lies `resistance` away.
__device__ inline double radius_of(double own, double theirs, double resistance) {
    const double share = theirs / (own + theirs);
    return resistance * share * share;
}

// Attaches single nodes to pairs. An aggregate's leader is the lower node of its pair, or its only node.
extern "C" __global__ void join(const int* __restrict__ indptr, const int* __restrict__ columns,
                                const double* __restrict__ strengths, const double* __restrict__ mass,
                                const int* __restrict__ choices, const double* __restrict__ bonds, double* radii,
                                int* leaders, int* is_leader, double bound, int n_nodes) {
    const int node = thread_index();
    if (node >= n_nodes) return;
    const int own_mate = mate_of(choices, node);
    const double own = mass[node];
    int leader = own_mate == SINGLE ? node : min(node, own_mate);
    double radius = own_mate >= 0 ? radius_of(own, mass[own_mate], 1.0 / bonds[node]) : 0.0;
    if (own_mate == SINGLE) {
        double to_beat = 1.0 / bound;
        for (int edge = indptr[node]; edge < indptr[node + 1]; ++edge) {
            const int other = columns[edge], mate = mate_of(choices, other);
            if (mate < 0) continue;
            const double theirs = mass[other] + mass[mate];
            const double resistance = 1.0 / strengths[edge] + radius_of(mass[other], mass[mate], 1.0 / bonds[other]);
            const double tightness = (1.0 / own + 1.0 / fmax(theirs, own)) / resistance;
            if (tightness > to_beat) {
                to_beat = tightness;
                leader = min(other, mate);
                radius = radius_of(own, theirs, resistance);
            }
        }
    }
    radii[node] = radius;
    leaders[node] = leader;
    is_leader[node] = leader == node;
}

// `ranks` is the running sum of `is_leader`.
extern "C" __global__ void number(const int* __restrict__ leaders, const int* __restrict__ ranks, int* parents,
                                  int n_nodes) {
    const int node = thread_index();
    if (node > n_nodes) return;
    parents[node] = node == n_nodes || leaders[node] == GROUND ? ranks[n_nodes - 1] : ranks[leaders[node]] - 1;
}

// A key is a coarse row and column, or UNUSED. The edges' keys are followed by one for each node, whose column
// is END_OF_ROW. So once sorted, a run of equal keys is a coarse edge, or the aggregate that closes a row.
constexpr int END_OF_ROW = 0x7fffffff;
constexpr i64 UNUSED = 0x7fffffffffffffffll;

// `in_series` gets each edge's coarse strength, and then each node's weight to the coarse ground.
extern "C" __global__ void make_keys(const int* __restrict__ indptr, const int* __restrict__ columns,
                                     const double* __restrict__ weights, const double* __restrict__ strengths,
                                     const double* __restrict__ ground, const int* __restrict__ parents,
                                     const double* __restrict__ radii, i64* keys, double* in_series, int n_nodes) {
    const int node = thread_index();
    if (node >= n_nodes) return;
    const int parent = parents[node], n_parents = parents[n_nodes], n_edges = indptr[n_nodes];
    double total = ground[node];
    for (int edge = indptr[node]; edge < indptr[node + 1]; ++edge) {
        const int other = columns[edge], target = parents[other];
        const bool crosses = parent != target && max(parent, target) < n_parents;
        keys[edge] = crosses ? (i64)parent << 32 | target : UNUSED;
        in_series[edge] = strengths[edge] / (1.0 + strengths[edge] * (radii[node] + radii[other]));
        if (target == n_parents) total += weights[edge];
    }
    keys[n_edges + node] = parent < n_parents ? (i64)parent << 32 | END_OF_ROW : UNUSED;
    in_series[n_edges + node] = total;
}

// Puts the keys in `order`, and marks the first of each run.
extern "C" __global__ void mark_runs(const i64* __restrict__ keys, const i64* __restrict__ order, i64* sorted,
                                     int* is_first, int n_keys) {
    const int place = thread_index();
    if (place >= n_keys) return;
    const i64 key = keys[order[place]];
    sorted[place] = key;
    is_first[place] = key != UNUSED && (place == 0 || keys[order[place - 1]] != key);
}

// `ranks` is the running sum of `is_first`.
extern "C" __global__ void sum_runs(const i64* __restrict__ sorted, const i64* __restrict__ order,
                                    const int* __restrict__ ranks, const double* __restrict__ fine_weights,
                                    const double* __restrict__ fine_mass, const double* __restrict__ in_series,
                                    int* indptr, int* columns, double* weights, double* strengths, double* ground,
                                    double* mass, int n_edges, int n_keys) {
    const int first = thread_index();
    if (first == 0) indptr[0] = 0;
    if (first >= n_keys || ranks[first] == (first ? ranks[first - 1] : 0)) return;
    const i64 key = sorted[first];
    const int row = (int)(key >> 32), column = (int)key, n_earlier_edges = ranks[first] - 1 - row;
    double amount = 0.0, series = 0.0;
    for (int place = first; place < n_keys && sorted[place] == key; ++place) {
        amount += column == END_OF_ROW ? fine_mass[order[place] - n_edges] : fine_weights[order[place]];
        series += in_series[order[place]];
    }
    if (column == END_OF_ROW) {
        indptr[row + 1] = n_earlier_edges;
        mass[row] = amount;
        ground[row] = series;
    } else {
        columns[n_earlier_edges] = column;
        weights[n_earlier_edges] = amount;
        strengths[n_earlier_edges] = series;
    }
}

// `order` sorts `parents`, in which every aggregate and the ground occur.
extern "C" __global__ void link_levels(const i64* __restrict__ order, const double* __restrict__ diagonal,
                                       const double* __restrict__ coarse_diagonal, const int* __restrict__ parents,
                                       int* starts, int* members, float* shares, int n_nodes) {
    constexpr double LARGEST_FLOAT = 3.4e38;
    const int place = thread_index();
    if (place > n_nodes) return;
    const int node = order[place], parent = parents[node];
    members[place] = node;
    if (place == 0 || parents[order[place - 1]] != parent) starts[parent] = place;
    if (node == n_nodes) return;
    const double of_parent = parent < parents[n_nodes] ? coarse_diagonal[parent] : 0.0;
    shares[node] = of_parent > 0.0 ? fmin(diagonal[node] / of_parent, LARGEST_FLOAT) : 0.0;
}
