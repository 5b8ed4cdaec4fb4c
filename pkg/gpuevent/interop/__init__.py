"""One adapter for each library that gpuevent shares streams with. None imports its library."""

__all__: list[str] = []
