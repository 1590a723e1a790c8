"""From a PyTorch function to a graph of the reference's primitives.

`capture` traces the function to ATen ops, with the help of `decompositions` and `stand_ins`.
`lowering` turns those into steps by the `rules`, on the values of `steps`, which know where a
kernel may round. `signature` describes the arguments and results. No bound is computed here.
"""
