"""Matrix tests of any figures: the builder `Figures`, the generator, its rules and a checker."""

from scl_jax.core.lazy import lazy

__getattr__ = lazy(
    __name__,
    Assorted="assorted",
    Figures="builder",
    FiguresGenerator="generator",
    Rule="rules",
    register_rule="registration",
    Attribute="attribute",
    register_attribute="registration",
    check="checker",
    draw="drawing",
)
