"""From operators to a schedule, a module for each pass. `pipeline` lists them."""
