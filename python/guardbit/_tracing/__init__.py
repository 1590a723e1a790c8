"""From a PyTorch function to a graph of the reference's primitives.

`capture` traces the function to ATen ops, with the help of `decompositions` and `stand_ins`.
`lowering` turns those into steps by the `rules`, on the values of `steps`, which know where a
kernel may round. `example` and `writes` list the arguments and the outputs, and `signature`
describes them. No bound is computed here.
"""
