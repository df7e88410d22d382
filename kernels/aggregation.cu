// Coarsening a graph Laplacian in compressed rows. CPU twin: cpu/aggregation.py.
// A thread owns one node, one aggregate, or one edge in sorted order. Pairs form by handshakes: each node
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

extern "C" __global__ void start_pairing(const double* __restrict__ ground, const double* __restrict__ mass,
                                         int* mates, double* lightness, double* radii, double grounded,
                                         int n_nodes) {
    const int node = thread_index();
    if (node >= n_nodes) return;
    mates[node] = ground[node] >= grounded * mass[node] ? GROUND : SINGLE;
    lightness[node] = 1.0 / mass[node];
    radii[node] = 0.0;
}

// 1 to 1.125, the same from both ends. Among equal edges, proposals by index would chain and never meet.
__device__ inline double jitter(u32 node, u32 other) {
    u32 hash = min(node, other) * 0x9e3779b1u + max(node, other) * 0x85ebca6bu;
    hash = (hash ^ (hash >> 15)) * 0xc2b2ae35u;
    return 1.0 + (hash >> 8) / 134217728.0;
}

// `proposals` holds each node's chosen edge, or -1.
extern "C" __global__ void propose(const int* __restrict__ indptr, const int* __restrict__ columns,
                                   const double* __restrict__ strengths, const double* __restrict__ lightness,
                                   const int* __restrict__ mates, int* proposals, double bound, int n_nodes) {
    const int node = thread_index();
    if (node >= n_nodes) return;
    int chosen = -1;
    if (mates[node] == SINGLE) {
        double to_beat = 0.0;
        for (int edge = indptr[node]; edge < indptr[node + 1]; ++edge) {
            const int other = columns[edge];
            if (mates[other] != SINGLE) continue;
            const double tightness = strengths[edge] * (lightness[node] + lightness[other]);
            const double score = tightness * jitter(node, other);
            if (tightness * bound > 1.0 && score > to_beat) {
                to_beat = score;
                chosen = edge;
            }
        }
    }
    proposals[node] = chosen;
}

extern "C" __global__ void accept_mutual(const int* __restrict__ columns, const double* __restrict__ strengths,
                                         const double* __restrict__ mass, const int* __restrict__ proposals,
                                         int* mates, double* radii, int n_nodes) {
    const int node = thread_index();
    if (node >= n_nodes || proposals[node] < 0) return;
    const int mate = columns[proposals[node]];
    if (proposals[mate] < 0 || columns[proposals[mate]] != node) return;
    const double share = mass[mate] / (mass[node] + mass[mate]);
    mates[node] = mate;
    radii[node] = share * share / strengths[proposals[node]];
}

// Attaches single nodes to pairs. An aggregate's leader is the lower node of its pair, or its only node.
extern "C" __global__ void join(const int* __restrict__ indptr, const int* __restrict__ columns,
                                const double* __restrict__ strengths, const double* __restrict__ mass,
                                const int* __restrict__ mates, double* radii, int* leaders, int* is_leader,
                                double bound, int n_nodes) {
    const int node = thread_index();
    if (node >= n_nodes) return;
    int leader = mates[node] == SINGLE ? node : min(node, mates[node]);
    if (mates[node] == SINGLE) {
        double to_beat = 1.0 / bound;
        for (int edge = indptr[node]; edge < indptr[node + 1]; ++edge) {
            const int other = columns[edge], mate = mates[other];
            if (mate < 0) continue;
            const double theirs = mass[other] + mass[mate], resistance = 1.0 / strengths[edge] + radii[other];
            const double tightness = (1.0 / mass[node] + 1.0 / theirs) / resistance;
            if (tightness > to_beat) {
                const double share = theirs / (theirs + mass[node]);
                to_beat = tightness;
                leader = min(other, mate);
                radii[node] = resistance * share * share;
            }
        }
    }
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

// Gives each edge the key of its coarse edge, or the key of (ground, 0) if it has none, and its coarse strength.
extern "C" __global__ void key_edges(const int* __restrict__ indptr, const int* __restrict__ columns,
                                     const double* __restrict__ weights, const double* __restrict__ strengths,
                                     const double* __restrict__ ground, const int* __restrict__ parents,
                                     const double* __restrict__ radii, i64* keys, double* in_series,
                                     double* to_ground, int n_nodes, int n_parents) {
    const int node = thread_index();
    if (node >= n_nodes) return;
    const int parent = parents[node];
    double total = ground[node];
    for (int edge = indptr[node]; edge < indptr[node + 1]; ++edge) {
        const int other = columns[edge], target = parents[other];
        const bool crosses = parent != target && max(parent, target) < n_parents;
        keys[edge] = crosses ? (i64)parent << 32 | target : (i64)n_parents << 32;
        in_series[edge] = strengths[edge] / (1.0 + strengths[edge] * (radii[node] + radii[other]));
        if (target == n_parents) total += weights[edge];
    }
    to_ground[node] = total;
}

// Puts the keys in `order`, and marks the first edge of each coarse edge.
extern "C" __global__ void mark_runs(const i64* __restrict__ keys, const i64* __restrict__ order, i64* sorted,
                                     int* is_first, int n_edges, int n_parents) {
    const int place = thread_index();
    if (place >= n_edges) return;
    const i64 key = keys[order[place]];
    sorted[place] = key;
    is_first[place] = key >> 32 < n_parents && (place == 0 || keys[order[place - 1]] != key);
}

// `ranks` is the running sum of `is_first`.
extern "C" __global__ void sum_runs(const i64* __restrict__ sorted, const i64* __restrict__ order,
                                    const int* __restrict__ ranks, const double* __restrict__ fine_weights,
                                    const double* __restrict__ in_series, int* columns, double* weights,
                                    double* strengths, int n_edges) {
    const int first = thread_index();
    if (first >= n_edges || ranks[first] == (first ? ranks[first - 1] : 0)) return;
    double weight = 0.0, strength = 0.0;
    for (int place = first; place < n_edges && sorted[place] == sorted[first]; ++place) {
        weight += fine_weights[order[place]];
        strength += in_series[order[place]];
    }
    columns[ranks[first] - 1] = (int)sorted[first];
    weights[ranks[first] - 1] = weight;
    strengths[ranks[first] - 1] = strength;
}

extern "C" __global__ void sum_nodes(const i64* __restrict__ sorted, const int* __restrict__ ranks,
                                     const int* __restrict__ starts, const int* __restrict__ members,
                                     const double* __restrict__ to_ground, const double* __restrict__ fine_mass,
                                     int* indptr, double* ground, double* mass, int n_edges, int n_parents) {
    const int parent = thread_index();
    if (parent > n_parents) return;
    int low = 0;
    for (int high = n_edges; low < high;) {
        const int middle = low + (high - low) / 2;
        if (sorted[middle] >> 32 < parent) low = middle + 1;
        else high = middle;
    }
    indptr[parent] = low ? ranks[low - 1] : 0;
    if (parent == n_parents) return;
    double grounded = 0.0, total = 0.0;
    for (int member = starts[parent]; member < starts[parent + 1]; ++member) {
        grounded += to_ground[members[member]];
        total += fine_mass[members[member]];
    }
    ground[parent] = grounded;
    mass[parent] = total;
}

// `order` sorts `parents`, in which every aggregate and the ground occur.
extern "C" __global__ void group(const int* __restrict__ parents, const i64* __restrict__ order, int* starts,
                                 int* members, int length) {
    const int place = thread_index();
    if (place >= length) return;
    const int parent = parents[order[place]];
    members[place] = order[place];
    if (place == 0 || parents[order[place - 1]] != parent) starts[parent] = place;
}
