"""Works out which other inputs a traced reference is defined on, by running it."""
