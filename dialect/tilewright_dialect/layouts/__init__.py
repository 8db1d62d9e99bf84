"""The layout algebra: where each element lies in registers, shared memory and tensor memory."""
