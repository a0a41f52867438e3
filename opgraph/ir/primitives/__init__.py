"""The primitives, a module for each family. Beside each stand the functions that lowerings build it with."""
