"""Each model's state as plain arrays, and the bookkeeping around its kernels."""
