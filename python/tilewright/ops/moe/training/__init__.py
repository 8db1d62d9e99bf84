"""The backward pass of `fused_experts`."""
