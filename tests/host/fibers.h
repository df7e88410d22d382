// Runs a grid on the host: blocks one after another, with a fiber for each thread.
//
// Each warp runs as far as it can before the next one starts, and every other block runs its threads backwards,
// so that a missing barrier changes the result. Shared memory is poisoned before each block.
#pragma once
#include <stdlib.h>
#include <string.h>

#include <utility>
#ifndef __x86_64__
#include <ucontext.h>
#endif

// Static shared arrays are the library's only zero-initialised data, which the linker puts between these two.
extern "C" __attribute__((visibility("hidden"))) char __bss_start[], _end[];

namespace host {

#ifdef __x86_64__
// ucontext makes a system call for each switch, which is a hundred times slower than this.
struct Context { void* stack; };
extern "C" __attribute__((visibility("hidden"))) void switch_context(Context* from, Context* to);
asm(".text\n.hidden switch_context\n.globl switch_context\nswitch_context:\n"
    "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
    "mov %rsp, (%rdi); mov (%rsi), %rsp\n"
    "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; pop %rax; jmp *%rax\n");
inline void start_context(Context& context, char* stack, size_t size, void (*entry)()) {
    void** top = reinterpret_cast<void**>(stack + size);
    top[-2] = reinterpret_cast<void*>(entry);
    context.stack = top - 8;
}
#else
typedef ucontext_t Context;
inline void switch_context(Context* from, Context* to) { swapcontext(from, to); }
inline void start_context(Context& context, char* stack, size_t size, void (*entry)()) {
    getcontext(&context);
    context.uc_stack = {stack, 0, size};
    makecontext(&context, entry, 0);
}
#endif

constexpr size_t STACK_BYTES = 65536 + 192, GUARD_BYTES = 256;
constexpr unsigned char POISON = 0xCD;
enum Status { READY, AT_EXCHANGE, AT_BARRIER, DONE };
enum Outcome { FINISHED, DEADLOCK, SHARED_OVERRUN };

struct Index { unsigned x, y, z; };
struct Fiber {
    Context context;
    Index index;
    Status status;
    unsigned partners;
    unsigned long long offered;
};
struct State {
    Index grid_size, block_size, block_index;
    Context scheduler;
    Fiber fibers[1024], *current;
    unsigned long long exchanged[32];
    int votes;
    unsigned barriers;
    void (*kernel)(void**);
    void** arguments;
    alignas(64) unsigned char dynamic_shared[256 << 10];
    alignas(64) char stacks[1024][STACK_BYTES];
};
__attribute__((section(".data"))) static State* state = nullptr;

inline int lane() { return (state->current - state->fibers) & 31; }

inline void wait(Status status) {
    state->current->status = status;
    switch_context(&state->current->context, &state->scheduler);
}

// Waits for the block, and returns how many threads voted.
inline int barrier(bool vote) {
    state->current->offered = vote;
    wait(AT_BARRIER);
    return state->votes;
}

// Waits for the lanes in `mask`, and returns what each of them offered.
inline const unsigned long long* exchange(unsigned mask, unsigned long long value) {
    state->current->partners = mask;
    state->current->offered = value;
    wait(AT_EXCHANGE);
    return state->exchanged;
}

inline void thread_main() {
    state->kernel(state->arguments);
    wait(DONE);
}

// Releases each group of lanes that is complete. False if there is none.
inline bool release_exchanges(Fiber* warp, int n_lanes) {
    unsigned alive = 0, waiting = 0;
    for (int i = 0; i < n_lanes; ++i) {
        alive |= unsigned(warp[i].status != DONE) << i;
        waiting |= unsigned(warp[i].status == AT_EXCHANGE) << i;
    }
    bool released = false;
    for (int first = 0; first < n_lanes; ++first) {
        const unsigned group = warp[first].partners & alive;
        if (warp[first].status != AT_EXCHANGE || (group & ~waiting)) continue;
        bool complete = true;
        for (int i = 0; i < n_lanes; ++i) complete &= !(group >> i & 1) || (warp[i].partners & alive) == group;
        for (int i = 0; complete && i < n_lanes; ++i) {
            if (!(group >> i & 1)) continue;
            state->exchanged[i] = warp[i].offered;
            warp[i].partners = group;
            warp[i].status = READY;
            released = true;
        }
    }
    return released;
}

inline Outcome run_block(int n_threads, bool backwards) {
    const Index size = state->block_size;
    for (unsigned t = 0; t < (unsigned)n_threads; ++t) {
        Fiber& fiber = state->fibers[t];
        fiber.index = {t % size.x, t / size.x % size.y, t / (size.x * size.y)};
        fiber.status = READY;
        start_context(fiber.context, state->stacks[t], STACK_BYTES, thread_main);
    }
    const int n_warps = (n_threads + 31) / 32;
    for (;;) {
        for (int w = 0; w < n_warps; ++w) {
            const int first = 32 * (backwards ? n_warps - 1 - w : w);
            const int n_lanes = n_threads - first < 32 ? n_threads - first : 32;
            do {
                for (int i = 0; i < n_lanes; ++i) {
                    state->current = &state->fibers[first + (backwards ? n_lanes - 1 - i : i)];
                    if (state->current->status == READY) switch_context(&state->scheduler, &state->current->context);
                }
            } while (release_exchanges(state->fibers + first, n_lanes));
        }
        int n_waiting = state->votes = 0;
        for (Fiber* fiber = state->fibers; fiber < state->fibers + n_threads; ++fiber) {
            if (fiber->status == AT_EXCHANGE) return DEADLOCK;
            if (fiber->status != AT_BARRIER) continue;
            fiber->status = READY;
            state->votes += fiber->offered;
            ++n_waiting;
        }
        if (n_waiting == 0) return FINISHED;
        ++state->barriers;
    }
}

// `shape` is the grid's three extents, the block's three, the dynamic shared bytes and the starting direction.
// Its last entry takes the most barriers that a block passed.
inline int run_grid(void (*kernel)(void**), void** arguments, unsigned* shape) {
    if (!state) state = static_cast<State*>(aligned_alloc(64, sizeof(State)));
    state->kernel = kernel;
    state->arguments = arguments;
    state->grid_size = {shape[0], shape[1], shape[2]};
    state->block_size = {shape[3], shape[4], shape[5]};
    const unsigned shared_bytes = shape[6], n_blocks = shape[0] * shape[1] * shape[2];
    for (unsigned i = 0; i < n_blocks; ++i) {
        const unsigned b = shape[7] ? n_blocks - 1 - i : i;
        state->block_index = {b % shape[0], b / shape[0] % shape[1], b / (shape[0] * shape[1])};
        memset(__bss_start, POISON, _end - __bss_start);
        memset(state->dynamic_shared, POISON, shared_bytes + GUARD_BYTES);
        state->barriers = 0;
        if (run_block(shape[3] * shape[4] * shape[5], (b + shape[7]) & 1) == DEADLOCK) return DEADLOCK;
        if (state->barriers > shape[8]) shape[8] = state->barriers;
        for (size_t j = 0; j < GUARD_BYTES; ++j)
            if (state->dynamic_shared[shared_bytes + j] != POISON) return SHARED_OVERRUN;
    }
    return FINISHED;
}

// CuPy compiles every kernel with -ftz=true.
struct FlushDenormals {
#ifdef __x86_64__
    const unsigned saved = __builtin_ia32_stmxcsr();
    FlushDenormals() { __builtin_ia32_ldmxcsr(saved | 0x8040); }
    ~FlushDenormals() { __builtin_ia32_ldmxcsr(saved); }
#endif
};

// Calls a kernel with arguments that are given by address.
template <typename... Parameters, size_t... I>
inline void apply(void (*kernel)(Parameters...), void** arguments, std::index_sequence<I...>) {
    kernel(*static_cast<Parameters*>(arguments[I])...);
}
template <typename... Parameters>
inline void apply(void (*kernel)(Parameters...), void** arguments) {
    apply(kernel, arguments, std::index_sequence_for<Parameters...>());
}

}  // namespace host

#define HOST_ENTRY(name)                                                                                    \
    extern "C" __attribute__((visibility("default"))) int run_##name(void** arguments, unsigned* shape) {   \
        const host::FlushDenormals as_cupy_does;                                                            \
        return host::run_grid([](void** given) { host::apply(name, given); }, arguments, shape);           \
    }
