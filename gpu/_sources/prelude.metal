// The macros that let one kernel body serve Metal and OpenCL C. See prelude.cl for its twin.
#include <metal_stdlib>
using namespace metal;
// Older compilers know only the first spelling.
#pragma STDC FP_CONTRACT OFF
#pragma METAL fp contract(off)
#define GPU_METAL 1

// Parameters have no [[buffer(n)]] or [[texture(n)]], so Metal numbers them in order.
#define GPU_KERNEL kernel
#define GPU_FUNCTION static inline
#define GPU_VALUE(type) constant type &
#define GPU_THREAD_IDS                                      \
    , uint3 gpu_global_id [[thread_position_in_grid]]       \
    , uint3 gpu_global_size [[threads_per_grid]]            \
    , uint3 gpu_local_id [[thread_position_in_threadgroup]] \
    , uint3 gpu_group_id [[threadgroup_position_in_grid]]   \
    , uint3 gpu_group_size [[threads_per_threadgroup]]

#define GPU_GLOBAL device
#define GPU_CONSTANT constant
#define GPU_LOCAL threadgroup
#define GPU_PRIVATE thread

#define GPU_GLOBAL_ID(axis) (gpu_global_id[axis])
#define GPU_GLOBAL_SIZE(axis) (gpu_global_size[axis])
#define GPU_LOCAL_ID(axis) (gpu_local_id[axis])
#define GPU_GROUP_ID(axis) (gpu_group_id[axis])
#define GPU_GROUP_SIZE(axis) (gpu_group_size[axis])
#define GPU_BARRIER() threadgroup_barrier(mem_flags::mem_threadgroup)

#define GPU_BITCAST(type, value) as_type<type>(value)
#define GPU_VECTOR(type) type
#define GPU_ATOMIC_MAX(pointer, value) \
    atomic_fetch_max_explicit((device atomic_uint *)(pointer), uint(value), memory_order_relaxed)

#define GPU_IMAGE_IN texture2d<float, access::read>
#define GPU_IMAGE_OUT texture2d<float, access::write>
#define GPU_TEXTURE_IN texture2d_array<float, access::read>
#define GPU_TEXTURE_OUT texture2d_array<float, access::write>
#define GPU_IMAGE_WIDTH(image) ((image).get_width())
#define GPU_IMAGE_HEIGHT(image) ((image).get_height())
#define GPU_READ_IMAGE(image, x, y) (image).read(uint2(x, y))
#define GPU_WRITE_IMAGE(image, x, y, texel) (image).write(texel, uint2(x, y))
#define GPU_READ_TEXTURE(texture, x, y, slice) (texture).read(uint2(x, y), uint(slice))
#define GPU_WRITE_TEXTURE(texture, x, y, slice, texel) \
    (texture).write(texel, uint2(x, y), uint(slice))
