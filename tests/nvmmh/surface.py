"""Everything that a program can see of the module that it imports as nvMatmulHeuristics.

Run as a program, it prints that as JSON.
"""

import ctypes
import enum
import inspect
import json
import os

STRUCTS = (
    "nvmmhKernelConfiguration",
    "nvmmhMatmulProblem",
    "nvmmhHardwareDescriptor",
    "nvmmhBackend",
)
INTERFACES = ("NvMatmulHeuristicsInterface", "NvMatmulHeuristicsInterfaceEx")


def surface(module):
    base, extended = (getattr(module, name) for name in INTERFACES)
    members = {name: getattr(module, name) for name in public(module)}
    # Upstream leaks the modules that it imports, and we leak `Path`.
    members = {
        name: value
        for name, value in members.items()
        if name == "nvMatmulHeuristics" or not (inspect.ismodule(value) or name == "Path")
    }
    functions = {name: value for name, value in members.items() if inspect.isfunction(value)}
    for kind in (base, extended):
        methods = {name: getattr(kind, name) for name in ("__init__", *public(kind))}
        functions |= {f"{kind.__name__}.{n}": f for n, f in methods.items() if n not in STRUCTS}
    results = _results(module)
    return {
        "names": {
            "nvMatmulHeuristics": sorted(members),
            base.__name__: sorted(["__init__", *public(base)]),
            extended.__name__: sorted({"__init__", *public(extended)} & set(vars(extended))),
            "An entry": sorted(results["get"][0]),
            "GemmConfig": public(module.GemmConfig()),
            "MatmulProblem": public(module.MatmulProblem()),
            **{name: public(getattr(base, name)) for name in STRUCTS},
        },
        "enums": {
            name: {each.name: each.value for each in kind}
            for name, kind in members.items()
            if isinstance(kind, type) and issubclass(kind, enum.IntEnum)
        },
        "signatures": {name: _parameters(function) for name, function in functions.items()},
        "structs": {name: _layout(getattr(base, name)) for name in STRUCTS},
        "values": _values(module),
        "results": {name: _shape(result) for name, result in results.items()},
    }


def public(thing):
    return [name for name in dir(thing) if not name.startswith("_")]


def _parameters(function):
    """Keyword-only ones are left out: a program written for upstream never meets ours."""
    parameters = inspect.signature(function).parameters.values()
    return [[p.name, repr(p.default)] for p in parameters if p.kind != p.KEYWORD_ONLY]


def _layout(struct):
    fields = [(name, getattr(struct, name)) for name, _ in struct._fields_]
    return [ctypes.sizeof(struct), [[name, field.offset, field.size] for name, field in fields]]


def _values(module):
    layouts = list(module.NvMatmulHeuristicsMatmulLayout)[:-1]
    interface = module.NvMatmulHeuristicsInterface()
    _kept.append(interface)
    struct = interface.nvmmhKernelConfiguration((1, 2, 3), (4, 5, 6), (7, 8, 9), 10, 11, 12, 1)
    struct.cluster[:] = 13, 14
    kernel, again = interface.unpackGemmConfig(struct), interface.unpackGemmConfig(struct)
    problems = [interface.makeNvMatmulHeuristicsProblem(1, 2, 3, each, 4) for each in layouts]
    both = (False, True)
    return {
        "layoutToStr": [module.layoutToStr(each) for each in layouts],
        "bools": [repr(module.boolsToNvMatmulHeuristicsLayout(a, b)) for a in both for b in both],
        "defaults": [vars(module.GemmConfig()), vars(module.MatmulProblem())],
        "kernel": [vars(kernel), str(kernel), kernel == again, len({kernel, again})],
        "problems": [[str(each), bytes(each).hex()] for each in problems],
        "row-major problems": [vars(each.asGemmProblem()) for each in problems[:4]],
        "attributes": [interface.precision, repr(interface.target), repr(interface.flags)],
    }


def _results(module):
    """Of every call that does not crash upstream."""
    target, gpu = module.NvMatmulHeuristicsTarget.CUTLASS, module.NvMatmulHeuristicsNvidiaGpu.L40S
    layout = module.NvMatmulHeuristicsMatmulLayout.TN_ROW_MAJOR
    stride = module.NvMatmulHeuristicsBackendProperty.CTA_TILE_N_DIV_REQUIREMENT
    validity = module.NvMatmulHeuristicsBackendPropertyCallbackKind(0)
    base = module.NvMatmulHeuristicsInterface(target, "HSH")
    extended = module.NvMatmulHeuristicsInterfaceEx(target, gpu=gpu)
    _kept.extend([base, extended])
    problem = base.makeNvMatmulHeuristicsProblem(512, 256, 1024, layout)
    hardware, backend = base.createHardwareDescriptor(), base.createBackend(target)
    value, called = ctypes.c_int(64), []

    def accept(*pointers):
        called[:] = [[type(each).__name__ for each in pointers]]
        return 1

    discovery = base.getDiscoverySet(layout)
    return {
        "descriptor": hardware,
        "backend": backend,
        "setGpu": base.setHardwarePredefinedGpu(hardware, gpu),
        "load": [base.loadInternalDiscoverySet(layout, hardware)],
        "loadEx": [extended.loadInternalDiscoverySet(layout, each) for each in ("HSH", "XYZ")],
        "dependency": repr(base.getDependencyConfiguration()),
        "set": base.setBackendValueProperty(backend, stride, ctypes.byref(value), 4),
        "status": base.getBackendProperty(backend, stride, ctypes.create_string_buffer(4), 4),
        "text": base.getBackendStringProperty(backend, stride),
        "setCallback": base.setBackendCallbackProperty(backend, validity, accept),
        "get": base.get(problem, 2, hardware),
        "get_with_mnk": base.get_with_mnk(64, 64, 64, layout, 1, hardware),
        "empty": [base.get_with_mnk(0, 64, 64, layout, 1, hardware), base.get(problem, 0)],
        "getEx": base.getEx(problem, 1, backend, hardware),
        "Ex.get": extended.get(problem, 1, "TST"),
        "Ex.getEx": extended.getEx(problem, 1, backend, precision="TST"),
        "callback": dict.fromkeys(called[0]),
        "discovery": discovery[:2],
        "commit": base.commitDiscoverySet([discovery[0] | {"runtime": 0.01}], layout),
        "destroy": [base.destroyBackend(backend), base.destroyHardwareDescriptor(hardware)],
    }


def _shape(value):
    if isinstance(value, list):
        return [_shape(each) for each in value]
    if isinstance(value, dict):
        return {key: _shape(each) for key, each in value.items()}
    if type(value).__name__ in ("GemmConfig", "MatmulProblem"):
        return {name: type(each).__name__ for name, each in vars(value).items()}
    return value if isinstance(value, bool) else type(value).__name__


# Upstream can crash while it frees an interface, and does at exit.
_kept = []

if __name__ == "__main__":
    import nvMatmulHeuristics

    print(json.dumps(surface(nvMatmulHeuristics)), flush=True)
    os._exit(0)
