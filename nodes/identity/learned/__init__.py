"""The default method: a learned embedding, fused with texture."""
