"""From scheduled `tile` ops to NVGPU, NVVM and LLVM ops, one instruction family a module.

A pattern adds no barrier, fence, wait or shared-memory access that its op does not declare.
"""
