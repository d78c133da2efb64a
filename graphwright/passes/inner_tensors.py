from graphwright.passes.recipe_tensors import opened

__all__ = ["opened"]
