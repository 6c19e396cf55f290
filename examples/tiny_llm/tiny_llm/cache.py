def append_to_cache(keys, values, key_cache, value_cache, slots):
    """Stores each token's key and value in its slot of a paged cache."""
    tokens, heads, head_size = keys.shape
    pages, page_size, _, _ = key_cache.shape
    assert slots.shape == (tokens,)
    key_cache.view(pages * page_size, heads, head_size)[slots] = keys
    value_cache.view(pages * page_size, heads, head_size)[slots] = values
