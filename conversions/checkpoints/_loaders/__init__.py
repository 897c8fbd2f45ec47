"""What transformers, vLLM and llama.cpp accept, as records that `convert` and `inspect` go by."""
