"""Checks DeepGEMM's recipes and hints."""

from tilewright.ops.core.tiling import SCALE_BLOCK

LAYOUT_TYPES = ("int32", "int64")


def span_of_b(recipe: object, recipe_a: object = None, recipe_b: object = None) -> int:
    """How many rows of B one of its scales serves."""
    if recipe_a is None and recipe_b is None:
        if recipe is None:
            return SCALE_BLOCK
        if isinstance(recipe, tuple | list) and tuple(recipe) in ((1, 1, SCALE_BLOCK), (1, SCALE_BLOCK, SCALE_BLOCK)):
            return int(recipe[1])
        raise ValueError(f"recipe={recipe!r} is not supported; pass (1, 128, 128) or (1, 1, 128)")
    if recipe is not None or recipe_a is None or recipe_b is None:
        raise ValueError("recipe_a and recipe_b go together and replace recipe; pass either both, or recipe alone")
    if not isinstance(recipe_a, tuple | list) or tuple(recipe_a) != (1, SCALE_BLOCK):
        raise ValueError(f"recipe_a={recipe_a!r} is not supported; pass (1, 128)")
    if not isinstance(recipe_b, tuple | list) or tuple(recipe_b) not in ((1, SCALE_BLOCK), (SCALE_BLOCK, SCALE_BLOCK)):
        raise ValueError(f"recipe_b={recipe_b!r} is not supported; pass (128, 128) or (1, 128)")
    return int(recipe_b[0])


def check_hints(compiled_dims: object, alpha: object = None, epilogue: object = None) -> None:
    if not isinstance(compiled_dims, str) or compiled_dims.strip("mnk"):
        raise ValueError(f"compiled_dims={compiled_dims!r} does not name sizes; pass letters from 'mnk'")
    if alpha is not None:
        raise ValueError("alpha is not supported; leave it out, and multiply the scales or the result by it")
    if epilogue is not None:
        raise ValueError("epilogue is not supported; leave it out, and apply it to the result")
