// The macros that let one kernel body serve OpenCL C and Metal. See prelude.metal for its twin.
#pragma OPENCL FP_CONTRACT OFF
#define GPU_OPENCL 1

#define GPU_KERNEL __kernel
#define GPU_FUNCTION static inline
#define GPU_VALUE(type) const type
#define GPU_THREAD_IDS

#define GPU_GLOBAL __global
#define GPU_CONSTANT __constant
#define GPU_LOCAL __local
#define GPU_PRIVATE __private

#define GPU_GLOBAL_ID(axis) ((uint)get_global_id(axis))
#define GPU_GLOBAL_SIZE(axis) ((uint)get_global_size(axis))
#define GPU_LOCAL_ID(axis) ((uint)get_local_id(axis))
#define GPU_GROUP_ID(axis) ((uint)get_group_id(axis))
#define GPU_GROUP_SIZE(axis) ((uint)get_local_size(axis))
#define GPU_BARRIER() barrier(CLK_LOCAL_MEM_FENCE)

// The second level lets `type` be a macro.
#define GPU_PASTE(a, b) a##b
#define GPU_BITCAST(type, value) GPU_PASTE(as_, type)(value)
#define GPU_VECTOR(type) (type)
#define GPU_ATOMIC_MAX(pointer, value) \
    atomic_max((volatile __global uint *)(pointer), (uint)(value))

#define GPU_IMAGE_IN __read_only image2d_t
#define GPU_IMAGE_OUT __write_only image2d_t
#define GPU_TEXTURE_IN __read_only image2d_array_t
#define GPU_TEXTURE_OUT __write_only image2d_array_t
#define GPU_IMAGE_WIDTH(image) ((uint)get_image_width(image))
#define GPU_IMAGE_HEIGHT(image) ((uint)get_image_height(image))
#define GPU_READ_IMAGE(image, x, y) read_imagef(image, (int2)((int)(x), (int)(y)))
#define GPU_WRITE_IMAGE(image, x, y, texel) write_imagef(image, (int2)((int)(x), (int)(y)), texel)
#define GPU_READ_TEXTURE(texture, x, y, slice) \
    read_imagef(texture, (int4)((int)(x), (int)(y), (int)(slice), 0))
#define GPU_WRITE_TEXTURE(texture, x, y, slice, texel) \
    write_imagef(texture, (int4)((int)(x), (int)(y), (int)(slice), 0), texel)
