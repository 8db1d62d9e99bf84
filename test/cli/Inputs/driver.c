/* A stand-in for the driver, which notes each launch and runs none. */
#include <cuda.h>
#include <stdint.h>
#include <string.h>

int sizes[64];             /* of the parameters, set by the test and ended by 0 */
unsigned char values[4096];
uint64_t launch[9];       /* count, grid, threads, shared bytes, stream, cluster, early start */
int refuses_cubins, marks_large, green_sms;
int card[3] = {9, 0, 232448}; /* major, minor, shared bytes */
char image[4], entry[256];

CUresult cuModuleLoadData(CUmodule *module, const void *data) {
    memcpy(image, data, 4);
    return refuses_cubins && image[1] == 'E' ? CUDA_ERROR_NO_BINARY_FOR_GPU : CUDA_SUCCESS;
}
CUresult cuModuleUnload(CUmodule module) { return CUDA_SUCCESS; }
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) { return strcpy(entry, name), 0; }
CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) { return CUDA_SUCCESS; }
CUresult cuCtxGetDevice(CUdevice *device) { return *device = 0; }
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return *value = card[0], 0;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return *value = card[1], 0;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return *value = card[2], 0;
    default: return *value = 132, 0;
    }
}
CUresult cuStreamGetGreenCtx(CUstream stream, CUgreenCtx *green) { return *green = (CUgreenCtx)(size_t)green_sms, 0; }
CUresult cuGreenCtxGetDevResource(CUgreenCtx green, CUdevResource *resource, CUdevResourceType type) {
    return resource->sm.smCount = green_sms, 0;
}
CUresult cuOccupancyMaxActiveClusters(int *n, CUfunction function, const CUlaunchConfig *config) { return *n = 60, 0; }
CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *n, CUfunction function, int threads, size_t shared) {
    return *n = 3, 0;
}

/* The map holds all that it was made from, as 64-bit words. */
CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *address,
                                const cuuint64_t *extents, const cuuint64_t *strides, const cuuint32_t *box,
                                const cuuint32_t *steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
    uint64_t words[20] = {(uint64_t)address, type, swizzle}, *next = words + 3;
    if ((uint64_t)map % 64) return CUDA_ERROR_INVALID_VALUE;
    for (unsigned at = 0; at < rank; at++) *next++ = extents[at];
    for (unsigned at = 1; at < rank; at++) *next++ = strides[at - 1];
    for (unsigned at = 0; at < rank; at++) *next++ = box[at];
    if (marks_large) words[1] |= 1 << 21;
    memcpy(map, words, 128);
    return CUDA_SUCCESS;
}

int cooperative;

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **parameters, void **extra) {
    uint64_t seen[9] = {launch[0] + 1,     config->gridDimX,       config->gridDimY,         config->gridDimZ,
                         config->blockDimX, config->sharedMemBytes, (uint64_t)config->hStream};
    for (unsigned at = 0; at < config->numAttrs; at++) {
        CUlaunchAttribute each = config->attrs[at];
        if (each.id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) seen[7] = each.value.clusterDim.x;
        if (each.id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE) cooperative = each.value.cooperative;
        if (each.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
            seen[8] = each.value.programmaticStreamSerializationAllowed;
    }
    memcpy(launch, seen, sizeof seen);
    for (int at = 0, offset = 0; sizes[at]; offset += sizes[at++]) memcpy(values + offset, parameters[at], sizes[at]);
    return CUDA_SUCCESS;
}
