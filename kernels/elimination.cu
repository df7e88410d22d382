// The walker's system by elimination without subtraction. CPU twin: cpu/elimination.py.
//
// A block owns one graph. In each round it eliminates the nodes of lower degree than all their neighbours; no two
// of those touch, so a warp can bring each remaining row up to date by itself, in a fixed order. Rows live in a
// pool that all blocks share, and move when they outgrow their room.

constexpr int SLACK = 4, WAITING = -1;

struct Rows {
    int* columns;
    double* weights;
    int *begin, *length, *room, *round;
    u64* used;
    i64 capacity;

    // Moves row u to a place with room for `needed` entries. False if the pool is spent. The whole warp calls it.
    __device__ bool grow(int u, int& at, int n_entries, int needed) {
        u64 moved = 0;
        if (lane_index() == 0) moved = atomicAdd(used, (u64)2 * needed);
        moved = __shfl_sync(ALL_LANES, moved, 0);
        if ((i64)moved + 2 * needed > capacity) return false;
        for (int i = lane_index(); i < n_entries; i += 32)
            columns[moved + i] = columns[at + i], weights[moved + i] = weights[at + i];
        at = moved;
        if (lane_index() == 0) begin[u] = at, room[u] = 2 * needed;
        __syncwarp();
        return true;
    }

    // Adds `through` times the row of v to that of u. The whole warp calls it.
    __device__ void add_row(int u, int at, int& n_entries, int v, double through) {
        const int n_before = n_entries, from = begin[v], n_shares = length[v];
        for (int done = 0; done < n_shares; done += 32) {
            const bool has = done + lane_index() < n_shares;
            const int column = has ? columns[from + done + lane_index()] : u;
            const double weight = has ? through * weights[from + done + lane_index()] : 0;
            int place = -1;
            for (int seen = 0; seen < n_before; seen += 32) {
                const int held = seen + lane_index() < n_before ? columns[at + seen + lane_index()] : v;
                for (int t = 0; t < min(32, n_shares - done); ++t) {
                    const u32 hit = __ballot_sync(ALL_LANES, held == __shfl_sync(ALL_LANES, column, t));
                    if (t == lane_index() && hit) place = seen + __ffs(hit) - 1;
                }
            }
            const bool is_new = place < 0 && column != u;
            const u32 added = __ballot_sync(ALL_LANES, is_new);
            if (place >= 0) weights[at + place] += weight;
            if (is_new) {
                place = at + n_entries + __popc(added & lower_lanes());
                columns[place] = column, weights[place] = weight;
            }
            n_entries += __popc(added);
            __syncwarp();
        }
    }

    // Replaces each of u's edges to a node of this round by that node's edges. The whole warp calls it.
    __device__ bool update(int u, int this_round) {
        int at = begin[u], n_entries = length[u], n_room = room[u];
        for (int i = 0; i < n_entries;) {
            const int column = i + lane_index() < n_entries ? columns[at + i + lane_index()] : -1;
            const u32 gone = __ballot_sync(ALL_LANES, column >= 0 && round[column] == this_round);
            i += gone ? __ffs(gone) - 1 : 32;
            if (!gone) continue;
            const int v = __shfl_sync(ALL_LANES, column, __ffs(gone) - 1);
            const double through = weights[at + i];
            const int needed = --n_entries + length[v];
            __syncwarp();
            if (lane_index() == 0) columns[at + i] = columns[at + n_entries], weights[at + i] = weights[at + n_entries];
            __syncwarp();
            if (needed > n_room) {
                if (!grow(u, at, n_entries, needed)) return false;
                n_room = 2 * needed;
            }
            add_row(u, at, n_entries, v, through);
        }
        if (lane_index() == 0) length[u] = n_entries;
        return true;
    }

    // Lower goes first. Equal degrees are put in a scrambled order, or a path would lose one node a round.
    __device__ u64 priority(int v, int first) const {
        u32 mixed = (v - first) * 0x9E3779B1u;
        return (u64)length[v] << 32 | (mixed ^ mixed >> 15) * 0x85EBCA6Bu;
    }

    __device__ bool goes_first(int v, int first) const {
        const u64 own = priority(v, first);
        for (int i = begin[v], end = i + length[v]; i < end; ++i)
            if (columns[i] >= 0 && priority(columns[i], first) < own) return false;
        return true;
    }

    __device__ void divide_by_pivot(int v) {
        const int at = begin[v], end = at + length[v];
        double pivot = 0;
        for (int i = at; i < end; ++i) pivot += weights[i];
        for (int i = at; i < end; ++i) weights[i] = pivot > 0 ? weights[i] / pivot : 0;
    }
};

// state is (8, n_nodes): each row's begin, length, room and round; the order of elimination; where in that order
// each position's round starts; and two lists of waiting nodes. *used starts at nnz + SLACK * n_nodes, and ends
// above capacity if the pool was too small.
extern "C" __global__ void __launch_bounds__(1024)
eliminate(const int* __restrict__ indptr, const int* __restrict__ given_columns, const double* __restrict__ given_weights,
          const int* __restrict__ starts, int* columns, double* weights, int* state, u64* used, i64 capacity,
          i64 n_nodes) {
    __shared__ int n_ordered, n_next;
    Rows rows{columns, weights, state, state + n_nodes, state + 2 * n_nodes, state + 3 * n_nodes, used, capacity};
    const int first = starts[blockIdx.x];
    int *order = state + 4 * n_nodes + first, *round_starts = order + n_nodes;
    int *waiting = round_starts + n_nodes, *next = waiting + n_nodes;
    int n_waiting = starts[blockIdx.x + 1] - first;
    for (int v = first + threadIdx.x; v < first + n_waiting; v += blockDim.x) {
        const int from = indptr[v], length = indptr[v + 1] - from, at = from + SLACK * v;
        rows.begin[v] = at, rows.length[v] = length, rows.room[v] = length + SLACK, rows.round[v] = WAITING;
        for (int i = 0; i < length; ++i) columns[at + i] = given_columns[from + i], weights[at + i] = given_weights[from + i];
        waiting[v - first] = v;
    }
    if (threadIdx.x == 0) n_ordered = n_next = 0;
    __syncthreads();

    for (int round = 0, round_start = 0; n_waiting > 0; ++round) {
        for (int i = threadIdx.x; i < n_waiting; i += blockDim.x) {
            const int v = waiting[i];
            if (rows.goes_first(v, first)) {
                const int place = atomicAdd(&n_ordered, 1);
                order[place] = v, round_starts[place] = round_start, rows.round[v] = round;
                rows.divide_by_pivot(v);
            } else {
                next[atomicAdd(&n_next, 1)] = v;
            }
        }
        __syncthreads();
        n_waiting = n_next, round_start = n_ordered;
        __syncthreads();
        if (threadIdx.x == 0) n_next = 0;
        bool fits = true;
        for (int i = threadIdx.x >> 5; fits && i < n_waiting; i += blockDim.x >> 5) fits = rows.update(next[i], round);
        if (!__syncthreads_and(fits)) return;
        int* const spent = waiting;
        waiting = next, next = spent;
    }
}

// Goes through the rounds backwards. The grid is (n_graphs, seeds / 32); a warp owns a node, and a lane a seed.
extern "C" __global__ void __launch_bounds__(1024)
substitute(const int* __restrict__ starts, const int* __restrict__ columns, const double* __restrict__ shares,
           const int* __restrict__ state, float* probabilities, i64 n_nodes, int n_seeds) {
    const int first = starts[blockIdx.x], seed = blockIdx.y * 32 + lane_index();
    const int *order = state + 4 * n_nodes + first, *round_starts = order + n_nodes;
    for (int end = starts[blockIdx.x + 1] - first; end > 0; end = round_starts[end - 1]) {
        for (int i = round_starts[end - 1] + (threadIdx.x >> 5); seed < n_seeds && i < end; i += blockDim.x >> 5) {
            const int v = order[i], at = state[v], length = state[n_nodes + v];
            float sum = 0;
#pragma unroll 4
            for (int j = at; j < at + length; ++j) {
                const int column = columns[j];
                sum += (float)shares[j] * (column >= 0 ? probabilities[(i64)column * n_seeds + seed] : ~column == seed);
            }
            probabilities[(i64)v * n_seeds + seed] = sum;
        }
        __syncthreads();
    }
}
