// The macros that let one kernel body serve CUDA too. See prelude.cl for its twin.
#define GPU_CUDA 1

typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long long ulong;

#define GPU_KERNEL extern "C" __global__
#define GPU_FUNCTION static __device__ inline
#define GPU_VALUE(type) const type
#define GPU_THREAD_IDS

// CUDA's pointers have no address space. Where GPU_LOCAL declares memory, `combine_sources` has
// written __shared__ in its place.
#define GPU_GLOBAL
#define GPU_CONSTANT const
#define GPU_LOCAL
#define GPU_PRIVATE

#define GPU_AXIS(sizes, axis) ((axis) == 0 ? sizes.x : (axis) == 1 ? sizes.y : sizes.z)
#define GPU_GLOBAL_ID(axis) (GPU_GROUP_ID(axis) * GPU_GROUP_SIZE(axis) + GPU_LOCAL_ID(axis))
#define GPU_GLOBAL_SIZE(axis) (GPU_AXIS(gridDim, axis) * GPU_GROUP_SIZE(axis))
#define GPU_LOCAL_ID(axis) GPU_AXIS(threadIdx, axis)
#define GPU_GROUP_ID(axis) GPU_AXIS(blockIdx, axis)
#define GPU_GROUP_SIZE(axis) GPU_AXIS(blockDim, axis)
#define GPU_BARRIER() __syncthreads()

template <class To, class From> GPU_FUNCTION To gpu_bitcast(From from) {
    static_assert(sizeof(To) == sizeof(From), "GPU_BITCAST needs two types of one size");
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

// The second level lets `type` be a macro.
#define GPU_PASTE(a, b) a##b
#define GPU_BITCAST(type, value) gpu_bitcast<type>(value)
#define GPU_VECTOR(type) GPU_PASTE(make_, type)
#define GPU_ATOMIC_MAX(pointer, value) atomicMax((uint *)(pointer), (uint)(value))

template <class T> GPU_FUNCTION T clamp(T x, T low, T high) { return min(max(x, low), high); }
template <class T> GPU_FUNCTION T clz(T x) {
    return sizeof x == 8 ? __clzll(x) : min(__clz((uint)x << (32 - 8 * sizeof x) % 32), 8 * (int)sizeof x);
}
static_assert(sizeof(long) == 8, "the GPU_ macros need a long of 64 bits, as on Linux");
