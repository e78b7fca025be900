def check(module, device):
    raise AssertionError(f"the smoke test got {module.answer} on the {device}")


CPU = {"ops.one": check}
CUDA = {}
