"""Real trained weights for the `peers` tests: sentence-transformers/all-MiniLM-L6-v2."""


def weights_path():
    """The model's float32 safetensors file, downloaded on first use."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    source = "sentence-transformers/all-MiniLM-L6-v2", "model.safetensors"
    cached = try_to_load_from_cache(*source)
    return cached if isinstance(cached, str) else hf_hub_download(*source)
