// Barriers, atomics and textures, and how a launch's arguments reach a kernel.
#pragma once

#include "thread.h"
#include "vectors.h"

namespace metal_emulator {

static const thread_state *current;

// Mirrors `_TEXELS` on the Python side.
struct texels {
    void *data;
    uint width, height, slices, channel_bytes;

    ulong index(uint2 position, uint slice) const {
        if (position.x >= width || position.y >= height || slice >= slices)
            current->fail("it used a texel outside the texture");
        return (ulong(slice) * height + position.y) * width + position.x;
    }
    float4 load(uint2 position, uint slice) const {
        const ulong at = index(position, slice);
        if (channel_bytes == 2) return float4(static_cast<half4 *>(data)[at]);
        return static_cast<float4 *>(data)[at];
    }
    void store(float4 color, uint2 position, uint slice) const {
        const ulong at = index(position, slice);
        if (channel_bytes == 2) static_cast<half4 *>(data)[at] = half4(color);
        else static_cast<float4 *>(data)[at] = color;
    }
};

// `pass` makes a parameter of type P from the host's address or from a thread's coordinates.
template <class P> P pass(same<P>, void *address) { return *static_cast<const P *>(address); }
template <class P> P &pass(same<P &>, void *address) { return *static_cast<P *>(address); }
template <class P> P *pass(same<P *>, void *address) { return static_cast<P *>(address); }
template <class P> P pass(same<P>, const uint *axes) { return axes[0]; }
template <class T, int N>
metal::vec<T, N> pass(same<metal::vec<T, N>>, const uint *axes) EMULATOR_LANEWISE(T, axes[i])

template <class... Parameters, class... Sources>
void call(void (*function)(Parameters...), Sources... sources) {
    function(pass(same<Parameters>(), sources)...);
}

}  // namespace metal_emulator

namespace metal {

enum class mem_flags { mem_none, mem_device, mem_threadgroup, mem_texture = 4 };
inline mem_flags operator|(mem_flags a, mem_flags b) { return mem_flags(int(a) | int(b)); }
inline void threadgroup_barrier(mem_flags) { metal_emulator::current->wait_at_barrier(); }

// Threads change only at barriers, so plain reads and writes are atomic.
enum memory_order { memory_order_relaxed };
template <class T> struct atomic { T value; };
using atomic_int = atomic<int>;
using atomic_uint = atomic<uint>;
using atomic_float = atomic<float>;

template <class T> T atomic_load_explicit(const volatile atomic<T> *object, memory_order) {
    return object->value;
}
#define EMULATOR_ATOMIC(NAME, EXPRESSION)                                                         \
    template <class T>                                                                            \
    T atomic_##NAME##_explicit(volatile atomic<T> *object,                                        \
                               typename metal_emulator::same<T>::type operand, memory_order) {    \
        const T old = object->value;                                                              \
        object->value = EXPRESSION;                                                               \
        return old;                                                                               \
    }
EMULATOR_ATOMIC(store, operand)
EMULATOR_ATOMIC(exchange, operand)
EMULATOR_ATOMIC(fetch_add, old + operand)
EMULATOR_ATOMIC(fetch_sub, old - operand)
EMULATOR_ATOMIC(fetch_and, old & operand)
EMULATOR_ATOMIC(fetch_or, old | operand)
EMULATOR_ATOMIC(fetch_xor, old ^ operand)
EMULATOR_ATOMIC(fetch_min, operand < old ? operand : old)
EMULATOR_ATOMIC(fetch_max, operand > old ? operand : old)

enum class access { sample, read, write, read_write };

template <class T, access Access> class texture_base {
    static_assert(__is_same(T, float) || __is_same(T, half), "the emulator's textures hold float or half");

  protected:
    metal_emulator::texels memory;

    vec<T, 4> load(uint2 position, uint slice) const {
        static_assert(Access != access::write, "a texture with access::write cannot be read");
        return vec<T, 4>(memory.load(position, slice));
    }
    void store(vec<T, 4> color, uint2 position, uint slice) const {
        static_assert(Access >= access::write, "writing a texture needs access::write");
        memory.store(float4(color), position, slice);
    }

  public:
    uint get_width() const { return memory.width; }
    uint get_height() const { return memory.height; }
};

template <class T, access Access = access::sample> struct texture2d : texture_base<T, Access> {
    vec<T, 4> read(uint2 position) const { return this->load(position, 0); }
    vec<T, 4> read(ushort2 position) const { return read(uint2(position)); }
    void write(vec<T, 4> color, uint2 position) const { this->store(color, position, 0); }
    void write(vec<T, 4> color, ushort2 position) const { write(color, uint2(position)); }
};

template <class T, access Access = access::sample>
struct texture2d_array : texture_base<T, Access> {
    vec<T, 4> read(uint2 position, uint slice) const { return this->load(position, slice); }
    vec<T, 4> read(ushort2 position, ushort slice) const { return read(uint2(position), slice); }
    void write(vec<T, 4> color, uint2 position, uint slice) const {
        this->store(color, position, slice);
    }
    void write(vec<T, 4> color, ushort2 position, ushort slice) const {
        write(color, uint2(position), slice);
    }
    uint get_array_size() const { return this->memory.slices; }
};

}  // namespace metal
