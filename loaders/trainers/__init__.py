"""How the shard streams and the token loader behave under Lightning, accelerate and transformers.

None of these is needed, or imported before it calls a loader.
"""
