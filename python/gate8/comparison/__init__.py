"""`gate8.compare`: where a quantized model loses its accuracy."""
