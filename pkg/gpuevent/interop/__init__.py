"""One adapter for each library that gpuevent shares streams with. None imports its library."""
