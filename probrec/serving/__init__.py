"""Answering requests. A `Query` says who asks, the model's `Scorer` scores, and `top_k` lists."""
