# test_each_torch.py runs these.
collect_ignore = ["checks"]
