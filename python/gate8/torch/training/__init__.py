"""Running a layer with gradients.

On the CPU every value comes from the C operators, so it is what the converted model will give.
Gradients come from `through_time`, for recurrent layers, and otherwise from autograd on
`simulation`. On other devices `simulation` supplies the values too.
"""
