"""The CUDA back end. Only `card` can be imported without CuPy."""
