"""Finds the call that spoils a model's output.

`interception` shows a run's ops and modules to a subclass. `watching` is the first run: it makes
each of them into one of `calls`, which `judging` takes to the engine after `sampling`. `blame` then
decides the verdict by `reruns`, whose `outputs` it compares, and `remedy` finds what to keep in
float32. No bound is computed here. `gguf` reports on a model that llama.cpp ran.
"""
