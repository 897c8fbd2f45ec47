// A row-major reshape between texture arrays, one thread to an output texel.
// The host declares ReshapeParameters: for each side the shape, padded on the left to four axes,
// and the transpose, by which stored axis i is the tensor's axis transpose[i].

// The index in the whole tensor of one lane of the output, or -1 for a spare lane.
GPU_FUNCTION long reshape_index(ReshapeParameters p, uint rank, int x, int y, int slice, int lane) {
    int stored[4] = {0, 0, y, 4 * x + lane};
    if (rank == 3) {
        stored[1] = 4 * slice + lane;
        stored[3] = x;
    } else if (rank == 4) {
        const int depth = p.output_shape[p.output_transpose[3]];
        stored[0] = (4 * slice + lane) / depth;
        stored[1] = y;
        stored[2] = x;
        stored[3] = (4 * slice + lane) % depth;
    }

    int position[4];
    for (int axis = 0; axis < 4; axis++) position[p.output_transpose[axis]] = stored[axis];
    long index = 0;
    for (int axis = 0; axis < 4; axis++) {
        if (position[axis] >= p.output_shape[axis]) return -1;
        index = index * p.output_shape[axis] + position[axis];
    }
    return index;
}

// Where the input keeps the value at `index`: x, y, slice and lane.
GPU_FUNCTION int4 reshape_place(ReshapeParameters p, uint rank, long index) {
    int position[4];
    for (int axis = 3; axis >= 0; axis--) {
        position[axis] = (int)(index % p.input_shape[axis]);
        index /= p.input_shape[axis];
    }
    const int a = position[p.input_transpose[0]], b = position[p.input_transpose[1]];
    const int c = position[p.input_transpose[2]], d = position[p.input_transpose[3]];
    if (rank <= 2) return GPU_VECTOR(int4)(d / 4, c, 0, d % 4);
    if (rank == 3) return GPU_VECTOR(int4)(d, c, b / 4, b % 4);
    const int run = a * p.input_shape[p.input_transpose[3]] + d;
    return GPU_VECTOR(int4)(c, b, run / 4, run % 4);
}

GPU_KERNEL void reshape(GPU_TEXTURE_IN input, GPU_TEXTURE_OUT output,
                        GPU_VALUE(ReshapeParameters) parameters, GPU_VALUE(uint) input_rank,
                        GPU_VALUE(uint) output_rank GPU_THREAD_IDS) {
    const uint x = GPU_GLOBAL_ID(0), y = GPU_GLOBAL_ID(1), slice = GPU_GLOBAL_ID(2);
    if (x >= GPU_IMAGE_WIDTH(output) || y >= GPU_IMAGE_HEIGHT(output)) return;

    float lanes[4] = {0.0f, 0.0f, 0.0f, 0.0f};
    for (int lane = 0; lane < 4; lane++) {
        const long index = reshape_index(parameters, output_rank, x, y, slice, lane);
        if (index < 0) continue;
        const int4 place = reshape_place(parameters, input_rank, index);
        const float4 texel = GPU_READ_TEXTURE(input, place.x, place.y, place.z);
        const float channels[4] = {texel.x, texel.y, texel.z, texel.w};
        lanes[lane] = channels[place.w];
    }
    const float4 result = GPU_VECTOR(float4)(lanes[0], lanes[1], lanes[2], lanes[3]);
    GPU_WRITE_TEXTURE(output, x, y, slice, result);
}
