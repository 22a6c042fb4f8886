"""The tracking store, which has its own tables, connections and write lock."""
