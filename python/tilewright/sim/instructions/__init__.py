"""What each instruction does, and the decoder that turns a kernel into runnable steps."""
