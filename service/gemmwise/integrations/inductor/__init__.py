"""The plug-in for `torch.compile`.

All of `torch._inductor` is private, which ties this package to the releases that it is tested on.
"""
