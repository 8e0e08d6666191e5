"""The only package that imports jaxlib. It does so on first need, and hides version differences."""
