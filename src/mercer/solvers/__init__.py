"""One file a method: arrays and a Gram operator in, a solution and a report out."""
